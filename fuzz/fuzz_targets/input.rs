//! Every reader of `why -f`: the content chooses which ones run, and the first byte the name of a
//! bundle's member.
#![no_main]

use unwedge_files::input::{Limits, Reader};

const NAMES: [&str; 5] = [
    "paste",
    "proc/7/status",
    "proc/7/cgroup",
    "proc/7/mountinfo",
    "timestamp",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = NAMES[bytes
        .first()
        .map_or(0, |byte| usize::from(*byte).saturating_sub(251))];
    let mut reader = Reader::new(
        Limits {
            expansion: 1 << 20,
            ..Limits::default()
        },
        &|_| {},
    );
    if reader
        .read_stream(name, &mut &bytes[usize::from(name != NAMES[0])..])
        .is_ok()
    {
        for facts in reader
            .finish(jiff::Timestamp::UNIX_EPOCH, jiff::SignedDuration::ZERO)
            .unwrap_or_default()
        {
            let report = unwedge_core::diagnose(&facts).report();
            assert!(
                report
                    .findings
                    .iter()
                    .flat_map(|finding| &finding.evidence)
                    .all(|evidence| !evidence.text.contains(char::is_control))
            );
        }
    }
});
