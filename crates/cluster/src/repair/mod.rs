//! The loop: observe, diagnose, plan, act, observe again.

pub(crate) mod act;
mod ask;
pub(crate) mod fence;
mod namespace;
pub(crate) mod standalone;

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;
use tokio::time::Instant;
use unwedge_core::diagnose;
use unwedge_core::facts::{Facts, Reference};
use unwedge_core::journal::Entry;
use unwedge_core::plan::{History, Policy, Treatment, plan};
use unwedge_core::remedy::{NAMESPACE_PATIENCE_SECONDS, Step};
use unwedge_protocol::{Request, Site};

use crate::error::Result;
use crate::nodes::READ;
use crate::observe::Cluster;
use crate::observe::scope::Scope;
use crate::repair::act::Round;

/// A plan that waited longer than this for its approval is made anew.
const STALE: Duration = Duration::from_secs(5);
/// The kubelet's housekeeping runs every two seconds.
const FORGETTING: Duration = Duration::from_secs(8);
/// New deletions could keep a run going for ever.
const MOST_ROUNDS: u32 = 20;

/// Whoever a repair answers to.
pub trait Operator {
    /// Whether these treatments may run. It is asked about each object once.
    fn approve(&self, treatments: &[Treatment]) -> impl Future<Output = bool>;
    /// Keeps these entries where a crash cannot lose them.
    fn record(&self, entries: &[Entry]) -> io::Result<()>;
    /// Keeps a copy of an object, and says how to restore it.
    fn save(&self, id: &Reference, object: &Value) -> io::Result<String>;
    /// Hears of trouble that the work goes on in spite of.
    fn warn(&self, _text: &str) {}
}

/// One run of repairs.
pub struct Repair<'a, O> {
    cluster: &'a Cluster,
    operator: &'a O,
    policy: &'a Policy,
    history: History,
    approved: BTreeSet<String>,
    retried: BTreeSet<String>,
    /// The UIDs of the only objects that may be treated.
    only: Option<BTreeSet<String>>,
    /// The pods that were left to their kubelet to finish, and that it will soon forget.
    sealed: BTreeSet<String>,
    ending: Ending,
}

/// How a run of repairs ended.
#[derive(Debug, Clone, Default)]
pub struct Ending {
    /// The cluster afterwards.
    pub facts: Facts,
    /// What is still wrong with the nodes whose pods were released.
    pub aftermath: BTreeSet<String>,
    /// The treatments that failed, and why.
    pub failures: Vec<(Reference, crate::Error)>,
    /// Whether any treatment succeeded.
    pub has_acted: bool,
    /// Whether the operator said no.
    pub was_declined: bool,
}

impl<'a, O: Operator> Repair<'a, O> {
    /// A run that has tried nothing yet.
    pub fn new(cluster: &'a Cluster, operator: &'a O, policy: &'a Policy) -> Self {
        Self {
            cluster,
            operator,
            policy,
            history: History::default(),
            approved: BTreeSet::new(),
            retried: BTreeSet::new(),
            only: None,
            sealed: BTreeSet::new(),
            ending: Ending::default(),
        }
    }

    pub(crate) fn only(self, uids: BTreeSet<String>) -> Self {
        Self { only: Some(uids), ..self }
    }

    /// Repairs what is stuck in `scope`, starting from `facts`, until nothing is left to try.
    pub async fn run(mut self, scope: &Scope, mut facts: Facts) -> Result<Ending> {
        let affected: Vec<String> = diagnose(&facts).affected().map(|object| object.id.uid.clone()).collect();
        let (mut patience, mut rounds) = (Instant::now(), 0);
        while rounds < MOST_ROUNDS && !self.ending.was_declined {
            if self.round(&facts).await {
                rounds += 1;
                patience = Instant::now()
                    + Duration::from_secs(if self.ending.has_acted { NAMESPACE_PATIENCE_SECONDS } else { 0 });
            } else {
                // What waited for the root goes when its controller next looks at it.
                let diagnosis = diagnose(&facts);
                if Instant::now() >= patience || !affected.iter().any(|uid| diagnosis.is_settling(uid)) {
                    break;
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            facts = self.cluster.observe_what_is_left(scope).await?.0;
            self.remember(&mut facts);
        }
        Ok(Ending { facts, ..self.finish().await })
    }

    /// What the API server said when it refused a step is evidence for the next diagnosis.
    pub(crate) fn remember(&self, facts: &mut Facts) {
        for (id, error) in self.ending.failures.iter().filter(|(_, error)| error.code().is_some()) {
            if let Some(object) = facts.objects.iter_mut().find(|object| object.id == *id) {
                object.hear(unwedge_core::facts::Message::new("the API server's answer", &error.to_string(), None));
            }
        }
    }

    /// What the next round would do.
    pub(crate) fn plan(&self, facts: &Facts) -> Vec<Treatment> {
        let mut treatments = plan(&diagnose(facts), self.policy, &self.history);
        treatments.retain(|it| self.only.as_ref().is_none_or(|only| only.contains(&it.object.id.uid)));
        treatments
    }

    pub(crate) fn pass_over(&mut self, treatment: &Treatment) {
        self.history.pass_over(treatment);
    }

    /// Plans from `facts` and acts. Returns whether there was anything to do, so that the facts are now out of date.
    pub(crate) async fn round(&mut self, facts: &Facts) -> bool {
        let treatments = self.plan(facts);
        let new: Vec<Treatment> =
            treatments.iter().filter(|it| !self.approved.contains(&it.object.id.uid)).cloned().collect();
        if !new.is_empty() {
            let asked = Instant::now();
            self.ending.was_declined = !self.operator.approve(&new).await;
            if self.ending.was_declined {
                return false;
            }
            self.approved.extend(new.into_iter().map(|treatment| treatment.object.id.uid));
            if asked.elapsed() > STALE {
                return true;
            }
        }
        let round = Round { cluster: self.cluster, operator: self.operator, facts, policy: self.policy };
        for (treatment, result) in treatments.iter().zip(round.run(&treatments).await) {
            // A runtime that is clearing up after the stop can get in the way for a moment, so a node gets a second try.
            let is_first_snag =
                matches!(result, Err(crate::Error::Node(_))) && self.retried.insert(treatment.object.id.uid.clone());
            if !is_first_snag {
                self.history.record(treatment, result.is_ok());
            }
            self.ending.has_acted |= result.is_ok();
            let uid = &treatment.object.id.uid;
            match result {
                Err(error) => self.ending.failures.push((treatment.object.id.clone(), error)),
                Ok(()) if treatment.remedy.steps.contains(&Step::Release) => {
                    self.sealed.remove(uid);
                    self.ending.aftermath.extend(treatment.verdict.aftermath.clone());
                }
                Ok(()) => self.sealed.extend(treatment.doomed.is_some().then(|| uid.clone())),
            }
        }
        !treatments.is_empty()
    }

    /// Clears the seals that have done their job, those of earlier runs included.
    pub(crate) async fn finish(self) -> Ending {
        let deadline = Instant::now() + FORGETTING;
        let clear = async |(node, kubelet): (String, unwedge_core::identity::Identified)| {
            let request = Request::ClearSeals(Site { root: kubelet.root, live: BTreeSet::new() });
            while let Ok(kept) = self.cluster.nodes.call::<Vec<String>>(&node, &request, READ).await
                && kept.iter().any(|uid| self.sealed.contains(uid))
                && Instant::now() < deadline
            {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        };
        if !self.ending.was_declined {
            join_all(self.cluster.nodes.reached().await.into_iter().map(clear)).await;
        }
        self.ending
    }
}
