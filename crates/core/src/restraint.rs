//! What keeps a controller from repairing, although the repair itself would be safe.

use std::collections::{BTreeMap, BTreeSet};

use crate::facts::{Facts, Object};

/// The annotation that, set to `false` on a pod, a namespace or a node, keeps the controller away.
pub const OPT_OUT: &str = "unwedge.dev/repair";

/// The bounds on unattended repairs.
#[derive(Debug, Clone, Copy)]
pub struct Caps {
    /// How many pods of one node may be repaired in an hour.
    pub per_node: usize,
    /// How many in the whole cluster.
    pub per_cluster: usize,
    /// With more nodes than this not ready, the fault is probably not theirs.
    pub failed_nodes: usize,
}

/// Why an object is left alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Restraint {
    /// Somebody has asked for that.
    #[error("it, its namespace or its node has the annotation {OPT_OUT}=false")]
    OptedOut,
    /// Whether somebody has is not known.
    #[error("its namespace or its node could not be read")]
    Unread,
    /// Too many nodes have failed.
    #[error("many nodes have failed at once")]
    Storm,
    /// Its node has had its share.
    #[error("its node has reached the cap on repairs in an hour")]
    NodeCap,
    /// The cluster has.
    #[error("the cluster has reached the cap on repairs in an hour")]
    ClusterCap,
}

/// What has been repaired lately, and how the cluster is.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// The UIDs of the pods that were repaired in the last hour, by node.
    pub repaired: BTreeMap<String, BTreeSet<String>>,
    /// How many nodes are not ready.
    pub failed_nodes: usize,
}

impl Tally {
    /// Counts an object against the caps, if it may be repaired. One that has been begun is not counted twice.
    pub fn admit(&mut self, object: &Object, facts: &Facts, caps: Caps) -> Result<(), Restraint> {
        let node = object.node().and_then(|name| facts.nodes.get(name));
        let (record, namespace) = (node.and_then(|node| node.record.as_ref()), facts.namespace_of(object));
        if object.is_opted_out
            || namespace.is_some_and(|it| it.is_opted_out)
            || record.is_some_and(|it| it.is_opted_out)
        {
            return Err(Restraint::OptedOut);
        }
        // A ghost can outlive its namespace.
        let may_have_none = object.pod().is_some_and(|pod| pod.ghost) && !facts.is_partial;
        if (object.id.namespace.is_some() && namespace.is_none() && !may_have_none)
            || (object.node().is_some() && record.is_none() && node.is_none_or(|node| !node.deleted))
        {
            return Err(Restraint::Unread);
        } else if self.failed_nodes > caps.failed_nodes {
            return Err(Restraint::Storm);
        }
        let total: usize = self.repaired.values().map(BTreeSet::len).sum();
        let on_node = self.repaired.entry(object.node().unwrap_or_default().to_owned()).or_default();
        match (on_node.contains(&object.id.uid), on_node.len() >= caps.per_node, total >= caps.per_cluster) {
            (false, true, _) => Err(Restraint::NodeCap),
            (false, _, true) => Err(Restraint::ClusterCap),
            _ => {
                on_node.insert(object.id.uid.clone());
                Ok(())
            }
        }
    }
}
