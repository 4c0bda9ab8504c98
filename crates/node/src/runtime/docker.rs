//! Docker, behind cri-dockerd.

use std::path::{Path, PathBuf};

use super::{Flavour, Footprint, Runtime, USUAL_ROOT};

pub(super) struct Docker;

impl Runtime for Docker {
    fn daemon(&self) -> &'static str {
        "dockerd"
    }

    fn flavours(&self) -> &'static [Flavour] {
        &[Flavour {
            socket: "/run/cri-dockerd.sock",
            service: "cri-docker",
            state: "/run/docker",
            store: "/var/lib/docker",
            kubelet_root: USUAL_ROOT,
        }]
    }

    fn mount_directories(&self, id: &str) -> Vec<PathBuf> {
        vec![Path::new("/var/lib/docker/containers").join(id)]
    }

    /// Its containers run under containerd's shims, which are judged as containerd's.
    fn opaque_program(&self, _: &Footprint<'_>) -> Option<String> {
        None
    }
}
