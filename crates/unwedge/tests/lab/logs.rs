//! `why -f` on the logs that the lab's kubelet and containerd really write.

use serde_json::{Value, json};

use crate::Test;
use crate::node::Node;
use crate::scene::{FOLDER, Scene, causes, findings, until};

pub const TESTS: &[Test] = &[("logs", the_logs_alone_give_the_causes)];

fn read(scene: &Scene, node: &Node) -> Value {
    let folder = format!("{FOLDER}/{}/var-log", node.name);
    scene.unwedge(&format!("why -o json -f {folder}/kubelet.log {folder}/containerd.log")).json()
}

fn the_logs_alone_give_the_causes(scene: &Scene) {
    let node = scene.node();
    for name in ["first", "second"] {
        scene.run_pod(&node, name, &json!({"volumes": [{"name": "v", "emptyDir": {"medium": "Memory"}}]}));
    }
    scene.kubectl("delete pod first").ok();
    until("the kubelet has logged the end", || {
        node.try_sh("grep -q 'SyncLoop REMOVE' /var/log/kubelet.log").status == 0
    });
    assert_eq!(read(scene, &node)["findings"], json!([]));

    let faults = [
        ("volume-busy", "volume-unmount-failed"),
        ("mount-leak", "mount-leaked"),
        ("webhook-down", "webhook-blocking"),
        ("cni-broken", "network-teardown-failed"),
    ];
    for (fault, cause) in faults {
        let namespace = format!("logs-{fault}");
        scene.fault_in(&namespace, fault, &node, ".");
        until(cause, || {
            findings(&read(scene, &node)).any(|it| {
                it["cause"] == cause && it["confidence"] == "likely" && it["subjects"][0]["namespace"] == *namespace
            })
        });
    }
    assert_eq!(findings(&read(scene, &node)).count(), 4);
    // What has been mended drops out again.
    let plugin = format!("{FOLDER}/{}/cni-bin/ptp", node.name);
    std::fs::rename(format!("{plugin}.removed"), plugin).unwrap();
    until("the network's error has passed", || !causes(&read(scene, &node)).contains(&"network-teardown-failed"));
    scene.fault("runtime-down", &node);
    until("the runtime's failure shows", || causes(&read(scene, &node)).contains(&"runtime-unreachable"));
}
