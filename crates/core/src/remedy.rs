//! Remedies: what would end a cause, what it needs, and the steps that it takes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use unwedge_protocol::view::Keeper;
use unwedge_protocol::{Action, Daemon, Which};

use crate::facts::{Reference, Webhook};
use crate::step::Phase;
use crate::text::quote;

/// How far a remedy reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    /// It touches only the doomed pod, and runs by default.
    Safe,
    /// It touches something else, and runs only if the user allows it.
    OptIn,
    /// It is only shown.
    Manual,
}

/// A remedy that `--allow` names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum OptIn {
    RestartKubelet,
    RestartRuntime,
    StopHolder,
    LeakAddress,
    LeakDevice,
    RemoveFinalizer,
    RemoveWebhook,
    RemoveApiService,
}

impl OptIn {
    const ALL: [Self; 8] = [
        Self::RestartKubelet,
        Self::RestartRuntime,
        Self::StopHolder,
        Self::LeakAddress,
        Self::LeakDevice,
        Self::RemoveFinalizer,
        Self::RemoveWebhook,
        Self::RemoveApiService,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::RestartKubelet => "restart-kubelet",
            Self::RestartRuntime => "restart-runtime",
            Self::StopHolder => "stop-holder",
            Self::LeakAddress => "leak-address",
            Self::LeakDevice => "leak-device",
            Self::RemoveFinalizer => "remove-finalizer",
            Self::RemoveWebhook => "remove-webhook",
            Self::RemoveApiService => "remove-apiservice",
        }
    }

    /// Nothing is removed from the API without being named.
    fn needs_target(self) -> bool {
        matches!(self, Self::RemoveFinalizer | Self::RemoveWebhook | Self::RemoveApiService)
    }
}

/// One `--allow NAME[=TARGET]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Allow {
    /// The remedy.
    pub remedy: OptIn,
    /// The only thing that it may be used on.
    pub target: Option<String>,
}

impl Allow {
    /// Whether it gives this consent.
    pub fn grants(&self, consent: &Consent) -> bool {
        let Consent::Allow(remedy, names) = consent else { return false };
        self.remedy == *remedy && self.target.as_ref().is_none_or(|target| names.contains(target))
    }
}

/// What `--allow stop-holder=` may call a holder.
pub(crate) fn holder_names(holder: &Keeper) -> Vec<String> {
    holder.process.map(|id| id.pid.to_string()).into_iter().chain([holder.name.clone()]).collect()
}

impl fmt::Display for Allow {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.remedy.name())?;
        self.target.iter().try_for_each(|target| write!(out, "={target}"))
    }
}

impl FromStr for Allow {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, target) = text.split_once('=').map_or((text, None), |(name, target)| (name, Some(target)));
        let Some(remedy) = OptIn::ALL.into_iter().find(|remedy| remedy.name() == name) else {
            return Err(format!("no such remedy; there are {}", OptIn::ALL.map(OptIn::name).join(", ")));
        };
        if target == Some("") || (remedy.needs_target() && target.is_none()) {
            return Err(format!("say which one: {name}=NAME"));
        }
        Ok(Self { remedy, target: target.map(str::to_owned) })
    }
}

/// Something that only the user can grant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Consent {
    /// An `--allow` for this remedy, with no target or with one of these names for it.
    Allow(OptIn, Vec<String>),
    /// `--fenced` for this node.
    Fenced(String),
}

impl fmt::Display for Consent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allow(remedy, targets) => match targets.first().filter(|_| remedy.needs_target()) {
                Some(target) => write!(out, "--allow {}", quote(&format!("{}={target}", remedy.name()))),
                None => write!(out, "--allow {}", remedy.name()),
            },
            Self::Fenced(node) => write!(out, "--fenced {}", quote(node)),
        }
    }
}

/// One step of a remedy. [`Step::spec`] has its properties.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Change something that many objects may wait for. It is done once for all of them.
    Shared(SharedStep),
    /// Change the pod on its node.
    OnNode(Action),
    /// Prove that the pod is dead.
    Prove,
    /// Delete the pod with no grace. It takes a proof.
    Release,
    /// Remove one of the object's finalizers. From a pod that its kubelet has not seen end, it takes a proof.
    RemoveFinalizer(String),
    /// Remove one of the `spec.finalizers` of a namespace that was seen to be empty.
    FinalizeNamespace(String),
    /// Give Kubernetes this many seconds to finish the deletion.
    Wait(u64),
}

/// A change to a node or to the cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SharedStep {
    /// Restart a daemon on this node.
    Restart(String, Daemon),
    /// Remove a webhook from its configuration.
    RemoveWebhook(Box<Webhook>),
    /// Delete an `APIService`.
    RemoveApiService(Reference),
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shared(step) => step.fmt(out),
            Self::OnNode(Action::Thaw) => out.write_str("thaw its cgroup"),
            Self::OnNode(Action::Stop) => {
                out.write_str("stop it: block restarts, send the stop signal, wait out the grace period, kill")
            }
            Self::OnNode(Action::EndShim) => out.write_str("end its shim"),
            Self::OnNode(Action::Unmount(Which::Leaked)) => {
                out.write_str("unmount what has leaked into or out of its directory")
            }
            Self::OnNode(Action::Unmount(Which::Memory)) => out.write_str("detach its memory volumes"),
            Self::OnNode(Action::Unmount(Which::All)) => out.write_str("unmount its volumes"),
            Self::OnNode(Action::StopHolders(holders)) => {
                write!(out, "end process {}", crate::text::few(holders.iter().map(|holder| holder.pid)))
            }
            Self::Prove => out.write_str("prove on the node that it is dead"),
            Self::Release => out.write_str("release it: delete its object with no grace"),
            Self::RemoveFinalizer(name) | Self::FinalizeNamespace(name) => write!(out, "remove the finalizer {name}"),
            Self::Wait(seconds) => write!(out, "give Kubernetes up to {seconds}s to finish"),
        }
    }
}

impl fmt::Display for SharedStep {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Restart(node, Daemon::Kubelet) => write!(out, "restart the kubelet on {node}"),
            Self::Restart(node, Daemon::Runtime) => write!(out, "restart the container runtime on {node}"),
            Self::RemoveWebhook(webhook) => {
                write!(out, "save and remove the webhook {} of {}", webhook.name, webhook.configuration)
            }
            Self::RemoveApiService(service) => write!(out, "save and delete {service}"),
        }
    }
}

/// Safety rule 1: how long the kubelet gets, once the obstacle is gone, before a pod is released.
pub const KUBELET_PATIENCE_SECONDS: u64 = 10;

/// The namespace controller backs off for up to a minute.
pub const NAMESPACE_PATIENCE_SECONDS: u64 = 75;

/// One way to end a cause for one object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remedy {
    /// Its name in the JSON.
    pub name: &'static str,
    /// What it does, in a few words.
    pub purpose: String,
    /// The command to paste, if it is manual.
    pub manual: Option<String>,
    /// What the user must grant.
    pub consents: Vec<Consent>,
    /// Its steps.
    pub steps: Vec<Step>,
}

impl Remedy {
    pub(crate) fn new(name: &'static str, purpose: impl Into<String>, steps: impl IntoIterator<Item = Step>) -> Self {
        Self { name, purpose: purpose.into(), manual: None, consents: Vec::new(), steps: steps.into_iter().collect() }
    }

    pub(crate) fn manual(name: &'static str, purpose: impl Into<String>, command: impl Into<String>) -> Self {
        Self { manual: Some(command.into()), ..Self::new(name, purpose, []) }
    }

    /// Removes an obstacle on the node, and leaves the rest to the kubelet.
    pub(crate) fn unblock(name: &'static str, purpose: &str, actions: impl IntoIterator<Item = Action>) -> Self {
        Self::new(name, purpose, actions.into_iter().map(Step::OnNode).chain([Step::Wait(KUBELET_PATIENCE_SECONDS)]))
    }

    pub(crate) fn stop() -> Self {
        Self::unblock("stop", "stop the pod without the runtime, and let the kubelet finish", [Action::Stop])
    }

    /// Safety rule 1, where no obstacle is left to remove.
    pub(crate) fn patience() -> Self {
        Self::unblock("wait", "give the kubelet a last chance, then stop, prove and release the pod", [])
    }

    /// Makes it opt-in. It takes that remedy's name.
    pub(crate) fn needing(mut self, remedy: OptIn, targets: impl IntoIterator<Item = String>) -> Self {
        self.name = remedy.name();
        self.consents.push(Consent::Allow(remedy, targets.into_iter().collect()));
        self
    }

    /// How far it reaches.
    pub fn grade(&self) -> Grade {
        let is_safe = self.consents.is_empty() && self.steps.iter().all(|step| step.spec().opt_in.is_none());
        match (&self.manual, is_safe) {
            (Some(_), _) => Grade::Manual,
            (None, true) => Grade::Safe,
            (None, false) => Grade::OptIn,
        }
    }

    /// Safety rule 11: what is lost by it, beyond the stuck pod.
    pub fn costs(&self) -> Vec<String> {
        let leak = |consent: &Consent| match consent {
            Consent::Allow(OptIn::LeakAddress, _) => {
                Some("its address stays taken until the network plugin works".to_owned())
            }
            Consent::Allow(OptIn::LeakDevice, _) => {
                Some("its devices stay prepared, and no other pod can use them".to_owned())
            }
            _ => None,
        };
        self.steps.iter().filter_map(Step::cost).chain(self.consents.iter().filter_map(leak)).collect()
    }

    /// Whether it touches the pod on its node, or asks the node for a proof.
    pub fn touches_pod(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.spec().phase, Phase::Node | Phase::Proof))
    }

    /// Whether it needs a way to the node.
    pub fn needs_node(&self) -> bool {
        self.touches_pod() || self.steps.iter().any(|step| step.spec().request.is_some())
    }
}
