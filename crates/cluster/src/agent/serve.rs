//! Carrying out `Repair` objects. A request names a pod and some steps; all else the agent finds out for itself.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use unwedge_core::Cause;
use unwedge_core::agent::{RepairSpec, RepairStatus, abridge, allowed_holders};
use unwedge_core::facts::{Object, Reference};
use unwedge_core::journal::{Entry, State, VERSION};
use unwedge_core::safety::Doomed;
use unwedge_core::text::redact;
use unwedge_protocol::view::NodeView;
use unwedge_protocol::{Action, Daemon, Inspection, Order, Outcome, Request, Site};

use super::Agent;
use crate::api::list::Query;
use crate::api::watch::Change;
use crate::api::{Call, path_of};
use crate::concurrent::together;
use crate::error::{Error, Result};
use crate::nodes::agents::NODE;
use crate::nodes::{READ, Tenants};
use crate::observe::Cluster;
use crate::repair::Operator;
use crate::repair::act::repair_deadline;

/// Requests that arrive within this time of each other are carried out together, so that their grace periods overlap.
const GATHERING: std::time::Duration = std::time::Duration::from_millis(300);

/// One request that may be begun.
struct Job {
    id: Reference,
    pod: String,
    daemons: Vec<Daemon>,
    actions: Vec<Action>,
}

type Answer = (Outcome, Option<NodeView>);

fn refusal(why: impl std::fmt::Display) -> Answer {
    (Outcome { done: Vec::new(), error: Some(redact(&format!("refused: {why}"))) }, None)
}

impl<O: Operator> Agent<'_, O> {
    /// A long repair holds up neither another nor the question whether the agent is alive.
    pub(super) async fn serve_repairs(&self) {
        let query = Query {
            labels: Some(format!("{NODE}={}", crate::nodes::agents::label(&self.node))),
            ..Query::new(RepairSpec::resource(), None)
        };
        let (begun, pending) = (RefCell::new(BTreeSet::new()), RefCell::new(Vec::new()));
        let take = async |change: Change| {
            let requests = match change {
                Change::Reset(all) => all,
                Change::Put(json) => vec![json],
                Change::Gone(json) => return drop(begun.borrow_mut().take(&Reference::from_json("Repair", &json))),
                Change::Trouble(error) => return self.operator.warn(&format!("cannot list the repairs: {error}")),
            };
            let is_new = |json: &Value| {
                json.get("status").is_none()
                    && json["spec"]["node"] == *self.node
                    && begun.borrow_mut().insert(Reference::from_json("Repair", json))
            };
            let is_first = pending.borrow().is_empty();
            pending.borrow_mut().extend(requests.into_iter().filter(is_new));
            if is_first && !pending.borrow().is_empty() {
                tokio::time::sleep(GATHERING).await;
                self.serve(pending.take()).await;
            }
        };
        self.cluster.api.watch(query, None).for_each_concurrent(None, take).await;
    }

    async fn serve(&self, requests: Vec<Value>) {
        let (mut jobs, mut answers) = (Vec::new(), Vec::new());
        for json in requests {
            let id = Reference::from_json("Repair", &json);
            let spec = RepairSpec::deserialize(&json["spec"]).map_err(|error| error.to_string());
            match spec.and_then(|spec| {
                Ok((spec.admit(&self.allowed, self.cluster.api.now()).map_err(|why| why.to_string())?, spec.pod_uid))
            }) {
                Ok(((daemons, actions), pod)) if pod.is_empty() && daemons.is_empty() && actions.is_empty() => {
                    answers.push((id, Answer::default()));
                }
                Ok(((daemons, actions), pod)) => jobs.push(Job { id, pod, daemons, actions }),
                Err(why) => answers.push((id, refusal(why))),
            }
        }
        together(answers.into_iter().map(|(id, answer)| self.answer(id, answer))).await;
        if jobs.is_empty() {
            return;
        }
        let result = self.carry_out(&jobs).await;
        // Whoever asked will look at the report next.
        if jobs.iter().any(|job| !job.actions.is_empty() || !job.daemons.is_empty()) {
            let _ = self.publish().await;
        }
        let answer = |job: Job| {
            let answer = result.as_ref().map_or_else(
                |error| (Outcome { done: Vec::new(), error: Some(redact(&error.to_string())) }, None),
                |all| all[&job.id].clone(),
            );
            if !job.actions.is_empty() {
                self.metrics.count_repair(if answer.0.error.is_none() { "succeeded" } else { "failed" });
            }
            self.answer(job.id, answer)
        };
        together(jobs.into_iter().map(answer)).await;
    }

    async fn carry_out(&self, jobs: &[Job]) -> Result<BTreeMap<Reference, Answer>> {
        let (cluster, node) = (self.cluster.twin(), &self.node);
        let tenants = Tenants::read(&cluster.api, node).await?;
        let is_asked = |pod: &Object| jobs.iter().any(|job| job.pod == pod.id.uid);
        let (mut pods, facts) =
            self.prepare(&cluster, tenants.0.iter().filter(|pod| is_asked(pod)).cloned().collect()).await;
        if jobs.iter().any(|job| pods.iter().all(|pod| pod.id.uid != job.pod)) {
            pods.extend(cluster.visit(node, &facts, &[], Some(is_asked)).await?.ghosts);
        }
        let site = tenants
            .site(&cluster.nodes.reach(&cluster.api, node, facts.record.as_ref(), &tenants.uids(|_| true)).await?);
        let (mut answers, mut orders, mut admitted) = (BTreeMap::new(), Vec::new(), Vec::new());
        for job in jobs {
            let Some(pod) = pods.iter_mut().find(|pod| pod.id.uid == job.pod) else {
                answers.insert(job.id.clone(), refusal("the node has no such pod, and no such ghost"));
                continue;
            };
            tenants.mark_shared(pod);
            match self.order(&cluster, &site, pod, job).await {
                Ok(order) => {
                    orders.push(order);
                    admitted.push((job, pod.id.clone()));
                }
                Err(why) => drop(answers.insert(job.id.clone(), refusal(why))),
            }
        }
        if admitted.is_empty() {
            return Ok(answers);
        }
        let entry = |(job, pod): &(&Job, Reference)| {
            let text = format!("carry out {}: {:?} {:?}", job.id, job.daemons, job.actions);
            Entry {
                version: VERSION,
                at: cluster.api.now(),
                state: State::Intended,
                object: pod.clone(),
                node: Some(node.clone()),
                cause: Cause::Unknown,
                text,
                evidence: Vec::new(),
            }
        };
        self.operator
            .record(&admitted.iter().map(entry).collect::<Vec<_>>())
            .map_err(|error| Error::Journal(error.to_string()))?;
        let mut restarted = Vec::new();
        for daemon in admitted.iter().flat_map(|(job, _)| job.daemons.iter().copied()).collect::<BTreeSet<_>>() {
            restarted.push(cluster.restart(node, site.clone(), daemon, "").await?);
        }
        let (targets, deadline) = (orders.iter().map(|order| order.pod.clone()).collect(), repair_deadline(&orders));
        let outcomes: Vec<Outcome> = cluster.nodes.call(node, &Request::Repair(site.clone(), orders), deadline).await?;
        let Inspection { mut view, .. } = cluster.nodes.call(node, &Request::Inspect(site, targets), READ).await?;
        crate::observe::visit::redact_sources(&mut view);
        abridge(&mut view);
        let views = std::mem::take(&mut view.pods);
        let mut outcomes = outcomes.into_iter();
        for (job, _) in admitted {
            let Outcome { done, error } =
                outcomes.next().ok_or_else(|| Error::Node("the node did not answer for every pod".to_owned()))?;
            let own = NodeView {
                pods: views.get(&job.pod).map(|pod| (job.pod.clone(), pod.clone())).into_iter().collect(),
                ..view.clone()
            };
            answers.insert(
                job.id.clone(),
                (Outcome { done: [restarted.clone(), done].concat(), error: error.as_deref().map(redact) }, Some(own)),
            );
        }
        Ok(answers)
    }

    /// What a request comes to, if the pod is doomed and the agent may end the holders that it names.
    async fn order(&self, cluster: &Cluster, site: &Site, pod: &Object, job: &Job) -> Result<Order> {
        let doomed = Doomed::check(pod, cluster.api.now()).map_err(|spared| Error::Unsafe(spared.to_string()))?;
        let mut order = Order { pod: doomed.target().clone(), actions: job.actions.clone() };
        for action in &mut order.actions {
            if let Action::StopHolders(asked) = action {
                let request = Request::Inspect(site.clone(), vec![order.pod.clone()]);
                let Inspection { view, .. } = cluster.nodes.call(&self.node, &request, READ).await?;
                let holders = view.pods.get(&job.pod).map(|pod| allowed_holders(asked, pod, &self.allowed));
                *asked = holders.transpose().map_err(|why| Error::Unsafe(why.to_string()))?.unwrap_or_default();
            }
        }
        Ok(order)
    }

    async fn answer(&self, id: Reference, (outcome, view): Answer) {
        let status = RepairStatus { request: id.uid.clone(), outcome, view };
        let patch = json!([{"op": "test", "path": "/metadata/uid", "value": id.uid}, {"op": "add", "path": "/status", "value": status}]);
        let call = Call::with_body(Method::PATCH, format!("{}/status", path_of(&RepairSpec::resource(), &id)), &patch);
        for _ in 0..5 {
            match self.cluster.api.send(&call).await {
                Err(error) if error.code().is_none_or(|code| code >= 500) => tokio::time::sleep(GATHERING * 10).await,
                Err(error) if error.code() != Some(404) => {
                    return self.operator.warn(&format!("cannot answer {id}: {error}"));
                }
                _ => return,
            }
        }
    }
}
