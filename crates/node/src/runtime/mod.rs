//! What a runtime leaves on disk and in the process table, which can be read while it is down.

pub(crate) mod crio;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use memchr::memmem;
use rustix::process::Signal;
use serde_json::Value;
use unwedge_protocol::is_transparent_handler;

use crate::host::Host;
use crate::install::{FLAVOURS, option};
use crate::process::Task;

/// The OCI runtimes' state directories: runc and crun under containerd, then under CRI-O.
const OCI_STATE: [&str; 3] = ["/run/containerd/runc/k8s.io", "/run/crun", "/run/runc"];

/// Whether this is a process that looks after a container on a runtime's behalf.
pub(crate) fn is_supervisor(task: &Task) -> bool {
    !task.is_dead() && (task.name.starts_with("containerd-shim") || task.name.starts_with("conmon"))
}

/// The OCI bundle of a container or a sandbox.
#[derive(Debug, Clone)]
pub(crate) struct Bundle {
    directory: PathBuf,
    annotations: Value,
    /// The root filesystem, which may be given relative to the directory.
    root: Option<PathBuf>,
}

impl Bundle {
    pub fn read(host: &Host, id: &str) -> Option<Self> {
        let containerd =
            FLAVOURS.iter().map(|it| Path::new(it.state).join("io.containerd.runtime.v2.task/k8s.io").join(id));
        let crio = Path::new("/run/containers/storage/overlay-containers").join(id).join("userdata");
        containerd.chain([crio]).find_map(|directory| {
            let mut config: Value = serde_json::from_str(&host.hint(directory.join("config.json"))?).ok()?;
            let root = config["root"]["path"].as_str().map(PathBuf::from);
            Some(Self { directory, root, annotations: config.get_mut("annotations")?.take() })
        })
    }

    /// Where the runtime has mounted the root filesystem.
    pub fn rootfs(&self) -> Option<PathBuf> {
        Some(self.directory.join(self.root.as_ref()?)).filter(|path| path.parent().is_some())
    }

    /// The first of these annotations: containerd and CRI-O name them differently.
    fn annotation(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.annotations[name].as_str())
    }

    pub fn is_sandbox(&self) -> bool {
        self.annotation(&["io.kubernetes.cri.container-type", "io.kubernetes.cri-o.ContainerType"]) == Some("sandbox")
    }

    pub fn sandbox_id(&self) -> Option<&str> {
        self.annotation(&["io.kubernetes.cri.sandbox-id", "io.kubernetes.cri-o.SandboxID"])
    }

    pub fn name(&self) -> Option<&str> {
        self.annotation(&["io.kubernetes.cri.container-name", "io.kubernetes.container.name"])
    }

    /// The runtime handler that CRI-O was asked for.
    pub fn handler(&self) -> Option<&str> {
        self.annotation(&["io.kubernetes.cri-o.RuntimeHandler"])
    }

    /// The shim or the OCI runtime that containerd started, if it is not one that can be seen into.
    pub fn opaque_program(&self, host: &Host) -> Option<String> {
        let recorded = |file: &str| host.hint(self.directory.join(file));
        let shim = recorded("shim-binary-path").filter(|path| !path.contains("containerd-shim-runc-"));
        // The shim for runc runs whichever program it is given.
        shim.or_else(|| recorded("runtime").filter(|path| !is_transparent_program(path)))
    }

    /// Whether CRI-O made it.
    pub fn is_crios(&self) -> bool {
        self.directory.ends_with("userdata")
    }
}

fn is_transparent_program(path: &str) -> bool {
    is_transparent_handler(
        path.rsplit('/').next().unwrap_or(path).trim_start_matches("crio-").trim_start_matches("docker-"),
    )
}

/// The runtime that the supervisors of these containers run them with, if the node cannot see into it. A configuration
/// may have changed since they started.
pub(crate) fn opaque_supervisor(host: &Host, ids: &BTreeSet<String>, tasks: &[Task]) -> Option<String> {
    let monitors = tasks.iter().filter(|task| task.name == "conmon" && !task.is_dead());
    let programs = monitors.filter_map(|conmon| crio::monitored_with(host, conmon, ids));
    let shims = shims(host, tasks).into_iter().filter(|(id, _)| ids.contains(id));
    let mut shims = shims.filter_map(|(_, shim)| shim.arguments(host).ok()?.into_iter().next());

    let is_opaque_shim = |path: &String| path.contains("containerd-shim-") && !path.contains("containerd-shim-runc-");
    shims.find(is_opaque_shim).or_else(|| programs.into_iter().find(|path| !is_transparent_program(path)))
}

/// The directories that the runtime keeps for these containers and sandboxes.
pub(crate) fn directories(host: &Host, ids: &BTreeSet<String>) -> Vec<PathBuf> {
    let containerd = ["io.containerd.runtime.v2.task/k8s.io", "io.containerd.grpc.v1.cri/sandboxes"];
    let parents = FLAVOURS.iter().flat_map(|flavour| containerd.map(|folder| Path::new(flavour.state).join(folder)));
    let others = ["/run/containers/storage/overlay-containers", "/var/lib/docker/containers"].map(PathBuf::from);
    let all: BTreeSet<PathBuf> =
        parents.chain(others).flat_map(|parent| ids.iter().map(move |id| parent.join(id))).collect();
    all.into_iter().filter(|directory| host.exists(directory)).collect()
}

/// The state directory that is missing for `id`, in the place where those of `siblings` are.
pub(crate) fn lost_state(host: &Host, id: &str, siblings: &[&str]) -> Option<String> {
    let has = |root: &str, id: &str| host.exists(Path::new(root).join(id));
    if OCI_STATE.iter().any(|root| has(root, id)) {
        return None;
    }
    OCI_STATE.iter().find(|root| siblings.iter().any(|sibling| has(root, sibling))).map(|root| format!("{root}/{id}"))
}

/// Every containerd shim, with the id of the sandbox or container that it was started for.
pub(crate) fn shims<'a>(host: &Host, tasks: &'a [Task]) -> Vec<(String, &'a Task)> {
    let shims = tasks.iter().filter(|task| is_supervisor(task) && task.name.starts_with("containerd"));
    shims.filter_map(|task| Some((option(&task.arguments(host).ok()?, "-id")?, task))).collect()
}

/// The signal that the container's image or spec asks to be stopped with.
pub(crate) fn stop_signal(host: &Host, id: &str, bundle: Option<&Bundle>) -> Signal {
    let names = ["org.opencontainers.image.stopSignal", "io.kubernetes.cri-o.StopSignal"];
    let annotated = bundle.and_then(|bundle| bundle.annotation(&names)).map(str::to_owned);
    let stored = || stored_record(host, id)?["StopSignal"].as_str().map(str::to_owned);
    annotated.or_else(stored).and_then(|name| parse_signal(&name)).unwrap_or(Signal::TERM)
}

/// The grace period that the kubelet gave the container when it was created.
pub(crate) fn grace_seconds(host: &Host, id: &str) -> Option<u64> {
    const NAME: &str = "io.kubernetes.pod.terminationGracePeriod";
    let annotated = Bundle::read(host, id).and_then(|bundle| bundle.annotation(&[NAME])?.parse().ok());
    annotated.or_else(|| stored_record(host, id)?["Config"]["annotations"][NAME].as_str()?.parse().ok())
}

fn stored_record(host: &Host, id: &str) -> Option<Value> {
    FLAVOURS.iter().find_map(|flavour| record_in(host, Path::new(flavour.store), id))
}

/// containerd keeps a container's settings nowhere but in its database, inside a record of plain JSON.
fn record_in(host: &Host, store: &Path, id: &str) -> Option<Value> {
    const STEP: u64 = 4 << 20;
    const LONGEST_RECORD: usize = 1 << 20;
    let mut file = File::open(host.path(store.join("io.containerd.metadata.v1.bolt/meta.db"))).ok()?;
    let start = format!(r#"{{"Version":"v1","Metadata":{{"ID":"{id}""#);
    let mut window = Vec::new();
    while (&mut file).take(STEP).read_to_end(&mut window).ok()? > 0 {
        for at in memmem::find_iter(&window, &start) {
            if let Some(Ok(record)) = serde_json::Deserializer::from_slice(&window[at..]).into_iter::<Value>().next() {
                return Some(record["Metadata"].clone());
            }
        }
        window.drain(..window.len().saturating_sub(LONGEST_RECORD));
    }
    None
}

fn parse_signal(name: &str) -> Option<Signal> {
    Some(match name.to_ascii_uppercase().trim_start_matches("SIG") {
        "HUP" => Signal::HUP,
        "INT" => Signal::INT,
        "QUIT" => Signal::QUIT,
        "ABRT" => Signal::ABORT,
        "KILL" => Signal::KILL,
        "USR1" => Signal::USR1,
        "USR2" => Signal::USR2,
        "ALRM" => Signal::ALARM,
        "TERM" => Signal::TERM,
        "WINCH" => Signal::WINCH,
        "PWR" => Signal::POWER,
        number => return Signal::from_named_raw(number.parse().ok()?),
    })
}
