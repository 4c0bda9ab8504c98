//! What gives away a process that has left its pod's cgroup, one mark at a time.

use serde_json::json;
use unwedge_protocol::{Action, Order, PodTarget};

use crate::tree::{CONTAINER, Tree, UID, WORKLOAD, target};

const BUNDLES: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";

fn pod() -> PodTarget {
    PodTarget {
        containers: [(CONTAINER.to_owned(), "main".to_owned())].into(),
        ..target()
    }
}

/// A node on which the pod's cgroup is empty.
fn emptied() -> Tree {
    let tree = Tree::new("/var/lib/kubelet");
    tree.write(
        &format!("/sys/fs/cgroup/kubepods/pod{UID}/cgroup.procs"),
        "",
    );
    tree
}

fn names(tree: &Tree) -> Vec<String> {
    let view = tree.node().inspect(&[pod()]).unwrap().view;
    view.pods[UID]
        .processes
        .known()
        .unwrap()
        .iter()
        .map(|process| process.name.clone())
        .collect()
}

#[test]
fn the_kubelets_files_give_a_mount_namespace_away() {
    let directory = format!("/var/lib/kubelet/pods/{UID}");
    for (source, point, is_pods) in [
        ("/etc-hosts", "/etc/hosts", true),
        ("/etc-hosts//deleted", "/etc/hosts", true),
        ("/containers/main/0a1b", "/dev/termination-log", true),
        // What a collector that mounts the node's directories may have.
        ("/etc-hosts", "/host/etc/hosts", false),
        ("/volumes", "/etc/hosts", false),
    ] {
        let tree = emptied();
        tree.foreign_namespace(
            "writer",
            &format!("2 1 8:1 {directory}{source} {point} rw - xfs /dev/sda1 rw\n"),
        );
        assert_eq!(names(&tree) == ["writer"], is_pods, "{source} at {point}");
    }
}

#[test]
fn the_runtimes_root_gives_a_process_away() {
    let with_root = |device: &str| {
        let tree = emptied();
        let config = json!({"root": {"path": "rootfs"}, "annotations": {}});
        tree.write(
            &format!("{BUNDLES}/{CONTAINER}/config.json"),
            &config.to_string(),
        );
        tree.mount(&format!(
            "3 1 {device} / {BUNDLES}/{CONTAINER}/rootfs rw - overlay overlay rw"
        ));
        tree.foreign_namespace("unshared", "");
        tree
    };
    assert_eq!(names(&with_root("0:50")), ["unshared"]);

    let tree = with_root("0:51");
    assert_eq!(names(&tree), [""; 0]);
    tree.process(WORKLOAD, "chrooted", 'S', "/elsewhere");
    tree.link(
        &format!("/proc/{WORKLOAD}/root"),
        &format!("{BUNDLES}/{CONTAINER}/rootfs"),
    );
    assert_eq!(names(&tree), ["chrooted"]);
}

#[test]
fn a_process_that_an_earlier_run_saw_stays_the_pods_with_its_children() {
    let tree = Tree::new("/var/lib/kubelet");
    let cgroup = format!("/kubepods/pod{UID}/{CONTAINER}");
    tree.process(WORKLOAD, "writer", 'S', &cgroup);
    tree.write(&format!("/var/log/pods/shop_db-0_{UID}/main/0.log"), "");
    assert_eq!(
        tree.node().repair(&[Order {
            pod: pod(),
            actions: vec![Action::Thaw]
        }])[0]
            .error,
        None
    );

    tree.write(&format!("/sys/fs/cgroup{cgroup}/cgroup.procs"), "");
    tree.process(WORKLOAD, "writer", 'S', "/elsewhere");
    tree.process(WORKLOAD + 1, "child", 'S', "/elsewhere");
    tree.process(WORKLOAD + 2, "stranger", 'S', "/elsewhere");
    let stat = format!("/proc/{}/stat", WORKLOAD + 1);
    tree.write(
        &stat,
        &tree.read(&stat).replace("S 1 ", &format!("S {WORKLOAD} ")),
    );
    assert_eq!(names(&tree), ["writer", "child"]);

    tree.process(WORKLOAD, "conmon", 'S', "/elsewhere");
    assert_eq!(names(&tree), ["conmon", "child"]);

    // Its number has gone to a later process.
    let stat = format!("/proc/{WORKLOAD}/stat");
    tree.write(&stat, &tree.read(&stat).replace(" 555 ", " 556 "));
    assert_eq!(names(&tree), [""; 0]);
}

#[test]
fn a_process_in_a_systemd_unit_is_not_signalled_but_holds_the_pod() {
    let tree = emptied();
    tree.write(&format!("/var/log/pods/shop_db-0_{UID}/main/0.log"), "");
    let hosts =
        format!("2 1 8:1 /var/lib/kubelet/pods/{UID}/etc-hosts /etc/hosts rw - xfs /dev/sda1 rw\n");
    tree.foreign_namespace("s3fs", &hosts);

    let actions = vec![Action::Stop, Action::EndShim];
    let outcome = tree
        .node()
        .repair(&[Order {
            pod: pod(),
            actions,
        }])
        .remove(0);
    assert_eq!(outcome.done, ["blocked the log directory"]);
    assert!(
        outcome
            .error
            .unwrap()
            .contains("(s3fs) of the pod still exists outside its cgroup")
    );
}
