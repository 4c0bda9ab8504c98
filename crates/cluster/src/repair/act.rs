//! Carrying out one round of treatments.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;
use unwedge_core::facts::{DeadApi, Facts, Object, Reference, Resource};
use unwedge_core::journal::{Entry, State};
use unwedge_core::plan::{Policy, Treatment};
use unwedge_core::remedy::{SharedStep, Step};
use unwedge_core::report::Evidence;
use unwedge_core::safety::{Doomed, Inert, Proof};
use unwedge_protocol::{DEFAULT_GRACE_SECONDS, Order, Site};

use crate::concurrent::together;
use crate::error::{Error, Result};
use crate::nodes::Tenants;
use crate::observe::Cluster;
use crate::repair::Operator;

/// What a node gets for a repair, on top of the longest grace period.
const REPAIR: Duration = Duration::from_secs(150);
/// A kubelet that is trying to restart a sealed pod may leave a process in it for a moment.
const PROOF_ATTEMPTS: u32 = 3;
const POLL: Duration = Duration::from_millis(400);

/// What a node gets to carry out these orders.
pub(crate) fn repair_deadline(orders: &[Order]) -> Duration {
    let grace = orders.iter().map(|order| order.pod.grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS)).max().unwrap_or(0);
    REPAIR.saturating_add(Duration::from_secs(grace.min(u32::MAX.into())))
}

/// One round.
pub(crate) struct Round<'a, O> {
    pub cluster: &'a Cluster,
    pub operator: &'a O,
    pub facts: &'a Facts,
    pub policy: &'a Policy,
}

/// A treatment, and how it stands.
struct Task<'a> {
    treatment: &'a Treatment,
    state: Result<()>,
    proof: Option<Proof>,
}

impl<O: Operator> Round<'_, O> {
    /// Returns how each treatment ended. Nodes are worked on side by side, and all the pods of one node together.
    pub async fn run(&self, treatments: &[Treatment]) -> Vec<Result<()>> {
        let mut tasks: Vec<Task<'_>> =
            treatments.iter().map(|treatment| Task { treatment, state: Ok(()), proof: None }).collect();
        let mut done: Vec<(&SharedStep, Result<()>)> = Vec::new();
        for task in &mut tasks {
            let Some(Step::Shared(step)) = task.treatment.remedy.steps.first() else { continue };
            if !done.iter().any(|(other, _)| *other == step) {
                done.push((step, self.shared(task.treatment, step).await));
            }
            task.state = done.iter().filter(|(other, _)| *other == step).try_for_each(|(_, result)| result.clone());
        }
        let mut by_node: BTreeMap<Option<&str>, Vec<&mut Task<'_>>> = BTreeMap::new();
        for task in &mut tasks {
            by_node.entry(task.treatment.doomed.as_ref().map(Doomed::node)).or_default().push(task);
        }
        join_all(by_node.into_iter().map(async |(node, mut tasks)| {
            if let Some(node) = node
                && let Err(error) = self.on_node(node, &mut tasks).await
            {
                tasks.iter_mut().filter(|task| task.state.is_ok()).for_each(|task| task.state = Err(error.clone()));
            }
            together(tasks.iter_mut().map(|task| self.in_api(task))).await;
            join_all(tasks.iter().filter(|task| task.state.is_ok()).map(|task| self.wait(task.treatment))).await;
        }))
        .await;
        for task in &tasks {
            if let Err(error) = &task.state {
                self.note(task.treatment, State::Failed, error.to_string());
            }
        }
        tasks.into_iter().map(|task| task.state).collect()
    }

    fn entry(&self, treatment: &Treatment, state: State, text: String) -> Entry {
        treatment.entry(state, text, self.cluster.api.now())
    }

    /// Safety rule 8: nothing runs unless this has succeeded.
    async fn announce(&self, intents: &[(&Treatment, Entry)]) -> Result<()> {
        let entries: Vec<Entry> = intents.iter().map(|(_, entry)| entry.clone()).collect();
        self.operator.record(&entries).map_err(|error| Error::Journal(error.to_string()))?;
        let post = async |(treatment, entry): &(&Treatment, Entry)| {
            let message = format!("{}: {} About to {}.", entry.cause, treatment.verdict.summary, entry.text);
            self.cluster.api.post_event(&treatment.object.resource, &entry.object, "Unwedging", &message).await
        };
        together(intents.iter().map(post)).await;
        Ok(())
    }

    async fn announce_one(&self, treatment: &Treatment, text: String) -> Result<()> {
        self.announce(&[(treatment, self.entry(treatment, State::Intended, text))]).await
    }

    /// What has happened cannot be undone by failing to write it down.
    fn note(&self, treatment: &Treatment, state: State, text: String) {
        let _ = self.operator.record(&[self.entry(treatment, state, text)]);
    }

    /// Saves an object, and records the step that will change it. Returns it, unless it has gone.
    async fn save(
        &self,
        treatment: &Treatment,
        resource: &Resource,
        id: &Reference,
        step: &Step,
    ) -> Result<Option<Value>> {
        let Some(current) = self.cluster.api.get_same(resource, id).await? else { return Ok(None) };
        let restore = self.operator.save(id, &current).map_err(|error| Error::Journal(error.to_string()))?;
        self.note(treatment, State::Done, format!("saved {id}; {restore}"));
        self.announce_one(treatment, step.to_string()).await?;
        Ok(Some(current))
    }

    async fn shared(&self, treatment: &Treatment, shared: &SharedStep) -> Result<()> {
        let (api, step) = (&self.cluster.api, Step::Shared(shared.clone()));
        let said = match shared {
            SharedStep::Restart(node, daemon) => {
                let (site, _) = self.site(node).await?;
                self.announce_one(treatment, step.to_string()).await?;
                self.cluster.restart(node, site, *daemon, &treatment.object.id.uid).await?
            }
            SharedStep::RemoveWebhook(webhook) => {
                let Some(current) = self.save(treatment, &webhook.resource(), &webhook.configuration, &step).await?
                else {
                    return Ok(());
                };
                api.remove_webhook(webhook, &current).await?;
                format!("removed the webhook {}", webhook.name)
            }
            SharedStep::RemoveApiService(id) => {
                let Some(current) = self.save(treatment, &DeadApi::resource(), id, &step).await? else { return Ok(()) };
                DeadApi::from_json(&current).ok_or_else(|| Error::Unsafe(format!("{id} is available again")))?;
                api.delete(&DeadApi::resource(), id, None).await?;
                format!("deleted {id}")
            }
        };
        self.note(treatment, State::Done, said);
        Ok(())
    }

    /// The node's kubelet and its pods as they are now.
    async fn site(&self, node: &str) -> Result<(Site, Tenants)> {
        let api = &self.cluster.api;
        // Without the list, a volume that another pod is about to use could be taken for unused.
        let tenants = Tenants::read(api, node).await?;
        let record = self.facts.nodes.get(node).and_then(|node| node.record.as_ref());
        Ok((self.cluster.reach(node, record, &tenants).await?, tenants))
    }

    async fn on_node(&self, node: &str, tasks: &mut [&mut Task<'_>]) -> Result<()> {
        let (site, tenants) = self.site(node).await?;
        let mut work: Vec<(&mut Task<'_>, Doomed)> = Vec::new();
        for task in tasks.iter_mut().filter(|task| task.state.is_ok()) {
            let mut object = task.treatment.object.clone();
            tenants.mark_shared(&mut object);
            match Doomed::check(&object, self.cluster.api.now()) {
                Ok(doomed) => work.push((task, doomed)),
                Err(spared) => task.state = Err(Error::Unsafe(spared.to_string())),
            }
        }
        let on_node = |task: &Task<'_>| -> Vec<_> {
            task.treatment
                .remedy
                .steps
                .iter()
                .filter_map(|step| if let Step::OnNode(action) = step { Some(action.clone()) } else { None })
                .collect()
        };
        let orders: Vec<Order> =
            work.iter().map(|(task, doomed)| Order { pod: doomed.target().clone(), actions: on_node(task) }).collect();
        let intent = |((task, _), order): (&(&mut Task<'_>, Doomed), &Order)| {
            let steps: Vec<String> =
                order.actions.iter().map(|action| Step::OnNode(action.clone()).to_string()).collect();
            self.entry(task.treatment, State::Intended, steps.join("; "))
        };
        let entries = work.iter().zip(&orders).map(intent);
        self.announce(&work.iter().map(|(task, _)| task.treatment).zip(entries).collect::<Vec<_>>()).await?;

        let outcomes = self.cluster.repair(node, &site, orders).await?;
        if outcomes.len() != work.len() {
            return Err(Error::Node("the node did not answer for every pod".to_owned()));
        }
        for ((task, _), outcome) in work.iter_mut().zip(outcomes) {
            outcome.done.into_iter().for_each(|text| self.note(task.treatment, State::Done, text));
            task.state = outcome.error.map_or(Ok(()), |why| Err(Error::Node(unwedge_core::text::redact(&why))));
        }
        work.retain(|(task, _)| task.state.is_ok() && task.treatment.remedy.steps.contains(&Step::Prove));
        self.prove(node, &site, work).await
    }

    async fn prove(&self, node: &str, site: &Site, mut work: Vec<(&mut Task<'_>, Doomed)>) -> Result<()> {
        for attempt in 1..=PROOF_ATTEMPTS {
            if work.is_empty() {
                break;
            } else if attempt > 1 {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            let (asked, views) = self
                .cluster
                .views(node, site, work.iter().map(|(_, doomed)| doomed.target().clone()).collect())
                .await?;
            for ((task, doomed), view) in work.iter_mut().zip(views) {
                let doubted = |doubt| Error::Unsafe(format!("not released, because {doubt}"));
                (task.proof, task.state) =
                    match view.and_then(|view| Proof::check(doomed, &view, asked).map_err(doubted)) {
                        Ok(proof) => (Some(proof), Ok(())),
                        Err(error) => (None, Err(error)),
                    };
            }
            if work.iter().all(|(task, _)| task.state.is_ok()) {
                break;
            }
        }
        Ok(())
    }

    async fn in_api(&self, task: &mut Task<'_>) {
        for step in &task.treatment.remedy.steps {
            if task.state.is_ok() {
                task.state = self.write(task.treatment, step, &mut task.proof).await;
            }
        }
    }

    async fn write(&self, treatment: &Treatment, step: &Step, proof: &mut Option<Proof>) -> Result<()> {
        let (api, object) = (&self.cluster.api, &treatment.object);
        let unproven = || Error::Unsafe("there is no proof that the pod is dead".to_owned());
        let said = match step {
            Step::Release => {
                let proof = proof.take().ok_or_else(unproven)?;
                let mut entry = self.entry(treatment, State::Intended, step.to_string());
                entry.evidence =
                    vec![Evidence::new(format!("node {}", object.node().unwrap_or_default()), Proof::STATEMENT)];
                self.announce(&[(treatment, entry)]).await?;
                api.release(proof).await?;
                format!("released: {}", Proof::STATEMENT)
            }
            Step::RemoveFinalizer(name) => {
                let Some(current) = self.save(treatment, &object.resource, &object.id, step).await? else {
                    return Ok(());
                };
                let node = object.node().and_then(|node| self.facts.nodes.get(node));
                let is_fenced = object.node().is_some_and(|node| self.policy.fenced.contains(node));
                let proven = || Inert::proven(object, proof.as_ref()?, Timestamp::now());
                api.remove_finalizer(
                    &Inert::check(object, node, is_fenced, self.facts.taken).or_else(proven).ok_or_else(unproven)?,
                    &current,
                    name,
                )
                .await?;
                format!("removed the finalizer {name}")
            }
            Step::FinalizeNamespace(name) => {
                let Some(current) = self.save(treatment, &object.resource, &object.id, step).await? else {
                    return Ok(());
                };
                self.cluster.finalize_namespace(object, current, name).await?;
                format!("removed the finalizer {name}")
            }
            Step::Shared(_) | Step::OnNode(_) | Step::Prove | Step::Wait(_) => return Ok(()),
        };
        self.note(treatment, State::Done, said);
        Ok(())
    }

    /// Waits until the object has gone, or its kubelet has handed it on to its finalizers.
    async fn wait(&self, treatment: &Treatment) {
        let Some(Step::Wait(seconds)) = treatment.remedy.steps.last() else { return };
        let (object, deadline) =
            (&treatment.object, Instant::now() + Duration::from_secs((*seconds).min(u32::MAX.into())));
        let is_with_kubelet = |object: &Object| object.deletion.is_some_and(|deletion| deletion.grace_seconds > 0);
        while Instant::now() < deadline {
            match self.cluster.api.get_same(&object.resource, &object.id).await {
                Ok(None) => {
                    return self.note(treatment, State::Done, "Kubernetes has finished the deletion".to_owned());
                }
                Ok(Some(json))
                    if is_with_kubelet(object) && !is_with_kubelet(&Object::from_json(&object.resource, &json)) =>
                {
                    return;
                }
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }
}
