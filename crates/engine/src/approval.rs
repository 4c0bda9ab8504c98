//! Safety rule 11: what the operator has agreed to.

use std::collections::BTreeMap;

use unwedge_core::plan::Treatment;
use unwedge_core::remedy::Phase;
use unwedge_core::remedy::Remedy;

/// The remedies that were shown and agreed to, by the UID of their object.
#[derive(Debug, Default)]
pub(crate) struct Approvals(BTreeMap<String, Vec<Remedy>>);

impl Approvals {
    pub fn add(&mut self, treatment: &Treatment) {
        let remedies = self.0.entry(treatment.object.id.uid.clone()).or_default();
        remedies.push(treatment.remedy.clone());
        remedies.extend(treatment.fallbacks().cloned());
    }

    pub fn has_seen(&self, uid: &str) -> bool {
        self.0.contains_key(uid)
    }

    /// Whether every change that the treatment makes, and every cost that it has, was in a plan for
    /// its object.
    pub fn covers(&self, treatment: &Treatment) -> bool {
        let Some(shown) = self.0.get(&treatment.object.id.uid) else {
            return false;
        };
        let costs: Vec<String> = shown.iter().flat_map(Remedy::costs).collect();
        let mut changes = treatment
            .remedy
            .steps
            .iter()
            .filter(|step| step.spec().phase != Phase::Wait);

        changes.all(|step| shown.iter().any(|remedy| remedy.steps.contains(step)))
            && treatment
                .remedy
                .costs()
                .iter()
                .all(|cost| costs.contains(cost))
    }
}
