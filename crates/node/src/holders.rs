//! Who has something open in a pod's mounts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use unwedge_protocol::view::Keeper;

use crate::deadline;
use crate::host::{Host, Result};
use crate::mounts::Owned;
use crate::process::Task;

/// The paths that each process has open, has mapped or works in, with its mount namespace.
///
/// Only links are read. Examining the files themselves would hang on a dead server.
#[derive(Debug, Default)]
pub(crate) struct OpenFiles(Vec<(Keeper, PathBuf, Vec<PathBuf>)>);

impl OpenFiles {
    pub fn read(host: &Host, tasks: &[Task]) -> Result<Self> {
        let (host, tasks) = (host.clone(), tasks.to_vec());
        deadline::within(Duration::from_secs(8), "reading the open files", move || {
            let read = |task: &Task| {
                let directory = PathBuf::from(format!("/proc/{}", task.id.pid));
                let namespace = host.link(directory.join("ns/mnt")).ok()??;
                Some((task.keeper(), namespace, open_paths(&host, &directory)))
            };
            Ok(Self(tasks.iter().filter_map(read).collect()))
        })
    }

    /// The holders of each of `mounts`, by its index.
    pub fn holders(&self, mounts: &[Owned<'_>]) -> BTreeMap<usize, Vec<Keeper>> {
        let mut holders: BTreeMap<usize, Vec<Keeper>> = BTreeMap::new();
        for (keeper, namespace, paths) in &self.0 {
            let here: Vec<_> = mounts.iter().enumerate().filter(|(_, it)| it.namespace.id == *namespace).collect();
            for path in paths {
                let containing = here.iter().filter(|(_, it)| path.starts_with(&it.mount.path));
                let Some((index, _)) = containing.max_by_key(|(_, it)| it.mount.path.as_os_str().len()) else {
                    continue;
                };
                let known = holders.entry(*index).or_default();
                if !known.contains(keeper) {
                    known.push(keeper.clone());
                }
            }
        }
        holders
    }
}

fn open_paths(host: &Host, directory: &Path) -> Vec<PathBuf> {
    let below = |folder: &str| {
        let names = host.names(directory.join(folder)).unwrap_or_default();
        names.into_iter().map(|name| directory.join(folder).join(name)).collect::<Vec<_>>()
    };
    let links = [directory.join("cwd"), directory.join("root")].into_iter().chain(below("fd"));
    let mut paths: Vec<PathBuf> = links.filter_map(|link| host.link(link).ok()?).collect();
    let maps = host.hint(directory.join("maps")).unwrap_or_default();
    paths.extend(maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..]))));
    paths.dedup();
    paths
}
