//! Logs. One pass for literal phrases rejects most lines, and only the rest are taken apart.

mod cues;
mod errors;

use std::sync::LazyLock;

use unwedge_core::Cause;

use self::cues::{CUES, Cue};
use super::mention::{self, Key, Mention};
use super::notebook::{Entry, Note};
use super::phrases::{Hit, Phrases};
use super::re;
use super::record::{self, Record};
use super::stamp::Stamp;

/// A line of a log that has none of these is not looked at.
pub fn key_phrases() -> impl Iterator<Item = &'static str> {
    CUES.iter()
        .map(|(phrase, _)| *phrase)
        .chain(Cause::key_phrases())
}

static PHRASES: LazyLock<Phrases> = LazyLock::new(|| Phrases::new(key_phrases()));
static LIST: LazyLock<Vec<&str>> = LazyLock::new(|| key_phrases().collect());

fn signalled_by(text: &str) -> Option<Cause> {
    let present: Vec<&str> = PHRASES
        .find(text.as_bytes())
        .iter()
        .map(|hit| LIST[hit.phrase])
        .collect();
    Cause::signalled_with(text, &present)
}

/// What one piece of a text has to say.
#[derive(Debug, Default)]
pub(super) struct Scan {
    /// In the order of the text, with lines counted from the start of the piece.
    pub entries: Vec<Entry>,
    pub lines: u64,
    /// The time of its last line.
    pub end: Option<Stamp>,
    pub is_a_log: bool,
}

pub(super) fn scan(bytes: &[u8]) -> Scan {
    let newlines = |bytes: &[u8]| memchr::memchr_iter(b'\n', bytes).count() as u64;
    let mut scan = Scan::default();
    let mut read_until = 0;
    let mut counted_until = 0;

    let mut hits = PHRASES.find(bytes).into_iter().peekable();
    while let Some(first) = hits.next() {
        if first.start < read_until {
            continue;
        }

        let mut line = record::line_at(bytes, first.start);
        let others = std::iter::from_fn(|| hits.next_if(|hit| hit.start < line.end));
        let mut cue = None;
        let mut may_be_sign = false;
        for Hit { phrase, .. } in std::iter::once(first).chain(others) {
            cue = cue.or(CUES.get(phrase).map(|(_, cue)| *cue));
            may_be_sign |= phrase >= CUES.len();
        }
        if may_be_sign {
            line = record::extent(bytes, line);
            line.start = line.start.max(read_until.min(first.start));
        }
        scan.lines += newlines(&bytes[counted_until..line.start]);
        counted_until = line.start;
        read_until = line.end;

        // A link holds whenever and wherever it was written.
        let is_link = cue == Some(Cue::Link) && !may_be_sign;
        let read = if is_link {
            Record::without_header
        } else {
            Record::read
        };
        let record = read(&bytes[line.clone()], first.start.saturating_sub(line.start));
        let mut note = |note| {
            scan.entries.push(Entry {
                offset: line.start,
                line: scan.lines + 1,
                at: record.at,
                note,
            });
        };
        read_record(&record, cue, may_be_sign, &mut note);
    }

    scan.lines += newlines(&bytes[counted_until..]);
    let mut last_lines = bytes.rsplit(|byte| *byte == b'\n').take(5);
    scan.end = last_lines.find_map(|line| Record::read(line, 0).at);
    scan.is_a_log = starts_as_log(bytes);
    scan
}

/// A drain joins the errors of all its pods in one line, so a record may be read a clause at a
/// time.
fn read_record(
    record: &Record<'_>,
    cue: Option<Cue>,
    may_be_sign: bool,
    note: &mut impl FnMut(Note),
) {
    let text = record.unescaped();
    if may_be_sign && let Some(cause) = signalled_by(&text) {
        let mut signs = Vec::new();
        if cause.refuses_evictions() {
            let parts = clauses(&text, "when evicting").into_iter();
            signs.extend(parts.filter_map(|part| Some((part, signalled_by(part)?))));
        }
        if signs.is_empty() {
            errors::read(record, &text, cause, note);
        }
        for (part, cause) in signs {
            errors::read(record, part, cause, note);
        }
    } else if cue == Some(Cue::Overdue) && text.contains("when waiting for") {
        for part in clauses(&text, "when waiting for") {
            cues::read(record, part, Cue::Overdue, note);
        }
    } else if let Some(cue) = cue {
        cues::read(record, &text, cue, note);
    }
}

fn starts_as_log(bytes: &[u8]) -> bool {
    let programs = re!(concat!(
        r"\d \S+ (?:kubelet|kubenswrapper|hyperkube|containerd|crio|dockerd|k3s|rke2|kernel)\S*: ",
        r#"|\d \S+\.go:\d+\] |" level=\w+ msg=|"(?:_SYSTEMD_UNIT|caller|controller)" ?: ?""#,
    ));
    programs.is_match(&String::from_utf8_lossy(
        &bytes[..bytes.len().min(16 << 10)],
    ))
}

/// The parts of `text` that each start with `lead`.
fn clauses<'a>(text: &'a str, lead: &str) -> Vec<&'a str> {
    let bounds: Vec<usize> = text
        .match_indices(lead)
        .map(|(at, _)| at)
        .chain([text.len()])
        .collect();
    bounds
        .windows(2)
        .map(|pair| &text[pair[0]..pair[1]])
        .collect()
}

fn links(mention: &Mention, note: &mut impl FnMut(Note)) {
    if let (Some(uid), [name]) = (&mention.uid, &mention.names[..]) {
        note(Note::Link(uid.clone(), name.clone()));
    }
    if let Some(pod) = mention.uid.as_ref().or(mention.names.first()) {
        for container in &mention.containers {
            note(Note::Link(container.clone(), pod.clone()));
        }
    }
}

fn volume(text: &str) -> Option<Key> {
    mention::value!(text, "for volume ").map(|volume| Key::named("Volume", "", volume))
}
