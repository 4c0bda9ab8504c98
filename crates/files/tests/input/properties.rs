//! What holds for any input. The seed is fixed, so a failure repeats; `PROPTEST_CASES` runs more.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::bundles::{gz, tar, xz, zip, zst};
use crate::formats::{kubelet, network_error};
use crate::{cases, gist, read};

static INPUTS: LazyLock<Vec<String>> = LazyLock::new(|| {
    cases::all()
        .into_iter()
        .map(|(_, input, _)| input)
        .collect()
});

type Wrapper = fn(&[u8]) -> Vec<u8>;
const WRAPPERS: [Wrapper; 5] = [
    gz,
    xz,
    zst,
    |bytes| zip("a", bytes),
    |bytes| tar(&[("a", bytes)]),
];

fn input() -> impl Strategy<Value = String> {
    select(INPUTS.clone())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The cases between them reach every reader, so their splices do too.
    #[test]
    fn spliced_text_gives_plain_output_and_no_secret(pieces in prop::collection::vec((input(), any::<Index>(), any::<Index>(), "[ \n\"\\\\:{}é\u{1b}\u{9b}\u{202e}0-9]{0,4}"), 1..5)) {
        let mut bytes = Vec::new();
        for (text, from, to, glue) in &pieces {
            let from = from.index(text.len());
            let to = to.index(text.len());
            bytes.extend(text.as_bytes()[from.min(to)..from.max(to)].iter().chain(glue.as_bytes()));
        }
        let output = read(&bytes).map(|report| serde_json::to_string(&report).unwrap()).unwrap_or_default();
        prop_assert!(!output.contains("made-up-secret") && !output.contains("\\u001b") && !output.contains(['\u{9b}', '\u{202e}']), "{}", output);
    }

    #[test]
    fn wrapping_changes_nothing(text in input(), wrappers in prop::collection::vec(select(&WRAPPERS[..]), 1..4)) {
        let wrapped = wrappers.iter().fold(text.clone().into_bytes(), |inner, wrap| wrap(&inner));
        prop_assert_eq!(gist(&read(wrapped).unwrap()), gist(&read(text).unwrap()));
    }

    #[test]
    fn a_cut_archive_never_passes_for_a_whole_one(wrap in select(&WRAPPERS[..4]), cut in any::<Index>()) {
        let whole = wrap((kubelet("09:00:00", "fine").repeat(40) + &kubelet("10:00:00", &network_error())).as_bytes());
        let report = read(&whole[..cut.index(whole.len())]);
        prop_assert!(report.is_err() || report.is_ok_and(|report| !report.findings.is_empty() || report.gaps.iter().any(|gap| gap.contains("could not read"))));
    }

    #[test]
    fn no_rule_depends_on_a_name(namespace in "[a-z][-a-z0-9]{0,20}[a-z0-9]", name in "[a-z0-9][-a-z0-9]{0,30}[a-z0-9]", form in 0..5_usize) {
        let deleted = format!("apiVersion: v1\nkind: Pod\nmetadata:\n  deletionTimestamp: \"2026-01-01T00:00:00Z\"\n  name: \"{name}\"\n  namespace: \"{namespace}\"\n");
        let forms = [
            kubelet("10:00:00", &network_error().replace("shop/db-0", &format!("{namespace}/{name}"))),
            format!("NAMESPACE NAME READY STATUS RESTARTS AGE\n{namespace} {name} 1/1 Terminating 0 3d\n"),
            format!("Name: {name}\nNamespace: {namespace}\nNode: a/192.0.2.1\nStatus: Terminating (lasts 5m)\n"),
            deleted.replace('\n', " "),
            deleted,
        ];
        let report = read(&forms[form]).unwrap();
        prop_assert!(!report.findings.is_empty());

        for finding in report.findings {
            prop_assert_eq!(finding.subjects.iter().map(unwedge_core::facts::Reference::path).collect::<Vec<_>>(), [format!("{namespace}/{name}")]);
        }
    }
}
