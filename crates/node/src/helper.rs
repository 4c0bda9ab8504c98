//! Work that needs a process of its own: only a single thread may enter a mount namespace, and only
//! a process that hangs on a dead mount can be left behind without holding up the rest.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::process::fchdir;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::deadline;
use crate::host::{At, Error, Result};

/// The first argument of a helper.
pub(crate) const FLAG: &str = "--helper";

/// A way into another mount namespace.
#[derive(Debug, Clone)]
pub(crate) struct NamespaceFile {
    pub file: PathBuf,
    /// The namespace that it must lead to, since process numbers are reused.
    pub id: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Job {
    ReadMounts,
    /// Fail if the filesystem does.
    Probe(PathBuf),
    /// Stop a mount, and those below it, from sending unmounts to their peers.
    Isolate(PathBuf),
    Unmount(PathBuf),
    /// Unmount, lazily if the mount is busy.
    Detach(PathBuf),
}

/// Runs a job in a child, inside the namespace of `namespace_file` if there is one, and returns
/// what it printed.
pub(crate) fn run(namespace_file: Option<&NamespaceFile>, job: &Job) -> Result<Vec<u8>> {
    // An unmount writes out whatever the volume still has in memory.
    let flush = Duration::from_secs(60);
    let (verb, path, limit) = match job {
        Job::ReadMounts => ("read", Path::new("mountinfo"), Duration::from_secs(10)),
        Job::Probe(path) => ("probe", path.as_path(), deadline::READ),
        Job::Isolate(path) => ("isolate", path.as_path(), Duration::from_secs(10)),
        Job::Unmount(path) => ("unmount", path.as_path(), flush),
        Job::Detach(path) => ("detach", path.as_path(), flush),
    };

    let mut command = Command::new("/proc/self/exe");
    command.args([FLAG, verb]).arg(path).args(
        namespace_file
            .iter()
            .flat_map(|namespace_file| [&namespace_file.file, &namespace_file.id]),
    );
    deadline::run(
        limit,
        &format!("the attempt to {verb} {}", path.display()),
        &mut command,
    )
}

/// The child's side of [`run`].
pub(crate) fn main(arguments: &[OsString]) -> Result<()> {
    let [verb, path, namespace_file @ ..] = arguments else {
        return Err(Error::Refused("a helper needs a job".to_owned()));
    };

    let path = Path::new(path);
    let procfs = open_directory(CWD, Path::new("/proc"))?;
    if let [file, id] = namespace_file {
        let namespace = File::open(file).at("open", file)?;
        if *id != *format!("mnt:[{}]", namespace.metadata().at("examine", file)?.ino()) {
            return Err(Error::Refused(format!(
                "{} now leads to another namespace",
                Path::new(file).display()
            )));
        }
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))
            .at("enter", file)?;
    }
    match verb.to_str() {
        Some("read") => {
            let table =
                openat(procfs, "self/mountinfo", OFlags::RDONLY, Mode::empty()).at("open", path)?;
            io::copy(&mut File::from(table), &mut io::stdout())
                .map(drop)
                .at("read", path)
        }
        Some("probe") => rustix::fs::fstatfs(walk(path)?)
            .map(drop)
            .at("examine", path),
        Some("isolate") => {
            fchdir(walk(path)?).at("enter", path)?;
            mount_change(
                ".",
                MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
            )
            .at("isolate", path)
        }
        Some(verb @ ("unmount" | "detach")) => {
            let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
                return Err(Error::Refused(format!(
                    "{} is never unmounted",
                    path.display()
                )));
            };
            fchdir(walk(parent)?).at("enter", parent)?;
            match unmount(name, UnmountFlags::NOFOLLOW) {
                Err(Errno::BUSY) if verb == "detach" => {
                    unmount(name, UnmountFlags::NOFOLLOW | UnmountFlags::DETACH)
                }
                other => other,
            }
            .at("unmount", path)
        }
        _ => Err(Error::Refused(
            "a helper was given a job that it does not know".to_owned(),
        )),
    }
}

/// Safety rule 7: opens a directory one name at a time, and follows no symlink on the way.
fn walk(path: &Path) -> Result<OwnedFd> {
    path.components().try_fold(
        open_directory(CWD, Path::new("/"))?,
        |directory, component| match component {
            Component::RootDir => Ok(directory),
            Component::Normal(name) => open_directory(directory, Path::new(name)),
            _ => Err(Error::Refused(format!(
                "{} is not a plain path",
                path.display()
            ))),
        },
    )
}

fn open_directory(parent: impl AsFd, name: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(parent, name, flags, Mode::empty()).at("open the directory", name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_follows_no_symlink() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("real/inner")).unwrap();
        std::os::unix::fs::symlink("real", root.join("link")).unwrap();
        assert!(walk(&root.join("real/inner")).is_ok());
        assert!(walk(&root.join("link/inner")).is_err());
        assert!(walk(&root.join("real/../real")).is_err());
    }
}
