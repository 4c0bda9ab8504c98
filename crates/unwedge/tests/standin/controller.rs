//! The controller. The stand-in refuses watches, so each test's objects are there from the start.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr};

use serde_json::{Value, json};

use crate::cluster::{Cluster, Store, stuck};

const CLAIMS: &str = "/api/v1/namespaces/a/persistentvolumeclaims";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases/unwedge";
const REPAIR: &str = "--mode repair --allow remove-finalizer=example.com/x";

/// A controller's process, which ends with this.
struct Controller {
    process: Child,
    log: BufReader<ChildStderr>,
}

impl Controller {
    fn start(cluster: &Cluster, flags: &str) -> Self {
        let mut process = cluster
            .server
            .start(&format!("controller --listen 127.0.0.1:0 {flags}"));
        let log = BufReader::new(process.stderr.take().unwrap());
        Self { process, log }
    }

    /// The next line of its log that has these words.
    fn logged(&mut self, words: &str) -> String {
        let mut lines = self.log.by_ref().lines().map(Result::unwrap);
        lines.find(|line| line.contains(words)).unwrap()
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn cluster_with(claims: &[&str]) -> Cluster {
    let cluster = Cluster::new(|_, _| None);
    for name in claims {
        cluster.store().put(CLAIMS, stuck(name, &["example.com/x"]));
    }
    cluster
}

fn count_claims(store: &Store) -> usize {
    let paths = store.objects.keys();
    paths.filter(|path| path.starts_with(CLAIMS)).count()
}

fn has_event(store: &Store, reason: &str, words: &str) -> bool {
    let says = |event: &Value| event["message"].as_str().unwrap().contains(words);
    store
        .objects
        .values()
        .any(|event| event["reason"] == reason && says(event))
}

fn has_changed_anything(store: &Store) -> bool {
    store
        .writes
        .iter()
        .any(|write| !write.path.contains("/leases"))
}

#[test]
fn an_observer_names_the_cause_and_changes_nothing() {
    let cluster = cluster_with(&["data"]);
    let mut controller = Controller::start(&cluster, "--allow remove-finalizer=example.com/x");
    let started = controller.logged("started");
    cluster.until("the cause is posted", |store| {
        has_event(store, "DeletionStuck", "finalizer-pending")
    });

    let mut stream = TcpStream::connect(started.split("listen=").nth(1).unwrap()).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let metrics = std::io::read_to_string(stream).unwrap();
    assert!(metrics.contains("unwedge_stuck_objects{cause=\"finalizer-pending\"} 1"));
    assert!(metrics.contains("unwedge_leader 1"));
    assert!(!has_changed_anything(&cluster.store()));
}

#[test]
fn repairs_stop_at_the_cap_and_a_successor_keeps_to_it() {
    let cluster = cluster_with(&["first", "second"]);
    let flags = format!("{REPAIR} --max-per-cluster 1");
    let controller = Controller::start(&cluster, &flags);
    let is_capped = |store: &Store| has_event(store, "RepairWithheld", "cap on repairs");
    cluster.until("one is repaired and one withheld", |store| {
        is_capped(store) && count_claims(store) == 1
    });
    drop(controller);

    cluster
        .store()
        .objects
        .retain(|path, _| path != LEASE && !path.contains("/events/"));
    let _successor = Controller::start(&cluster, &flags);
    cluster.until("it is withheld again", is_capped);
    assert_eq!(count_claims(&cluster.store()), 1);
}

#[test]
fn a_namespace_that_has_opted_out_is_left_alone() {
    let cluster = cluster_with(&["data"]);
    let metadata = json!({"name": "a", "annotations": {"unwedge.dev/repair": "false"}});
    cluster
        .store()
        .put("/api/v1/namespaces", json!({"metadata": metadata}));

    let _controller = Controller::start(&cluster, REPAIR);
    cluster.until("it says why", |store| {
        has_event(store, "RepairWithheld", "annotation")
    });
    assert!(!has_changed_anything(&cluster.store()));
}

#[test]
fn nothing_is_repaired_while_most_nodes_have_failed() {
    let cluster = cluster_with(&["data"]);
    for name in ["x", "y"] {
        let status = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
        let node = json!({"metadata": {"name": name}, "status": status});
        cluster.store().put("/api/v1/nodes", node);
    }

    let _controller = Controller::start(&cluster, REPAIR);
    cluster.until("it says why", |store| {
        has_event(store, "RepairWithheld", "2 of")
    });
    assert!(!has_changed_anything(&cluster.store()));
}

#[test]
fn a_standby_acts_only_once_the_lease_is_free() {
    let cluster = cluster_with(&["data"]);
    let lease = json!({"spec": {"holderIdentity": "other", "leaseDurationSeconds": 3600}});
    cluster.store().objects.insert(LEASE.to_owned(), lease);

    let mut controller = Controller::start(&cluster, &format!("{REPAIR} -v"));
    for _ in 0..2 {
        let line = controller.logged(LEASE);
        let (time, rest) = line.split_once(' ').unwrap();
        assert!(
            time.parse::<jiff::Timestamp>().is_ok() && rest.starts_with("DEBUG"),
            "{line}"
        );
    }
    assert!(cluster.store().writes.is_empty());

    cluster.store().objects.remove(LEASE);
    cluster.until("it is repaired", |store| count_claims(store) == 0);
}
