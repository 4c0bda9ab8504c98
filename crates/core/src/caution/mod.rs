//! Safety rule 10: what keeps a repair that nobody watches from making things worse.
//!
//! A pod that is stuck on a sick node may still be serving. Stopping it is safe for its data, and can still cost a
//! database its quorum. [`Brake`] stops all repairs when many nodes have failed, [`is_at_stake`] picks out the pods that
//! may be serving, and [`Survey::clear`] decides on each.

mod brake;
mod survey;

pub use brake::{Brake, NodeCount};
pub use survey::{StatefulSet, Survey};
use unwedge_protocol::view::{NodeView, PodView, Process};

use crate::facts::{Facts, Object, Reference};
use crate::placement::{Misfit, Nowhere};
use crate::plan::Treatment;
use crate::restraint::Restraint;

/// Why a repair that nobody watches is not made.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Withheld {
    /// An opt-out or a cap.
    #[error(transparent)]
    Restraint(#[from] Restraint),
    /// A large share of the nodes has failed.
    #[error("{} of {} nodes are not ready, so the fault is probably not in the nodes", .0.failed, .0.total)]
    Storm(NodeCount),
    /// Something that the decision needs could not be read.
    #[error("what stopping it would cost could not be read: {0}")]
    Unread(String),
    /// No controller would create it again.
    #[error("it still runs, and nothing would replace it")]
    NoReplacement,
    /// No other node would take its replacement.
    #[error("it still runs, and its replacement could not start elsewhere: {0}")]
    Nowhere(Nowhere),
    /// Its StatefulSet creates pods in order, and this earlier one is not ready.
    #[error("it still runs, and its StatefulSet would not replace it until {0} is ready")]
    OutOfTurn(String),
    /// This pod keeps its volume attached to the node.
    #[error("it still runs, and its volume cannot move while {0} uses it")]
    SharedVolume(Reference),
    /// Its budget has no disruption to spare.
    #[error("it still runs, and {budget} needs {needed} pods, where only {others} others are serving")]
    Budget {
        /// The budget.
        budget: Reference,
        /// How many pods it needs.
        needed: i64,
        /// How many would be left.
        others: usize,
    },
}

impl Withheld {
    /// A word for the kind of reason, fit for the name of an Event.
    pub fn id(&self) -> &'static str {
        match self {
            Self::Restraint(restraint) => restraint.id(),
            Self::Storm(_) => Restraint::Storm.id(),
            Self::Unread(_) => Restraint::Unread.id(),
            Self::NoReplacement => "noreplacement",
            Self::Nowhere(_) => "nowhere",
            Self::OutOfTurn(_) => "outofturn",
            Self::SharedVolume(_) => "sharedvolume",
            Self::Budget { .. } => "budget",
        }
    }

    /// Whether only a person can change it.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Restraint(restraint) => *restraint == Restraint::OptedOut,
            Self::Nowhere(Nowhere::Refused(misfits)) => {
                misfits.keys().all(|misfit| matches!(misfit, Misfit::Selector | Misfit::Volume(_)))
            }
            Self::NoReplacement | Self::Nowhere(_) => true,
            Self::Storm(_) | Self::Unread(_) | Self::OutOfTurn(_) | Self::SharedVolume(_) | Self::Budget { .. } => {
                false
            }
        }
    }

    /// Whether it bars only one remedy, so that the next best may be taken.
    pub fn leaves_other_remedies(&self) -> bool {
        matches!(self, Self::Restraint(Restraint::Repeat | Restraint::HolderOptedOut))
    }
}

/// Whether a treatment would stop a pod that may still be serving, and that was deleted only because of its node.
pub fn is_at_stake(treatment: &Treatment, facts: &Facts) -> bool {
    let object = &treatment.object;
    let view = node_view(object, facts).and_then(|node| node.pods.get(&object.id.uid));
    let may_run = view.is_none_or(|view| {
        let is_hidden = view.processes.known().is_none() || view.opaque_runtime.is_some();
        // A seal means that somebody has begun, and a repair that was begun has to be finished.
        !is_sealed(view) && (is_hidden || has_workload(view))
    });
    treatment.remedy.steps.iter().any(|step| step.spec().ends_pod) && may_run && is_displaced(object, facts)
}

/// Whether a repair has sealed this pod already. Leaving it half done would be worse than finishing it.
pub fn is_begun(object: &Object, facts: &Facts) -> bool {
    node_view(object, facts).and_then(|node| node.pods.get(&object.id.uid)).is_some_and(is_sealed)
}

/// Whether a deleted pod's node shows that it still runs, and that nothing is about to end it.
pub fn still_serves(object: &Object, facts: &Facts) -> bool {
    let Some(node) = node_view(object, facts) else { return false };
    let is_silent = object.node().and_then(|name| facts.nodes.get(name)).is_none_or(|node| node.is_silent(facts.taken));
    // A node that cannot reach the API server probably cannot reach the pod's peers either.
    let is_cut_off = is_silent && node.kubelet_running.known() != Some(&false);
    let runs = node.pods.get(&object.id.uid).is_some_and(|view| {
        let is_frozen = view.cgroup.known().and_then(Option::as_ref).is_some_and(|cgroup| !cgroup.frozen.is_empty());
        !is_sealed(view) && !is_frozen && has_workload(view)
    });
    runs && !is_cut_off && object.is_past_deadline(facts.taken, jiff::SignedDuration::ZERO)
}

/// Whether it was deleted to get it off its node, and not because somebody wants it gone.
fn is_displaced(object: &Object, facts: &Facts) -> bool {
    let Some(pod) = object.pod().filter(|pod| !pod.ghost) else { return false };
    if facts.namespace_of(object).is_some_and(|namespace| namespace.deletion.is_some()) {
        return false;
    }

    // `drain --disable-eviction` leaves no mark on a pod, so on a node that is drained any deletion counts.
    let record = object.node().and_then(|name| facts.nodes.get(name)?.record.as_ref());
    let is_drained = record.is_some_and(|record| record.draining) && object.daemon_set().is_none();
    pod.disruption.as_deref().map_or(is_drained, |reason| reason != "PreemptionByScheduler")
}

fn node_view<'a>(object: &Object, facts: &'a Facts) -> Option<&'a NodeView> {
    facts.nodes.get(object.node()?)?.view()
}

fn is_sealed(view: &PodView) -> bool {
    view.log_blocked.known() == Some(&true)
}

/// Whether it has a process that has not been killed, other than those that the runtime runs for it.
fn has_workload(view: &PodView) -> bool {
    let is_runtimes = |process: &Process| {
        let mut sandboxes = view.containers.seen().filter(|container| container.name.is_none());
        ["pause", "conmon", "conmonrs"].contains(&process.name.as_str())
            || sandboxes.any(|sandbox| process.container.as_ref() == Some(&sandbox.id))
    };
    view.processes.seen().any(|process| !process.dying && !is_runtimes(process))
}
