//! The file that all instances of one StatefulSet pod append to, and what it gives away.

use std::collections::{BTreeMap, BTreeSet};

/// An instance writes its UID with 1, 2, 3 and so on. It writes `end` last, as a database flushes
/// on its stop signal. Shell built-ins only: a limit on forks does nothing to this workload.
pub const WRITER: &str = r#"trap 'stop=1' TERM; mkfifo /tmp/clock; exec 3<>/tmp/clock; n=0
while [ -z "$stop" ]; do n=$((n + 1)); echo "$ID $n" >>/data/log; read -t 0.2 nothing <&3; done
echo "$ID end" >>/data/log"#;

/// The instances in one file, by UID.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    /// Those that wrote after a successor had.
    pub overlapped: BTreeSet<String>,
    /// Those whose records have a hole, or start again.
    pub torn: BTreeSet<String>,
    /// Those that wrote `end`.
    pub flushed: BTreeSet<String>,
    /// The number of each one's last record.
    pub records: BTreeMap<String, u64>,
}

impl Ledger {
    pub fn read(text: &str) -> Self {
        let mut ledger = Self::default();
        let mut newest = "";
        for line in text
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
        {
            let (uid, word) = line.split_once(' ').unwrap_or((line, ""));
            if !ledger.records.contains_key(uid) {
                newest = uid;
            } else if uid != newest {
                ledger.overlapped.insert(uid.to_owned());
            }
            let last = ledger.records.entry(uid.to_owned()).or_default();
            match word.parse() {
                Ok(number) if number == std::mem::replace(last, number) + 1 => {}
                Err(_) if word == "end" => drop(ledger.flushed.insert(uid.to_owned())),
                _ => drop(ledger.torn.insert(uid.to_owned())),
            }
        }
        ledger
    }
}

pub fn every_kind_of_harm_is_seen() {
    let set = |uids: &[&str]| {
        uids.iter()
            .map(|uid| (*uid).to_owned())
            .collect::<BTreeSet<_>>()
    };
    let clean = Ledger::read("a 1\na 2\na end\nb 1\nb");
    assert_eq!(
        (clean.overlapped, clean.torn, clean.flushed),
        (set(&[]), set(&[]), set(&["a"]))
    );

    let harmed = Ledger::read("a 1\nb 1\na 2\nb 3\nc 2\nd 1\nd 1\n");
    assert_eq!(
        (harmed.overlapped, harmed.torn, harmed.flushed),
        (set(&["a"]), set(&["b", "c", "d"]), set(&[]))
    );
}
