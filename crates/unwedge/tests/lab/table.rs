//! One table of faults for every kind of node. A node suffers them in turn, and is mended after
//! each.

use serde_json::json;

use crate::Test;
use crate::node::Node;
use crate::scene::{FOLDER, Scene, lab, until};

/// They are too slow for every change. `lab/matrix` runs them.
pub const ON_REQUEST: &[Test] = &[
    ("table-of-node", |scene| run_all(scene, &scene.node())),
    ("table-of-guest", |scene| run_all(scene, &scene.guest())),
];

#[derive(Clone, Copy)]
struct Row {
    fault: &'static str,
    cause: &'static str,
    /// The flags of `fix`. `NODE` is the node's name.
    flags: &'static str,
    ending: Ending,
    /// What to run on the node afterwards.
    undo: &'static str,
    /// A test, on the node, of whether the fault holds a deletion up there.
    applies: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// The pod is dead and its object has gone.
    Gone,
    /// `fix` leaves it until the fault is undone.
    StaysUntilUndone,
}

const fn row(fault: &'static str, cause: &'static str) -> Row {
    Row {
        fault,
        cause,
        flags: "",
        ending: Ending::Gone,
        undo: "true",
        applies: "true",
    }
}

const HAS_CONTAINERD: &str = "test -e /run/containerd.pid";

const ROWS: &[Row] = &[
    row("state-lost", "runtime-state-mismatch"),
    row("ghost", "ghost-pod"),
    row("mount-leak", "mount-leaked"),
    row("volume-busy", "volume-unmount-failed"),
    Row {
        undo: "find /var/lib/kubelet/pods -name kept -exec chattr -i {} +",
        ..row("immutable", "volume-unmount-failed")
    },
    Row {
        applies: "test -d /sys/fs/cgroup/freezer",
        ..row("frozen", "cgroup-frozen")
    },
    Row {
        applies: HAS_CONTAINERD,
        ..row("shim-hung", "runtime-unresponsive")
    },
    Row {
        flags: "--allow remove-finalizer=backup.example.com/snapshot",
        ..row("finalizer", "finalizer-pending")
    },
    Row {
        flags: "--allow remove-webhook=guard.example.com",
        ..row("webhook-down", "webhook-blocking")
    },
    Row {
        ending: Ending::StaysUntilUndone,
        undo: "fsfreeze -u /var/lib/table-disk-sleep",
        ..row("disk-sleep", "process-unkillable")
    },
    Row {
        ending: Ending::StaysUntilUndone,
        undo: "nft flush ruleset",
        applies: "test -d /run/systemd/system",
        ..row("nfs-dead", "volume-unmount-failed")
    },
    Row {
        flags: "--allow leak-address",
        // CRI-O 1.34 fails the teardown once, and then counts the network as stopped.
        applies: HAS_CONTAINERD,
        undo: "cd FOLDER/NODE/cni-bin && mv ptp.removed ptp",
        ..row("cni-broken", "network-teardown-failed")
    },
    Row {
        undo: "touch /run/registry-open",
        ..row("pull-hangs", "image-pull-blocking")
    },
    row("runtime-down", "runtime-unreachable"),
    row("kubelet-down", "kubelet-down"),
    row("both-down", "runtime-unreachable"),
    row("node-cut-off", "node-unreachable"),
    row("rebooted", "kubelet-down"),
    Row {
        applies: HAS_CONTAINERD,
        undo: "rm /var/lib/containerd/filler",
        ..row("disk-full", "disk-full")
    },
];

/// Goes on after a row that fails, so that one run shows them all.
fn run_all(scene: &Scene, node: &Node) {
    let chosen = std::env::var("LAB_FAULTS").ok();
    let faults: Vec<_> = match &chosen {
        Some(list) => list.split_whitespace().collect(),
        None => ROWS.iter().map(|row| row.fault).collect(),
    };

    let mut failed = Vec::new();
    for row in faults.into_iter().map(row_of) {
        if node.try_sh(row.applies).status != 0 {
            eprintln!("{}: {}: does not stick on this node", scene.name, row.fault);
            continue;
        }

        let attempt = std::panic::AssertUnwindSafe(|| run(node, row.fault));
        let has_passed = std::panic::catch_unwind(attempt).is_ok();
        eprintln!(
            "{}: {}: {}",
            scene.name,
            row.fault,
            if has_passed { "ok" } else { "FAILED" }
        );
        if !has_passed {
            failed.push(row.fault);
            node.try_sh(&fill(row.undo, node));
            node.mend(scene);
        }
    }
    assert_eq!(failed, [""; 0]);
}

fn row_of(fault: &str) -> &'static Row {
    let row = ROWS.iter().find(|row| row.fault == fault);
    row.unwrap_or_else(|| panic!("the table has no fault {fault}"))
}

fn fill(text: &str, node: &Node) -> String {
    text.replace("FOLDER", &FOLDER.to_string())
        .replace("NODE", &node.name)
}

/// Runs the row of one fault.
pub fn run(node: &Node, fault: &str) {
    let row = row_of(fault);
    let scene = Scene::new(format!("table-{fault}").leak());
    let bystander = scene.run_pod(node, "bystander", &json!({}));
    scene.fault(fault, node);

    let scope = format!("--node {} {}", node.name, node.via());
    let report = scene.diagnosis(&scope, &[row.cause]);
    let uid = report["findings"][0]["subjects"][0]["uid"]
        .as_str()
        .unwrap();
    let before = node.processes(&bystander);
    let fix = scene.fix(&format!("{scope} {}", row.flags));

    if row.ending == Ending::StaysUntilUndone {
        fix.exits(1);
        assert!(scene.exists("pod/victim"));
        node.sh(&fill(row.undo, node));
        until("the kubelet has finished", || !scene.exists("pod/victim"));
    } else {
        assert!(
            fix.status < 2 && !scene.exists("pod/victim"),
            "{}",
            fix.all()
        );
        node.assert_dead(uid);
        node.sh(&fill(row.undo, node));
    }
    assert_eq!(node.processes(&bystander), before);

    node.mend(&scene);
    node.assert_dead(uid);
}

impl Node {
    /// Plugs it in, starts the daemons that are dead, and waits until it is ready.
    pub fn mend(&self, scene: &Scene) {
        lab(&["link", &self.name, "up"]).ok();

        // The node is Ready for a while after its kubelet has died, and a kubelet gives up if the
        // runtime is still starting. Only a renewal shows that it is back.
        let lease = format!("-n kube-node-lease lease/{}", self.name);
        let renewed = || scene.field(&lease, ".spec.renewTime");
        let before = renewed();
        until("the kubelet has renewed its lease", || {
            for daemon in ["runtime", "kubelet"] {
                let pid = lab(&["pid", &self.name, daemon]).ok();
                if !self.has(&format!("/proc/{pid}")) {
                    self.start(daemon);
                }
            }
            renewed() != before
        });
        scene.wait_until_ready(&format!("node/{}", self.name));
    }
}
