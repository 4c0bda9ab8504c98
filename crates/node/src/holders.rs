//! Who has something open in a pod's mounts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use unwedge_protocol::view::Holder;

use crate::deadline;
use crate::host::{Host, Result};
use crate::mounts::Owned;
use crate::process::Task;

/// The paths that each process has open, has mapped or works in, with its mount namespace.
///
/// Only links are read. Examining the files themselves would hang on a dead server.
#[derive(Debug, Default)]
pub(crate) struct OpenFiles(Vec<(Holder, PathBuf, Vec<Opened>)>);

#[derive(Debug, PartialEq)]
struct Opened {
    path: PathBuf,
    /// A file that was opened through `/proc/1/root`, or passed on, is in a mount of another
    /// namespace.
    mount_id: Option<u64>,
}

impl OpenFiles {
    pub fn read(host: &Host, tasks: &[Task]) -> Result<Self> {
        let host = host.clone();
        let tasks = tasks.to_vec();
        deadline::within(
            Duration::from_secs(8),
            "reading the open files",
            move || {
                let read = |task: &Task| {
                    let directory = PathBuf::from(format!("/proc/{}", task.id.pid));
                    let namespace = host.link(directory.join("ns/mnt")).ok()??;
                    Some((task.holder(), namespace, open_paths(&host, &directory)))
                };
                Ok(Self(tasks.iter().filter_map(read).collect()))
            },
        )
    }

    /// The holders of each of `mounts`, by its index.
    pub fn holders(&self, mounts: &[Owned<'_>]) -> BTreeMap<usize, Vec<Holder>> {
        let mut holders: BTreeMap<usize, Vec<Holder>> = BTreeMap::new();
        for (holder, namespace, paths) in &self.0 {
            let here: Vec<_> = mounts
                .iter()
                .enumerate()
                .filter(|(_, owned)| owned.namespace.id == *namespace)
                .collect();
            for Opened { path, mount_id } in paths {
                let containing = here
                    .iter()
                    .filter(|(_, owned)| path.starts_with(&owned.mount.path));
                let by_path = || {
                    containing
                        .max_by_key(|(_, owned)| owned.mount.path.as_os_str().len())
                        .map(|found| found.0)
                };
                let by_id =
                    mount_id.and_then(|id| mounts.iter().position(|owned| owned.mount.id == id));
                let Some(index) = by_id.or_else(by_path) else {
                    continue;
                };

                let known = holders.entry(index).or_default();
                if !known.contains(holder) {
                    known.push(holder.clone());
                }
            }
        }
        holders
    }
}

fn open_paths(host: &Host, directory: &Path) -> Vec<Opened> {
    let by_path = |path: PathBuf| Opened {
        path,
        mount_id: None,
    };
    let descriptor = |name| {
        let path = host.link(directory.join("fd").join(&name)).ok()??;
        // The second read is spent only on what may be in a volume.
        let may_matter = path.iter().any(|part| part == "pods" || part == "plugins");
        let info = may_matter
            .then(|| host.hint(directory.join("fdinfo").join(&name)))
            .flatten()
            .unwrap_or_default();
        let mount_id = info
            .lines()
            .find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
        Some(Opened { path, mount_id })
    };
    let mut paths: Vec<Opened> = ["cwd", "root"]
        .iter()
        .filter_map(|link| host.link(directory.join(link)).ok()?)
        .map(by_path)
        .collect();
    paths.extend(
        host.names(directory.join("fd"))
            .unwrap_or_default()
            .into_iter()
            .filter_map(descriptor),
    );

    let maps = host.hint(directory.join("maps")).unwrap_or_default();
    paths.extend(
        maps.lines()
            .filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..])))
            .map(by_path),
    );
    paths.dedup();
    paths
}
