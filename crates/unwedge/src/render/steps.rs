//! Plans, and the steps as they are taken.

use std::collections::BTreeMap;

use unwedge_cluster::Fencing;
use unwedge_core::facts::Reference;
use unwedge_core::journal::{Entry, State};
use unwedge_core::plan::Treatment;
use unwedge_core::remedy::{Remedy, Step};
use unwedge_core::text::{count, plain};

use super::{ALERT, COMMAND, FAINT, Paint, STRONG};
use crate::live::Suffix;

fn list<'a>(objects: impl Iterator<Item = &'a Reference>) -> String {
    objects
        .map(|object| ["    ", &plain(&object.to_string()), "\n"].concat())
        .collect()
}

fn steps(remedy: &Remedy) -> String {
    let line = |(at, step): (usize, &Step)| format!("  {}. {}\n", at + 1, plain(&step.to_string()));
    remedy.steps.iter().enumerate().map(line).collect()
}

/// Every object is named: the user is about to agree to this.
pub fn plan(treatments: &[Treatment]) -> String {
    let mut groups: BTreeMap<(String, String), Vec<&Reference>> = BTreeMap::new();
    for treatment in treatments {
        let Treatment {
            object,
            verdict,
            remedy,
            ..
        } = treatment;
        let mut text = steps(remedy);
        for fallback in treatment.fallbacks() {
            text += "  If that does not finish it\n";
            text += &steps(fallback);
        }
        text.extend(
            treatment
                .warnings()
                .iter()
                .map(|warning| format!("  {} {}\n", "!".paint(ALERT), plain(warning))),
        );

        let heading = format!(
            "{} ({})",
            plain(&verdict.summary).paint(STRONG),
            verdict.cause
        );
        groups.entry((heading, text)).or_default().push(&object.id);
    }
    let describe = |((heading, steps), objects): ((String, String), Vec<&Reference>)| {
        [
            &heading,
            "\n  The plan for\n",
            &list(objects.into_iter()),
            &steps,
            "\n",
        ]
        .concat()
    };
    groups.into_iter().map(describe).collect()
}

pub fn entry(entry: &Entry) -> String {
    let mark = if entry.state == State::Failed {
        format!("{} ", "failed:".paint(ALERT))
    } else {
        String::new()
    };
    format!(
        "{} {mark}{}\n",
        plain(&format!("{}:", entry.object)).paint(FAINT),
        plain(&entry.text)
    )
}

pub fn fencing(fencing: &Fencing, suffix: &Suffix) -> String {
    let evidence = match &fencing.silence {
        Some(error) => format!("It did not answer a visit: {}", plain(error)),
        None => "It was not visited, so this rests on your word alone.".to_owned(),
    };
    format!(
        "{}\n  {evidence}\n  Its volumes are detached at once, and it loses {}:\n{}  If it is in \
         fact running, those pods then run twice.\n  Once it is mended, lift the taint with:\n    \
         {}\n\n",
        format!(
            "Fencing sets the out-of-service taint on node {}.",
            plain(&fencing.node)
        )
        .paint(STRONG),
        count(fencing.evicted.len(), "pod"),
        list(fencing.evicted.iter()),
        format!("{}{}", fencing.undo(), suffix.cluster).paint(COMMAND),
    )
}
