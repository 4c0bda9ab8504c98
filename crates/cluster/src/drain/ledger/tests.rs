use serde_json::json;
use unwedge_core::facts::Resource;

use super::*;

const CRITICAL: i64 = 2_000_000_000;

fn pod(name: &str, priority: i64) -> Object {
    let json = json!({
        "metadata": {"name": name, "namespace": "a", "uid": name},
        "spec": {"priority": priority},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    });
    Object::from_json(&Resource::pods(), &json)
}

/// One that covers every pod, and expects three.
fn budget(healthy: i64, needed: i64) -> Budget {
    Budget::from_json(&json!({
        "metadata": {"name": "quorum", "namespace": "a", "uid": "quorum"},
        "spec": {"selector": {}},
        "status": {
            "disruptionsAllowed": (healthy - needed).max(0),
            "currentHealthy": healthy,
            "desiredHealthy": needed,
            "expectedPods": 3,
        },
    }))
}

/// A ledger, and the time so many seconds after it was opened.
fn ledger(pods: Vec<Object>) -> (Ledger, impl Fn(u64) -> Instant) {
    let start = Instant::now();
    let mut ledger = Ledger::new(start);
    ledger.admit(pods, start);
    (ledger, move |seconds| start + Duration::from_secs(seconds))
}

fn due(ledger: &mut Ledger, now: Instant) -> Vec<String> {
    let pods = ledger.take_due(2, now);
    pods.into_iter().map(|pod| pod.id.name).collect()
}

/// A ledger whose one pod has been refused by `budget`.
fn blocked(budget: Budget) -> (Ledger, impl Fn(u64) -> Instant) {
    let (mut ledger, at) = ledger(vec![pod("db", 0)]);
    ledger.set_budgets(vec![budget], at(0));
    assert_eq!(due(&mut ledger, at(0)), ["db"]);
    assert!(ledger.retry("db", PodState::Blocked, "no".to_owned(), at(0)));
    (ledger, at)
}

#[test]
fn each_pod_is_evicted_once_and_only_so_many_at_a_time() {
    let (mut ledger, at) = ledger(vec![pod("a", 0), pod("b", 0), pod("c", 0)]);
    assert_eq!(due(&mut ledger, at(0)), ["a", "b"]);
    assert_eq!(due(&mut ledger, at(0)), ["c"]);
    assert!(due(&mut ledger, at(600)).is_empty());
}

#[test]
fn a_critical_pod_goes_only_after_the_others_have_gone() {
    for (end, next) in [
        (PodState::Terminating, vec![]),
        (PodState::Failed, vec![]),
        (PodState::Gone, vec!["csi"]),
        (PodState::Skipped, vec!["csi"]),
    ] {
        let (mut ledger, at) = ledger(vec![pod("csi", CRITICAL), pod("db", 0)]);
        assert_eq!(due(&mut ledger, at(0)), ["db"]);
        ledger.advance("db", end, at(1));
        assert_eq!(due(&mut ledger, at(1)), next, "{end:?}");
    }
}

#[test]
fn an_answer_that_comes_after_the_pod_has_gone_changes_nothing() {
    let (mut ledger, at) = ledger(vec![pod("db", 0)]);
    due(&mut ledger, at(0));
    ledger.advance("db", PodState::Gone, at(1));

    assert!(ledger.advance("db", PodState::Terminating, at(2)).is_none());
    assert!(!ledger.retry("db", PodState::Queued, "late".to_owned(), at(2)));
    assert_eq!(ledger.left().count(), 0);
}

#[test]
fn a_refusal_that_no_budget_explains_is_retried_at_kubectls_pace() {
    let (mut ledger, at) = ledger(vec![pod("db", 0)]);
    due(&mut ledger, at(0));
    ledger.retry("db", PodState::Queued, "busy".to_owned(), at(0));

    assert!(due(&mut ledger, at(4)).is_empty());
    assert_eq!(due(&mut ledger, at(5)), ["db"]);
}

#[test]
fn a_blocked_pod_is_retried_when_its_budget_opens() {
    let (mut ledger, at) = blocked(budget(2, 2));
    assert!(due(&mut ledger, at(30)).is_empty());
    assert_eq!(
        ledger.progress(Timestamp::UNIX_EPOCH)[0].detail,
        "budget quorum allows 0 disruptions: 2 of 3 pods are healthy, and it needs 2"
    );

    ledger.set_budgets(vec![budget(3, 2)], at(31));
    assert_eq!(ledger.last_progress, at(31));
    assert_eq!(due(&mut ledger, at(31)), ["db"]);
}

#[test]
fn a_blocked_pod_is_retried_when_it_stops_being_ready() {
    let (mut ledger, at) = blocked(budget(2, 2));
    ledger.update(pod("db", 0), at(1));
    assert!(due(&mut ledger, at(1)).is_empty());

    let json = json!({"metadata": {"name": "db", "namespace": "a", "uid": "db"}});
    ledger.update(Object::from_json(&Resource::pods(), &json), at(2));
    assert_eq!(due(&mut ledger, at(2)), ["db"]);
}

#[test]
fn only_a_budget_that_can_never_open_is_hopeless() {
    let mut managed = budget(3, 3);
    managed.is_managed = true;
    let patience = Duration::from_secs(30);

    for (budget, is_hopeless) in [
        (budget(3, 3), true),
        (budget(2, 2), false),
        (managed, false),
    ] {
        let (mut ledger, at) = blocked(budget);
        ledger.judge_budgets(at(0));
        ledger.judge_budgets(at(20));
        assert!(!ledger.is_hopeless(patience, at(29)));
        assert_eq!(ledger.is_hopeless(patience, at(30)), is_hopeless);
    }
}

#[test]
fn a_drain_goes_on_while_any_pod_may_still_finish() {
    let (mut ledger, at) = ledger(vec![pod("stuck", 0), pod("slow", 0)]);
    ledger.advance("slow", PodState::Terminating, at(0));
    let stuck = ledger.advance("stuck", PodState::Terminating, at(0));
    stuck.unwrap().set_hopeless(true, at(0));
    assert!(!ledger.is_hopeless(Duration::ZERO, at(60)));

    ledger.advance("slow", PodState::Gone, at(60));
    assert!(ledger.is_hopeless(Duration::ZERO, at(60)));
}
