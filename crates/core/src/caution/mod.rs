//! Safety rule 10: what keeps a repair that nobody watches from making things worse.
//!
//! A pod that is stuck on a sick node may still be serving. Stopping it is safe for its data, and
//! can still cost a database its quorum. [`Brake`] stops all repairs when many nodes have failed,
//! [`stakes`] picks out the pods that may be serving, and [`Survey::rule_on`] decides on each
//! treatment.

mod brake;
mod stakes;
mod survey;

pub use brake::{Brake, NodeCount};
pub use stakes::{ends_running_pod, is_begun, stakes, still_serves};
pub use survey::{StatefulSet, Survey};

use crate::facts::Reference;
use crate::placement::{Misfit, Nowhere};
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
    /// Its ReplicaSet has not managed to create a replacement.
    #[error("it still runs, and its replacement has not been created")]
    NotCreated,
    /// This replacement has a node, and does not run there.
    #[error("it still runs, and its replacement {0} has not started")]
    NotStarted(String),
    /// A restart would let the kubelet end this other pod, which has to be spared.
    #[error("the restart would also end {0}, which may not be stopped")]
    Neighbour(Reference),
    /// Its StatefulSet creates pods in order, and this earlier one is not ready.
    #[error("it still runs, and its StatefulSet would not replace it until {0} is ready")]
    OutOfTurn(String),
    /// This pod keeps its volume attached to the node.
    #[error("it still runs, and its volume cannot move while {0} uses it")]
    SharedVolume(Reference),
    /// Its budget has no disruption to spare.
    #[error(
        "it still runs, and {budget} needs {needed} pods, where only {others} others are serving"
    )]
    Budget {
        /// The budget that would be broken.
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
            Self::NotCreated => "notcreated",
            Self::NotStarted(_) => "notstarted",
            Self::Neighbour(_) => "neighbour",
            Self::OutOfTurn(_) => "outofturn",
            Self::SharedVolume(_) => "sharedvolume",
            Self::Budget { .. } => "budget",
        }
    }

    /// Whether only a person can change it.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Restraint(restraint) => *restraint == Restraint::OptedOut,
            Self::Nowhere(Nowhere::Refused(misfits)) => misfits
                .keys()
                .all(|misfit| matches!(misfit, Misfit::Selector | Misfit::Volume(_))),
            Self::NoReplacement | Self::Nowhere(_) => true,
            Self::Storm(_)
            | Self::Unread(_)
            | Self::NotCreated
            | Self::NotStarted(_)
            | Self::Neighbour(_)
            | Self::OutOfTurn(_)
            | Self::SharedVolume(_)
            | Self::Budget { .. } => false,
        }
    }

    /// Whether it bars only one remedy, so that the next best may be taken.
    pub fn leaves_other_remedies(&self) -> bool {
        matches!(
            self,
            Self::Neighbour(_) | Self::Restraint(Restraint::Repeat | Restraint::HolderOptedOut)
        )
    }
}
