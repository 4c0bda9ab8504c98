//! The open connections to nodes. Safety rule 3: no request but the first goes to a machine that is
//! not identified.

pub(crate) mod agents;
mod certificate;
mod debug_pod;
mod pods;
pub(crate) mod programs;
pub(crate) mod session;
pub(crate) mod via;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use unwedge_core::contact::Contact;
use unwedge_core::facts::{Json, NodeRecord, Resource};
use unwedge_core::tokens::Recognised;
use unwedge_protocol::{Machine, Request};

pub(crate) use self::pods::NodePods;
use crate::api::Api;
use crate::api::list::Query;
use crate::error::{Error, Result};
use crate::nodes::debug_pod::DebugPods;
use crate::nodes::programs::Programs;
use crate::nodes::session::Session;
use crate::nodes::via::Via;

/// What a request that only reads gets.
pub(crate) const READ: Duration = Duration::from_secs(45);
/// How long a node that could not be reached is left alone, so that it costs its deadline only once
/// in a while.
const COOLING: Duration = Duration::from_secs(120);
/// How long a node is left alone that has been reached before, and whose way has probably only
/// dropped for a moment.
const BRIEF_COOLING: Duration = Duration::from_secs(1);

/// The way to the nodes.
#[derive(Debug, Clone)]
pub struct Access {
    /// How a shell is reached.
    pub via: Via,
    /// What is sent to it.
    pub programs: Programs,
    /// What restarts a daemon in place of systemd.
    pub restart_command: Option<String>,
}

/// The connections to the nodes.
pub struct Nodes {
    access: Option<Access>,
    links: std::sync::Mutex<BTreeMap<String, Arc<Mutex<Link>>>>,
    authorities: OnceCell<Vec<Vec<u8>>>,
    local_name: OnceCell<String>,
    debug_pods: DebugPods,
    /// The best that each node has shown in this run.
    signs: std::sync::Mutex<BTreeMap<String, Sign>>,
}

/// How far a visit got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    /// Something answered.
    Answered,
    /// The node program ran, on the right machine.
    Reached,
}

#[derive(Default)]
enum Link {
    #[default]
    Closed,
    Open(Box<Session>, Recognised),
    Failed(Error, Instant),
}

impl Nodes {
    pub(crate) fn new(access: Option<Access>) -> Self {
        Self {
            access,
            links: std::sync::Mutex::default(),
            authorities: OnceCell::new(),
            local_name: OnceCell::new(),
            debug_pods: DebugPods::default(),
            signs: std::sync::Mutex::default(),
        }
    }

    /// The way to the nodes, if there is one.
    pub fn access(&self) -> Option<&Access> {
        self.access.as_ref()
    }

    fn link(&self, node: &str) -> Arc<Mutex<Link>> {
        self.links
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(node.to_owned())
            .or_default()
            .clone()
    }

    /// Connects to a node, unless that is done, and shows that the machine is that node.
    pub(crate) async fn reach(
        &self,
        api: &Api,
        node: &str,
        record: Option<&NodeRecord>,
        bound: &BTreeSet<String>,
    ) -> Result<Recognised> {
        let link = self.link(node);
        let mut link = link.lock().await;
        let cooling = if self.was_reached(node) {
            BRIEF_COOLING
        } else {
            COOLING
        };
        match &*link {
            Link::Open(session, machine) if !session.is_broken() => return Ok(machine.clone()),
            Link::Failed(error, when) if when.elapsed() < cooling => return Err(error.clone()),
            _ => {}
        }

        let opening = async {
            let (session, machine) = self.greet(api, node, record).await?;
            Ok::<_, Error>((
                session,
                self.identify(api, node, record, bound, &machine).await?,
            ))
        };
        match opening.await {
            Ok((session, machine)) => {
                self.note(node, Sign::Reached);
                *link = Link::Open(Box::new(session), machine.clone());
                Ok(machine)
            }
            Err(error) => {
                *link = Link::Failed(error.clone(), Instant::now());
                Err(error)
            }
        }
    }

    fn note(&self, node: &str, sign: Sign) {
        let mut signs = self.signs.lock().unwrap_or_else(PoisonError::into_inner);
        let best = signs.entry(node.to_owned()).or_insert(sign);
        *best = sign.max(*best);
    }

    fn sign(&self, node: &str) -> Option<Sign> {
        self.signs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(node)
            .copied()
    }

    /// Safety rule 4: whether the way to a node has had any answer in this run, if only a refusal.
    pub(crate) fn has_answered(&self, node: &str) -> bool {
        self.sign(node).is_some()
    }

    /// Whether the way to a node, or its agent, has worked in this run.
    pub(crate) fn was_reached(&self, node: &str) -> bool {
        self.sign(node) == Some(Sign::Reached)
    }

    /// Notes that a node's agent has reported.
    pub(crate) fn note_report(&self, node: &str) {
        self.note(node, Sign::Reached);
    }

    /// Lets the next visit try a node anew, however lately the last one failed.
    pub(crate) fn forgive(&self, node: &str) {
        if let Ok(mut link) = self.link(node).try_lock()
            && matches!(*link, Link::Failed(..))
        {
            *link = Link::Closed;
        }
    }

    /// Starts the node program on a node, and asks which machine that is.
    async fn greet(
        &self,
        api: &Api,
        node: &str,
        record: Option<&NodeRecord>,
    ) -> Result<(Session, Machine)> {
        let no_way = |why: &str| Error::Link(Contact::CannotTell, why.to_owned());
        let access = self
            .access
            .as_ref()
            .ok_or_else(|| no_way("there is no way to it; add --via or --local"))?;
        let address = record.and_then(|record| record.address.as_deref());
        let mut session = match &access.via {
            Via::Local => Session::spawn(&[])?,
            Via::Command(template) => {
                template.check_passes_input()?;
                let session =
                    Session::spawn(&template.fill(node, address)?)?.leading_to(node, address);
                if template.is_debug_command() {
                    session.advising(via::IN_PLACE_OF_DEBUG)
                } else {
                    session
                }
            }
            Via::Pod { .. } if record.is_none_or(|record| record.ready != "True") => {
                return Err(no_way(
                    "it is not ready, so no pod can start on it; try --via 'ssh root@{node}'",
                ));
            }
            Via::Pod { image, namespace } => {
                self.debug_pods.open(api, node, image, namespace).await?
            }
        };

        let started = session.start(&access.programs).await;
        if session.has_spoken() || matches!(started, Err(Error::Link(Contact::Alive, _))) {
            self.note(node, Sign::Answered);
        }
        started?;
        let machine = session.call(&Request::Identify, READ).await?;
        Ok((session, machine))
    }

    async fn identify(
        &self,
        api: &Api,
        node: &str,
        record: Option<&NodeRecord>,
        bound: &BTreeSet<String>,
        machine: &Machine,
    ) -> Result<Recognised> {
        let authorities = self
            .authorities
            .get_or_init(|| certificate::authorities(api))
            .await;
        Recognised::check(node, record, bound, machine, |kubelet| {
            certificate::read(kubelet.certificate.as_ref()?, authorities)
        })
        .map_err(Error::WrongMachine)
    }

    /// Asks a node that has been reached.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        node: &str,
        request: &Request,
        deadline: Duration,
    ) -> Result<T> {
        self.in_session(node, async |session| session.call(request, deadline).await)
            .await
    }

    /// Uses the session with a node that has been reached, and notes it if that breaks.
    pub(crate) async fn in_session<T>(
        &self,
        node: &str,
        work: impl AsyncFnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let link = self.link(node);
        let mut link = link.lock().await;
        let Link::Open(session, _) = &mut *link else {
            return Err(Error::Link(
                Contact::CannotTell,
                "the connection to it was lost".to_owned(),
            ));
        };

        let result = work(session).await;
        if let Err(error) = &result
            && session.is_broken()
        {
            *link = Link::Failed(error.clone(), Instant::now());
        }
        result
    }

    /// The only node that `--local` reaches, or `None` for the other ways.
    pub(crate) async fn only_node(&self, api: &Api) -> Result<Option<&str>> {
        if self
            .access
            .as_ref()
            .is_none_or(|access| access.via != Via::Local)
        {
            return Ok(None);
        }

        let find = async || {
            let (_, machine) = self.greet(api, "", None).await?;
            let certified = machine
                .kubelets
                .iter()
                .filter_map(|kubelet| certificate::read(kubelet.certificate.as_ref()?, &[]))
                .map(|certificate| certificate.node);
            let same_boot = |json: &Value| {
                (NodeRecord::from_json(json).boot_id == machine.boot_id)
                    .then(|| json["metadata"]["name"].string())
            };
            let listed = api
                .list(&Query::new(Resource::nodes(), None), same_boot)
                .await
                .unwrap_or_default();
            let mut why = "it has no kubelet certificate from this cluster, and no node has its \
                           boot id"
                .to_owned();
            for name in certified
                .chain(listed)
                .chain([machine.hostname.to_lowercase()])
            {
                let record = api
                    .get(&Resource::nodes(), None, &name)
                    .await
                    .ok()
                    .flatten()
                    .as_ref()
                    .map(NodeRecord::from_json);
                let bound = NodePods::read(api, &name).await.unwrap_or_default().uids();
                match self
                    .identify(api, &name, record.as_ref(), &bound, &machine)
                    .await
                {
                    Ok(_) => return Ok(name),
                    Err(error) if record.is_some() => why = error.to_string(),
                    Err(_) => {}
                }
            }

            Err(Error::Usage(format!(
                "this machine was not shown to be a node of the cluster: {why}; run --local on \
                 the node, or use --via"
            )))
        };
        Ok(Some(self.local_name.get_or_try_init(find).await?))
    }

    /// The nodes that have been reached, each with its kubelet's root.
    pub(crate) async fn reached(&self) -> Vec<(String, String)> {
        let links = self
            .links
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let mut reached = Vec::new();
        for (node, link) in links {
            if let Link::Open(_, machine) = &*link.lock().await {
                reached.push((node, machine.kubelet().root.clone()));
            }
        }
        reached
    }

    /// Whether this is one of this run's own pods.
    pub(crate) fn has_made(&self, pod: &unwedge_core::facts::Reference) -> bool {
        self.debug_pods.contains(pod)
    }

    /// Ends the connection to a node that has nothing more to say.
    pub(crate) async fn leave(&self, api: &Api, node: &str) {
        self.links
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(node);
        self.debug_pods.remove(api, Some(node)).await;
    }

    /// Ends all connections and removes the pods of `--via pod`. Returns what could not be removed.
    pub async fn close(&self, api: &Api) -> Vec<String> {
        self.links
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clear();
        self.debug_pods.remove(api, None).await
    }
}
