//! One object under diagnosis, and what a rule concludes about it.

use jiff::{SignedDuration, Timestamp};
use unwedge_protocol::view::{Holder, Mount, NodeView, PodView, Process};
use unwedge_protocol::{Action, DEFAULT_GRACE_SECONDS, Daemon, MountSet};

use crate::Cause;
use crate::facts::{Facts, Message, NodeFacts, Object, Pod, Webhook};
use crate::remedy::{OptIn, Remedy, SharedStep, Step, holder_names};
use crate::report::{Confidence, Evidence};
use crate::text::{count, few};

/// Longer than the kubelet's longest back-off, and than its limit on repeated events.
const OUTLIVED: SignedDuration = SignedDuration::from_mins(15);

/// Where an object's deletion stands. Each cause says at which stages it can apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A pod that a drain has yet to evict.
    Eviction,
    /// A pod inside its grace period.
    Grace,
    /// A pod that waits for its kubelet.
    Node,
    /// An object that waits only for the API's controllers.
    Api,
    /// A pod whose object is gone.
    Ghost,
}

/// The facts, from one object's point of view.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Case<'a> {
    pub facts: &'a Facts,
    pub object: &'a Object,
    /// Whether it waits for another deletion, which then holds the root cause.
    pub is_waiting: bool,
}

impl<'a> Case<'a> {
    pub fn pod(&self) -> Option<&'a Pod> {
        self.object.pod()
    }

    pub fn node_name(&self) -> &'a str {
        self.object.node().unwrap_or("its node")
    }

    pub fn node(&self) -> Option<&'a NodeFacts> {
        self.facts.nodes.get(self.object.node()?)
    }

    pub fn node_view(&self) -> Option<&'a NodeView> {
        self.node()?.view()
    }

    pub fn pod_view(&self) -> Option<&'a PodView> {
        self.node_view()?.pods.get(&self.object.id.uid)
    }

    pub fn processes(&self) -> impl Iterator<Item = &'a Process> + use<'a> {
        self.pod_view()
            .into_iter()
            .flat_map(|view| view.processes.seen())
    }

    pub fn mounts(&self) -> impl Iterator<Item = &'a Mount> + use<'a> {
        self.pod_view()
            .into_iter()
            .flat_map(|view| view.mounts.seen())
    }

    /// Whether the node showed that the pod has no process.
    pub fn is_stopped(&self) -> bool {
        self.pod_view()
            .is_some_and(|view| view.processes.is_known_empty())
    }

    pub fn is_node_silent(&self) -> bool {
        self.node()
            .is_some_and(|node| node.is_silent(self.facts.taken))
    }

    pub fn stage(&self) -> Stage {
        let Some(pod) = self.pod() else {
            return if self.object.deletion.is_some() {
                Stage::Api
            } else {
                Stage::Eviction
            };
        };
        match self.object.deletion {
            _ if pod.ghost => Stage::Ghost,
            None => Stage::Eviction,
            Some(deletion) if deletion.deadline > self.facts.taken => Stage::Grace,
            Some(_) if !pod.is_scheduled() => Stage::Api,
            Some(deletion) if deletion.grace_seconds > 0 || self.object.finalizers.is_empty() => {
                Stage::Node
            }
            // A grace of 0 means that the kubelet has finished, or that somebody has forced it.
            Some(_)
                if self.processes().next().is_some()
                    || self.mounts().any(|mount| mount.persistent) =>
            {
                Stage::Node
            }
            Some(_) => {
                let is_written_off = self
                    .node()
                    .is_some_and(|node| node.deleted || node.is_out_of_service());
                let is_done = self.is_stopped()
                    || pod.has_ended(true)
                    || is_written_off
                    || !self.is_node_silent();
                if is_done { Stage::Api } else { Stage::Node }
            }
        }
    }

    /// The latest sign of `cause` since the deletion began.
    pub fn latest_sign(&self, cause: Cause) -> Option<&'a Message> {
        // A force delete moves the deletion's start, so then there is no telling what came before it.
        let began = || {
            self.object
                .deletion
                .filter(|deletion| deletion.grace_seconds > 0)
                .map(crate::facts::Deletion::began)
        };
        let is_current = |message: &&Message| {
            message
                .last
                .zip(began())
                .is_none_or(|(last, began)| last >= began)
        };
        let signs = self
            .object
            .messages
            .iter()
            .filter(|message| message.sign.is_some() && !message.unlinked)
            .filter(is_current);
        let latest = signs
            .clone()
            .filter(|message| message.sign == Some(cause))
            .max_by_key(|message| message.last)?;
        // An error that stopped long before another one did is not what holds the deletion now.
        let mut rivals = signs
            .filter(|message| cause.is_on_node() && message.sign.is_some_and(Cause::is_on_node))
            .filter_map(|message| message.last);
        let is_outlived = latest
            .last
            .is_some_and(|last| rivals.any(|other| other.duration_since(last) > OUTLIVED));
        (!is_outlived).then_some(latest)
    }

    /// The same for each pod on this one's node.
    pub fn signs_on_node(
        &self,
        cause: Cause,
    ) -> impl Iterator<Item = (&'a Object, &'a Message)> + use<'a> {
        let case = *self;
        let is_beside = move |other: &&Object| {
            std::ptr::eq(*other, case.object)
                || (other.node().is_some() && other.node() == case.object.node())
        };
        self.facts
            .objects
            .iter()
            .filter(is_beside)
            .filter_map(move |object| Some((object, Case { object, ..case }.latest_sign(cause)?)))
    }

    /// A verdict that rests on a sign of `cause`, if there is one.
    pub fn verdict_from_sign(&self, cause: Cause, summary: impl Into<String>) -> Option<Verdict> {
        let message = self.latest_sign(cause)?;
        let others = self.object.messages.iter().filter(|other| {
            other.sign == Some(cause) && !other.unlinked && other.source != message.source
        });
        let others = others.take(2).map(|other| self.message_evidence(other));
        let first = self
            .object
            .messages
            .iter()
            .filter(|message| message.sign == Some(cause) && !message.unlinked)
            .filter_map(|message| message.first)
            .min();
        Some(
            self.verdict(Confidence::Likely, summary)
                .since(first)
                .evidence([self.message_evidence(message)])
                .evidence(others),
        )
    }

    /// The same, unless the node was read, and so would have shown the cause itself.
    pub fn verdict_without_visit(
        &self,
        cause: Cause,
        summary: impl Into<String>,
    ) -> Option<Verdict> {
        self.verdict_from_sign(cause, summary)
            .filter(|_| self.pod_view().is_none())
    }

    /// The control files that say that the pod is frozen.
    pub fn frozen(&self) -> &'a [String] {
        self.pod_view()
            .and_then(|view| view.cgroup.known()?.as_ref())
            .map_or(&[], |cgroup| &cgroup.frozen)
    }

    /// The objects that must go first, and that nobody has deleted.
    pub fn live_blockers(&self) -> impl Iterator<Item = &'a Object> + use<'a> {
        let object = self.object;
        self.facts
            .objects
            .iter()
            .filter(move |other| other.deletion.is_none() && crate::chain::blocks(other, object))
    }

    /// The webhooks that are asked about this operation on the object.
    pub fn webhooks(&self, operation: &'static str) -> impl Iterator<Item = &'a Webhook> + use<'a> {
        let object = self.object;
        let by_name =
            |name: &String| [("kubernetes.io/metadata.name".to_owned(), name.clone())].into();
        let labels = self
            .facts
            .namespace_of(object)
            .map(|namespace| namespace.labels.clone())
            .or_else(|| object.id.namespace.as_ref().map(by_name));
        self.facts.webhooks.iter().filter(move |webhook| {
            webhook.intercepts(operation, &object.resource, &object.labels, labels.as_ref())
        })
    }

    /// The events with this reason.
    pub fn events(&self, reason: &'a str) -> impl Iterator<Item = &'a Message> + use<'a> {
        self.object
            .messages
            .iter()
            .filter(move |message| message.reason.as_deref() == Some(reason))
    }

    /// A verdict that holds for this object and its node.
    pub fn verdict(&self, confidence: Confidence, summary: impl Into<String>) -> Verdict {
        let is_about_node = !matches!(self.stage(), Stage::Api);
        Verdict {
            node: self
                .object
                .node()
                .filter(|_| is_about_node)
                .map(str::to_owned),
            since: self
                .object
                .deletion
                .and_then(crate::facts::Deletion::dated_deadline),
            ..Verdict::new(confidence, summary)
        }
    }

    /// Something that the node showed about this pod.
    pub fn pod_evidence(&self, text: impl AsRef<str>) -> Evidence {
        Evidence::new(
            format!("node {}", self.node_name()),
            format!("{}: {}", self.object.id.path(), text.as_ref()),
        )
    }

    /// Something that the node showed about itself.
    pub fn node_evidence(&self, text: impl Into<String>) -> Evidence {
        Evidence::new(format!("node {}", self.node_name()), text)
    }

    /// Something that the API says about this object.
    pub fn api_evidence(&self, text: impl Into<String>) -> Evidence {
        Evidence::new(self.object.id.to_string(), text)
    }

    pub fn message_evidence(&self, message: &Message) -> Evidence {
        let link = if message.unlinked { "near" } else { "for" };
        let evidence = Evidence::new(
            format!("{} {link} {}", message.source, self.object.id.path()),
            &message.text,
        );
        Evidence {
            count: Some(message.count).filter(|count| *count > 0),
            first: message.first,
            last: message.last,
            ..evidence
        }
    }

    /// The evidence of the latest sign of `cause`, if there is one.
    pub fn sign_evidence(&self, cause: Cause) -> Option<Evidence> {
        self.latest_sign(cause)
            .map(|message| self.message_evidence(message))
    }

    /// What the node showed of the pod's processes.
    pub fn process_evidence(&self) -> Option<Evidence> {
        let view = self.pod_view()?;
        Some(self.pod_evidence(match view.processes.get() {
            Ok(processes) if processes.is_empty() => "no process is left".to_owned(),
            Ok(processes) if view.unlisted_processes > 0 => {
                let all = count(
                    processes.len().saturating_add(view.unlisted_processes),
                    "process",
                );
                format!(
                    "{all} left, such as {}",
                    few(processes.iter().take(3).map(|process| &process.name))
                )
            }
            Ok(processes) => {
                format!(
                    "{} left: {}",
                    count(processes.len(), "process"),
                    few(processes.iter().map(|process| &process.name))
                )
            }
            Err(why) => format!("its processes could not be read: {why}"),
        }))
    }

    /// A process, with the pod that it belongs to.
    pub fn describe_holder(&self, holder: &Holder) -> String {
        let neighbour = self
            .node()
            .into_iter()
            .flat_map(|node| &node.neighbours)
            .find(|neighbour| Some(&neighbour.id.uid) == holder.pod.as_ref());
        neighbour.map_or_else(
            || holder.to_string(),
            |neighbour| format!("{holder} of {}", neighbour.id),
        )
    }

    /// Stop, unmount, prove, release.
    ///
    /// Safety rule 1: it is opt-in where it would leak an address or a device.
    pub fn release(&self) -> Remedy {
        let steps = [
            Step::OnNode(Action::Stop),
            Step::OnNode(Action::Unmount(MountSet::All)),
            Step::Prove,
            Step::Release,
        ];
        let mut remedy = Remedy::new(
            "release",
            "stop the pod, prove that it is dead, and release it",
            steps,
        );
        let targets = || {
            [
                self.object.id.path(),
                self.object.id.name.clone(),
                self.node_name().to_owned(),
            ]
        };
        // The kubelet gives devices back before it reports the pod's last phase.
        let holds_device = self
            .pod()
            .is_some_and(|pod| pod.has_device_claims && !pod.is_terminal());
        if holds_device || self.latest_sign(Cause::DraUnprepareFailed).is_some() {
            remedy = remedy.needing(OptIn::LeakDevice, targets());
            remedy
                .purpose
                .push_str(", although its devices stay prepared");
        }
        if self.is_network_stuck() {
            remedy = remedy.needing(OptIn::LeakAddress, targets());
            remedy
                .purpose
                .push_str(", although its address stays taken");
        }
        remedy
    }

    /// The kubelet reports the pod's last phase only after its network is gone.
    pub fn is_network_stuck(&self) -> bool {
        self.latest_sign(Cause::NetworkTeardownFailed).is_some()
            && !self.pod().is_some_and(Pod::is_terminal)
    }

    pub fn restart(&self, daemon: Daemon) -> Remedy {
        let step = SharedStep::Restart(self.node_name().to_owned(), daemon);
        // The kubelet starts the grace period anew when it comes back.
        let grace = self
            .object
            .target()
            .and_then(|target| target.grace_seconds)
            .unwrap_or(DEFAULT_GRACE_SECONDS);
        let remedy = if daemon == Daemon::Kubelet {
            OptIn::RestartKubelet
        } else {
            OptIn::RestartRuntime
        };
        Remedy::new(
            "",
            format!("{step}, and let it finish"),
            [
                Step::Shared(step.clone()),
                Step::Wait(grace.saturating_add(30)),
            ],
        )
        .needing(remedy, [self.node_name().to_owned()])
    }

    /// Ends the processes that keep the pod's mounts busy, if there are any.
    pub fn stop_holders(&self) -> Option<Remedy> {
        let mut holders: Vec<&Holder> = self.mounts().flat_map(|mount| &mount.holders).collect();
        holders.sort_by_key(|holder| holder.process);
        holders.dedup();
        let purpose = format!(
            "end {}",
            few(holders.iter().map(|holder| self.describe_holder(holder)))
        );
        let action =
            Action::StopHolders(holders.iter().filter_map(|holder| holder.process).collect());
        // Each holder must be allowed, so that naming one does not end the others.
        let allow = |remedy: Remedy, holder: &&Holder| {
            remedy.needing(OptIn::StopHolder, holder_names(holder))
        };
        (!holders.is_empty()).then(|| {
            holders
                .iter()
                .fold(Remedy::unblock("", &purpose, [action]), allow)
        })
    }

    /// A command to run on the pod's node.
    pub fn command_on_node(
        &self,
        name: &'static str,
        purpose: &str,
        command: impl Into<String>,
    ) -> Remedy {
        Remedy::manual(name, format!("on {}, {purpose}", self.node_name()), command)
    }
}

/// What one rule concludes about one object. Verdicts that differ only in their object become one finding.
#[derive(Debug, Clone, PartialEq)]
pub struct Verdict {
    /// The cause.
    pub cause: Cause,
    /// How sure the rule is.
    pub confidence: Confidence,
    /// The cause in one sentence, which does not name the object.
    pub summary: String,
    /// The node that the cause is on.
    pub node: Option<String>,
    /// When the cause began.
    pub since: Option<Timestamp>,
    /// What shows it.
    pub evidence: Vec<Evidence>,
    /// What would end it, best first.
    pub remedies: Vec<Remedy>,
    /// What is still wrong with the node if the pod is released.
    pub aftermath: Option<String>,
    /// Whether Kubernetes may end it unaided, soon after something else is repaired.
    pub may_settle: bool,
    /// Whether a controller may still be at work on it.
    pub may_be_working: bool,
}

impl Verdict {
    /// The cause is filled in by [`Cause`], so that a rule cannot give another's.
    pub(crate) fn new(confidence: Confidence, summary: impl Into<String>) -> Self {
        let summary = summary.into();
        Self {
            cause: Cause::Unknown,
            confidence,
            summary,
            node: None,
            since: None,
            evidence: Vec::new(),
            remedies: Vec::new(),
            aftermath: None,
            may_settle: false,
            may_be_working: false,
        }
    }

    pub(crate) fn leaving(self, aftermath: String) -> Self {
        Self {
            aftermath: Some(aftermath),
            ..self
        }
    }

    pub(crate) fn settling(self) -> Self {
        Self {
            may_settle: true,
            ..self
        }
    }

    pub(crate) fn since(self, since: Option<Timestamp>) -> Self {
        Self {
            since: since.or(self.since),
            ..self
        }
    }

    pub(crate) fn evidence(mut self, evidence: impl IntoIterator<Item = Evidence>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub(crate) fn remedies(mut self, remedies: impl IntoIterator<Item = Remedy>) -> Self {
        self.remedies.extend(remedies);
        self
    }
}
