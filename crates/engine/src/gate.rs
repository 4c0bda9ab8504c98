//! What stands between a plan and its execution.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use futures::lock::Mutex;
use unwedge_core::caution::{self, Brake, Survey, Withheld};
use unwedge_core::facts::{Facts, Object, Reference};
use unwedge_core::plan::Treatment;
use unwedge_core::restraint::{check_holders, check_opt_outs, holding_pods};

use crate::ports::Surveyor;
use crate::{Error, Result};

/// Whether one treatment may run.
pub type Ruling = Result<(), Withheld>;

/// Decides which of the planned treatments run.
pub trait Gate {
    /// A ruling on each treatment, in order. Those that it admits are about to begin.
    fn admit(
        &self,
        treatments: &[Treatment],
        facts: &Facts,
    ) -> impl Future<Output = Result<Vec<Ruling>>>;
}

/// The gate of a run whose plan a person judges. It withholds nothing.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Attended;

impl Gate for Attended {
    async fn admit(&self, treatments: &[Treatment], _: &Facts) -> Result<Vec<Ruling>> {
        Ok(vec![Ok(()); treatments.len()])
    }
}

/// Safety rule 10: the gate of a run that has no person to ask. Runs that work side by side have to
/// share one.
#[derive(Debug)]
pub struct Unattended<S> {
    surveyor: S,
    brake: Brake,
    /// The UIDs of the running pods that have been cleared. Their nodes may not show yet that they
    /// are stopping.
    stopping: RefCell<BTreeSet<String>>,
    /// Held from the survey until its result is noted, so that two runs cannot spend one
    /// disruption.
    turn: Mutex<()>,
}

impl<S: Surveyor> Unattended<S> {
    /// A gate that has cleared nothing yet.
    pub fn new(surveyor: S, brake: Brake) -> Self {
        Self {
            surveyor,
            brake,
            stopping: RefCell::default(),
            turn: Mutex::default(),
        }
    }

    /// Replaces what it remembers of the pods that are being stopped, for a caller that keeps a
    /// lasting record.
    pub fn recall(&self, stopping: BTreeSet<String>) {
        self.stopping.replace(stopping);
    }

    fn note_stopping(&self, treatment: &Treatment, facts: &Facts) {
        let own = caution::ends_running_pod(treatment, facts).then_some(&treatment.object);
        let pods = own.into_iter().chain(caution::stakes(treatment, facts));
        self.stopping
            .borrow_mut()
            .extend(pods.map(|pod| pod.id.uid.clone()));
    }

    async fn check_nodes(&self) -> Result<Ruling> {
        Ok(unless_refused(self.surveyor.count_nodes().await)?
            .and_then(|nodes| self.brake.check(nodes)))
    }

    /// The survey for these pods, with every member of their budgets counted that still runs.
    async fn survey(&self, at_stake: &[&Object], facts: &Facts) -> Result<Survey> {
        let mut stopping = self.stopping.borrow().clone();
        // A pod that is at stake again was not stopped after all, and is judged anew.
        stopping.retain(|uid| at_stake.iter().all(|pod| pod.id.uid != *uid));
        let mut survey = self.surveyor.survey(at_stake, &stopping).await?;

        let peers = at_stake
            .iter()
            .flat_map(|pod| survey.deleted_peers(pod))
            .map(|peer| peer.id().clone());
        let mut peers: BTreeSet<Reference> = peers.collect();
        peers.retain(|peer| {
            at_stake.iter().all(|pod| pod.id != *peer) && !stopping.contains(&peer.uid)
        });
        let elsewhere = if peers.is_empty() {
            Facts::default()
        } else {
            self.surveyor.observe_pods(&Vec::from_iter(peers)).await?
        };

        let here = at_stake
            .iter()
            .filter(|pod| caution::still_serves(pod, facts))
            .copied();
        for pod in here.chain(
            elsewhere
                .objects
                .iter()
                .filter(|pod| caution::still_serves(pod, &elsewhere)),
        ) {
            survey.count_as_serving(&pod.id.uid);
        }
        for uid in &stopping {
            survey.count_as_stopping(uid);
        }
        Ok(survey)
    }
}

impl<S: Surveyor> Gate for Unattended<S> {
    async fn admit(&self, treatments: &[Treatment], facts: &Facts) -> Result<Vec<Ruling>> {
        let holders: Vec<Reference> = treatments
            .iter()
            .flat_map(|treatment| holding_pods(treatment, facts))
            .flatten()
            .cloned()
            .collect();
        let holders = self.surveyor.read_pods(&holders).await;

        let _turn = self.turn.lock().await;
        let nodes = self.check_nodes().await?;
        let first_look = |treatment: &Treatment| {
            check_opt_outs(&treatment.object, facts)?;
            check_holders(treatment, facts, &holders)?;
            if caution::is_begun(&treatment.object, facts) {
                Ok(())
            } else {
                nodes.clone()
            }
        };
        let mut rulings: Vec<Ruling> = treatments.iter().map(first_look).collect();

        // A pod that somebody wants gone needs no clearing, and the others cannot count on it.
        let mut undecided = Vec::new();
        for (ruling, treatment) in rulings
            .iter_mut()
            .zip(treatments)
            .filter(|(ruling, _)| ruling.is_ok())
        {
            if caution::stakes(treatment, facts).is_empty() {
                self.note_stopping(treatment, facts);
            } else {
                undecided.push((ruling, treatment));
            }
        }
        if undecided.is_empty() {
            return Ok(rulings);
        }

        let at_stake = undecided
            .iter()
            .flat_map(|(_, treatment)| caution::stakes(treatment, facts));
        let at_stake: BTreeMap<&String, &Object> = at_stake.map(|pod| (&pod.id.uid, pod)).collect();
        let at_stake: Vec<&Object> = at_stake.into_values().collect();
        let mut survey = unless_refused(self.survey(&at_stake, facts).await)?;
        for (ruling, treatment) in undecided {
            *ruling = survey
                .as_mut()
                .map_err(|why| why.clone())
                .and_then(|survey| survey.rule_on(treatment, facts));
            if ruling.is_ok() {
                self.note_stopping(treatment, facts);
            }
        }
        Ok(rulings)
    }
}

/// An outage is ridden out by the engine. Any other failure to read withholds the repair, and says
/// so.
fn unless_refused<T>(result: Result<T>) -> Result<Result<T, Withheld>, Error> {
    match result {
        Err(error) if error.is_transient() => Err(error),
        result => Ok(result.map_err(|error| Withheld::Unread(error.to_string()))),
    }
}
