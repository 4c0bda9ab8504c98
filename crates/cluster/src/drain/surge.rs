//! `--surge`: adding a replica, and taking it back.

use std::cell::RefCell;
use std::collections::BTreeSet;

use http::Method;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};
use unwedge_core::Cause;
use unwedge_core::drain::{Surge, Unsuitable};
use unwedge_core::facts::{Budget, NodeRecord, Object, Reference, Resource};
use unwedge_core::journal::{Entry, State, VERSION};

use super::ledger::Ledger;
use super::{Audience, Drain};
use crate::api::list::Query;
use crate::api::{Call, path_of, ride_out};
use crate::error::{Error, Result};

/// A Deployment's controller writes its status often, and each write is a conflict.
const ATTEMPTS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Surges {
    /// The Deployments to put back. Each is noted before it is changed.
    deployments: RefCell<BTreeSet<Reference>>,
    /// The UIDs of the controllers whose pods have been considered.
    considered: RefCell<BTreeSet<String>>,
}

fn deployments() -> Resource {
    Resource::v1("apps", "deployments", "Deployment")
}

impl<A: Audience> Drain<'_, A> {
    /// Takes over what a drain that crashed has left, unless its node may still be in another
    /// drain's hands.
    pub(super) async fn adopt_surges(&self) {
        let api = &self.cluster.api;
        let query = Query {
            labels: Some(Surge::KEY.to_owned()),
            ..Query::new(deployments(), None)
        };
        let read = |json: &Value| {
            Some((
                Reference::from_json("Deployment", json),
                Surge::recorded(json)?,
            ))
        };
        for (deployment, surge) in api.list(&query, read).await.unwrap_or_default() {
            let is_ours = self.nodes.iter().any(|node| node.name == surge.node);
            let is_over = async || {
                api.get(&Resource::nodes(), None, &surge.node)
                    .await
                    .is_ok_and(|node| {
                        node.is_none_or(|json| !NodeRecord::from_json(&json).draining)
                    })
            };
            if self.options.dry_run.is_none() && (is_ours || is_over().await) {
                self.surges.deployments.borrow_mut().insert(deployment);
            }
        }
    }

    pub(super) async fn surge_where_blocked(&self, node: &str, ledger: &RefCell<Ledger>) {
        if !self.options.surges || self.options.dry_run.is_some() {
            return;
        }

        let blocked: Vec<(Object, Budget)> = {
            let ledger = ledger.borrow();
            // A budget that only waits for a replacement needs no help.
            ledger
                .open()
                .filter_map(|entry| {
                    Some((
                        entry.object.clone(),
                        ledger
                            .budget_of(entry)
                            .filter(|budget| budget.never_allows() && !budget.has_failed_sync)?
                            .clone(),
                    ))
                })
                .collect()
        };

        for (pod, budget) in blocked {
            if self.surges.considered.borrow_mut().insert(
                pod.controller()
                    .map_or(&pod.id.uid, |owner| &owner.uid)
                    .clone(),
            ) && let Err(why) = self.surge(node, &pod, &budget).await
            {
                self.complain(format!(
                    "Warning: no extra replica for pod {}: {why}",
                    pod.id.path()
                ));
            }
        }
    }

    /// The pod's Deployment, if it may have an extra replica.
    pub(super) async fn consider_surge(
        &self,
        node: &str,
        pod: &Object,
        budget: &Budget,
    ) -> Result<(Reference, Surge)> {
        let api = &self.cluster.api;
        let namespace = pod.id.namespace.as_deref();
        let unsuitable = |why: Unsuitable| Error::Unsafe(why.to_string());
        let owner = async |object: &Object, resource: Resource| {
            let owner = object
                .controller()
                .filter(|owner| owner.kind == resource.kind)
                .ok_or_else(|| unsuitable(Unsuitable::NotADeployment))?;
            api.get(&resource, namespace, &owner.name)
                .await?
                .ok_or_else(|| unsuitable(Unsuitable::NotADeployment))
        };

        let replica_sets = Resource::v1("apps", "replicasets", "ReplicaSet");
        let replica_set =
            Object::from_json(&replica_sets, &owner(pod, replica_sets.clone()).await?);
        let deployment = owner(&replica_set, deployments()).await?;
        let autoscalers = Query::new(
            Resource::v1(
                "autoscaling",
                "horizontalpodautoscalers",
                "HorizontalPodAutoscaler",
            ),
            namespace,
        );

        let autoscalers = api.list(&autoscalers, |json| Some(json.clone())).await?;
        let mut claims = Vec::new();
        // A claim that is made for each pod is not shared.
        for volume in
            unwedge_core::facts::Json::items(&deployment["spec"]["template"]["spec"]["volumes"])
        {
            if let Some(name) = volume["persistentVolumeClaim"]["claimName"].as_str() {
                claims.extend(api.get(&Resource::claims(), namespace, name).await?);
            }
        }
        let surge =
            Surge::check(&deployment, &autoscalers, &claims, budget, node).map_err(unsuitable)?;
        Ok((Reference::from_json("Deployment", &deployment), surge))
    }

    async fn surge(&self, node: &str, pod: &Object, budget: &Budget) -> Result<()> {
        let (id, surge) = self.consider_surge(node, pod, budget).await?;
        if !self.surges.deployments.borrow_mut().insert(id.clone()) {
            return Ok(());
        }

        let before = surge.replicas;
        let record = json!(surge).to_string();
        let is_unchanged =
            |json: &Value| json["spec"]["replicas"] == before && Surge::recorded(json).is_none();
        let change = |json: &Value| {
            is_unchanged(json).then(|| (json!(record), json!("true"), json!(before + 1)))
        };
        let result = self
            .rescale(
                &id,
                format!(
                    "scale from {before} to {} replicas for the drain of {node}",
                    before + 1
                ),
                change,
            )
            .await;
        if matches!(result, Ok(false)) {
            self.surges.deployments.borrow_mut().remove(&id);
            return Err(Error::Unsafe(
                "somebody else is scaling its Deployment".to_owned(),
            ));
        }
        result.map(drop)
    }

    /// Returns what could not be put back.
    pub(super) async fn end_surges(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for id in self.surges.deployments.take() {
            let change = |json: &Value| {
                let before = Surge::recorded(json)?.replicas;
                let now = &json["spec"]["replicas"];
                // A number that somebody else has set since is theirs.
                Some((
                    Value::Null,
                    Value::Null,
                    if *now == before + 1 {
                        json!(before)
                    } else {
                        now.clone()
                    },
                ))
            };
            let take_back = async || {
                self.rescale(&id, "take back the extra replica".to_owned(), change)
                    .await
            };
            if let Err(error) = ride_out(take_back).await {
                problems.push(format!(
                    "{id} still has an extra replica, which the next drain of this node takes \
                     back: {error}"
                ));
            }
        }
        problems
    }

    /// Sets the record, the label and the replicas that `change` gives, in one write. Returns
    /// whether it gave any.
    async fn rescale(
        &self,
        id: &Reference,
        text: String,
        change: impl Fn(&Value) -> Option<(Value, Value, Value)>,
    ) -> Result<bool> {
        let api = &self.cluster.api;
        let entry = |state| Entry {
            version: VERSION,
            at: api.now(),
            state,
            object: id.clone(),
            node: None,
            cause: Cause::PdbBlocking,
            text: text.clone(),
            evidence: Vec::new(),
        };
        for attempt in 1.. {
            let Some(current) = api.get_same(&deployments(), id).await? else {
                break;
            };
            let Some((record, label, replicas)) = change(&current) else {
                break;
            };

            if attempt == 1 {
                self.audience
                    .record(&[entry(State::Intended)])
                    .map_err(|error| Error::Journal(error.to_string()))?;
            }

            let metadata = json!({
                "uid": id.uid,
                "resourceVersion": current["metadata"]["resourceVersion"],
                "annotations": {Surge::KEY: record},
                "labels": {Surge::KEY: label},
            });
            let mut call = Call::with_body(
                Method::PATCH,
                path_of(&deployments(), id),
                &json!({"metadata": metadata, "spec": {"replicas": replicas}}),
            );
            call.headers = vec![(CONTENT_TYPE, "application/merge-patch+json")];

            match api.send(&call).await {
                Err(error) if error.code() == Some(409) && attempt < ATTEMPTS => {}
                result => {
                    result?;
                    let _ = self.audience.record(&[entry(State::Done)]);
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
