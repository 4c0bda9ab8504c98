//! The loop that evicts, and follows the pods until they have gone.

use std::cell::RefCell;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use unwedge_core::facts::{Budget, Object, Reference, Resource};

use super::ledger::{Ledger, PodState};
use super::{Audience, Drain, Event};
use crate::api::list::Query;
use crate::api::watch::Change;
use crate::api::{Call, path_of};
use crate::error::{Error, Result};

const PARALLEL_EVICTIONS: usize = 10;
/// kubectl's pause between two attempts.
const RETRY: Duration = Duration::from_secs(5);
/// While the budgets are watched, their changes prompt the next attempt, and this is only a net under that.
const RETRY_WHILE_WATCHING: Duration = Duration::from_secs(60);
/// How soon this loop notices that the other one has given up.
const HEARTBEAT: Duration = Duration::from_millis(250);

impl<A: Audience> Drain<'_, A> {
    /// Runs until no pod is left to wait for, or the ledger is closed. Returns the errors of the evictions that failed.
    pub(super) async fn evict_all(
        &self,
        node: &str,
        version: String,
        ledger: &RefCell<Ledger>,
    ) -> Vec<String> {
        let api = &self.cluster.api;
        // With the pod selector, a pod whose labels change would seem to have gone.
        let (mut pods, mut budgets) = (api.watch(Query::pods_on(node), Some(version)), None);
        let mut sent = FuturesUnordered::new();
        loop {
            let (due, next) = {
                let ledger = ledger.borrow();
                if ledger.is_closed || ledger.active().next().is_none() {
                    break;
                }
                let due = ledger
                    .waiting()
                    .filter(|entry| entry.due <= Instant::now())
                    .take(PARALLEL_EVICTIONS - sent.len());
                if budgets.is_none()
                    && ledger
                        .waiting()
                        .any(|entry| entry.state == PodState::Blocked)
                {
                    budgets = Some(api.watch(Query::new(Budget::resource(), None), None));
                }
                (
                    due.map(|entry| entry.object.id.clone()).collect::<Vec<_>>(),
                    Instant::now() + HEARTBEAT,
                )
            };
            for pod in due {
                let mut own_grace = None;
                if let Some(entry) = ledger.borrow_mut().advance(&pod.uid, PodState::Evicting) {
                    own_grace = entry.object.pod().and_then(|pod| pod.grace_seconds);
                    entry.due = Instant::now() + RETRY_WHILE_WATCHING;
                }
                sent.push(async move { (self.evict(&pod, own_grace).await, pod) });
            }
            let mut never = stream::pending().boxed_local();
            tokio::select! {
                Some(change) = pods.next() => self.follow_pods(change, &mut ledger.borrow_mut()),
                Some(change) = budgets.as_mut().unwrap_or(&mut never).next() => follow_budgets(change, &mut ledger.borrow_mut()),
                Some((result, pod)) = sent.next() => self.note_answer(&pod, result, &mut ledger.borrow_mut()),
                () = sleep_until(next) => {}
            }
        }
        let mut ledger = ledger.borrow_mut();
        ledger.is_closed = true;
        ledger
            .entries
            .values()
            .filter(|entry| entry.state == PodState::Failed)
            .map(|entry| entry.refusal.clone())
            .collect()
    }

    async fn evict(&self, pod: &Reference, own_grace: Option<u64>) -> Result<()> {
        let mut options = json!({
            // Safety rule 6: a StatefulSet may by now have a new pod of this name on another node.
            "preconditions": {"uid": pod.uid},
            // Safety rule 2: a grace of 0 would remove the object with no proof.
            "gracePeriodSeconds": self.options.grace_seconds.or(own_grace.filter(|seconds| *seconds == 0)).map(|seconds| seconds.max(1)),
        });
        if self.options.dry_run.is_some() {
            options["dryRun"] = json!(["All"]);
        }
        let path = path_of(&Resource::pods(), pod);
        let call = if self.options.deletes {
            Call::with_body(Method::DELETE, path, &options)
        } else {
            self.audience.tell(Event::Attempt(
                format!("evicting pod {}{}", pod.path(), self.dry_run_suffix()),
                false,
            ));
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name, "namespace": pod.namespace}, "deleteOptions": options});
            Call::with_body(Method::POST, format!("{path}/eviction"), &eviction)
        };
        self.cluster.api.send(&call).await.map(drop)
    }

    fn note_answer(&self, pod: &Reference, result: Result<()>, ledger: &mut Ledger) {
        let (name, namespace) = (&pod.name, pod.namespace.as_deref().unwrap_or_default());
        let on_its_way = if self.options.dry_run.is_some() {
            PodState::Skipped
        } else {
            PodState::Terminating
        };
        let Err(error) = result else {
            ledger.advance(&pod.uid, on_its_way);
            return;
        };
        let has_cause = |cause: &str| matches!(&error, Error::Refused { causes, .. } if causes.iter().any(|it| it == cause));
        let state = match error.code() {
            Some(404) => return self.note_gone(&pod.uid, ledger),
            Some(409) if error.to_string().contains("UID in the precondition") => {
                return self.note_gone(&pod.uid, ledger);
            }
            Some(403) if has_cause("NamespaceTerminating") => {
                if ledger
                    .advance(&pod.uid, on_its_way)
                    .is_some_and(|entry| entry.object.deletion.is_none())
                {
                    self.complain(format!(
                        "pod {name:?} is in terminating namespace {namespace:?}, which will delete it"
                    ));
                }
                return;
            }
            Some(429) if has_cause("DisruptionBudget") => PodState::Blocked,
            // Throttling, a race, or a server that is restarting.
            None | Some(409 | 429) => PodState::Queued,
            Some(_) if error.is_transient() => PodState::Queued,
            Some(_) => PodState::Failed,
        };
        let is_explained = ledger
            .entries
            .get(&pod.uid)
            .is_some_and(|entry| ledger.budget_of(entry).is_some());
        let Some(entry) = ledger.advance(&pod.uid, state) else {
            return;
        };
        if state == PodState::Failed {
            entry.refusal = match self.options.deletes {
                true => error.to_string(),
                false => format!("error when evicting pods/{name:?} -n {namespace:?}: {error}"),
            };
            return;
        }
        entry.refusal = error.to_string();
        // A budget that changed while this request was on its way has already asked for the next one.
        if !is_explained {
            entry.due = entry
                .due
                .clamp(Instant::now() + RETRY / 5, Instant::now() + RETRY);
        }
        self.audience.tell(Event::Attempt(
            format!(
                "error when evicting pods/{name:?} -n {namespace:?} (will retry after 5s): {error}"
            ),
            true,
        ));
    }

    fn note_gone(&self, uid: &str, ledger: &mut Ledger) {
        if let Some(entry) = ledger.advance(uid, PodState::Gone) {
            self.say(&format!(
                "pod/{} {}",
                entry.object.id.name,
                if self.options.deletes {
                    "deleted"
                } else {
                    "evicted"
                }
            ));
        }
    }

    fn follow_pods(&self, change: Change, ledger: &mut Ledger) {
        let read = |json: &Value| Object::from_json(&Resource::pods(), json);
        let update = |ledger: &mut Ledger, object: Object| {
            let Some(entry) = ledger.entries.get_mut(&object.id.uid) else {
                return;
            };
            // A budget judges a pod by whether it is ready, and lets a deleted one go.
            let matters = |it: &Object| {
                (
                    it.deletion.is_some(),
                    it.pod().map(|pod| (pod.ready, pod.is_terminal())),
                )
            };
            if matters(&entry.object) != matters(&object) {
                entry.due = Instant::now();
            }
            entry.object = object;
        };
        match change {
            Change::Put(json) => update(ledger, read(&json)),
            Change::Gone(json) => self.note_gone(&read(&json).id.uid, ledger),
            Change::Reset(all) => {
                let all: Vec<Object> = all.iter().map(read).collect();
                let gone: Vec<String> = ledger
                    .entries
                    .keys()
                    .filter(|uid| all.iter().all(|it| it.id.uid != **uid))
                    .cloned()
                    .collect();
                for uid in gone {
                    self.note_gone(&uid, ledger);
                }
                for object in all {
                    update(ledger, object);
                }
            }
            Change::Trouble(error) => self.audience.tell(Event::Attempt(
                format!("error when listing the node's pods (will retry): {error}"),
                true,
            )),
        }
    }
}

/// One who may not read the budgets is left with kubectl's attempt every five seconds.
fn follow_budgets(change: Change, ledger: &mut Ledger) {
    let others = |json: &Value| {
        ledger
            .budgets
            .iter()
            .filter(|it| json["metadata"]["uid"] != *it.id.uid)
            .cloned()
            .collect::<Vec<_>>()
    };
    let budgets = match change {
        Change::Reset(all) => all.iter().map(Budget::from_json).collect(),
        Change::Put(json) => [others(&json), vec![Budget::from_json(&json)]].concat(),
        Change::Gone(json) => others(&json),
        Change::Trouble(_) => return,
    };
    ledger.reconsider(budgets);
}
