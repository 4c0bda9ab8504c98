//! What a process in uninterruptible sleep is waiting for.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use unwedge_protocol::view::Blocked;

use crate::deadline;
use crate::host::{At, Host};
use crate::mountinfo::{Entry, Table};
use crate::process::Task;

/// Where one of the task's threads sleeps uninterruptibly, if one does.
pub(crate) fn blocked(host: &Host, task: &Task) -> Option<Blocked> {
    let is_asleep = |thread: &String| {
        Task::stat(host, thread)
            .ok()
            .flatten()
            .is_some_and(|stat| stat.state == 'D')
    };
    let thread = task.threads(host).into_iter().find(is_asleep)?;
    let wait_channel = host
        .hint(format!("{thread}/wchan"))
        .filter(|name| name != "0")
        .or_else(|| {
            let stack = host.hint(format!("{thread}/stack"))?;
            Some(
                stack
                    .lines()
                    .next()?
                    .rsplit("] ")
                    .next()?
                    .split('+')
                    .next()?
                    .to_owned(),
            )
        });

    let host = host.clone();
    let filesystem = deadline::within(deadline::READ, "reading a system call", move || {
        Ok(filesystem(&host, &thread))
    });
    Some(Blocked {
        wait_channel,
        filesystem: filesystem.ok().flatten(),
    })
}

/// System call numbers differ between architectures, but calls on files all start with a descriptor
/// or a path.
fn filesystem(host: &Host, thread: &str) -> Option<String> {
    let table = Table::parse(&host.bytes(format!("{thread}/mountinfo")).ok()??).ok()?;
    let call = host.hint(format!("{thread}/syscall"))?;
    let arguments: Vec<u64> = call
        .split(' ')
        .skip(1)
        .take(2)
        .filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
        .collect();

    let by_descriptor = || {
        let info = host.hint(format!("{thread}/fdinfo/{}", arguments.first()?))?;
        table.get(
            info.lines()
                .find_map(|line| line.strip_prefix("mnt_id:"))?
                .trim()
                .parse()
                .ok()?,
        )
    };
    let by_path = || {
        let path = arguments
            .iter()
            .find_map(|address| path_at(host, thread, *address))?;
        table.covering(&host.link(format!("{thread}/cwd")).ok()??.join(path))
    };
    let Entry {
        fs_type,
        source,
        path,
        ..
    } = by_descriptor().or_else(by_path)?;
    Some(format!(
        "{fs_type} on {source}, mounted in the pod at {}",
        path.display()
    ))
}

/// The path is only used to choose a mount, and is not reported.
fn path_at(host: &Host, thread: &str, address: u64) -> Option<PathBuf> {
    let memory = File::open(host.path(format!("{thread}/mem")))
        .at("open", thread)
        .ok()?;
    let mut buffer = [0; 4096];
    let length = memory.read_at(&mut buffer, address).ok()?;
    let text = buffer[..length]
        .split(|byte| *byte == 0)
        .next()
        .filter(|text| !text.is_empty())?;
    Some(Path::new(OsStr::from_bytes(text)).to_owned())
}
