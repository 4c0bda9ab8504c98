//! Whether a pod on node `a` could start on `b`, with one thing changed at a time.

use serde_json::{Value, json};
use unwedge_core::placement::{Layout, Placement, Site};

const HOST: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn node(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": {HOST: name, "zone": name, "cores": "8"}},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "allocatable": {"cpu": "2", "pods": "110"},
        },
    })
}

fn pod(name: &str, node: &str, mut spec: Value) -> Value {
    spec["nodeName"] = json!(node);
    json!({
        "metadata": {"name": name, "namespace": "shop", "uid": name, "labels": {"app": "db"}},
        "spec": spec,
    })
}

fn layout(other: &Value, pods: &[Value]) -> Layout {
    Layout::new(
        [&node("a"), other].map(Site::of_any),
        pods.iter().map(Placement::from_json).collect(),
    )
}

fn answer(layout: &Layout, pod: &Placement) -> String {
    layout
        .elsewhere(pod)
        .map_or_else(|why| why.to_string(), str::to_owned)
}

/// The answer for a pod with `spec`, when `b` has one with `neighbour`, if that is not null.
fn place(spec: Value, neighbour: Value) -> String {
    let mut pods = vec![pod("db-0", "a", spec)];
    if !neighbour.is_null() {
        pods.push(pod("db-1", "b", neighbour));
    }
    answer(&layout(&node("b"), &pods), &Placement::from_json(&pods[0]))
}

fn cpu(amount: &str) -> Value {
    json!({"containers": [{"resources": {"requests": {"cpu": amount}}}]})
}

#[test]
fn a_node_has_to_be_open_and_tolerated() {
    let on = |change: fn(&mut Value), spec: Value| {
        let mut other = node("b");
        change(&mut other);
        answer(
            &layout(&other, &[]),
            &Placement::from_json(&pod("db-0", "a", spec)),
        )
    };
    let taint: fn(&mut Value) =
        |node| node["spec"] = json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]});
    assert_eq!(on(|_| (), json!({})), "b");

    assert_eq!(
        on(
            |node| node["spec"] = json!({"unschedulable": true}),
            json!({})
        ),
        "1 node not ready or cordoned"
    );
    assert_eq!(
        on(|node| node["status"]["conditions"] = json!([]), json!({})),
        "1 node not ready or cordoned"
    );
    assert_eq!(on(taint, json!({})), "1 node with the taint gpu");

    assert_eq!(
        on(
            taint,
            json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]})
        ),
        "b"
    );
}

#[test]
fn selectors_and_node_affinity_are_kept() {
    let with = |term: Value| {
        place(
            json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}),
            Value::Null,
        )
    };

    let refused = "1 node not matching its selector or affinity";
    assert_eq!(
        place(json!({"nodeSelector": {"zone": "a"}}), Value::Null),
        refused
    );
    assert_eq!(
        with(json!({"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["4"]}]})),
        "b"
    );

    assert_eq!(
        with(json!({"matchExpressions": [{"key": "cores", "operator": "Lt", "values": ["4"]}]})),
        refused
    );
    assert_eq!(
        with(json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]})),
        refused
    );
    assert_eq!(with(json!({})), refused);
}

#[test]
fn a_volume_ties_the_pod_to_its_nodes() {
    let with = |volume: Value| {
        let mut placement = Placement::from_json(&pod("db-0", "a", json!({})));
        placement.use_volume(&volume);
        answer(&layout(&node("b"), &[]), &placement)
    };
    let local = |host: &str| {
        let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [host]}]});
        json!({
            "metadata": {"name": "disk"},
            "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}},
        })
    };
    assert_eq!([local("b"), json!({})].map(with), ["b", "b"]);

    let zonal =
        json!({"metadata": {"name": "disk", "labels": {"topology.kubernetes.io/zone": "east"}}});
    assert_eq!(
        [local("a"), zonal].map(with),
        ["1 node out of reach of its volume disk"; 2]
    );
}

#[test]
fn room_and_ports_are_counted_and_given_away_once() {
    assert_eq!(place(cpu("1"), cpu("1")), "b");
    assert_eq!(place(cpu("1"), cpu("1001m")), "1 node short of cpu");
    let gpu = json!({"containers": [{"resources": {"requests": {"example.com/gpu": "1"}}}]});
    assert_eq!(place(gpu, Value::Null), "1 node short of example.com/gpu");
    let port = json!({"containers": [{"ports": [{"hostPort": 5432, "protocol": "TCP"}]}]});
    assert_eq!(place(port.clone(), port), "1 node with port 5432 taken");

    let pods = ["db-0", "db-1"].map(|name| pod(name, "a", cpu("1500m")));
    let mut layout = layout(&node("b"), &pods);
    assert_eq!(
        pods.map(|pod| layout.relocate(&Placement::from_json(&pod)).is_ok()),
        [true, false]
    );
}

#[test]
fn affinity_between_pods_holds_both_ways() {
    let rule = |kind: &str, app: &str| {
        json!({
            "affinity": {
                kind: {REQUIRED: [{"topologyKey": HOST, "labelSelector": {
                    "matchLabels": {"app": app},
                }}]},
            },
        })
    };
    let refused = "1 node ruled out by affinity between pods";
    assert_eq!(place(rule("podAntiAffinity", "db"), Value::Null), "b");
    assert_eq!(place(rule("podAntiAffinity", "db"), json!({})), refused);

    assert_eq!(place(json!({}), rule("podAntiAffinity", "db")), refused);
    assert_eq!(place(rule("podAffinity", "cache"), json!({})), refused);
    assert_eq!(place(rule("podAffinity", "db"), json!({})), "b");
    assert_eq!(
        place(rule("podAffinity", "db"), Value::Null),
        "b",
        "the first of its kind"
    );
}

#[test]
fn the_failed_nodes_zone_counts_for_the_spread() {
    let spread = |skew: u32, when: &str| {
        let selector = json!({"matchLabels": {"app": "db"}});
        let rule = json!({
            "topologyKey": "zone",
            "maxSkew": skew,
            "whenUnsatisfiable": when,
            "labelSelector": selector,
        });
        place(json!({"topologySpreadConstraints": [rule]}), json!({}))
    };
    assert_eq!(
        spread(1, "DoNotSchedule"),
        "1 node ruled out by its topology spread"
    );

    assert_eq!(
        [spread(2, "DoNotSchedule"), spread(1, "ScheduleAnyway")],
        ["b", "b"]
    );
}

#[test]
fn what_the_scheduler_does_not_choose_has_no_other_place() {
    assert!(
        place(json!({"resourceClaims": [{"name": "gpu"}]}), Value::Null).contains("cannot check")
    );
    let mut pinned = pod("db-0", "a", json!({}));
    pinned["metadata"]["managedFields"] = json!([{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]);
    assert_eq!(
        answer(&layout(&node("b"), &[]), &Placement::from_json(&pinned)),
        "it is tied to its node by name"
    );
}
