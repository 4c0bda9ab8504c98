//! Deciding whether a pod that still runs can be spared.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;

use super::Withheld;
use crate::facts::{Budget, Json, Object};
use crate::placement::{Layout, Placement};

/// The reason in the `DisruptionTarget` condition of a pod that was evicted through the API.
const EVICTED: &str = "EvictionByEvictionAPI";

/// What a StatefulSet's spec says about which pods it creates, and when.
#[derive(Debug, Clone)]
pub struct StatefulSet {
    ordinals: Range<u64>,
    is_ordered: bool,
}

impl StatefulSet {
    /// Reads a StatefulSet. One that is being deleted creates no pods.
    pub fn from_json(json: &Value) -> Self {
        let spec = &json["spec"];
        let start = spec["ordinals"]["start"].as_u64().unwrap_or(0);
        let is_deleted = json["metadata"]["deletionTimestamp"].is_string();
        let replicas = if is_deleted { 0 } else { spec["replicas"].as_u64().unwrap_or(1) };
        Self { ordinals: start..start.saturating_add(replicas), is_ordered: spec["podManagementPolicy"] != "Parallel" }
    }
}

/// What is known about the workloads of some pods that are at stake, and about the room for them.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    layout: Layout,
    budgets: Vec<Budget>,
    /// By UID.
    stateful_sets: BTreeMap<String, StatefulSet>,
    /// The pods that are at stake, with their volumes, by UID.
    movers: BTreeMap<String, Placement>,
    /// The claims that only one node can have at a time, each with its namespace.
    exclusive_claims: BTreeSet<(Option<String>, String)>,
    /// The UIDs of the pods that a budget can count on.
    serving: BTreeSet<String>,
}

impl Survey {
    /// One in which the pods that are ready and not deleted are serving. `stateful_sets` is by UID.
    pub fn new(layout: Layout, budgets: Vec<Budget>, stateful_sets: BTreeMap<String, StatefulSet>) -> Self {
        let healthy = layout.pods().filter(|pod| pod.is_ready && !pod.is_deleted);
        let serving = healthy.map(|pod| pod.id.uid.clone()).collect();
        Self { layout, budgets, stateful_sets, serving, ..Self::default() }
    }

    /// Notes a pod that is at stake or is being stopped, with each of its claims and that claim's volume.
    pub fn add_mover(&mut self, mut pod: Placement, volumes: &[(Value, Value)]) {
        for (claim, volume) in volumes {
            pod.use_volume(volume);
            let is_for_many = |mode: &String| mode.ends_with("Many");
            if !claim["spec"]["accessModes"].strings().iter().any(is_for_many) {
                self.exclusive_claims.insert((pod.id.namespace.clone(), claim["metadata"]["name"].string()));
            }
        }
        self.movers.insert(pod.id.uid.clone(), pod);
    }

    /// The deleted pods that share a budget with `object`. Only their nodes can say whether they still run.
    pub fn deleted_peers<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a Placement> {
        let members =
            self.budgets.iter().filter(|budget| budget.covers(object)).flat_map(|budget| self.members(budget));
        members.filter(|pod| pod.is_deleted && pod.id.uid != object.id.uid)
    }

    /// Notes a deleted pod that [`super::still_serves`].
    pub fn count_as_serving(&mut self, uid: &str) {
        self.serving.insert(uid.to_owned());
    }

    /// Notes a pod that an earlier decision has cleared. It serves no more, and its replacement will need a place.
    pub fn count_as_stopping(&mut self, uid: &str) {
        self.serving.remove(uid);
        if let Some(pod) = self.movers.get(uid) {
            // If that place has been taken since, it cannot be kept for the pod.
            let _ = self.layout.relocate(pod);
        }
    }

    /// Decides whether a pod that is at stake may be stopped. If so, later decisions take that into account.
    pub fn clear(&mut self, object: &Object) -> Result<(), Withheld> {
        let uid = &object.id.uid;
        let pod = self.movers.get(uid).ok_or_else(|| Withheld::Unread(format!("{} was not listed", object.id)))?;
        self.check_budgets(object)?;
        if self.awaits_replacement(object, pod)? {
            self.check_volumes(pod)?;
            self.layout.relocate(pod).map_err(Withheld::Nowhere)?;
        }
        self.serving.remove(uid);
        Ok(())
    }

    fn members<'a>(&'a self, budget: &'a Budget) -> impl Iterator<Item = &'a Placement> {
        self.layout.pods().filter(|pod| {
            pod.id.namespace == budget.id.namespace
                && budget.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
        })
    }

    /// A budget's own count leaves out every pod that is deleted or on a failed node, also those that serve on.
    fn check_budgets(&self, object: &Object) -> Result<(), Withheld> {
        for budget in self.budgets.iter().filter(|budget| budget.covers(object)) {
            if budget.is_stale || budget.has_failed_sync {
                return Err(Withheld::Unread(format!("{} has not been counted by its controller", budget.id)));
            }
            let is_other = |pod: &&Placement| pod.id.uid != object.id.uid && self.serving.contains(&pod.id.uid);
            let others = self.members(budget).filter(is_other).count();
            if others < usize::try_from(budget.needed).unwrap_or(0) {
                return Err(Withheld::Budget { budget: budget.id.clone(), needed: budget.needed, others });
            }
        }
        Ok(())
    }

    /// Whether a replacement has yet to find a node. Fails if one is wanted and would not be created.
    fn awaits_replacement(&self, object: &Object, pod: &Placement) -> Result<bool, Withheld> {
        let Some(owner) = object.controller() else {
            // No drain takes such a pod without `--force`, which is somebody's word that it may be lost.
            let reason = object.pod().and_then(|pod| pod.disruption.as_deref());
            return if reason.is_none_or(|reason| reason == EVICTED) {
                Ok(false)
            } else {
                Err(Withheld::NoReplacement)
            };
        };
        let siblings = || {
            let is_sibling = |other: &&Placement| other.controller == pod.controller && !other.is_deleted;
            self.layout.pods().filter(is_sibling)
        };

        if owner.kind == "StatefulSet" && owner.api_version.starts_with("apps/") {
            let ordinal = pod.id.name.rsplit('-').next().and_then(|number| number.parse().ok());
            let set = self.stateful_sets.get(&owner.uid).zip(ordinal);
            let Some((set, ordinal)) = set.filter(|(set, ordinal)| set.ordinals.contains(ordinal)) else {
                return Ok(false);
            };
            let mut earlier = (set.ordinals.start..ordinal).map(|earlier| format!("{}-{earlier}", owner.name));
            let is_ready = |name: &String| siblings().any(|other| other.id.name == *name && other.is_ready);
            return match earlier.find(|name| set.is_ordered && !is_ready(name)) {
                Some(name) => Err(Withheld::OutOfTurn(name)),
                None => Ok(true),
            };
        }

        // A ReplicaSet makes the replacement as soon as the deletion begins, and it may have its node by now.
        let began = object.deletion.map(crate::facts::Deletion::began);
        let is_replacement = |other: &Placement| Some(other.created) >= began && other.node != pod.node;
        let is_placed = siblings().all(|other| other.node.is_some()) && siblings().any(is_replacement);
        Ok(owner.kind != "ReplicaSet" || !is_placed)
    }

    fn check_volumes(&self, pod: &Placement) -> Result<(), Withheld> {
        let is_exclusive =
            |claim: &&String| self.exclusive_claims.contains(&(pod.id.namespace.clone(), (*claim).clone()));
        let keeps_one = |other: &&Placement| {
            let is_beside = other.node == pod.node && other.id.namespace == pod.id.namespace && !other.is_deleted;
            is_beside && pod.claims.iter().filter(is_exclusive).any(|claim| other.claims.contains(claim))
        };
        self.layout.pods().find(keeps_one).map_or(Ok(()), |other| Err(Withheld::SharedVolume(other.id.clone())))
    }
}
