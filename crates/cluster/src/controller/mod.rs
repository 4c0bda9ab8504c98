//! The controller: says why each deletion is stuck, and in repair mode finishes it. It never fences.
//!
//! What it holds in memory only saves requests. A successor reads all that it needs from the API.

mod announce;
mod follow;
mod restrain;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::future::{join, select};
use futures::stream::FuturesUnordered;
use jiff::SignedDuration;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use unwedge_core::diagnose;
use unwedge_core::facts::{Facts, Interest, Reference, Resource};
use unwedge_core::plan::{History, Policy, plan};
use unwedge_core::remedy::Allow;
use unwedge_core::restraint::Caps;

use crate::error::{Error, Result, describe};
use crate::metrics::Metrics;
use crate::observe::scope::Scope;
use crate::observe::{Cluster, Reader};
use crate::repair::{Operator, Repair};

const TICK: Duration = Duration::from_millis(500);
/// How long a diagnosis stands when nothing has changed.
const RECHECK: Duration = Duration::from_secs(30);
/// How long an object is left alone after a repair that did not finish it.
const BACK_OFF: Duration = Duration::from_secs(120);
const LEASE: &str = "unwedge";
const LEASE_SECONDS: u64 = 15;

/// How a controller behaves.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Whether it repairs, or only observes.
    pub repairs: bool,
    /// The opt-in remedies that it may use.
    pub allowed: Vec<Allow>,
    /// How long past its deadline an object must be.
    pub overdue: SignedDuration,
    /// The bounds on repairs.
    pub caps: Caps,
}

/// The controller of one cluster.
pub struct Controller<'a, O> {
    cluster: &'a Cluster,
    /// Its name in the lease.
    identity: String,
    operator: &'a O,
    metrics: &'a Metrics,
    settings: Settings,
    watched: RefCell<follow::Watched>,
    /// When each Event was last posted, by its name.
    announced: RefCell<BTreeMap<String, Instant>>,
    /// The objects that are being repaired, and the time until which each of the others is left alone. By UID.
    taken: RefCell<BTreeMap<String, Option<Instant>>>,
    /// Held from reading the ledger until writing it, so that two repairs on one node do not both restart a daemon.
    ledger: Mutex<()>,
}

impl<'a, O: Operator> Controller<'a, O> {
    /// It reaches the nodes through their agents.
    pub fn new(cluster: &'a Cluster, operator: &'a O, metrics: &'a Metrics, settings: Settings) -> Self {
        let identity = format!("unwedge-{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
        Self {
            cluster,
            identity,
            operator,
            metrics,
            settings,
            watched: RefCell::default(),
            announced: RefCell::default(),
            taken: RefCell::default(),
            ledger: Mutex::default(),
        }
    }

    /// Waits for its turn to lead, and works until it loses the lease. The process should then end.
    pub async fn run(&self) -> Result<()> {
        let api = &self.cluster.api;
        let builder = LeaseManagerBuilder::new(api.client.clone(), LEASE).with_namespace(api.default_namespace());
        let manager = builder
            .with_identity(&self.identity)
            .with_duration(LEASE_SECONDS)
            .with_grace(LEASE_SECONDS / 3)
            .build()
            .await;
        let (mut is_leader, _renewing) = manager.map_err(|error| api.unreachable(describe(&error)))?.watch().await;
        if is_leader.wait_for(|is_leader| *is_leader).await.is_ok() {
            self.metrics.set_leader(true);
            select(Box::pin(join(self.follow(), self.work())), Box::pin(is_leader.wait_for(|is_leader| !is_leader)))
                .await;
        }
        Err(Error::Unsafe("the lease is lost, so another controller may be acting".to_owned()))
    }

    async fn work(&self) {
        let mut repairs = FuturesUnordered::new();
        let (mut seen, mut recheck) = (None, Instant::now());
        loop {
            let pass = async {
                sleep(TICK).await;
                let due = self.watched.borrow().due(self.cluster.api.now(), self.settings.overdue);
                if seen.as_ref() == Some(&due) && Instant::now() < recheck {
                    return Vec::new();
                }
                let result = self.examine(&due.objects).await;
                (seen, recheck) = (Some(due), Instant::now() + RECHECK);
                result.unwrap_or_else(|error| {
                    self.operator.warn(&format!("cannot examine the cluster: {error}"));
                    Vec::new()
                })
            };
            let drive = async {
                while repairs.next().await.is_some() {}
                std::future::pending().await
            };
            let groups = select(Box::pin(pass), Box::pin(drive)).await.factor_first().0;
            repairs.extend(groups.into_iter().map(|facts| self.repair(facts)));
        }
    }

    async fn observe(&self, objects: &[(Resource, Reference)], node: Option<&str>) -> Result<Facts> {
        let scope = Scope { node: node.map(str::to_owned), ..Scope::everything(self.settings.overdue) };
        let mut reader = Reader::new(self.cluster, &scope);
        reader
            .fetch(
                &objects.iter().map(|(resource, id)| (resource.clone(), id.into())).collect::<Vec<_>>(),
                Interest::Selected,
            )
            .await;
        reader.complete(true).await?;
        // A ghost has no object that would have brought its namespace in.
        reader.read_namespaces(|object| object.pod().is_some_and(|pod| pod.ghost)).await;
        Ok(reader.facts)
    }

    /// Diagnoses and announces. Returns the facts for each repair to begin, narrowed to the objects of one node.
    async fn examine(&self, objects: &[(Resource, Reference)]) -> Result<Vec<Facts>> {
        let facts = self.observe(objects, None).await?;
        let diagnosis = diagnose(&facts);
        let report = diagnosis.report();
        self.metrics.show(&report);
        self.announce(&facts, &report).await;
        self.taken.borrow_mut().retain(|_, until| until.is_none_or(|until| Instant::now() < until));
        let mut treatments = plan(&diagnosis, &self.policy(), &History::default());
        treatments.retain(|it| self.settings.repairs && !self.taken.borrow().contains_key(&it.object.id.uid));
        if treatments.is_empty() {
            return Ok(Vec::new());
        }
        let (mut tally, mut groups) = (self.tally().await?, BTreeMap::<_, BTreeSet<String>>::new());
        for object in treatments.iter().map(|treatment| &treatment.object) {
            match tally.admit(object, &facts, self.settings.caps) {
                Ok(()) => {
                    self.enter(object, Vec::new()).await?;
                    groups.entry(object.node()).or_default().insert(object.id.uid.clone());
                }
                Err(restraint) => self.announce_restraint(object, "Not repaired", restraint).await,
            }
        }
        self.taken.borrow_mut().extend(groups.values().flatten().map(|uid| (uid.clone(), None)));
        Ok(groups.into_values().map(|uids| narrow(facts.clone(), &uids)).collect())
    }

    fn policy(&self) -> Policy {
        Policy { allowed: self.settings.allowed.clone(), fenced: BTreeSet::new() }
    }

    async fn repair(&self, mut facts: Facts) {
        let selected = facts.objects.iter().filter(|object| object.interest != Interest::Related);
        let objects: Vec<(Resource, Reference)> =
            selected.clone().map(|object| (object.resource.clone(), object.id.clone())).collect();
        let node = selected.clone().find_map(|object| object.node().map(str::to_owned));
        let (uids, policy) = (objects.iter().map(|(_, id)| id.uid.clone()).collect(), self.policy());
        let mut repair = Repair::new(self.cluster, self.operator, &policy).only(BTreeSet::clone(&uids));
        let rounds = async {
            loop {
                self.ration(&mut repair, &facts).await?;
                if !repair.round(&facts).await {
                    return Ok::<_, Error>(());
                }
                facts = narrow(self.reconsider(&objects, node.as_deref()).await?, &uids);
            }
        };
        if let Err(error) = rounds.await {
            self.operator.warn(&format!("cannot go on with a repair: {error}"));
        }
        let diagnosis = diagnose(&facts);
        for uid in uids {
            self.metrics.count_repair(if diagnosis.verdicts().any(|(object, _)| object.id.uid == uid) {
                "failed"
            } else {
                "succeeded"
            });
            self.taken.borrow_mut().insert(uid, Some(Instant::now() + BACK_OFF));
        }
    }
}

/// Leaves only these objects to be judged for their own sake.
fn narrow(mut facts: Facts, uids: &BTreeSet<String>) -> Facts {
    for object in &mut facts.objects {
        object.interest = if uids.contains(&object.id.uid) { Interest::Selected } else { Interest::Related };
    }
    facts
}
