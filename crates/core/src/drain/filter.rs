//! kubectl's filters, with its own words, since scripts look for them.
//!
//! See <https://github.com/kubernetes/kubectl/blob/v0.34.3/pkg/drain/filters.go>.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::facts::{Object, Owner, Reference};

/// The flags that decide which pods a drain takes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Filters {
    /// `--force`.
    pub force: bool,
    /// `--ignore-daemonsets`.
    pub ignore_daemonsets: bool,
    /// `--delete-emptydir-data`.
    pub delete_empty_dirs: bool,
    /// `--skip-wait-for-delete-timeout`.
    pub skip_after: Option<SignedDuration>,
}

/// A node's pods, sorted by the filters.
#[derive(Debug, Clone, Default)]
pub struct Sorting {
    /// The pods that go.
    pub taken: Vec<Object>,
    /// The pods that keep the drain from starting, by the reason.
    pub refused: BTreeMap<String, Vec<Reference>>,
    warned: BTreeMap<&'static str, Vec<Reference>>,
}

enum Fate {
    Take(Option<&'static str>),
    Leave(Option<&'static str>),
    Refuse(String),
}

impl Object {
    /// The DaemonSet that controls it.
    pub fn daemon_set(&self) -> Option<&Owner> {
        self.controller()
            .filter(|owner| owner.kind == "DaemonSet" && owner.api_version == "apps/v1")
    }
}

impl Filters {
    /// Decides what a drain does with each pod. `orphans` holds the UIDs of the pods whose
    /// DaemonSet no longer exists.
    pub fn sort(
        self,
        pods: impl IntoIterator<Item = Object>,
        orphans: &BTreeSet<String>,
        now: Timestamp,
    ) -> Sorting {
        let mut sorting = Sorting::default();
        for object in pods {
            let fate = self.fate(&object, orphans.contains(&object.id.uid), now);
            if let Fate::Take(Some(warning)) | Fate::Leave(Some(warning)) = fate {
                sorting
                    .warned
                    .entry(warning)
                    .or_default()
                    .push(object.id.clone());
            }

            match fate {
                Fate::Take(_) => sorting.taken.push(object),
                Fate::Refuse(reason) => sorting.refused.entry(reason).or_default().push(object.id),
                Fate::Leave(_) => {}
            }
        }
        sorting
    }

    /// Whether the drain has waited for this pod for as long as it was asked to.
    pub fn skips(self, object: &Object, now: Timestamp) -> bool {
        self.skip_after
            .is_some_and(|limit| object.is_past_deadline(now, limit + SignedDuration::from_secs(1)))
    }

    fn fate(self, object: &Object, is_orphan: bool, now: Timestamp) -> Fate {
        let pod = match object.pod() {
            Some(pod) if !self.skips(object, now) => pod,
            _ => return Fate::Leave(None),
        };

        match object.daemon_set() {
            Some(_) if pod.is_terminal() => {}
            Some(owner) if is_orphan && !self.force => {
                return Fate::Refuse(format!("daemonsets.apps {:?} not found", owner.name));
            }
            Some(_) if is_orphan => {}
            Some(_) if self.ignore_daemonsets => {
                return Fate::Leave(Some("ignoring DaemonSet-managed Pods"));
            }
            Some(_) => {
                return Fate::Refuse(
                    "DaemonSet-managed Pods (use --ignore-daemonsets to ignore)".to_owned(),
                );
            }
            None => {}
        }

        if pod.mirror_of.is_some() {
            Fate::Leave(None)
        } else if pod.is_terminal() {
            Fate::Take(None)
        } else if pod.has_empty_dir && !self.delete_empty_dirs {
            Fate::Refuse(
                "Pods with local storage (use --delete-emptydir-data to override)".to_owned(),
            )
        } else if object.controller().is_some() {
            Fate::Take(None)
        } else if self.force {
            Fate::Take(Some("deleting Pods that declare no controller"))
        } else {
            Fate::Refuse("Pods that declare no controller (use --force to override)".to_owned())
        }
    }
}

impl Sorting {
    /// One line for each reason to refuse.
    pub fn errors(&self) -> Vec<String> {
        // kubectl 1.34 says this twice for one of the reasons. A script that expects it once finds
        // that too.
        let lead = |reason: &str| {
            "cannot delete ".repeat(if reason.contains("no controller") {
                2
            } else {
                1
            })
        };
        self.refused
            .iter()
            .map(|(reason, pods)| format!("{}{reason}: {}", lead(reason), paths(pods)))
            .collect()
    }

    /// All the warnings, as one line.
    pub fn warning(&self) -> Option<String> {
        let warnings: Vec<String> = self
            .warned
            .iter()
            .map(|(warning, pods)| format!("{warning}: {}", paths(pods)))
            .collect();
        (!warnings.is_empty()).then(|| warnings.join("; "))
    }
}

fn paths(pods: &[Reference]) -> String {
    pods.iter()
        .map(Reference::path)
        .collect::<Vec<_>>()
        .join(", ")
}
