//! What `unwedge drain` does that kubectl does not.

use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::Test;
use crate::node::Node;
use crate::scene::{self, IMAGE, Run, Scene, causes, until};

pub const TESTS: &[Test] = &[
    ("drain-faults", four_faults_are_drained),
    ("drain-closing", a_terminating_namespace_is_followed),
    ("drain-budget", a_budget_is_never_violated),
    ("drain-namesake", a_pod_that_took_the_name_is_never_evicted),
    ("drain-hopeless", a_hopeless_drain_gives_up),
    ("drain-check", a_check_counts_a_budget_across_nodes),
    ("drain-surge", a_surge_is_always_taken_back),
    ("drain-order", critical_pods_and_volumes_come_last),
    ("drain-rolling", nodes_take_turns_and_stop_at_a_failure),
];

fn pods_on(scene: &Scene, node: &Node) -> String {
    scene
        .kubectl(&format!(
            "get pods -A -o name --field-selector spec.nodeName={}",
            node.name
        ))
        .ok()
}

fn is_cordoned(scene: &Scene, node: &Node) -> bool {
    scene.field(&format!("node/{}", node.name), ".spec.unschedulable") == "true"
}

fn evictions(scene: &Scene, pod: &str) -> usize {
    scene
        .writes_here()
        .iter()
        .filter(|write| {
            write["objectRef"]["subresource"] == "eviction" && write["objectRef"]["name"] == pod
        })
        .count()
}

/// Starts a workload on the scene's nodes, with a budget if `least` is not 0.
fn workload(scene: &Scene, kind: &str, name: &str, replicas: u32, least: u32) {
    let container = json!({"name": "main", "image": IMAGE});
    let spec = json!({
        "nodeSelector": {"scene": scene.name},
        "terminationGracePeriodSeconds": 3,
        "containers": [container],
    });
    let spec = json!({
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": spec},
    });
    scene.create(
        &json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}),
    );

    until("it is ready", || {
        scene.field(&format!("{kind}/{name}"), ".status.readyReplicas") == replicas.to_string()
    });
    if least > 0 {
        budget(scene, name, &format!("app={name}"), least, replicas);
    }
}

fn budget(scene: &Scene, name: &str, selector: &str, least: u32, healthy: u32) {
    scene
        .kubectl(&format!(
            "create poddisruptionbudget {name} --selector='{selector}' --min-available={least}"
        ))
        .ok();
    until("the budget is counted", || {
        scene.field(&format!("pdb/{name}"), ".status.currentHealthy") == healthy.to_string()
    });
}

fn signal(child: &Child, name: &str) {
    Run::of(
        Command::new("kill").args([name, &child.id().to_string()]),
        "",
    )
    .ok();
}

fn four_faults_are_drained(scene: &Scene) {
    let node = scene.node();
    let faults = ["state-lost", "frozen", "mount-leak", "volume-busy"];
    let uids = faults.map(|fault| {
        scene.fault_in(&format!("drain-{fault}"), fault, &node, ".");
        scene.uid(&format!("pod/victim -n drain-{fault}"))
    });
    let line = format!("drain {} --force --delete-emptydir-data", node.name);
    scene.kubectl(&format!("{line} --timeout=15s")).exits(1);
    let explained = scene
        .unwedge(&format!("{line} VIA --no-fix --overdue 5s -o json"))
        .exits(1)
        .json();
    assert_eq!(
        causes(&explained),
        [
            "cgroup-frozen",
            "mount-leaked",
            "runtime-state-mismatch",
            "volume-unmount-failed"
        ]
    );
    assert!(!node.has("/run/unwedge") && pods_on(scene, &node).lines().count() == 4);

    let run = scene
        .unwedge(&format!("{line} VIA"))
        .exits(0)
        .says("cgroup-frozen");
    assert!(run.out.ends_with(&format!("node/{} drained\n", node.name)));
    assert_eq!(pods_on(scene, &node), "");
    node.assert_dead("");
    assert_eq!(uids.map(|uid| node.mounts(&uid).len()), [0; 4]);
}

fn a_terminating_namespace_is_followed(scene: &Scene) {
    let node = scene.node();
    scene.fault("state-lost", &node);
    let uid = scene.uid("pod/victim");
    scene
        .kubectl("delete namespace drain-closing --wait=false")
        .ok();

    let is_refused = || {
        scene
            .kubectl("create configmap probe --dry-run=server")
            .err
            .contains("being terminated")
    };
    until("the namespace refuses what is new", is_refused);

    scene
        .unwedge(&format!("drain {} --force --overdue 5s VIA", node.name))
        .exits(0)
        .says("runtime-state-mismatch")
        .says("pod/victim evicted");
    assert_eq!(evictions(scene, "victim"), 1);
    node.assert_dead(&uid);
    until("the namespace has gone", || {
        !scene.exists("namespace/drain-closing")
    });
}

fn a_budget_is_never_violated(scene: &Scene) {
    let node = scene.node();
    workload(scene, "Deployment", "web", 3, 2);
    let other = scene.node();
    let columns = "custom-columns=U:.metadata.uid,D:.metadata.deletionTimestamp,R:.status.\
                   containerStatuses[0].ready";
    let mut watch = scene::command(
        "lab",
        &[
            "run",
            "kubectl",
            "-n",
            scene.name,
            "get",
            "pods",
            "--watch",
            "--no-headers",
            "-o",
            columns,
        ],
    );
    let mut watch = watch
        .stdout(std::fs::File::create(scene.path("history")).unwrap())
        .spawn()
        .unwrap();
    let history = || std::fs::read_to_string(scene.path("history")).unwrap();
    until("the watch has begun", || history().lines().count() >= 3);

    let run = scene.unwedge(&format!("drain {}", node.name));
    watch.kill().unwrap();
    watch.wait().unwrap();
    run.exits(0).says("disruption budget");
    assert_eq!(
        (
            pods_on(scene, &node).len(),
            pods_on(scene, &other).lines().count()
        ),
        (0, 3)
    );

    let history = history();
    let mut healthy = std::collections::BTreeMap::new();
    let mut fewest = usize::MAX;
    for (at, line) in history.lines().enumerate() {
        let fields: Vec<&str> = line.split_whitespace().collect();
        healthy.insert(fields[0], fields[1..] == ["<none>", "true"]);
        fewest = if at < 2 {
            fewest
        } else {
            fewest.min(healthy.values().filter(|is_healthy| **is_healthy).count())
        };
    }

    assert_eq!(fewest, 2);
    assert!(
        Scene::requests()
            .iter()
            .all(|request| request["verb"] != "get"
                || request["objectRef"]["namespace"] != scene.name),
        "it polled"
    );
}

fn a_pod_that_took_the_name_is_never_evicted(scene: &Scene) {
    let node = scene.node();
    workload(scene, "StatefulSet", "db", 1, 1);
    let first = scene.uid("pod/db-0");
    let other = scene.node();
    // This user may not watch, and so learns of the change only after its next attempt is due.
    scene
        .kubectl(
            "create clusterrole namesake --verb=get,list,patch,create \
             --resource=pods,pods/eviction,nodes",
        )
        .ok();
    scene
        .kubectl("create clusterrolebinding namesake --clusterrole=namesake --user=namesake")
        .ok();
    until("the role is in force", || {
        scene.kubectl("auth can-i list pods --as namesake").status == 0
    });
    let drain = scene.start(&format!("drain {} --as namesake", node.name));
    until("the eviction has been refused", || {
        evictions(scene, "db-0") > 0
    });
    signal(&drain, "-STOP");
    scene.kubectl("delete pod db-0").ok();
    until("the pod is back", || pods_on(scene, &other) == "pod/db-0");
    scene.wait_until_ready("pod/db-0");
    scene.kubectl("delete pdb db").ok();

    let second = scene.uid("pod/db-0");
    signal(&drain, "-CONT");
    Run::from(drain).exits(0);
    assert!(
        first != second
            && scene.uid("pod/db-0") == second
            && scene
                .field("pod/db-0", ".metadata.deletionTimestamp")
                .is_empty()
    );
}

fn a_hopeless_drain_gives_up(scene: &Scene) {
    let node = scene.node();
    scene.fault("budget", &node);
    let line = format!("drain {} --force --overdue 2s", node.name);
    let report = scene
        .unwedge(&format!("{line} --uncordon-on-failure -o json"))
        .exits(1)
        .says("waiting will not finish")
        .json();
    assert_eq!(
        (causes(&report), &report["nodes"][0]["pods"][0]["state"]),
        (vec!["pdb-blocking"], &json!("blocked"))
    );
    assert!(!is_cordoned(scene, &node));

    // A sibling that is not ready may yet become so. The cordon is now somebody else's.
    let mut sibling = scene::pod(
        "spare",
        "sibling",
        &json!({
            "containers": [{
                "name": "main",
                "image": IMAGE,
                "readinessProbe": {
                    "exec": {"command": ["test", "-e", "/tmp/ready"]},
                    "periodSeconds": 1,
                },
            }],
        }),
    );
    sibling["metadata"]["labels"]["app"] = json!("victim");
    scene.create(&sibling);

    until("the budget counts it", || {
        scene.field("pdb/victim", ".status.expectedPods") == "2"
    });
    scene.kubectl(&format!("cordon {}", node.name)).ok();
    scene
        .unwedge(&format!("{line} --stall-timeout 12s --uncordon-on-failure"))
        .exits(1)
        .says("no progress for 12s");
    assert!(is_cordoned(scene, &node));

    let before = evictions(scene, "victim");
    let drain = scene.start(&line);
    until("the eviction has been refused", || {
        evictions(scene, "victim") > before
    });
    until("the sibling is told to be ready", || {
        scene.kubectl("exec sibling -- touch /tmp/ready").status == 0
    });
    Run::from(drain).exits(0);

    // A grace of 0 would have removed the object, and called the node drained with the pod still on
    // it.
    scene.run_pod(&node, "runner", &json!({}));
    scene.run_pod(&node, "hasty", &json!({"terminationGracePeriodSeconds": 0}));
    node.signal("kubelet", "KILL");
    scene
        .unwedge(&format!(
            "{line} --grace-period=0 --pod-selector app=runner"
        ))
        .exits(1)
        .says("node-unreachable")
        .says("--fenced");
    scene
        .unwedge(&format!("{line} --pod-selector app=hasty"))
        .exits(1);
    assert_eq!(pods_on(scene, &node), "pod/hasty\npod/runner");
    scene
        .unwedge(&format!("{line} VIA"))
        .exits(0)
        .says("kubelet on drain-hopeless-1 is still down");
    node.assert_dead("");
}

fn a_check_counts_a_budget_across_nodes(scene: &Scene) {
    let first = scene.node();
    let second = scene.node();
    let check = |line: &str| scene.unwedge(&format!("drain --check -o json {line}"));
    let one = format!("{} --force", first.name);
    let both = format!("{} {} --force", first.name, second.name);
    scene.run_pod(&first, "left", &json!({}));
    scene.run_pod(&second, "right", &json!({}));
    budget(scene, "pair", "app in (left,right)", 1, 2);
    assert_eq!(
        causes(&check(&first.name).exits(1).json()),
        ["drain-precheck-refused"]
    );
    check(&one).exits(0);
    scene
        .kubectl(&format!("drain {both} --dry-run=server"))
        .ok();
    assert_eq!(causes(&check(&both).exits(1).json()), ["pdb-blocking"]);
    check(&format!("{both} --disable-eviction")).exits(0);
    budget(scene, "left", "app=left", 0, 1);
    assert_eq!(causes(&check(&one).exits(1).json()), ["pdb-overlap"]);
    scene.kubectl("delete pdb,pods --all").ok();

    // Replicas can take turns only if there is somewhere for them to go.
    workload(scene, "Deployment", "web", 3, 2);
    check(&one).exits(0);
    assert_eq!(causes(&check(&both).exits(1).json()), ["pdb-blocking"]);
    scene.fault("frozen", &first);
    until("the stuck pod is foreseen", || {
        causes(&check(&format!("{one} --overdue 1s VIA")).json()) == ["cgroup-frozen"]
    });
    assert!(
        scene.writes_here().is_empty()
            && !is_cordoned(scene, &first)
            && !is_cordoned(scene, &second)
    );
}

fn a_surge_is_always_taken_back(scene: &Scene) {
    let node = scene.node();
    workload(scene, "Deployment", "web", 1, 1);
    let line = format!("drain {} --surge --overdue 2s", node.name);
    let state = || {
        let deployment: Value = scene.kubectl("get deployment web -o json").json();
        (
            deployment["spec"]["replicas"].as_u64().unwrap(),
            deployment["metadata"].to_string().contains("unwedge.dev"),
        )
    };
    scene
        .kubectl("autoscale deployment web --min=1 --max=3")
        .ok();
    scene
        .unwedge(&line)
        .exits(1)
        .says("the autoscaler web would undo");

    scene.kubectl("delete hpa web").ok();
    scene
        .kubectl("annotate deployment web argocd.argoproj.io/tracking-id=web")
        .ok();
    scene.unwedge(&line).exits(1).says("a GitOps controller");
    scene
        .kubectl("annotate deployment web argocd.argoproj.io/tracking-id-")
        .ok();
    assert_eq!(state(), (1, false));

    // The extra replica has nowhere to go yet, so the drain waits.
    for (name, after) in [
        ("-INT", (1, false)),
        ("-HUP", (1, false)),
        ("-KILL", (2, true)),
    ] {
        until("the budget is shut", || {
            scene.field("pdb/web", ".status.expectedPods") == "1"
        });
        let drain = scene.start(&line);
        until("there is an extra replica", || state() == (2, true));
        signal(&drain, name);
        assert_ne!(Run::from(drain).status, 0);
        assert_eq!(state(), after);
    }
    scene
        .unwedge(&format!("drain {} --stall-timeout 2s", node.name))
        .exits(1);
    assert_eq!(state(), (1, false));

    let other = scene.node();
    until("the budget is shut", || {
        scene.field("pdb/web", ".status.expectedPods") == "1"
    });
    scene.unwedge(&format!("{line} --check")).exits(0);
    scene.unwedge(&line).exits(0);
    assert_eq!(
        (state(), pods_on(scene, &node)),
        ((1, false), String::new())
    );
    until("one replica is left", || {
        pods_on(scene, &other).lines().count() == 1
    });
}

fn critical_pods_and_volumes_come_last(scene: &Scene) {
    let node = scene.node();
    scene.run_pod(
        &node,
        "critical",
        &json!({"priorityClassName": "system-node-critical"}),
    );
    scene.run_pod(&node, "ordinary", &json!({}));

    let hold = |pod: &str, finalizers: &str| {
        scene
            .kubectl(&format!(
                r#"patch pod {pod} --type=merge -p '{{"metadata":{{"finalizers":{finalizers}}}}}'"#
            ))
            .ok()
    };
    hold("ordinary", r#"["example.com/hold"]"#);

    scene.create(&json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": scene.name, "finalizers": ["example.com/hold"]},
        "spec": {
            "attacher": "disks.example.com",
            "nodeName": node.name,
            "source": {"persistentVolumeName": "disk-1"},
        },
    }));

    let mut drain = scene.product(&format!(
        "drain {} --force --wait-for-volumes --overdue 10m --pod-selector app!=renamed",
        node.name
    ));
    let drain = drain
        .stdout(Stdio::piped())
        .stderr(std::fs::File::create(scene.path("errors")).unwrap())
        .spawn()
        .unwrap();

    until("the ordinary pod has ended", || {
        scene.field("pod/ordinary", ".metadata.deletionGracePeriodSeconds") == "0"
    });
    scene
        .kubectl("label pod ordinary --overwrite app=renamed")
        .ok();
    assert_eq!(evictions(scene, "critical"), 0);

    // A pod that arrives now is found by the last look.
    scene.run_pod(&node, "latecomer", &json!({}));
    assert_eq!(
        evictions(scene, "critical"),
        0,
        "a change of labels passed for the pod's end"
    );
    hold("ordinary", "null");

    until("it waits for the volume", || {
        std::fs::read_to_string(scene.path("errors"))
            .unwrap()
            .contains("to detach from node \"drain-order-1\": disk-1")
    });
    assert_eq!(pods_on(scene, &node), "");
    scene.kubectl(r#"patch volumeattachment drain-order --type=merge -p '{"metadata":{"finalizers":null}}'"#).ok();
    scene
        .kubectl("delete volumeattachment drain-order --ignore-not-found")
        .ok();
    Run::from(drain).exits(0).says("drained");
}

fn nodes_take_turns_and_stop_at_a_failure(scene: &Scene) {
    let nodes = [scene.node(), scene.node(), scene.node()];
    scene.run_pod(&nodes[1], "bare", &json!({}));
    let report = scene
        .unwedge("drain -l scene=drain-rolling --max-unavailable 1 -o json")
        .exits(1)
        .json();
    assert_eq!(
        [0, 1, 2].map(|at| report["nodes"][at]["drained"] == true),
        [true, false, false]
    );
    assert_eq!(
        nodes.each_ref().map(|node| is_cordoned(scene, node)),
        [true, true, false]
    );

    // A cordon that fails stops the drain before any eviction.
    scene.run_pod(&nodes[2], "spared", &json!({}));
    scene
        .unwedge(&format!(
            "drain {} --force {}",
            nodes[2].name,
            scene.almost_admin()
        ))
        .exits(1)
        .says("unable to cordon");
    assert_eq!(evictions(scene, "spared"), 0);
    scene
        .unwedge("drain -l scene=drain-rolling --max-unavailable 2 --force")
        .exits(0);
    assert!(!scene.exists("pods"));
}
