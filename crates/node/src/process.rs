//! The process table, and signals that cannot hit a reused number.
//!
//! procfs is parsed here as bytes, because a workload chooses its own name and need not choose
//! UTF-8.

use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};
use unwedge_protocol::view::{Holder, ProcessId};

use crate::cgroup::pod_uid;
use crate::deadline;
use crate::host::{At, Error, Host, Result};

const PF_EXITING: u64 = 0x4;
const PF_KTHREAD: u64 = 0x0020_0000;
const SIGKILL_BIT: u64 = 1 << 8;

/// One row of the process table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Task {
    pub id: ProcessId,
    pub name: String,
    pub state: char,
    pub parent: u32,
    flags: u64,
    pub threads: usize,
    /// Its cgroup in each hierarchy.
    pub cgroups: Vec<String>,
}

impl Task {
    /// The process with this number, if there is one.
    pub fn read(host: &Host, pid: u32) -> Result<Option<Self>> {
        let Some(mut task) = Self::stat(host, &format!("/proc/{pid}"))? else {
            return Ok(None);
        };

        let cgroups = host
            .text(format!("/proc/{pid}/cgroup"))?
            .unwrap_or_default();
        task.cgroups = cgroups
            .lines()
            .filter_map(|line| line.splitn(3, ':').nth(2))
            .map(str::to_owned)
            .collect();
        task.cgroups.dedup();
        Ok(Some(task))
    }

    /// The process or thread whose procfs directory this is, without its cgroups.
    pub fn stat(host: &Host, directory: &str) -> Result<Option<Self>> {
        let path = format!("{directory}/stat");
        let Some(text) = host.text(&path)?.filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        Self::parse(&text)
            .map(Some)
            .ok_or_else(|| Error::Refused(format!("cannot understand {path}")))
    }

    fn parse(stat: &str) -> Option<Self> {
        let (pid, rest) = stat.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split(' ').collect();
        Some(Self {
            id: ProcessId {
                pid: pid.parse().ok()?,
                started: fields.get(19)?.parse().ok()?,
            },
            name: name.to_owned(),
            state: fields.first()?.chars().next()?,
            parent: fields.get(1)?.parse().ok()?,
            flags: fields.get(6)?.parse().ok()?,
            threads: fields.get(17)?.parse().ok()?,
            cgroups: Vec::new(),
        })
    }

    /// A leader that shows as a zombie is alive for as long as one of its threads is.
    pub fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }

    pub fn is_exiting(&self) -> bool {
        self.flags & PF_EXITING != 0 && !self.is_dead()
    }

    pub fn is_kernel_thread(&self) -> bool {
        self.flags & PF_KTHREAD != 0
    }

    /// The UID of the pod whose cgroup it is in.
    pub fn pod(&self) -> Option<String> {
        self.cgroups
            .iter()
            .flat_map(|path| path.split('/'))
            .find_map(pod_uid)
    }

    pub fn holder(&self) -> Holder {
        Holder {
            process: Some(self.id),
            name: self.name.clone(),
            pod: self.pod(),
        }
    }

    /// The procfs directories of its threads.
    pub fn threads(&self, host: &Host) -> Vec<String> {
        let directory = format!("/proc/{}", self.id.pid);
        let threads = if self.threads > 1 {
            host.names(format!("{directory}/task")).ok()
        } else {
            None
        };
        threads.map_or_else(
            || vec![directory.clone()],
            |ids| {
                ids.iter()
                    .map(|id| format!("{directory}/task/{id}"))
                    .collect()
            },
        )
    }

    pub fn has_sigkill_pending(&self, host: &Host) -> bool {
        let status = host
            .hint(format!("/proc/{}/status", self.id.pid))
            .unwrap_or_default();
        status
            .lines()
            .filter_map(|line| {
                line.strip_prefix("SigPnd:")
                    .or_else(|| line.strip_prefix("ShdPnd:"))
            })
            .any(|mask| {
                u64::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask & SIGKILL_BIT != 0)
            })
    }

    /// Its command line. Only for finding files and ids: it never leaves the node.
    pub fn arguments(&self, host: &Host) -> Result<Vec<String>> {
        let host = host.clone();
        let path = format!("/proc/{}/cmdline", self.id.pid);
        let text = deadline::within(deadline::READ, &format!("reading {path}"), move || {
            host.text(path)
        })?;
        Ok(text
            .unwrap_or_default()
            .split('\0')
            .map(str::to_owned)
            .collect())
    }
}

/// Every process that is not a kernel thread.
pub(crate) fn table(host: &Host) -> Result<Vec<Task>> {
    let host = host.clone();
    deadline::within(
        Duration::from_secs(10),
        "reading the process table",
        move || {
            let mut tasks = Vec::new();
            for pid in host
                .names("/proc")?
                .iter()
                .filter_map(|name| name.parse().ok())
            {
                tasks.extend(Task::read(&host, pid)?.filter(|task| !task.is_kernel_thread()));
            }
            if tasks.iter().any(|task| task.id.pid == 1) {
                Ok(tasks)
            } else {
                Err(Error::Refused(
                    "/proc does not show process 1, so it hides processes".to_owned(),
                ))
            }
        },
    )
}

pub(crate) fn is_alive(host: &Host, id: ProcessId) -> Result<bool> {
    Ok(Task::stat(host, &format!("/proc/{}", id.pid))?
        .is_some_and(|task| task.id == id && !task.is_dead()))
}

/// Safety rule 6: signals this process, and never a later one with its number. Returns whether it
/// was there.
pub(crate) fn signal(host: &Host, id: ProcessId, signal: Signal) -> Result<bool> {
    let Some(pid) = i32::try_from(id.pid)
        .ok()
        .filter(|pid| *pid > 1)
        .and_then(Pid::from_raw)
    else {
        return Err(Error::Refused(format!(
            "process {} is never signalled",
            id.pid
        )));
    };

    // The descriptor comes first: if the start time matches afterwards, it is a descriptor of that
    // very process.
    let descriptor = pidfd_open(pid, PidfdFlags::empty());
    if !is_alive(host, id)? {
        return Ok(false);
    }

    let sent = match descriptor {
        Ok(descriptor) => pidfd_send_signal(descriptor, signal),
        // Before Linux 5.3, or under a seccomp profile of that age.
        Err(Errno::NOSYS | Errno::PERM) => kill_process(pid, signal),
        Err(error) => Err(error),
    };
    match sent {
        Err(Errno::SRCH) => Ok(false),
        other => other
            .map(|()| true)
            .at("signal", format!("process {}", id.pid)),
    }
}

/// The value of `--name=value` or `--name value`. k3s nests the kubelet's in `--kubelet-arg`.
pub(crate) fn option(arguments: &[String], name: &str) -> Option<String> {
    let nested = format!("{}=", name.trim_start_matches('-'));
    arguments
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, argument)| {
            if argument == name {
                return arguments.get(index + 1).cloned();
            }
            let bare = argument
                .strip_prefix("--kubelet-arg=")
                .unwrap_or(argument)
                .trim_start_matches('-');
            bare.strip_prefix(&nested).map(str::to_owned)
        })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn stat(name: &str, state: char, threads: u32) -> String {
        format!("7 ({name}) {state} 1 7 7 0 -1 4194308 0 0 0 0 0 0 0 0 20 0 {threads} 0 555 0 0")
    }

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let task = Task::parse(&stat("x) Z 1 (y\n", 'S', 1)).unwrap();
        assert_eq!(
            (task.name.as_str(), task.state, task.id.started),
            ("x) Z 1 (y\n", 'S', 555)
        );
    }

    #[test]
    fn a_zombie_leader_with_threads_is_alive() {
        assert!(Task::parse(&stat("db", 'Z', 1)).unwrap().is_dead());
        assert!(!Task::parse(&stat("db", 'Z', 3)).unwrap().is_dead());
    }

    #[test]
    fn a_reused_number_is_not_signalled() {
        let host = Host::at("/");
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let id = Task::read(&host, child.id()).unwrap().unwrap().id;
        let earlier = ProcessId {
            started: id.started - 1,
            ..id
        };
        let hit_wrongly = signal(&host, earlier, Signal::TERM).unwrap();
        assert!(signal(&host, id, Signal::KILL).unwrap());
        assert_eq!(
            std::os::unix::process::ExitStatusExt::signal(&child.wait().unwrap()),
            Some(9)
        );
        assert!(!hit_wrongly);
    }
}
