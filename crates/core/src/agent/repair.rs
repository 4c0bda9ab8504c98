//! The `Repair` resource: a request to an agent, and its answer.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use unwedge_protocol::view::{Holder, NodeView, PodView, ProcessId};
use unwedge_protocol::{Action, Daemon, FailureKind, OrderState, Outcome, Progress};

use super::GROUP;
use crate::facts::Resource;
use crate::remedy::{Allow, Consent, OptIn, RepairStep, SharedStep, Step};

/// The `spec` of a `Repair`. With no pod and no step, it only asks whether the agent is alive.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct RepairSpec {
    /// The name of the node whose agent is asked.
    #[cfg_attr(feature = "schema", schemars(length(max = 253)))]
    pub node: String,
    /// The UID of the pod, which must be deleted and past its grace period.
    #[serde(rename = "podUID", default, skip_serializing_if = "String::is_empty")]
    #[cfg_attr(feature = "schema", schemars(length(max = 36)))]
    pub pod_uid: String,
    /// What to do, in order. The answer always has a fresh view of the pod.
    #[serde(default)]
    #[cfg_attr(feature = "schema", schemars(length(max = 16)))]
    pub steps: Vec<RepairStep>,
    /// The processes that `stop-holders` is about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(length(max = 256)))]
    pub holders: Vec<ProcessId>,
    /// It is not begun after this.
    pub expires: Timestamp,
}

/// Why an agent does not begin a repair. The checks on the pod itself are those of
/// [`crate::safety::Doomed`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Declined {
    /// Its time has passed.
    #[error("the request has expired")]
    Expired,
    /// It could be kept for later.
    #[error("the request expires more than an hour from now")]
    OpenEnded,
    /// The agent was not started with that `--allow`.
    #[error("the agent was not started with --allow {0}")]
    NotAllowed(&'static str),
    /// Its `--allow stop-holder` names other processes than this one.
    #[error("the agent's --allow stop-holder does not name process {0}")]
    HolderNotAllowed(u32),
}

impl RepairSpec {
    /// Its type in the API.
    pub fn resource() -> Resource {
        Resource::v1(GROUP, "repairs", "Repair")
    }

    /// A request for these actions on one pod.
    pub fn new(node: &str, pod_uid: &str, actions: &[Action], expires: Timestamp) -> Self {
        let mut spec = Self {
            node: node.to_owned(),
            pod_uid: pod_uid.to_owned(),
            steps: Vec::new(),
            holders: Vec::new(),
            expires,
        };
        for action in actions {
            spec.steps
                .extend(Step::OnNode(action.clone()).spec().request);
            if let Action::StopHolders(holders) = action {
                spec.holders.extend(holders);
            }
        }
        spec
    }

    /// The steps that it asks for.
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        self.steps
            .iter()
            .map(|request| request.step(&self.node, &self.holders))
    }

    /// The daemons to restart and the actions on the pod, if an agent that has been given `allowed`
    /// may begin.
    pub fn admit(
        &self,
        allowed: &[Allow],
        now: Timestamp,
    ) -> Result<(Vec<Daemon>, Vec<Action>), Declined> {
        match self.expires.duration_since(now) {
            left if left.is_negative() => return Err(Declined::Expired),
            left if left > SignedDuration::from_hours(1) => return Err(Declined::OpenEnded),
            _ => {}
        }
        let permit = |remedy: OptIn| {
            // A holder's name is known only on the node, where `allowed_holders` checks it.
            let fits = |target: &String| remedy == OptIn::StopHolder || *target == self.node;
            let is_allowed = allowed
                .iter()
                .any(|allow| allow.remedy == remedy && allow.target.as_ref().is_none_or(fits));
            if is_allowed {
                Ok(())
            } else {
                Err(Declined::NotAllowed(remedy.name()))
            }
        };

        let mut daemons = Vec::new();
        let mut actions = Vec::new();
        for step in self.steps() {
            step.spec().opt_in.map(permit).transpose()?;
            match step {
                Step::OnNode(action) => actions.push(action),
                Step::Shared(SharedStep::Restart(_, daemon)) => daemons.push(daemon),
                _ => {}
            }
        }
        Ok((daemons, actions))
    }
}

/// Those of `asked` that hold one of the pod's mounts, if the agent may end them all.
pub fn allowed_holders(
    asked: &[ProcessId],
    pod: &PodView,
    allowed: &[Allow],
) -> Result<Vec<ProcessId>, Declined> {
    let is_allowed = |holder: &Holder| {
        let names = Consent::Allow(OptIn::StopHolder, crate::remedy::holder_names(holder));
        allowed.iter().any(|allow| allow.grants(&names))
    };
    let holders = pod.mounts.seen().flat_map(|mount| &mount.holders);
    holders
        .filter_map(|holder| Some((holder, holder.process.filter(|id| asked.contains(id))?)))
        .map(|(holder, id)| {
            is_allowed(holder)
                .then_some(id)
                .ok_or(Declined::HolderNotAllowed(id.pid))
        })
        .collect()
}

/// The `status` of a `Repair`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RepairStatus {
    /// The UID of the `Repair` that this answers. The API server chose it, so no answer can be
    /// older than the request.
    pub request: String,
    /// What was done, and why not more.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The node and the pod afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    pub view: Option<NodeView>,
}

/// A [`RepairStatus`] with the kind of its failure. That is the whole `status` of a `Repair`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// The answer itself.
    #[serde(flatten)]
    pub status: RepairStatus,
    /// What kind of error it has. The first release's agents do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<FailureKind>,
}

impl Answer {
    /// The answer to the request with this UID.
    pub fn new(request: String, progress: Progress, view: Option<NodeView>) -> Self {
        let failure = if let OrderState::Failed(kind, _) = progress.state {
            Some(kind)
        } else {
            None
        };
        Self {
            status: RepairStatus {
                request,
                outcome: progress.into(),
                view,
            },
            failure,
        }
    }

    /// Where it leaves the order.
    pub fn into_progress(self) -> Progress {
        let mut progress = Progress::from(self.status.outcome);
        if let (OrderState::Failed(kind, _), Some(failure)) = (&mut progress.state, self.failure) {
            *kind = failure;
        }
        progress
    }
}

impl RepairStatus {
    /// Safety rule 3: an answer that was written for another request is no proof.
    pub fn answering(self, request_uid: &str) -> Option<Self> {
        (self.request == request_uid).then_some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPEC: &str = r#"{"node":"a","podUID":"u","steps":["stop-holders","unmount"],"holders":[{"pid":7,"started":9}],"expires":"2026-01-01T00:01:00Z"}"#;

    fn admit(allowed: &[&str], now: &str) -> Result<usize, Declined> {
        let allowed: Vec<Allow> = allowed.iter().map(|text| text.parse().unwrap()).collect();
        serde_json::from_str::<RepairSpec>(SPEC)
            .unwrap()
            .admit(&allowed, now.parse().unwrap())
            .map(|(_, actions)| actions.len())
    }

    #[test]
    fn a_repair_of_version_1_opens_whole() {
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<RepairSpec>(SPEC).unwrap()).unwrap(),
            SPEC
        );
    }

    #[test]
    fn the_kind_of_a_failure_reaches_the_caller_and_no_older_one_trips_on_it() {
        let refusal = Progress::failed(FailureKind::Forbidden, "no");
        let json =
            serde_json::to_value(Answer::new("u".to_owned(), refusal.clone(), None)).unwrap();
        assert_eq!(Answer::deserialize(&json).unwrap().into_progress(), refusal);

        let older = serde_json::to_value(RepairStatus::deserialize(&json).unwrap()).unwrap();
        assert_eq!(
            Answer::deserialize(&older).unwrap().into_progress(),
            Progress::failed(FailureKind::Other, "no")
        );
    }

    #[test]
    fn an_agent_declines_what_is_late_open_ended_or_not_allowed() {
        assert_eq!(admit(&["stop-holder"], "2026-01-01T00:00:00Z"), Ok(2));
        assert_eq!(
            admit(&["stop-holder"], "2026-01-01T00:01:01Z"),
            Err(Declined::Expired)
        );

        assert_eq!(
            admit(&["stop-holder"], "2025-01-01T00:00:00Z"),
            Err(Declined::OpenEnded)
        );
        assert_eq!(
            admit(&["restart-kubelet"], "2026-01-01T00:00:00Z"),
            Err(Declined::NotAllowed("stop-holder"))
        );
    }
}
