//! From verdicts to the next steps.
//!
//! A repair goes in rounds: observe, diagnose, plan, act. Each round gives every stuck object the best remedy that it
//! has not had yet, so an obstacle is removed in one round and the pod is released, if it must be, in a later one.

use std::collections::{BTreeMap, BTreeSet};

use unwedge_protocol::Action;

use crate::facts::{Hook, Object, State};
use crate::journal::{self, Entry};
use crate::remedy::{Allow, Consent, Grade, Remedy, Step};
use crate::report::Confidence;
use crate::safety::Doomed;
use crate::{Cause, Diagnosis, Verdict};

/// A holder that something keeps restarting is a new remedy each time, so there has to be a bound.
const MOST_TREATMENTS: usize = 8;

/// What the user has granted.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// The `--allow` flags.
    pub allowed: Vec<Allow>,
    /// The nodes that were declared off and show no sign of life.
    pub fenced: BTreeSet<String>,
}

impl Policy {
    fn grants(&self, consent: &Consent) -> bool {
        match consent {
            Consent::Fenced(node) => self.fenced.contains(node),
            Consent::Allow(..) => self.allowed.iter().any(|allow| allow.grants(consent)),
        }
    }
}

/// What the earlier rounds of a run have tried.
#[derive(Debug, Clone, Default)]
pub struct History {
    tried: BTreeMap<String, Vec<(Cause, Vec<Step>)>>,
    failed: BTreeSet<(String, Cause)>,
    passed_over: Vec<(String, Vec<Step>)>,
}

impl History {
    /// Notes a treatment. After a failure, nothing more is tried against that cause on that object.
    pub fn record(&mut self, treatment: &Treatment, succeeded: bool) {
        let uid = &treatment.object.id.uid;
        self.tried.entry(uid.clone()).or_default().push((treatment.verdict.cause, treatment.remedy.steps.clone()));
        if !succeeded {
            self.failed.insert((uid.clone(), treatment.verdict.cause));
        }
    }

    /// Notes a treatment that may not run, so that the next best is planned.
    pub fn pass_over(&mut self, treatment: &Treatment) {
        self.passed_over.push((treatment.object.id.uid.clone(), treatment.remedy.steps.clone()));
    }

    /// Whether any treatment was tried on the object with this UID.
    pub fn has_treated(&self, uid: &str) -> bool {
        self.tried.contains_key(uid)
    }

    fn is_new(&self, uid: &str, cause: Cause, remedy: &Remedy) -> bool {
        let mut tried = self.tried.get(uid).into_iter().flatten();
        // Waiting is no use to a pod that has just been waited for.
        let is_repeat = match remedy.steps[..] {
            [Step::Wait(_)] => tried.any(|(_, steps)| matches!(steps.last(), Some(Step::Wait(_)))),
            _ => tried.any(|(_, steps)| *steps == remedy.steps),
        };
        !is_repeat
            && !self.passed_over.iter().any(|(other, steps)| other == uid && *steps == remedy.steps)
            && self.tried.get(uid).is_none_or(|tried| tried.len() < MOST_TREATMENTS)
            && !self.failed.contains(&(uid.to_owned(), cause))
    }
}

/// One remedy, chosen for one object.
#[derive(Debug, Clone)]
pub struct Treatment {
    /// The object.
    pub object: Object,
    /// Why.
    pub verdict: Verdict,
    /// What to do.
    pub remedy: Remedy,
    /// The licence to touch the pod, if the remedy does.
    pub doomed: Option<Doomed>,
}

impl Treatment {
    /// A line of the journal about it. One that comes before a step carries the evidence.
    pub fn entry(&self, state: journal::State, text: String, at: jiff::Timestamp) -> Entry {
        let evidence = if state == journal::State::Intended { self.verdict.evidence.clone() } else { Vec::new() };
        let (object, node) = (self.object.id.clone(), self.object.node().map(str::to_owned));
        Entry { version: journal::VERSION, at, state, object, node, cause: self.verdict.cause, text, evidence }
    }

    /// What the user should know before agreeing.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let containers = self.object.pod().into_iter().flat_map(|pod| &pod.containers);
        let mut hooked =
            containers.filter(|it| it.pre_stop.is_some_and(|hook| hook != Hook::Sleep) && it.state == State::Running);
        if self.remedy.steps.contains(&Step::OnNode(Action::Stop)) && hooked.next().is_some() {
            warnings.push("its preStop hook will be skipped".to_owned());
        }
        let may_release =
            self.verdict.remedies.iter().any(|it| it.grade() == Grade::Safe && it.steps.contains(&Step::Release));
        if may_release && matches!(self.remedy.steps.last(), Some(Step::Wait(_))) {
            warnings.push(
                "if the kubelet does not finish it, it will be stopped, unmounted, proven dead and released".to_owned(),
            );
        }
        warnings
    }
}

/// The treatments of one round.
pub fn plan(diagnosis: &Diagnosis<'_>, policy: &Policy, history: &History) -> Vec<Treatment> {
    let facts = diagnosis.facts;
    let mut treatments: Vec<Treatment> = Vec::new();
    for (object, verdict) in diagnosis.verdicts().filter(|(_, verdict)| verdict.confidence != Confidence::Possible) {
        let node = object.node().and_then(|node| facts.nodes.get(node)?.view());
        let is_in_reach = node.is_some_and(|node| node.pods.contains_key(&object.id.uid));
        let doomed = Doomed::check(object, facts.taken).ok();
        let is_possible = |remedy: &&Remedy| {
            !remedy.steps.is_empty()
                && remedy.consents.iter().all(|consent| policy.grants(consent))
                && (!remedy.needs_node() || (is_in_reach && doomed.is_some()))
                && history.is_new(&object.id.uid, verdict.cause, remedy)
        };
        if let Some(remedy) = verdict.remedies.iter().find(is_possible) {
            let doomed = doomed.filter(|_| remedy.touches_pod());
            treatments.push(Treatment {
                object: object.clone(),
                verdict: verdict.clone(),
                remedy: remedy.clone(),
                doomed,
            });
        }
    }
    treatments
}
