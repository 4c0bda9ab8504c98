//! Pods for the tests to run.

use serde_json::{Value, json};

use crate::scene::IMAGE;

/// A spec whose one container runs `script` with these volumes, each at `/NAME`.
pub fn workload(script: &str, volumes: &[Value]) -> Value {
    let mounts: Vec<Value> = volumes
        .iter()
        .map(|volume| {
            json!({
                "name": volume["name"],
                "mountPath": format!("/{}", volume["name"].as_str().unwrap()),
            })
        })
        .collect();
    json!({
        "volumes": volumes,
        "containers": [{
            "name": "main",
            "image": IMAGE,
            "command": ["sh", "-c", script],
            "volumeMounts": mounts,
        }],
    })
}

pub fn claim() -> Value {
    json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
}

pub fn host_folder(path: &str) -> Value {
    json!({"name": "host", "hostPath": {"path": path, "type": "DirectoryOrCreate"}})
}

/// A spec that notes each stop signal in the node's `/var/lib/host/signals`, and runs on.
pub fn stubborn(grace_seconds: u64) -> Value {
    let script = "trap 'echo TERM >>/host/signals' TERM; while :; do sleep 1 & wait; done";
    let mut spec = workload(script, &[host_folder("/var/lib/host")]);
    spec["terminationGracePeriodSeconds"] = json!(grace_seconds);
    spec
}

/// A StatefulSet whose pods have this spec.
pub fn stateful_set(name: &str, replicas: usize, spec: &Value) -> Value {
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name},
        "spec": {
            "replicas": replicas, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    })
}

/// Shell that takes its own process out of every cgroup of its pod. The spec has to be
/// [`privileged`].
pub const LEAVE_CGROUP: &str =
    "for file in /cgroups/*/cgroup.procs; do echo 0 >$file; done 2>/dev/null";

/// Lets a spec's container leave its cgroup, and gives it its UID as `$ID`, by which a node can
/// still find it.
pub fn privileged(mut spec: Value) -> Value {
    spec["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "cgroups", "hostPath": {"path": "/sys/fs/cgroup"}}));

    let container = &mut spec["containers"][0];
    container["volumeMounts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "cgroups", "mountPath": "/cgroups"}));
    container["securityContext"] = json!({"privileged": true});
    container["env"] =
        json!([{"name": "ID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}]);
    spec
}
