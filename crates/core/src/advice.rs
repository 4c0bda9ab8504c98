//! Safety rule 11: the arguments of a suggested `fix`, which take in no more than its finding.

use std::collections::BTreeSet;

use crate::Cause;
use crate::facts::Object;
use crate::text::quote;

/// With more subjects than this, their node is named in their place, if that means the same.
const FEW_NAMES: usize = 6;
/// No command names more than this.
const MOST_NAMES: usize = 50;

/// What a finding's command has to choose.
pub(crate) struct Selection<'a> {
    pub subjects: &'a [&'a Object],
    pub cause: Cause,
    pub node: Option<&'a str>,
    /// Whether the subjects are known to be all that have this cause on this node, or in their one
    /// namespace there.
    pub is_whole: bool,
    /// Whether a subject waits for other stuck objects, which `fix` would take on too.
    pub has_blockers: bool,
}

impl Selection<'_> {
    pub fn arguments(&self) -> String {
        let cause = format!(" --cause {}", self.cause);
        let namespaces: BTreeSet<_> = self
            .subjects
            .iter()
            .map(|subject| &subject.id.namespace)
            .collect();
        let namespace = if namespaces.len() == 1 {
            self.subjects[0].id.namespace_flag()
        } else {
            String::new()
        };
        if !self.uses_names() {
            return match self.node {
                Some(node) => format!("--node {}{namespace}{cause}", quote(node)),
                None if namespace.is_empty() => format!("-A{cause}"),
                None => format!("{}{cause}", namespace.trim_start()),
            };
        }

        let word = |subject: &&Object| {
            if namespaces.len() == 1 {
                subject.word()
            } else {
                subject.full_word()
            }
        };
        let words: Vec<String> = self.subjects.iter().take(MOST_NAMES).map(word).collect();
        format!(
            "{}{namespace}{}",
            words.join(" "),
            if self.has_blockers { &cause } else { "" }
        )
    }

    /// What to say of the subjects that the command leaves out.
    pub fn remark(&self) -> String {
        if self.uses_names() && self.subjects.len() > MOST_NAMES {
            format!(" (the first {MOST_NAMES}; ask again for the rest)")
        } else {
            String::new()
        }
    }

    fn uses_names(&self) -> bool {
        // A ghost's name may be its replacement's by now.
        let is_nameable =
            |subject: &&Object| subject.has_name() && subject.pod().is_none_or(|pod| !pod.ghost);
        let node_says_it = self.node.is_some() && self.is_whole && self.subjects.len() > FEW_NAMES;
        self.subjects.iter().all(is_nameable) && !node_says_it
    }
}
