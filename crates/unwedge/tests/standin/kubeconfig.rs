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

/// A plugin that gives `token-N` when it is run for the Nth time.
#[cfg(unix)]
fn counting_plugin(cluster: &Server, status: &str) -> PathBuf {
    let script = format!(
        r#"echo >>"$0"; echo "{{\"status\": {{{status}\"token\": \"token-$(($(wc -l <"$0")))\"}}}}""#
    );
    let counter = cluster.journal.path().join("runs");
    write_kubeconfig(
        cluster,
        &json!({"exec": {"command": "sh", "args": ["-c", script, counter]}}),
    )
}

#[test]
#[cfg(unix)]
fn a_plugin_is_run_once() {
    let cluster = cluster(|token| token == "token-1");
    let file = counting_plugin(&cluster, "");
    assert_ends(why(&[&file], &[]), 0, "Nothing is stuck");
    assert_eq!(std::fs::read(file.with_file_name("runs")).unwrap(), b"\n");
}

#[test]
#[cfg(unix)]
fn a_credential_that_stops_working_is_replaced() {
    let mut requests = 0;
    let cluster = cluster(move |token| {
        requests += 1;
        token == if requests == 1 { "token-1" } else { "token-2" }
    });
    assert_ends(
        why(&[&counting_plugin(&cluster, "")], &[]),
        0,
        "Nothing is stuck",
    );
}

#[test]
#[cfg(unix)]
fn a_credential_that_has_expired_is_not_sent() {
    let mut seen = std::collections::BTreeSet::new();
    let (sender, reuses) = std::sync::mpsc::channel();
    let cluster = cluster(move |token| seen.insert(token.to_owned()) || sender.send(()).is_ok());
    let file = counting_plugin(
        &cluster,
        r#"\"expirationTimestamp\": \"2020-01-01T00:00:00Z\", "#,
    );
    assert_ends(why(&[&file], &[]), 0, "Nothing is stuck");
    assert_eq!(reuses.try_iter().count(), 0);
}

#[test]
#[cfg(unix)]
fn a_plugin_that_hangs_or_is_missing_is_named() {
    let cluster = cluster(|_| true);
    let file = write_kubeconfig(
        &cluster,
        &json!({"exec": {"command": "sleep", "args": ["600"]}}),
    );
    assert_ends(
        why(&[&file], &["--request-timeout=1s"]),
        2,
        "no credentials within 1s",
    );

    let plugin =
        json!({"exec": {"command": "no-such-plugin", "installHint": "Ask the help desk."}});
    let file = write_kubeconfig(&cluster, &plugin);
    assert_ends(why(&[&file], &[]), 2, "Ask the help desk.");
}

/// Its claims are `{"exp":1}`.
const EXPIRED: &str = "e30.eyJleHAiOjF9.old";
/// Its claims are `{"exp":9999999999}`.
const VALID: &str = "e30.eyJleHAiOjk5OTk5OTk5OTl9.new";

/// An identity provider whose every refresh token works once.
fn rotating_provider() -> Server {
    let url = std::sync::Arc::new(std::sync::OnceLock::<String>::new());
    let own = url.clone();
    let mut is_spent = false;
    let provider = Server::new(move |request| match request.path.as_str() {
        "/realm/.well-known/openid-configuration" => Some((
            200,
            json!({"token_endpoint": format!("{}/token", own.get()?)}),
        )),
        "/token" if !request.text.contains("client_secret=s") => {
            Some((401, json!({"error": "invalid_client"})))
        }
        "/token" if request.text.contains("refresh_token=first") && !is_spent => {
            is_spent = true;
            Some((200, json!({"id_token": VALID, "refresh_token": "second"})))
        }
        _ => Some((400, json!({"error": "invalid_grant"}))),
    });
    url.set(provider.url.clone()).unwrap();
    provider
}

fn oidc_user(provider: &Server, id: &str, refresh: &str) -> Value {
    json!({"auth-provider": {"name": "oidc", "config": {
        "idp-issuer-url": format!("{}/realm", provider.url),
        "client-id": "c", "client-secret": "s",
        "id-token": id, "refresh-token": refresh,
    }}})
}

fn read(file: &Path) -> Value {
    serde_saphyr::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

#[test]
fn a_rotated_refresh_token_is_saved_and_nothing_else_changes() {
    let cluster = cluster(|token| token == VALID);
    let provider = rotating_provider();
    let user = |id, refresh| oidc_user(&provider, id, refresh);
    let expected = read(&write_kubeconfig(&cluster, &user(VALID, "second")));

    let file = write_kubeconfig(&cluster, &user(EXPIRED, "first"));
    for _ in 0..2 {
        assert_ends(why(&[&file], &[]), 0, "Nothing is stuck");
        assert_eq!(read(&file), expected);
    }
    assert!(!file.with_extension("lock").exists());

    write_kubeconfig(&cluster, &user(EXPIRED, "first"));
    assert_ends(why(&[&file], &[]), 2, "invalid_grant; log in again");
}

#[test]
fn tokens_are_saved_for_the_user_in_use_and_not_for_a_copy() {
    let cluster = cluster(|token| token == VALID);
    let provider = rotating_provider();
    let old = oidc_user(&provider, EXPIRED, "first");
    let file = write_kubeconfig(&cluster, &old);
    let mut config = read(&file);
    config["users"][0]["user"] = old;
    // Longer than what replaces it.
    std::fs::write(&file, format!("{config:#}\n# {}", "x".repeat(2000))).unwrap();

    assert_ends(why(&[&file], &[]), 0, "Nothing is stuck");
    config["users"][1]["user"] = oidc_user(&provider, VALID, "second");
    assert_eq!(read(&file), config);
}

#[test]
fn a_refresh_token_is_not_spent_while_the_next_could_not_be_saved() {
    let cluster = cluster(|token| token == VALID);
    let provider = rotating_provider();
    let file = write_kubeconfig(&cluster, &oidc_user(&provider, EXPIRED, "first"));
    let lock = file.with_extension("lock");

    std::fs::write(&lock, "").unwrap();
    assert_ends(why(&[&file], &[]), 2, "remove it if no kubectl runs");
    std::fs::remove_file(lock).unwrap();
    assert_ends(why(&[&file], &[]), 0, "Nothing is stuck");
}

#[test]
#[cfg(unix)]
fn an_empty_token_does_not_hide_a_plugin() {
    let cluster = cluster(|token| token == "token-1");
    let file = counting_plugin(&cluster, "");
    let mut user = read(&file)["users"][1]["user"].take();
    user["token"] = json!("");
    write_kubeconfig(&cluster, &user);
    assert_ends(why(&[&file], &[]), 0, "Nothing is stuck");
}
