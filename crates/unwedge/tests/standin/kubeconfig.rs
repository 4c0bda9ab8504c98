//! Kubeconfigs that work with kubectl.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::server::{Server, finish, list};

/// An empty cluster that lets in the tokens which `accepts` does.
fn cluster(mut accepts: impl FnMut(&str) -> bool + Send + 'static) -> Server {
    Server::new(move |request| {
        let token = request.authorization.trim_start_matches("Bearer ");
        if accepts(token) {
            Some(list(&[], ""))
        } else {
            Some((401, json!({"message": "Unauthorized"})))
        }
    })
}

fn write_kubeconfig(cluster: &Server, user: &Value) -> PathBuf {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": cluster.url}}],
        "users": [{"name": "other", "user": {"token": "007"}}, {"name": "a", "user": user}],
        "extensions": [{"name": "mine", "extension": {"keep": "this"}}],
    });
    let path = cluster.journal.path().join("kubeconfig");
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

fn why(files: &[&Path], flags: &[&str]) -> (i32, String) {
    let child = Command::new(env!("CARGO_BIN_EXE_unwedge"))
        .args(["why", "pods", "-A"])
        .args(flags)
        .env("KUBECONFIG", std::env::join_paths(files).unwrap())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    finish(child.unwrap())
}

#[track_caller]
fn assert_ends((status, text): (i32, String), expected: i32, words: &str) {
    assert!(
        status == expected && text.contains(words),
        "status {status}: {text}"
    );
}

#[test]
fn a_listed_file_that_does_not_exist_is_skipped() {
    let cluster = cluster(|token| token == "good");
    let file = write_kubeconfig(&cluster, &json!({"token": "good"}));
    let missing = Path::new("/no/such/file");

    assert_ends(why(&[missing, &file], &[]), 0, "Nothing is stuck");
    assert_ends(why(&[missing], &[]), 2, "/no/such/file");
}
