//! From facts to verdicts.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use crate::Verdict;
use crate::case::{Case, Stage};
use crate::causes::Cause;
use crate::chain::Chains;
use crate::eviction::{self, Refusal};
use crate::facts::{Facts, Interest, Object, Reference, Visit};
use crate::text::{age, few};

/// The verdicts on everything that is stuck.
#[derive(Debug, Clone)]
pub struct Diagnosis<'a> {
    /// What it was made from.
    pub facts: &'a Facts,
    /// Each verdict, with the index of its object.
    pub(crate) verdicts: Vec<(usize, Verdict)>,
    pub(crate) hazards: Vec<(Reference, Verdict)>,
    pub(crate) chains: Chains,
    /// Why the objects that the user may have expected to see are not stuck.
    pub(crate) notes: Vec<String>,
    pub(crate) gaps: Vec<String>,
}

/// Gives each stuck object its root cause. An object that only waits for other deletions gets theirs.
pub fn diagnose(facts: &Facts) -> Diagnosis<'_> {
    let chains = Chains::new(&facts.objects);
    // The roots of a named object are explained as early as it is.
    let mut named = BTreeSet::new();
    let mut wanted = BTreeSet::new();
    for (index, object) in facts.objects.iter().enumerate() {
        let blockers = || chains.below(index).into_iter().chain([index]);
        match object.interest {
            Interest::Named => named.extend(blockers()),
            Interest::Selected if object.is_past_deadline(facts.taken, facts.overdue) => {
                wanted.extend(blockers())
            }
            Interest::Selected => drop(wanted.insert(index)),
            Interest::Related => {}
        }
    }
    let mut verdicts = Vec::new();
    for &index in wanted.union(&named) {
        let case = Case {
            facts,
            object: &facts.objects[index],
            is_waiting: !chains.blockers(index).is_empty(),
        };
        if is_due(
            &case,
            if named.contains(&index) {
                SignedDuration::ZERO
            } else {
                facts.overdue
            },
        ) {
            verdicts.extend(
                Cause::judge(&case)
                    .into_iter()
                    .map(|verdict| (index, verdict)),
            );
        }
    }
    let judged: BTreeSet<usize> = verdicts.iter().map(|(index, _)| *index).collect();
    let note = |(index, object): (usize, &Object)| {
        let is_expected = object.interest == Interest::Named
            || (object.interest == Interest::Selected
                && object.pod().is_none()
                && object.is_past_deadline(facts.taken, facts.overdue));
        let is_explained = judged.contains(&index) || !chains.below(index).is_disjoint(&judged);
        let blockers: Vec<&Reference> = chains
            .blockers(index)
            .iter()
            .map(|blocker| &facts.objects[*blocker].id)
            .collect();
        (is_expected && !is_explained)
            .then(|| format!("{} {}", object.id, why_not_stuck(facts, object, &blockers)))
    };
    Diagnosis {
        notes: facts.objects.iter().enumerate().filter_map(note).collect(),
        gaps: gaps(facts, &verdicts),
        hazards: if facts.hazards {
            Cause::hazards(facts)
        } else {
            Vec::new()
        },
        facts,
        verdicts,
        chains,
    }
}

fn is_due(case: &Case<'_>, margin: SignedDuration) -> bool {
    match case.stage() {
        _ if case.pod().is_some_and(|pod| pod.mirror_of.is_some()) => false,
        Stage::Ghost | Stage::Grace => true,
        Stage::Node | Stage::Api => case.object.is_past_deadline(case.facts.taken, margin),
        Stage::Eviction => {
            let draining = case
                .node()
                .and_then(|node| node.record.as_ref())
                .filter(|record| record.draining);
            let is_late = draining.is_some_and(|record| {
                record
                    .draining_since
                    .is_none_or(|since| case.facts.taken.duration_since(since) >= margin)
            });
            let is_evictable = case
                .object
                .controller()
                .is_none_or(|owner| owner.kind != "DaemonSet");
            (is_late && is_evictable)
                || case
                    .object
                    .messages
                    .iter()
                    .any(|message| message.sign.is_some_and(Cause::refuses_evictions))
        }
    }
}

fn why_not_stuck(facts: &Facts, object: &Object, blockers: &[&Reference]) -> String {
    match (object.deletion, eviction::refusal(object, &facts.budgets)) {
        _ if object.pod().is_some_and(|pod| pod.mirror_of.is_some()) => {
            "mirrors a static pod, which ends only when its manifest is removed from the node"
                .to_owned()
        }
        (None, Some(Refusal::Exhausted(budget))) => {
            format!(
                "is not being deleted, but {} would refuse its eviction",
                budget.id
            )
        }
        (None, Some(Refusal::Overlap(_))) => {
            "is not being deleted, but several budgets cover it, so it cannot be evicted".to_owned()
        }
        (None, None) => "is not being deleted".to_owned(),
        (Some(_), _) if !blockers.is_empty() => {
            format!("waits for {}, which is not overdue yet", few(blockers))
        }
        (Some(deletion), _) if facts.is_undated || deletion.dated_deadline().is_none() => {
            "is inside its grace period".to_owned()
        }
        (Some(deletion), _) => {
            format!(
                "is inside its grace period, which ends in {}",
                age(deletion.deadline.duration_since(facts.taken))
            )
        }
    }
}

fn gaps(facts: &Facts, verdicts: &[(usize, Verdict)]) -> Vec<String> {
    let mut gaps = facts.gaps.clone();
    let mut unvisited = Vec::new();
    for (name, node) in &facts.nodes {
        let mut pods = verdicts
            .iter()
            .map(|(index, _)| &facts.objects[*index])
            .filter(|object| object.node() == Some(name));
        match &node.visit {
            Visit::Failed(why) => gaps.push(format!("could not read node {name}: {why}")),
            Visit::WrongMachine(why) => gaps.push(format!(
                "the machine that answered for node {name} was not shown to be that node, and was left alone: {why}; \
                 check where --via leads, and that it uses {{node}} or {{address}}"
            )),
            Visit::NotTried if facts.is_from_files => {}
            Visit::NotTried => {
                let is_on_node = |object| Case { facts, object, is_waiting: false }.stage() == Stage::Node;
                unvisited.extend(pods.any(is_on_node).then_some(name));
            }
            Visit::Seen(view) => gaps.extend(pods.filter_map(|object| {
                let pod = view.pods.get(&object.id.uid)?;
                let why = pod.processes.get().err().or(pod.mounts.get().err()).or(pod.held_devices.get().err())?;
                Some(format!("could not read all of {} on node {name}: {why}", object.id))
            })),
        }
    }
    if !unvisited.is_empty() {
        gaps.push(format!(
            "did not look at node {} itself, which would settle the cause and allow a repair; \
             add --via 'ssh root@{{node}}' or --via pod, or run there with --local",
            few(unvisited)
        ));
    }
    if facts.is_from_files
        && verdicts
            .iter()
            .any(|(_, verdict)| verdict.confidence == crate::report::Confidence::Possible)
    {
        gaps.push("the input does not settle every cause; add the output of the commands above, or ask the cluster: unwedge why -A --via 'ssh root@{node}'".to_owned());
    }
    gaps.dedup();
    gaps
}

impl<'a> Diagnosis<'a> {
    /// Each stuck object, with a verdict on it. One whose cause is not settled comes once for each candidate.
    pub fn verdicts(&self) -> impl Iterator<Item = (&'a Object, &Verdict)> {
        self.verdicts
            .iter()
            .map(|(index, verdict)| (&self.facts.objects[*index], verdict))
    }

    /// The objects that are stuck, or that wait for one that is.
    pub fn affected(&self) -> impl Iterator<Item = &'a Object> {
        self.facts
            .objects
            .iter()
            .enumerate()
            .filter(|(index, _)| self.roots(*index).next().is_some())
            .map(|(_, object)| object)
    }

    /// Whether the object with this UID is still there, with nothing in its way that Kubernetes would not clear itself.
    pub fn is_settling(&self, uid: &str) -> bool {
        let index = self
            .facts
            .objects
            .iter()
            .position(|object| object.id.uid == uid && object.deletion.is_some());
        index.is_some_and(|index| self.roots(index).all(|verdict| verdict.may_settle))
    }

    fn roots(&self, index: usize) -> impl Iterator<Item = &Verdict> {
        let below = self.chains.below(index);
        self.verdicts
            .iter()
            .filter(move |(subject, _)| *subject == index || below.contains(subject))
            .map(|(_, verdict)| verdict)
    }
}
