//! Mount namespaces: entering the node's own, and finding all the others.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::thread::move_into_link_name_space;
use unwedge_protocol::view::Holder;

use crate::helper::{self, Job};
use crate::host::{At, Error, Host, Result};
use crate::mountinfo::Table;
use crate::process::Task;

/// One mount namespace.
#[derive(Debug, Clone)]
pub(crate) struct Namespace {
    /// The kernel's name for it, such as `mnt:[4026531840]`.
    pub id: PathBuf,
    /// A file that opens it, and who keeps it alive. `None` for the one that we run in.
    pub foreign: Option<(PathBuf, Holder)>,
    pub table: Table,
}

impl Namespace {
    pub fn file(&self) -> Option<helper::NamespaceFile> {
        self.foreign
            .as_ref()
            .map(|(file, _)| helper::NamespaceFile {
                file: file.clone(),
                id: self.id.clone(),
            })
    }
}

pub(crate) fn own_table(host: &Host) -> Result<Table> {
    let bytes = host.bytes("/proc/self/mountinfo")?;
    Table::parse(&bytes.ok_or_else(|| Error::Refused("/proc is not mounted".to_owned()))?)
}

/// Joins the namespaces of process 1, so that a pod with `hostPID` sees what SSH would.
/// The kernel allows this only while the program has one thread.
pub(crate) fn enter_host(host: &Host) -> Result<()> {
    ["cgroup", "uts", "net", "mnt"]
        .iter()
        .try_for_each(|kind| enter(host, kind, &format!("/proc/1/ns/{kind}")))
}

/// Joins the namespace that `file` stands for, unless we are in it already.
pub(crate) fn enter(host: &Host, kind: &str, file: &str) -> Result<()> {
    if host.link(file).ok() == Some(host.link(format!("/proc/self/ns/{kind}"))?) {
        return Ok(());
    }
    let namespace = File::open(host.path(file)).at("open", file)?;
    move_into_link_name_space(namespace.as_fd(), None).at("enter", file)
}

/// Every mount namespace that a process or a pinning mount keeps alive, ours first.
pub(crate) fn all(host: &Host, tasks: &[Task]) -> Result<Vec<Namespace>> {
    let own = host.link("/proc/self/ns/mnt")?.unwrap_or_default();
    let mut found = vec![Namespace {
        id: own.clone(),
        foreign: None,
        table: own_table(host)?,
    }];
    let mut inhabitants: BTreeMap<PathBuf, Vec<(String, &Task)>> = BTreeMap::new();
    for task in tasks.iter().filter(|task| !task.is_dead()) {
        // A leader that has exited has no namespace, but its threads have.
        let directories = if task.state == 'Z' {
            task.threads(host)
        } else {
            vec![format!("/proc/{}", task.id.pid)]
        };
        for directory in directories {
            if let Some(id) = link_unless_exited(host, task, &format!("{directory}/ns/mnt"))?
                .filter(|id| *id != own)
            {
                inhabitants.entry(id).or_default().push((directory, task));
            }
        }
    }

    for (id, inhabitants) in inhabitants {
        for (directory, task) in inhabitants {
            if let Some(table) = table_of(host, &id, &directory, task)? {
                found.push(Namespace {
                    id,
                    foreign: Some((format!("{directory}/ns/mnt").into(), task.holder())),
                    table,
                });
                break;
            }
        }
    }
    add_pinned(&mut found)?;
    Ok(found)
}

/// procfs answers "permission denied" for a process that goes while it is being read.
fn link_unless_exited(host: &Host, task: &Task, path: &str) -> Result<Option<PathBuf>> {
    host.link(path).or_else(|error| {
        if crate::process::is_alive(host, task.id)? {
            Err(error)
        } else {
            Ok(None)
        }
    })
}

fn table_of(host: &Host, id: &Path, directory: &str, task: &Task) -> Result<Option<Table>> {
    let file = format!("{directory}/ns/mnt");
    let path = format!("{directory}/mountinfo");
    let root = link_unless_exited(host, task, &format!("{directory}/root"))?;
    // A process sees only the mounts below its root, so one in a chroot cannot speak for its
    // namespace.
    let bytes = if root.is_some_and(|root| root != Path::new("/")) {
        helper::run(
            Some(&helper::NamespaceFile {
                file: file.clone().into(),
                id: id.to_owned(),
            }),
            &Job::ReadMounts,
        )
        .map(Some)
    } else {
        match std::fs::read(host.path(&path)) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => Ok(None),
            other => crate::host::unless_gone(other).at("read", &path),
        }
    };
    if link_unless_exited(host, task, &file)?.as_deref() != Some(id) {
        return Ok(None);
    }
    bytes?.map(|bytes| Table::parse(&bytes)).transpose()
}

fn add_pinned(found: &mut Vec<Namespace>) -> Result<()> {
    let mut known: BTreeSet<PathBuf> = found.iter().map(|namespace| namespace.id.clone()).collect();
    let mut pinned = Vec::new();
    for namespace in &*found {
        let root = match &namespace.foreign {
            Some((
                _,
                Holder {
                    process: Some(id), ..
                },
            )) => PathBuf::from(format!("/proc/{}/root", id.pid)),
            _ => PathBuf::from("/"),
        };
        for pin in namespace
            .table
            .entries()
            .filter(|mount| mount.root.to_string_lossy().starts_with("mnt:["))
        {
            if known.insert(pin.root.clone()) {
                let namespace_file = helper::NamespaceFile {
                    file: root.join(pin.path.strip_prefix("/").unwrap_or(&pin.path)),
                    id: pin.root.clone(),
                };
                let table = Table::parse(&helper::run(Some(&namespace_file), &Job::ReadMounts)?)?;
                let holder = Holder {
                    process: None,
                    name: format!("the namespace pinned at {}", pin.path.display()),
                    pod: None,
                };
                pinned.push(Namespace {
                    id: namespace_file.id,
                    foreign: Some((namespace_file.file, holder)),
                    table,
                });
            }
        }
    }
    found.extend(pinned);
    Ok(())
}
