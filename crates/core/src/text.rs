//! Text that came from a cluster or a file: made safe to show, to keep and to paste.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiff::SignedDuration;
use regex::Regex;

pub use crate::secrets::{has_credential, is_credential};

const LONGEST_EXCERPT: usize = 600;

pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are constants, and tested")
}

/// Removes terminal escapes, control characters, and the marks that reorder text. The result is one
/// line.
pub fn plain(text: &str) -> String {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)?|\x1b.")
    });

    let shown = |c: char| match c {
        '\n' | '\t' | '\u{2028}' | '\u{2029}' => Some(' '),
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => None,
        c => (!c.is_control()).then_some(c),
    };
    ESCAPES
        .replace_all(text, "")
        .chars()
        .filter_map(shown)
        .collect()
}

/// Removes commands, environments and credentials from a message, and shortens it.
pub fn redact(text: &str) -> String {
    let text = crate::secrets::withhold(&plain(text));
    let text = text.trim();
    if text.len() <= LONGEST_EXCERPT {
        return text.to_owned();
    }

    // The innermost error comes last, so the middle is what can be spared.
    let head = LONGEST_EXCERPT / 3;
    let tail = text.len() - LONGEST_EXCERPT * 2 / 3;
    format!(
        "{} … {}",
        &text[..text.floor_char_boundary(head)],
        &text[text.ceil_char_boundary(tail)..]
    )
}

/// Quotes a word for a POSIX shell, if it needs it.
pub fn quote(word: &str) -> Cow<'_, str> {
    if !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./=:@,+".contains(c))
    {
        return word.into();
    }
    format!("'{}'", plain(word).replace('\'', r"'\''")).into()
}

/// A duration in its two largest units, as kubectl shows ages.
pub fn age(duration: SignedDuration) -> String {
    match duration.as_secs().unsigned_abs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{}h", seconds / 86400, seconds / 3600 % 24),
    }
}

/// The first three items and a count of the rest.
pub fn few<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.len() {
        ..=4 => items.join(", "),
        count => format!("{} and {} more", items[..3].join(", "), count - 3),
    }
}

/// `1 pod`, `2 pods`, `2 processes`.
pub fn count(number: usize, noun: &str) -> String {
    match number {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// The start of a container id, which `crictl` accepts.
pub fn short_id(id: &str) -> &str {
    &id[..id.floor_char_boundary(13)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_escapes_are_removed() {
        assert_eq!(
            plain("a\x1b[31mb\x1b]0;title\x07c\r\nd\u{202e}e\u{9b}2Jf\x1b"),
            "abc def"
        );
    }

    #[test]
    fn secrets_are_withheld_and_the_error_is_kept() {
        for line in [
            r"container &Container{Name:db,Command:[mysql -phunter2],Env:[]EnvVar{EnvVar{Name:A,Value:hunter2,},},} not found",
            r#""ExecSync failed" cmd=["sh","-c","login ] hunter2"] err="not found""#,
            "ExecSync 0a1b '[/bin/sh -c mysql -phunter2]' from runtime service failed: not found",
            r"not found: Exec lifecycle hook ([drain hunter2]) failed - error: command 'drain hunter2' exited with 1",
            "dial redis://user:hunter2@cache:6379: not found",
            r#"Get "https://x/?token=hunter2&a=b": not found"#,
            r#"{"password": "hunter2"} not found"#,
            "mount -o user=a,pass=hunter2,AccountKey=hunter2 --password hunter2 password: hunter2 \
             not found",
            "mount --account-key hunter2 https://a/b?sv=1&sig=hunter2 not found",
            "Authorization: Bearer hunter2hunter2hunter2 not found",
        ] {
            let kept = redact(line);
            assert!(
                !kept.contains("hunter2") && kept.contains("not found"),
                "{kept}"
            );
        }
    }

    #[test]
    fn a_long_message_keeps_both_ends() {
        let kept = redact(&format!("start {} innermost", "é".repeat(2000)));
        assert!(kept.starts_with("start") && kept.ends_with("innermost") && kept.len() < 620);
    }

    #[test]
    fn a_hostile_name_stays_one_word() {
        assert_eq!(quote("a.example.com/x"), "a.example.com/x");
        assert_eq!(quote("x'; rm $(y)"), r"'x'\''; rm $(y)'");
    }
}
