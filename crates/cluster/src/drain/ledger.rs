//! Where each of a node's pods stands. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;
use unwedge_core::Cause;
use unwedge_core::caution::Withheld;
use unwedge_core::drain::is_critical;
use unwedge_core::eviction::{self, Refusal};
use unwedge_core::facts::{Budget, Object, Reference};

/// Where a pod stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum PodState {
    /// It has yet to be evicted.
    Queued,
    /// Its eviction has been sent.
    Evicting,
    /// A budget has refused its eviction.
    Blocked,
    /// It is on its way out.
    Terminating,
    /// It has gone.
    Gone,
    /// It took too long, and the user said not to wait.
    Skipped,
    /// Its eviction failed.
    Failed,
}

/// A pod, and what it waits for.
#[derive(Debug, Clone, Serialize)]
pub struct Progress {
    /// Which pod.
    #[serde(flatten)]
    pub pod: Reference,
    /// Where it stands.
    pub state: PodState,
    /// What it waits for, or why it failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub object: Object,
    pub state: PodState,
    /// When to try its eviction, or try again.
    pub due: Instant,
    /// The API server's last refusal.
    pub refusal: String,
    pub causes: Vec<Cause>,
    /// Why it is not repaired, although there is a remedy.
    pub withheld: Option<Withheld>,
    /// Since when it has been stuck on something that waiting will not change.
    pub hopeless_since: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Ledger {
    /// By UID.
    pub entries: BTreeMap<String, Entry>,
    pub budgets: Vec<Budget>,
    pub last_progress: Instant,
    /// Whether the loop that evicts has nothing more to wait for.
    pub is_closed: bool,
}

impl Entry {
    pub fn is_open(&self) -> bool {
        !matches!(
            self.state,
            PodState::Gone | PodState::Skipped | PodState::Failed
        )
    }
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            budgets: Vec::new(),
            last_progress: Instant::now(),
            is_closed: false,
        }
    }

    pub fn admit(&mut self, pods: Vec<Object>) {
        (self.is_closed, self.last_progress) = (false, Instant::now());
        for object in pods {
            let entry = Entry {
                object,
                state: PodState::Queued,
                due: Instant::now(),
                refusal: String::new(),
                causes: Vec::new(),
                withheld: None,
                hopeless_since: None,
            };
            self.entries.insert(entry.object.id.uid.clone(), entry);
        }
    }

    pub fn open(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(|entry| entry.is_open())
    }

    /// The open pods whose turn it is. Critical ones wait until the others have gone, and stay if one of those fails.
    pub fn active(&self) -> impl Iterator<Item = &Entry> {
        let holds_back = |entry: &Entry| {
            !is_critical(&entry.object) && (entry.is_open() || entry.state == PodState::Failed)
        };
        let has_ordinary = self.entries.values().any(holds_back);
        self.open().filter(move |entry| {
            !has_ordinary || !is_critical(&entry.object) || entry.object.deletion.is_some()
        })
    }

    /// The pods that have yet to be evicted, and whose turn it is.
    pub fn waiting(&self) -> impl Iterator<Item = &Entry> {
        self.active()
            .filter(|entry| matches!(entry.state, PodState::Queued | PodState::Blocked))
    }

    /// Moves an open pod on. Returns it if that changed anything.
    pub fn advance(&mut self, uid: &str, state: PodState) -> Option<&mut Entry> {
        let entry = self
            .entries
            .get_mut(uid)
            .filter(|entry| entry.is_open() && entry.state != state)?;
        entry.state = state;
        if matches!(
            state,
            PodState::Terminating | PodState::Gone | PodState::Skipped
        ) {
            (self.last_progress, entry.hopeless_since) = (Instant::now(), None);
        }
        Some(entry)
    }

    /// Takes in the budgets as they are now, and tries at once each eviction that they no longer refuse.
    pub fn reconsider(&mut self, budgets: Vec<Budget>) {
        let is_ours = |budget: &Budget| self.open().any(|entry| budget.covers(&entry.object));
        let has_recovered = |new: &Budget| {
            self.budgets
                .iter()
                .any(|old| old.id == new.id && old.healthy < new.healthy)
        };
        if budgets
            .iter()
            .any(|budget| has_recovered(budget) && is_ours(budget))
        {
            self.last_progress = Instant::now();
        }
        for entry in self
            .entries
            .values_mut()
            .filter(|entry| matches!(entry.state, PodState::Blocked | PodState::Evicting))
        {
            let refusal = eviction::refusal(&entry.object, &budgets);
            if refusal.is_none() || matches!(refusal, Some(Refusal::Overlap(_))) {
                entry.due = Instant::now();
            }
        }
        self.budgets = budgets;
    }

    pub fn budget_of(&self, entry: &Entry) -> Option<&Budget> {
        match eviction::refusal(&entry.object, &self.budgets) {
            Some(Refusal::Exhausted(budget))
                if matches!(entry.state, PodState::Blocked | PodState::Evicting) =>
            {
                Some(budget)
            }
            _ => None,
        }
    }

    /// Whether every pod whose turn it is has been hopeless for a while. A budget gets `patience`, since an operator may
    /// be moving its workload in answer to the cordon.
    pub fn is_hopeless(&self, patience: Duration) -> bool {
        let is_hopeless = |entry: &Entry| {
            let patience = if entry.state == PodState::Terminating {
                Duration::from_secs(3)
            } else {
                patience.max(Duration::from_secs(5))
            };
            entry
                .hopeless_since
                .is_some_and(|since| since.elapsed() >= patience)
        };
        self.active().next().is_some() && self.active().all(is_hopeless)
    }

    pub fn progress(&self, now: jiff::Timestamp) -> Vec<Progress> {
        let detail = |entry: &Entry| match (entry.state, entry.object.deletion) {
            (PodState::Gone | PodState::Skipped, _) => String::new(),
            (PodState::Queued, None) if is_critical(&entry.object) => {
                "critical, so it goes last".to_owned()
            }
            (PodState::Terminating, _) if !entry.causes.is_empty() => {
                let withheld = entry
                    .withheld
                    .as_ref()
                    .map(|why| format!("; not repaired, because {why}"));
                unwedge_core::text::few(&entry.causes) + &withheld.unwrap_or_default()
            }
            (PodState::Terminating, Some(deletion)) => {
                let left = deletion.deadline.duration_since(now);
                format!(
                    "{} {}",
                    unwedge_core::text::age(left),
                    if left.is_negative() {
                        "past its grace period"
                    } else {
                        "of grace left"
                    }
                )
            }
            _ => self.budget_of(entry).map_or_else(
                || entry.refusal.clone(),
                |budget| format!("budget {} {}", budget.id.name, budget.state()),
            ),
        };
        let mut progress: Vec<Progress> = self
            .entries
            .values()
            .map(|entry| Progress {
                pod: entry.object.id.clone(),
                state: entry.state,
                detail: detail(entry),
            })
            .collect();
        progress.sort_by(|a, b| a.pod.cmp(&b.pod));
        progress
    }
}
