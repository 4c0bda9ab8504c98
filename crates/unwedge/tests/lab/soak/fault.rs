//! The faults of the soak. Each is put on pods that already run, and can be undone.

use super::Instance;
use crate::node::Node;
use crate::scene::lab;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    RuntimeDown,
    KubeletDown,
    NodeCutOff,
    StateLost,
    ShimHung,
    Frozen,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::RuntimeDown,
        Self::KubeletDown,
        Self::NodeCutOff,
        Self::StateLost,
        Self::ShimHung,
        Self::Frozen,
    ];

    pub fn strike(self, node: &Node, victims: &[Instance]) {
        let each = |script: &str| {
            let ids: Vec<&str> = victims
                .iter()
                .map(|victim| victim.container.as_str())
                .collect();
            node.sh(&format!(
                "set -e; cd /run/containerd; for id in {}; do {script}; done",
                ids.join(" ")
            ));
        };
        match self {
            Self::RuntimeDown => node.signal("containerd", "KILL"),
            Self::KubeletDown => node.signal("kubelet", "KILL"),
            Self::NodeCutOff => drop(lab(&["link", &node.name, "down"]).ok()),
            Self::StateLost => each("rm -r runc/k8s.io/$id"),
            Self::ShimHung => {
                each(
                    "kill -STOP $(ps -o ppid= -p $(cat \
                     io.containerd.runtime.v2.task/k8s.io/$id/init.pid))",
                );
            }
            Self::Frozen => {
                each("echo FROZEN >$(find /sys/fs/cgroup/freezer -name $id)/../freezer.state");
            }
        }
    }

    pub fn heal(self, node: &Node) {
        match self {
            Self::RuntimeDown => node.start("containerd"),
            Self::KubeletDown => node.start("kubelet"),
            Self::NodeCutOff => drop(lab(&["link", &node.name, "up"]).ok()),
            Self::StateLost => {}
            Self::ShimHung => drop(node.try_sh("kill -CONT $(pgrep containerd-shim)")),
            Self::Frozen => drop(node.try_sh(
                "for file in $(find /sys/fs/cgroup/freezer/kubepods -name freezer.state); do echo \
                 THAWED >$file; done",
            )),
        }
    }
}
