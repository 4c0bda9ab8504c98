//! Advice, copies and all-clears that could do harm.

use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Store, refusal, stuck};
use crate::server::finish;

const PODS: &str = "/api/v1/namespaces/a/pods";
const WIDGETS: &str = "/apis/example.com/v1/namespaces/a/widgets";

fn copies(cluster: &Cluster) -> Vec<Value> {
    let files = std::fs::read_dir(cluster.server.journal.path())
        .unwrap()
        .map(|file| file.unwrap().path());
    let copies = files.filter(|path| {
        path.extension()
            .is_some_and(|extension| extension == "json")
    });
    copies
        .map(|path| serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
        .collect()
}

fn add_stuck_pod(store: &mut Store) {
    let mut pod = stuck("victim", &[]);
    pod["metadata"]["deletionGracePeriodSeconds"] = json!(30);
    pod["spec"] = json!({"nodeName": "n"});
    store.put(PODS, pod);
}

#[test]
fn a_type_that_may_not_be_read_gives_no_all_clear() {
    let cluster = Cluster::new(|request, _| {
        (request.path == WIDGETS).then(|| refusal(403, "cannot list widgets"))
    });
    cluster
        .store()
        .put(WIDGETS, stuck("hidden", &["example.com/x"]));

    let (status, text) = cluster.server.run("why -n a");
    assert!(
        status == 2 && text.contains("widgets.example.com") && !text.contains("Nothing is stuck"),
        "{status} {text}"
    );

    assert!(
        cluster
            .server
            .run("why -n a -o json")
            .1
            .contains("\"partial\": true")
    );
    assert_eq!(cluster.server.run("why pods -n a").0, 0);
}

#[test]
fn an_object_has_one_whole_copy_however_many_finalizers_go() {
    let cluster = Cluster::new(|_, _| None);
    let finalizers = [
        "service.kubernetes.io/load-balancer-cleanup",
        "example.com/dns",
    ];
    let mut service = stuck("web", &finalizers);
    service["status"] = json!({"loadBalancer": {"ingress": [{"hostname": "lb-4711.example.com"}]}});
    cluster
        .store()
        .put("/api/v1/namespaces/a/services", service);

    let [first, second] = finalizers;
    let (status, text) = cluster.server.run(&format!(
        "fix -n a --yes --allow remove-finalizer={first} --allow remove-finalizer={second}"
    ));
    assert!(
        status == 0
            && text.contains("leaks the load balancer")
            && text.contains(&cluster.server.url),
        "{text}"
    );
    let [copy] = &copies(&cluster)[..] else {
        panic!("{:#?}", copies(&cluster))
    };
    assert_eq!(
        copy["status"]["loadBalancer"]["ingress"][0]["hostname"],
        "lb-4711.example.com"
    );
    assert_eq!(cluster.store().writes.len(), 2);
}

#[test]
fn a_definition_that_is_leaving_is_saved_with_its_resource() {
    let cluster = Cluster::new(|_, _| None);
    let definition = stuck(
        "widgets.example.com",
        &["customresourcecleanup.apiextensions.k8s.io"],
    );
    cluster.store().put(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        definition,
    );
    cluster
        .store()
        .put(WIDGETS, stuck("last", &["example.com/x"]));

    let (_, text) = cluster
        .server
        .run("fix widget/last -n a --yes --allow remove-finalizer=example.com/x");
    assert!(
        text.contains("only after customresourcedefinition widgets.example.com is restored"),
        "{text}"
    );
    assert_eq!(copies(&cluster).len(), 2);
}

#[test]
fn nobody_is_told_to_make_a_namespace_that_is_in_use_privileged() {
    let cluster = Cluster::new(|request, _| {
        (request.method == "POST").then(|| {
            refusal(
                403,
                "pods is forbidden: violates PodSecurity \"baseline:latest\"",
            )
        })
    });
    add_stuck_pod(&mut cluster.store());

    let (_, json) = cluster.server.run("why pod/victim -n a --via pod -o json");
    assert!(
        json.contains("label namespace unwedge-visit") && !json.contains("label namespace default"),
        "{json}"
    );
}

#[cfg(unix)]
#[test]
fn every_signal_that_ends_a_run_takes_its_privileged_pod_away() {
    for signal in ["-HUP", "-QUIT", "-TERM"] {
        let cluster = Cluster::new(|request, store| {
            if let Some(pod) = store
                .objects
                .get_mut(&request.path)
                .filter(|_| request.path.contains("/unwedge-"))
            {
                pod["status"] = json!({"phase": "Pending"});
            }
            None
        });
        add_stuck_pod(&mut cluster.store());
        let has_visitor = |store: &Store| {
            store
                .objects
                .keys()
                .any(|path| path.contains("/pods/unwedge-"))
        };
        let run = cluster.server.start("why pod/victim -n a --via pod");
        cluster.until("the pod is made", has_visitor);

        assert!(
            Command::new("kill")
                .args([signal, &run.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
        let (status, text) = finish(run);
        assert!(
            status == 2 && !has_visitor(&cluster.store()),
            "{signal}: {status} {text}"
        );
    }
}
