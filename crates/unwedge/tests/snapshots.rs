//! What `why` prints for each recording from the lab, as text, Markdown and HTML.
//!
//! `UPDATE_EXPECT=1 cargo test --test snapshots` writes them anew. Read the difference before you
//! commit it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use expect_test::expect_file;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

fn files(folder: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(Path::new(CRATE).join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn recordings() -> Vec<PathBuf> {
    let mut recordings = files("../core/tests/recordings");
    recordings.push(Path::new(CRATE).join("../files/samples/bundle-v1.json"));
    recordings
}

fn report(recording: &Path, format: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unwedge"));
    let output = command
        .args(["why", "-o", format, "-f"])
        .arg(recording)
        .output()
        .unwrap();
    assert_eq!(
        output.status.code(),
        Some(1),
        "{}: {output:?}",
        recording.display()
    );
    String::from_utf8(output.stdout).unwrap()
}

fn snapshot_of(recording: &Path) -> PathBuf {
    let name = recording.with_extension("txt");
    Path::new(CRATE)
        .join("tests/snapshots")
        .join(name.file_name().unwrap())
}

#[test]
fn every_recording_is_reported_as_before() {
    for recording in recordings() {
        let [text, markdown, html] =
            ["text", "markdown", "html"].map(|format| report(&recording, format));
        // The head is the same on every page.
        let (head, body) = html.split_once("<body>\n").unwrap();
        expect_file!["snapshots/head.html"].assert_eq(head);

        let all = format!("{text}\n======== Markdown\n\n{markdown}\n======== HTML\n\n{body}");
        expect_file![snapshot_of(&recording)].assert_eq(&all);
    }
}

#[test]
fn no_snapshot_outlives_its_recording() {
    let wanted: BTreeSet<PathBuf> = recordings()
        .iter()
        .map(|recording| snapshot_of(recording))
        .collect();
    let mut spare = files("tests/snapshots");
    spare.retain(|snapshot| !wanted.contains(snapshot) && !snapshot.ends_with("head.html"));
    assert_eq!(spare, Vec::<PathBuf>::new());
}
