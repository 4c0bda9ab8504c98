//! The loop that keeps the time: it explains and repairs the pods that are overdue, and decides when to give up.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use jiff::SignedDuration;
use tokio::time::{Instant, sleep};
use unwedge_core::diagnose;
use unwedge_core::facts::{Facts, Interest};
use unwedge_core::plan::Policy;
use unwedge_core::report::Finding;
use unwedge_core::text::few;

use super::ledger::{Entry, Ledger, PodState};
use super::node::go_duration;
use super::{Audience, Drain, Event};
use crate::error::Result;
use crate::observe::scope::Scope;
use crate::repair::Repair;

/// This pace costs no request: it only reads the ledger.
const TICK: Duration = Duration::from_millis(100);
/// How long a diagnosis that led to no repair stands.
const RECHECK: Duration = Duration::from_secs(20);
/// Pods that fall overdue within this time of each other are repaired together.
const GATHERING: SignedDuration = SignedDuration::from_secs(1);

impl<A: Audience> Drain<'_, A> {
    /// Runs until the ledger is closed, or closes it and says why.
    pub(super) async fn attend(&self, node: &str, ledger: &RefCell<Ledger>) -> Option<String> {
        let explain_only = Policy::default();
        let mut repair =
            Repair::new(self.cluster, self.audience, self.options.policy.as_ref().unwrap_or(&explain_only));
        let (mut examined, mut recheck, mut shown) = (BTreeSet::new(), Instant::now(), Vec::new());
        let mut reason = None;
        while !ledger.borrow().is_closed {
            let overdue = self.tick(node, &mut ledger.borrow_mut());
            self.surge_where_blocked(node, ledger).await;
            if !overdue.is_empty() && (!overdue.is_subset(&examined) || Instant::now() >= recheck) {
                (examined, recheck) = (overdue, Instant::now() + RECHECK);
                if self.showing(node, ledger, self.treat(node, ledger, &mut repair, &mut shown)).await {
                    (recheck, ledger.borrow_mut().last_progress) = (Instant::now(), Instant::now());
                    continue;
                }
            }
            reason = self.reason_to_stop(&ledger.borrow());
            ledger.borrow_mut().is_closed |= reason.is_some();
            sleep(TICK).await;
        }
        let ending = repair.finish().await;
        for text in &ending.aftermath {
            self.complain(format!("Warning: {text}"));
        }
        self.edit(node, |outcome| outcome.aftermath.extend(ending.aftermath));
        reason.filter(|_| ledger.borrow().open().next().is_some())
    }

    /// Brings the ledger up to the clock. Returns the UIDs of the pods that are overdue.
    fn tick(&self, node: &str, ledger: &mut Ledger) -> BTreeSet<String> {
        let (now, filters) = (self.cluster.api.now(), self.options.filters);
        let skipped: Vec<_> = ledger
            .open()
            .filter(|entry| filters.skips(&entry.object, now))
            .map(|entry| entry.object.id.clone())
            .collect();
        for pod in skipped {
            ledger.advance(&pod.uid, PodState::Skipped);
            let seconds = filters.skip_after.unwrap_or_default().as_secs();
            self.say(&format!("pod {:?} has DeletionTimestamp older than {seconds} seconds, skipping", pod.name));
        }
        let is_shut =
            |entry: &Entry| ledger.budget_of(entry).is_some_and(|budget| budget.never_allows() && !budget.is_managed);
        let refused: Vec<_> = ledger
            .open()
            .filter(|it| it.state != PodState::Terminating)
            .map(|it| (it.object.id.uid.clone(), is_shut(it)))
            .collect();
        for (uid, is_shut) in refused {
            ledger
                .entries
                .entry(uid)
                .and_modify(|it| it.hopeless_since = is_shut.then(|| it.hopeless_since.unwrap_or_else(Instant::now)));
        }
        self.audience.tell(Event::Progress(node, &ledger.progress(now)));
        let is_overdue = |entry: &&Entry| entry.object.is_past_deadline(now, self.options.overdue + GATHERING);
        ledger.open().filter(is_overdue).map(|entry| entry.object.id.uid.clone()).collect()
    }

    /// Keeps the view alive while `work` runs.
    async fn showing<T>(&self, node: &str, ledger: &RefCell<Ledger>, work: impl Future<Output = T>) -> T {
        let mut work = Box::pin(work);
        loop {
            if let Ok(result) = tokio::time::timeout(TICK, &mut work).await {
                return result;
            }
            self.tick(node, &mut ledger.borrow_mut());
        }
    }

    fn reason_to_stop(&self, ledger: &Ledger) -> Option<String> {
        let pods = || few(ledger.active().map(|entry| entry.object.id.path()));
        if ledger.is_hopeless(self.options.overdue.unsigned_abs()) {
            return Some(format!("waiting will not finish {}", pods()));
        }
        let stall = self.options.stall_timeout.filter(|stall| ledger.last_progress.elapsed() >= *stall)?;
        Some(format!("no progress for {} with {}", go_duration(stall), pods()))
    }

    /// The facts about the pods in `uids`, and about no other.
    pub(super) async fn observe(&self, node: &str, uids: &BTreeSet<String>, overdue: SignedDuration) -> Result<Facts> {
        let scope = Scope { words: vec!["pods".to_owned()], node: Some(node.to_owned()), ..Scope::everything(overdue) };
        let mut facts = self.cluster.observe_without_ghosts(&scope).await?;
        for object in facts.objects.iter_mut().filter(|object| !uids.contains(&object.id.uid)) {
            object.interest = Interest::Related;
        }
        Ok(facts)
    }

    /// Diagnoses, and repairs what it may. Returns whether it did anything.
    async fn treat(
        &self,
        node: &str,
        ledger: &RefCell<Ledger>,
        repair: &mut Repair<'_, A>,
        shown: &mut Vec<Finding>,
    ) -> bool {
        let terminating = ledger
            .borrow()
            .open()
            .filter(|it| it.object.deletion.is_some())
            .map(|it| it.object.id.uid.clone())
            .collect();
        let mut facts = match self.observe(node, &terminating, self.options.overdue).await {
            Ok(facts) => facts,
            Err(error) => {
                self.complain(format!("Warning: cannot tell why pods are overdue: {error}"));
                return false;
            }
        };
        repair.remember(&mut facts);
        let diagnosis = diagnose(&facts);
        for entry in ledger.borrow_mut().entries.values_mut() {
            entry.causes = diagnosis
                .verdicts()
                .filter(|(object, _)| object.id == entry.object.id)
                .map(|(_, verdict)| verdict.cause)
                .collect();
        }
        let mut report = diagnosis.report();
        report.findings.retain(|new| {
            !shown.iter().any(|old| old.cause == new.cause && new.subjects.iter().all(|it| old.subjects.contains(it)))
        });
        if !report.findings.is_empty() {
            self.audience.tell(Event::Findings(&report));
            shown.extend(report.findings);
        }
        if self.options.policy.is_some() && repair.round(&facts).await {
            return true;
        }
        for entry in ledger.borrow_mut().entries.values_mut().filter(|entry| entry.state == PodState::Terminating) {
            entry.hopeless_since =
                diagnosis.is_hopeless(&entry.object.id.uid).then(|| entry.hopeless_since.unwrap_or_else(Instant::now));
        }
        false
    }

    /// Says why the pods that are left are left.
    pub(super) async fn explain_failure(&self, node: &str, ledger: &Ledger) {
        let left = ledger.entries.values().filter(|entry| entry.is_open() || entry.state == PodState::Failed);
        match self.observe(node, &left.map(|entry| entry.object.id.uid.clone()).collect(), SignedDuration::ZERO).await {
            Ok(facts) => self.edit(node, |outcome| outcome.report = Some(diagnose(&facts).report())),
            Err(error) => self.complain(format!("Warning: cannot tell why pods are left: {error}")),
        }
    }
}
