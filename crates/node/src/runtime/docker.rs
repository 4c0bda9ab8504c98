//! Docker, behind cri-dockerd.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Flavour, Footprint, Runtime, USUAL_ROOT};
use crate::host::Host;

const CONTAINERS: &str = "/var/lib/docker/containers";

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
        vec![Path::new(CONTAINERS).join(id)]
    }

    fn stored_stop_signal(&self, host: &Host, id: &str) -> Option<String> {
        let record = host.hint(Path::new(CONTAINERS).join(id).join("config.v2.json"))?;
        let record: Value = serde_json::from_str(&record).ok()?;
        record["Config"]["StopSignal"].as_str().map(str::to_owned)
    }

    /// Its containers run under containerd's shims, which are judged as containerd's.
    fn opaque_program(&self, _: &Footprint<'_>) -> Option<String> {
        None
    }
}
