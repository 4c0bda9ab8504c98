//! An API server that throttles, hangs up and forgets.

use serde_json::{Value, json};

use crate::server::{Reply, Server, list};

fn pod(name: &str, is_deleted: bool) -> Value {
    let deleted = is_deleted.then_some("2020-01-01T00:00:00Z");
    let owner = json!({"kind": "Job", "controller": true});
    json!({
        "metadata": {
            "name": name,
            "namespace": "a",
            "uid": name,
            "deletionTimestamp": deleted,
            "finalizers": ["example.com/x"],
            "ownerReferences": [owner],
            "resourceVersion": "1",
        },
    })
}

/// Runs the program against a server whose lists of pods come from `pods`, which is told how many
/// it has been asked for.
fn run(line: &str, pods: impl Fn(&str, usize) -> Reply + Send + 'static) -> (i32, String) {
    let mut count = 0;
    let server = Server::new(
        move |request| match (request.path.as_str(), &request.query) {
            ("/api/v1/pods", query) => {
                count += 1;
                pods(query.as_deref().unwrap_or_default(), count)
            }
            ("/api/v1/namespaces/a/pods/stuck", _) => Some((200, pod("stuck", true))),
            ("/api/v1/nodes/n", _) => Some((200, json!({"metadata": {"name": "n", "uid": "n"}}))),
            ("/version" | "/api/v1/namespaces/a/pods/slow/eviction", _) => Some((200, json!({}))),
            (_, Some(_)) => Some(list(&[], "")),
            (_, None) => Some((404, json!({}))),
        },
    );
    server.run(line)
}

/// The stuck pod is on the second page, which first fails in the given way that many times.
#[track_caller]
fn assert_second_page(failure: Reply, times: usize, status: i32, words: &str) {
    let failures = std::cell::Cell::new(0);
    let (actual, text) = run("why pods -A", move |path, _| {
        match path.contains("continue=") {
            false => Some(list(&[pod("fine", false)], "2")),
            true if failures.replace(failures.get() + 1) < times => failure.clone(),
            true => Some(list(&[pod("stuck", true)], "")),
        }
    });
    assert!(
        actual == status && text.contains(words),
        "status {actual}: {text}"
    );
}

#[test]
fn a_passing_failure_gives_the_right_answer() {
    for failure in [
        Some((429, json!("Too many requests"))),
        Some((410, json!({"message": "too old"}))),
        None,
        Some((0, list(&[], "").1)),
    ] {
        assert_second_page(failure, 2, 1, "pod a/stuck");
    }
}

#[test]
fn a_lasting_failure_is_an_error_and_never_a_shorter_list() {
    assert_second_page(
        Some((429, json!("Too many requests"))),
        usize::MAX,
        2,
        "Too many requests",
    );

    assert_second_page(
        Some((410, json!({"message": "too old"}))),
        usize::MAX,
        2,
        "too old",
    );

    assert_second_page(
        Some((500, json!({"message": "etcd is down"}))),
        usize::MAX,
        2,
        "etcd is down",
    );

    assert_second_page(
        Some((200, json!({"hello": "proxy"}))),
        usize::MAX,
        2,
        "not understood",
    );
    assert_second_page(None, usize::MAX, 2, "cannot reach the API server");
}

#[test]
fn a_drain_outlasts_a_dropped_watch_and_a_restart() {
    let (status, text) = run("drain n --stall-timeout 3m", |path, count| match count {
        _ if path.contains("watch=true") => {
            Some((200, json!({"type": "ERROR", "object": {"code": 410}})))
        }
        1 | 3 => Some(list(&[pod("slow", false)], "")),
        5..=9 => None,
        _ => Some(list(&[], "")),
    });
    assert!(
        status == 0
            && text.contains("will retry")
            && text.contains("pod/slow evicted\nnode/n drained"),
        "status {status}: {text}"
    );
}

#[test]
fn a_webhook_that_answers_429_is_not_throttling() {
    let refusal = json!({"message": "admission webhook \"a\" denied the request: later"});
    assert_second_page(Some((429, refusal)), 1, 2, "denied the request");
}
