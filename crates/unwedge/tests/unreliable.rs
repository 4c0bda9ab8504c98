//! An API server that misbehaves. The lab's cannot be made to on cue, so a small one on loopback stands in.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

/// A status and a body, or `None` to hang up. The status 0 breaks off in the middle of a good answer.
type Reply = Option<(u16, Value)>;

fn pod(name: &str, is_deleted: bool) -> Value {
    let deleted = is_deleted.then_some("2020-01-01T00:00:00Z");
    let owner = json!({"kind": "Job", "controller": true});
    json!({"metadata": {"name": name, "namespace": "a", "uid": name, "deletionTimestamp": deleted, "finalizers": ["example.com/x"], "ownerReferences": [owner], "resourceVersion": "1"}})
}

fn list(items: &[Value], next: &str) -> (u16, Value) {
    (200, json!({"items": items, "metadata": {"continue": next, "resourceVersion": "1"}}))
}

/// Runs the program against a server whose lists of pods come from `pods`, which is told how many it has been asked for.
fn run(line: &str, pods: impl Fn(&str, usize) -> Reply + Send + 'static) -> (i32, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut count = 0;
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let head: Vec<String> =
                (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
            std::io::copy(&mut (&mut stream).take(length), &mut std::io::sink()).unwrap();
            let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
            let reply = match path.split_once('?').map_or(path, |(path, _)| path) {
                "/api/v1/pods" => {
                    count += 1;
                    pods(path, count)
                }
                "/api/v1/namespaces/a/pods/stuck" => Some((200, pod("stuck", true))),
                "/api/v1/nodes/n" => Some((200, json!({"metadata": {"name": "n", "uid": "n"}}))),
                "/version" | "/api/v1/namespaces/a/pods/slow/eviction" => Some((200, json!({}))),
                _ if path.contains('?') => Some(list(&[], "")),
                _ => Some((404, json!({}))),
            };
            let Some((status, body)) = reply.map(|(status, body)| (status, body.to_string())) else { continue };
            let (status, length) = if status == 0 { (200, body.len() + 1) } else { (status, body.len()) };
            let _ = write!(
                stream.get_mut(),
                "HTTP/1.1 {status} X\r\nretry-after: 0\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
            );
        }
    });
    let mut command = Command::new(env!("CARGO_BIN_EXE_unwedge"));
    let output = command
        .args(line.split(' '))
        .args(["--server", &server])
        .env("KUBECONFIG", "/no/such/kubeconfig")
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// The stuck pod is on the second page, which first fails in the given way that many times.
#[track_caller]
fn assert_second_page(failure: Reply, times: usize, status: i32, words: &str) {
    let failures = std::cell::Cell::new(0);
    let (actual, text) = run("why pods -A", move |path, _| match path.contains("continue=") {
        false => Some(list(&[pod("fine", false)], "2")),
        true if failures.replace(failures.get() + 1) < times => failure.clone(),
        true => Some(list(&[pod("stuck", true)], "")),
    });
    assert!(actual == status && text.contains(words), "status {actual}: {text}");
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
    assert_second_page(Some((429, json!("Too many requests"))), usize::MAX, 2, "Too many requests");
    assert_second_page(Some((410, json!({"message": "too old"}))), usize::MAX, 2, "too old");
    assert_second_page(Some((500, json!({"message": "etcd is down"}))), usize::MAX, 2, "etcd is down");
    assert_second_page(Some((200, json!({"hello": "proxy"}))), usize::MAX, 2, "not understood");
    assert_second_page(None, usize::MAX, 2, "cannot reach the API server");
}

#[test]
fn a_drain_outlasts_a_dropped_watch_and_a_restart() {
    let (status, text) = run("drain n --stall-timeout 3m", |path, count| match count {
        _ if path.contains("watch=true") => Some((200, json!({"type": "ERROR", "object": {"code": 410}}))),
        1 | 3 => Some(list(&[pod("slow", false)], "")),
        5..=9 => None,
        _ => Some(list(&[], "")),
    });
    assert!(
        status == 0 && text.contains("will retry") && text.contains("pod/slow evicted\nnode/n drained"),
        "status {status}: {text}"
    );
}
