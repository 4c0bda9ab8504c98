//! The open connections to nodes. Safety rule 3: no request but the first goes to a machine that is not identified.

pub(crate) mod agents;
mod certificate;
mod debug_pod;
pub(crate) mod session;
mod tenants;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use unwedge_core::facts::{Json, NodeRecord, Resource};
use unwedge_core::identity::{Identified, identify};
use unwedge_protocol::{Machine, Request};

pub(crate) use self::tenants::Tenants;
use crate::api::Api;
use crate::api::list::Query;
use crate::error::{Error, Result};
use crate::nodes::debug_pod::DebugPods;
use crate::nodes::session::{Programs, Session, Via};

/// What a request that only reads gets.
pub(crate) const READ: Duration = Duration::from_secs(45);
/// How long a node that could not be reached is left alone, so that it costs its deadline only once in a while.
const COOLING: Duration = Duration::from_secs(120);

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
}

#[derive(Default)]
enum Link {
    #[default]
    Closed,
    Open(Box<Session>, Identified),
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
        }
    }

    /// The way to the nodes, if there is one.
    pub fn access(&self) -> Option<&Access> {
        self.access.as_ref()
    }

    fn link(&self, node: &str) -> Arc<Mutex<Link>> {
        self.links.lock().unwrap_or_else(PoisonError::into_inner).entry(node.to_owned()).or_default().clone()
    }

    /// Connects to a node, unless that is done, and shows that the machine is that node.
    pub(crate) async fn reach(
        &self,
        api: &Api,
        node: &str,
        record: Option<&NodeRecord>,
        bound: &BTreeSet<String>,
    ) -> Result<Identified> {
        let link = self.link(node);
        let mut link = link.lock().await;
        match &*link {
            Link::Open(session, kubelet) if !session.is_broken() => return Ok(kubelet.clone()),
            Link::Failed(error, when) if when.elapsed() < COOLING => return Err(error.clone()),
            _ => {}
        }
        let opened = async {
            let (session, machine) = self.greet(api, node, record).await?;
            Ok((session, self.identify(api, node, record, bound, &machine).await?))
        };
        let (state, result) = match opened.await {
            Ok((session, kubelet)) => (Link::Open(Box::new(session), Identified::clone(&kubelet)), Ok(kubelet)),
            Err(error) => (Link::Failed(Error::clone(&error), Instant::now()), Err(error)),
        };
        *link = state;
        result
    }

    async fn greet(&self, api: &Api, node: &str, record: Option<&NodeRecord>) -> Result<(Session, Machine)> {
        let access = self
            .access
            .as_ref()
            .ok_or_else(|| Error::Silence("there is no way to it; add --via or --local".to_owned()))?;
        let shell = match &access.via {
            Via::Local => Session::spawn(&[])?,
            Via::Command(template) => {
                Session::spawn(&template.fill(node, record.and_then(|it| it.address.as_deref()))?)?
            }
            Via::Pod { .. } if record.is_none_or(|record| record.ready != "True") => {
                return Err(Error::Silence(
                    "it is not ready, so no pod can start on it; try --via 'ssh root@{node}'".to_owned(),
                ));
            }
            Via::Pod { image, namespace } => self.debug_pods.open(api, node, image, namespace).await?,
        };
        let mut session = shell.start(&access.programs).await?;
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
    ) -> Result<Identified> {
        let authorities = self.authorities.get_or_init(|| certificate::authorities(api)).await;
        identify(node, record, bound, machine, |kubelet| certificate::read(kubelet.certificate.as_ref()?, authorities))
            .map_err(Error::WrongMachine)
    }

    /// Asks a node that has been reached.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        node: &str,
        request: &Request,
        deadline: Duration,
    ) -> Result<T> {
        let link = self.link(node);
        let mut link = link.lock().await;
        let Link::Open(session, _) = &mut *link else {
            return Err(Error::Node("the connection to it was lost".to_owned()));
        };
        let result = session.call(request, deadline).await;
        if let (true, Err(error)) = (session.is_broken(), &result) {
            *link = Link::Failed(error.clone(), Instant::now());
        }
        result
    }

    /// The only node that `--local` reaches, or `None` for the other ways.
    pub(crate) async fn only_node(&self, api: &Api) -> Result<Option<&str>> {
        if self.access.as_ref().is_none_or(|access| access.via != Via::Local) {
            return Ok(None);
        }
        let find = async || {
            let (_, machine) = self.greet(api, "", None).await?;
            let certified = machine
                .kubelets
                .iter()
                .filter_map(|it| certificate::read(it.certificate.as_ref()?, &[]))
                .map(|it| it.node);
            let same_boot = |json: &Value| {
                (NodeRecord::from_json(json).boot_id == machine.boot_id).then(|| json["metadata"]["name"].string())
            };
            let listed = api.list(&Query::new(Resource::nodes(), None), same_boot).await.unwrap_or_default();
            let mut why = "it has no kubelet certificate from this cluster, and no node has its boot id".to_owned();
            for name in certified.chain(listed).chain([machine.hostname.to_lowercase()]) {
                let record =
                    api.get(&Resource::nodes(), None, &name).await.ok().flatten().as_ref().map(NodeRecord::from_json);
                let bound = Tenants::read(api, &name).await.unwrap_or_default().uids(|_| true);
                match self.identify(api, &name, record.as_ref(), &bound, &machine).await {
                    Ok(_) => return Ok(name),
                    Err(error) if record.is_some() => why = error.to_string(),
                    Err(_) => {}
                }
            }
            Err(Error::Usage(format!(
                "this machine was not shown to be a node of the cluster: {why}; run --local on the node, or use --via"
            )))
        };
        Ok(Some(self.local_name.get_or_try_init(find).await?))
    }

    /// The nodes that have been reached, each with its kubelet.
    pub(crate) async fn reached(&self) -> Vec<(String, Identified)> {
        let links = self.links.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut reached = Vec::new();
        for (node, link) in links {
            if let Link::Open(_, kubelet) = &*link.lock().await {
                reached.push((node, kubelet.clone()));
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
        self.links.lock().unwrap_or_else(PoisonError::into_inner).remove(node);
        self.debug_pods.remove(api, Some(node)).await;
    }

    /// Ends all connections and removes the pods of `--via pod`. Returns what could not be removed.
    pub async fn close(&self, api: &Api) -> Vec<String> {
        self.links.lock().unwrap_or_else(PoisonError::into_inner).clear();
        self.debug_pods.remove(api, None).await
    }
}
