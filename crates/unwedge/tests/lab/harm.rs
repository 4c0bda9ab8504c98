//! The ways in which a repair could make an incident worse.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::Test;
use crate::installation::{Installation, events};
use crate::node::Node;
use crate::scene::{self, IMAGE, Run, Scene, lab, until};
use crate::workload::{LEAVE_CGROUP, host_folder, privileged, stateful_set, stubborn, workload};

pub const ALONE: &[Test] = &[("quorum", a_database_keeps_its_quorum)];

pub const TESTS: &[Test] = &[
    (
        "escaped-child",
        a_child_that_left_the_cgroup_ends_before_the_release,
    ),
    (
        "escaped-orphan",
        a_process_with_no_cgroup_and_no_shim_ends_before_the_release,
    ),
    ("not-silent", a_machine_that_may_run_is_not_fenced),
    ("whole-plan", a_plan_shows_all_that_is_then_done),
    ("drain-opt-out", a_drain_spares_a_pod_that_has_opted_out),
    (
        "drain-nowhere",
        a_drain_spares_a_pod_until_it_has_somewhere_to_go,
    ),
    ("no-queue", no_pod_waits_for_anothers_grace_period),
];

const VICTIM: &str = "pod/victim";

/// Three members on local volumes, with a budget of one. Kubernetes evicts each as soon as its node
/// fails.
fn database(scene: &Scene, nodes: &[Node]) {
    let storage = json!({"storage": "1Mi"});
    for (ordinal, node) in nodes.iter().enumerate() {
        node.sh("mkdir /var/lib/db");
        let here =
            json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]});
        scene.create(&json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": node.name},
            "spec": {
                "accessModes": [
                    "ReadWriteOnce",
                ], "capacity": storage, "local": {"path": "/var/lib/db"},
                "claimRef": {"namespace": scene.name, "name": format!("data-db-{ordinal}")},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            },
        }));
    }

    let impatient = json!({
        "key": "node.kubernetes.io/unreachable",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 1,
    });
    let container = json!({
        "name": "main",
        "image": IMAGE,
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let spec = json!({
        "terminationGracePeriodSeconds": 2,
        "tolerations": [impatient],
        "containers": [container],
    });
    let mut set = stateful_set("db", nodes.len(), &spec);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": storage}});
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);

    scene.create(&set);
    scene
        .kubectl("create poddisruptionbudget db --selector=app=db --max-unavailable=1")
        .ok();
    until("the budget is counted", || {
        scene.field("pdb/db", ".status.currentHealthy") == nodes.len().to_string()
    });
}

fn a_database_keeps_its_quorum(scene: &Scene) {
    let installation = Installation::new(scene);
    installation.apply_plain("repair", "49");
    let nodes = [(); 3].map(|()| scene.node());
    database(scene, &nodes);
    for node in &nodes {
        until("its agent reports", || {
            scene.exists(&format!("nodereport/{}", node.name))
        });
        scene.kubectl(&format!("cordon {}", node.name)).ok();
    }
    let uids = [0, 1, 2].map(|ordinal| scene.uid(&format!("pod/db-{ordinal}")));
    let members = || [0, 1, 2].map(|at| nodes[at].processes(&uids[at]));
    let before = members();
    let is_withheld = |words: &str| {
        assert_eq!(members(), before, "a member was stopped");
        events(scene, scene.name, "RepairWithheld")
            .matches(words)
            .count()
            >= 2
    };

    nodes[1].signal("kubelet", "KILL");
    nodes[2].signal("kubelet", "KILL");
    until("the brake holds for both", || {
        is_withheld("2 of 4 nodes are not ready")
    });

    installation.apply_plain("repair", "100");
    until("both are spared for their volumes", || {
        is_withheld("could not start elsewhere")
    });
    assert_eq!(
        (members(), scene.kubectl("get repairs -o name").ok()),
        (before, String::new())
    );
}

const WRITER: &str =
    "mkfifo /tmp/clock; while :; do echo $ID >>/host/log; read -t 0.1 nothing <>/tmp/clock; done";

/// Runs `script` as the victim, waits until its writer is outside the pod's cgroup, and kills the
/// kubelet.
fn escape(scene: &Scene, node: &Node, script: &str, shares_pids: bool) -> String {
    let mut spec = privileged(workload(script, &[host_folder("/var/lib/host")]));
    spec["hostPID"] = json!(shares_pids);
    let uid = scene.run_pod(node, "victim", &spec);
    until("it writes", || node.has("/var/lib/host/log"));
    assert!(
        !node.escaped(&uid).is_empty(),
        "nothing has left the cgroup"
    );

    node.signal("kubelet", "KILL");
    scene.kubectl("delete pod victim --wait=false").ok();
    uid
}

fn assert_released_only_when_dead(scene: &Scene, node: &Node, uid: &str, cause: &str) {
    scene.diagnosis("pod/victim VIA", &[cause]);
    until("the pod is released", || {
        let run = scene.fix("pod/victim VIA");
        let is_released = !scene.exists(VICTIM);
        assert!(
            !is_released || node.marked(uid).is_empty(),
            "it was released, and writes on:\n{}",
            run.all()
        );
        is_released
    });
}

fn a_child_that_left_the_cgroup_ends_before_the_release(scene: &Scene) {
    let node = scene.node();
    let script = format!("({LEAVE_CGROUP}; {WRITER}) & trap exit TERM; sleep 9999999 & wait");
    let uid = escape(scene, &node, &script, true);
    let bystander = node.sh("setsid sleep 9999999 </dev/null >/dev/null 2>&1 & echo $!");
    assert_released_only_when_dead(scene, &node, &uid, "kubelet-down");
    assert!(node.has(&format!("/proc/{bystander}/root/proc")));
}

fn a_process_with_no_cgroup_and_no_shim_ends_before_the_release(scene: &Scene) {
    let node = scene.node();
    let uid = escape(scene, &node, &format!("{LEAVE_CGROUP}; {WRITER}"), false);
    node.sh("kill -KILL $(cat /run/containerd.pid) $(pgrep containerd-shim)");
    assert_released_only_when_dead(scene, &node, &uid, "runtime-unreachable");
}

/// A `--via` that runs `script`.
fn via(scene: &Scene, script: &str) -> String {
    let path = scene.path("via");
    std::fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    format!("--via '{} {{node}}'", path.display())
}

fn a_machine_that_may_run_is_not_fenced(scene: &Scene) {
    let node = scene.node();
    scene.fault("node-cut-off", &node);
    let uid = scene.uid(VICTIM);
    let before = node.processes(&uid);
    let taints = || scene.field(&format!("node/{}", node.name), ".spec.taints");
    until("the node is marked", || taints().contains("unreachable"));

    for (words, stream) in [
        (
            "Received disconnect from $1 port 22:2: Too many authentication failures",
            2,
        ),
        ("This account is currently not available.", 1),
        ("root@$1's password:", 2),
        ("ssh: connect to host $1 port 22: Connection refused", 2),
        ("ssh: connect to host bastion port 22: No route to host", 2),
        ("an error that nobody has heard of", 2),
    ] {
        let via = via(scene, &format!("echo \"{words}\" >&{stream}; exit 255"));
        let run = scene.fix(&format!("pod/victim {via} --fenced {}", node.name));
        assert!(
            !taints().contains("out-of-service") && scene.exists(VICTIM),
            "{words}:\n{}",
            run.all()
        );
        run.exits(2)
            .says("refusing to fence")
            .says(&words.replace("$1", &node.name));
    }
    assert_eq!(node.processes(&uid), before);

    lab(&["power-off", &node.name]).ok();
    scene
        .fix(&format!("pod/victim VIA --fenced {} --dry-run", node.name))
        .says("No route to host");
}

fn a_plan_shows_all_that_is_then_done(scene: &Scene) {
    let node = scene.node();
    let finalizers = [
        "example.com/first",
        "snapshot.storage.kubernetes.io/second",
        "example.com/third",
    ];
    let mut pod = scene::pod(&node.name, "victim", &json!({}));
    pod["metadata"]["finalizers"] = json!(finalizers);
    scene.create(&pod);
    scene.wait_until_ready(VICTIM);
    let uid = scene.uid(VICTIM);
    scene.kubectl("delete pod victim --wait=false").ok();
    scene.diagnosis("pod/victim VIA", &["finalizer-pending"]);

    let [first, second, third] = finalizers;
    let line = format!(
        "pod/victim VIA --allow remove-finalizer={first} --allow remove-finalizer={second}"
    );
    let plan = scene.fix(&format!("{line} --dry-run")).out;
    let plan = &plan[plan
        .find("Cluster: lab (https://198.18.0.1)")
        .unwrap_or_else(|| panic!("no cluster in {plan}"))..];
    assert!(
        plan.contains(first) && plan.contains(second) && plan.contains("leaks the snapshot"),
        "{plan}"
    );
    assert_eq!(scene.writes_here(), [Value::Null; 0]);

    scene.fix(&line).exits(1);
    let is_change = |request: &&Value| request["objectRef"]["resource"] != "events";
    assert_eq!(scene.writes_here().iter().filter(is_change).count(), 2);
    assert_eq!(scene.field(VICTIM, ".metadata.finalizers[*]"), third);
    node.assert_dead(&uid);
}

fn a_drain_spares_a_pod_that_has_opted_out(scene: &Scene) {
    let node = scene.node();
    let [spared, other] = ["spared", "other"].map(|name| scene.run_pod(&node, name, &json!({})));
    scene
        .kubectl("annotate pod spared unwedge.dev/repair=false")
        .ok();
    let before = node.processes(&spared);
    node.signal("kubelet", "KILL");

    let run = scene.unwedge(&format!("drain {} --force --overdue 2s VIA", node.name));
    assert_eq!(node.processes(&spared), before, "{}", run.all());
    run.exits(1)
        .says("spared is not repaired")
        .says("annotation");
    node.assert_dead(&other);
    assert!(scene.exists("pod/spared") && !scene.exists("pod/other"));
}

fn a_drain_spares_a_pod_until_it_has_somewhere_to_go(scene: &Scene) {
    let node = scene.node();
    let container = json!({"name": "main", "image": IMAGE});
    let spec = json!({
        "nodeSelector": {"scene": scene.name},
        "terminationGracePeriodSeconds": 2,
        "containers": [container],
    });
    scene.create(&stateful_set("db", 1, &spec));
    until("it is ready", || {
        scene.field("statefulset/db", ".status.readyReplicas") == "1"
    });
    let uid = scene.uid("pod/db-0");
    let before = node.processes(&uid);
    node.signal("kubelet", "KILL");

    let line = format!("drain {} --overdue 2s VIA", node.name);
    let run = scene.unwedge(&line);
    assert_eq!(node.processes(&uid), before, "{}", run.all());
    run.exits(1).says("could not start elsewhere");

    let other = scene.node();
    scene.unwedge(&line).exits(0);
    node.assert_dead(&uid);
    until("its replacement runs", || {
        scene.exists("pod/db-0") && !other.processes(&scene.uid("pod/db-0")).is_empty()
    });
}

fn no_pod_waits_for_anothers_grace_period(scene: &Scene) {
    let node = scene.node();
    let slow = scene.run_pod(&node, "slow", &stubborn(3600));
    let quick = scene.run_pod(&node, "quick", &json!({}));
    node.signal("containerd", "KILL");
    scene.kubectl("delete pod slow --force").ok();
    scene.kubectl("delete pod quick --wait=false").ok();
    let scope = format!("--node {} VIA", node.name);
    scene.diagnosis(&scope, &["ghost-pod", "runtime-unreachable"]);

    let mut fix = scene.start(&format!("fix -n {} --yes --overdue 0s {scope}", scene.name));
    until("the quick pod is released", || !scene.exists("pod/quick"));
    node.assert_dead(&quick);
    until("the slow one has had its signal", || {
        node.has("/var/lib/host/signals")
    });
    assert!(!node.processes(&slow).is_empty() && fix.try_wait().unwrap().is_none());
    fix.kill().unwrap();
    Run::from(fix)
        .says("1h")
        .says("pod no-queue/quick: released");
}
