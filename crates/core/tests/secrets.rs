//! Redaction, on model-written messages. Every credential in them is invented, and has `SEKRET` in
//! it.

use unwedge_core::text::redact;

const WITH_CREDENTIALS: [&str; 2] = [
    include_str!("secrets/mounts.txt"),
    include_str!("secrets/credentials.txt"),
];

fn changed(lines: &str, is_wrong: impl Fn(&str, &str) -> bool) -> Vec<String> {
    assert!(lines.lines().count() > 20);
    lines
        .lines()
        .filter(|line| is_wrong(line, &redact(line)))
        .map(redact)
        .collect()
}

#[test]
fn no_credential_is_left() {
    for lines in WITH_CREDENTIALS {
        let leaks = changed(lines, |_, kept| kept.contains("SEKRET"));
        assert!(leaks.is_empty(), "{}: {leaks:#?}", leaks.len());
    }
}

#[test]
fn the_error_after_a_credential_is_kept() {
    let cut = changed(WITH_CREDENTIALS[0], |_, kept| {
        !kept.ends_with(" exit status 32")
    });
    assert!(cut.is_empty(), "{cut:#?}");
}

#[test]
fn a_message_with_no_credential_is_kept_whole() {
    let damaged = changed(include_str!("secrets/harmless.txt"), |line, kept| {
        line != kept
    });
    assert!(damaged.is_empty(), "{}: {damaged:#?}", damaged.len());
}
