//! A machine as a directory tree.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use unwedge_node::{Host, Node, identify};
use unwedge_protocol::view::{NodeView, PodView};
use unwedge_protocol::{PodTarget, Site};

pub const UID: &str = "0a1b2c3d-0000-4000-8000-123456789abc";
pub const CONTAINER: &str = "c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0c0";
pub const SANDBOX: &str = "5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a";
/// Above the kernel's highest number, so that no signal could reach a real process.
pub const WORKLOAD: u32 = 5_000_000;

const ROOT_MOUNT: &str = "1 0 8:1 / / rw shared:1 - xfs /dev/sda1 rw\n";

pub fn target() -> PodTarget {
    PodTarget {
        uid: UID.to_owned(),
        namespace: "shop".to_owned(),
        name: "db-0".to_owned(),
        ..PodTarget::default()
    }
}

pub struct Tree {
    folder: tempfile::TempDir,
    pub live: BTreeSet<String>,
}

impl Tree {
    /// A machine with cgroup v2 whose kubelet has a directory for the pod.
    pub fn new(kubelet_root: &str) -> Self {
        let tree = Self {
            folder: tempfile::tempdir().unwrap(),
            live: BTreeSet::new(),
        };
        tree.write(&format!("{kubelet_root}/pods/{UID}/etc-hosts"), "");
        tree.write("/proc/self/mountinfo", ROOT_MOUNT);
        tree.mount("2 1 0:30 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
        tree.link("/proc/self/ns/mnt", "mnt:[1]");
        tree.process(1, "systemd", 'S', "/init.scope");
        tree
    }

    pub fn path(&self, path: &str) -> PathBuf {
        let path = self.folder.path().join(&path[1..]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.path(path), text).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn link(&self, path: &str, target: &str) {
        symlink(target, self.path(path)).unwrap();
    }

    pub fn mount(&self, line: &str) {
        self.write(
            "/proc/self/mountinfo",
            &format!("{}{line}\n", self.read("/proc/self/mountinfo")),
        );
    }

    pub fn process(&self, pid: u32, name: &str, state: char, cgroup: &str) {
        self.write(
            &format!("/proc/{pid}/stat"),
            &format!("{pid} ({name}) {state} 1 1 1 0 -1 4194304 0 0 0 0 0 0 0 0 20 0 1 0 555 0 0"),
        );
        self.write(&format!("/proc/{pid}/cgroup"), &format!("0::{cgroup}\n"));
        self.write(
            &format!("/sys/fs/cgroup{cgroup}/cgroup.procs"),
            &format!("{pid}\n"),
        );
    }

    /// A process with a mount namespace of its own.
    pub fn foreign_namespace(&self, name: &str, mounts: &str) {
        let pid = WORKLOAD + 1;
        self.process(pid, name, 'S', "/system.slice/collector.service");
        self.link(&format!("/proc/{pid}/ns/mnt"), "mnt:[2]");
        self.write(
            &format!("/proc/{pid}/mountinfo"),
            &format!("1 0 0:50 / / rw - overlay overlay rw\n{mounts}"),
        );
    }

    pub fn node(&self) -> Node {
        let host = Host::at(self.folder.path().canonicalize().unwrap());
        let root = identify(&host).unwrap().kubelets.remove(0).root;
        Node::open(
            host,
            Site {
                root,
                live: self.live.clone(),
            },
        )
        .unwrap()
    }

    pub fn view(&self) -> NodeView {
        self.node().inspect(&[target()]).unwrap().view
    }

    pub fn pod(&self) -> PodView {
        self.view().pods.remove(UID).unwrap()
    }
}
