//! Safety rule 5: how a pod's processes are ended.

use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;
use unwedge_protocol::PodTarget;
use unwedge_protocol::view::ProcessId;

use crate::cgroup::PodCgroup;
use crate::container::{self, Bundle};
use crate::deadline;
use crate::host::{Error, Host, Result};
use crate::members::{leaders, members};
use crate::process::{self, Task};
use crate::seal::Notes;

/// How long killed processes get to go. One with much memory needs a while.
const KILL: Duration = Duration::from_secs(10);

/// A container's first process.
#[derive(Debug)]
struct Leader {
    container: String,
    process: ProcessId,
    signal: Signal,
    /// Containers stop in the order of their turns: the main ones together, then the sidecars, last first.
    turn: usize,
}

/// Sends each container its stop signal, and waits until they have ended or the grace period has. Returns what happened.
///
/// A container that an earlier run signalled is not signalled again, and gets only what is left of its time.
pub(crate) fn ask_to_end(
    host: &Host,
    pod: &PodTarget,
    running: &[Task],
    sandboxes: &[&str],
    grace: Duration,
) -> Result<Option<String>> {
    let workload = workload(host, pod, running, sandboxes);
    let signalled = Notes::read(host, &pod.uid)?.signalled;
    let began = signalled.values().min().copied().unwrap_or_else(Timestamp::now);
    let left = || grace.saturating_sub(Timestamp::now().duration_since(began).try_into().unwrap_or_default());
    let mut in_time = true;
    for group in workload.chunk_by(|a, b| a.turn == b.turn) {
        for leader in group.iter().filter(|leader| !signalled.contains_key(&leader.container)) {
            // Noted afterwards: a crash in between then costs a second signal, and not the only one.
            process::signal(host, leader.process, leader.signal)?;
            Notes::update(host, &pod.uid, |notes| {
                notes.signalled.extend([(leader.container.clone(), Timestamp::now())]);
            })?;
        }
        let is_new = group.iter().any(|leader| !signalled.contains_key(&leader.container));
        // Like the kubelet, give every container two seconds however late it is.
        let limit = if is_new { left().max(Duration::from_secs(2)) } else { left() };
        in_time &= deadline::until(limit, || all_gone(host, group.iter().map(|leader| leader.process)))?;
    }
    Ok((!workload.is_empty()).then(|| match in_time {
        true => "sent the stop signal, and the containers ended".to_owned(),
        false => format!("sent the stop signal and waited out the grace period of {}s", grace.as_secs()),
    }))
}

fn workload(host: &Host, pod: &PodTarget, running: &[Task], sandboxes: &[&str]) -> Vec<Leader> {
    let mut workload = Vec::new();
    for (id, task) in leaders(running) {
        let bundle = Bundle::read(host, id);
        // The sandbox goes last: where the pod shares a process namespace, its end kills everything else.
        let is_sandbox = sandboxes.contains(&id) || bundle.as_ref().map_or(task.name == "pause", Bundle::is_sandbox);
        // The runtime kills only after the signal and the grace period, so a dying process has had both.
        if is_sandbox || task.is_exiting() || task.has_sigkill_pending(host) {
            continue;
        }
        let name = pod.containers.get(id).map(String::as_str).or_else(|| bundle.as_ref()?.name());
        let turn = pod.sidecars.iter().rev().position(|sidecar| Some(sidecar.as_str()) == name).map_or(0, |at| at + 1);
        let signal = container::stop_signal(host, id, bundle.as_ref());
        workload.push(Leader { container: id.to_owned(), process: task.id, signal, turn });
    }
    workload.sort_by_key(|leader| leader.turn);
    workload
}

pub(crate) fn all_gone(host: &Host, processes: impl IntoIterator<Item = ProcessId>) -> Result<bool> {
    for id in processes {
        if process::is_alive(host, id)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Kills whatever is left of the pod, and fails if something survives. Returns how many processes there were.
pub(crate) fn kill(host: &Host, pod: &PodTarget, cgroup: Option<&PodCgroup>, known: &[Task]) -> Result<usize> {
    let alive = || -> Result<Vec<Task>> {
        let mut alive = Vec::new();
        for task in members(host, pod, cgroup, known)? {
            alive.extend(process::is_alive(host, task.id)?.then_some(task));
        }
        Ok(alive)
    };
    let mut left = alive()?;
    let count = left.len();
    deadline::until(KILL, || {
        cgroup.map(PodCgroup::kill).transpose()?;
        left.iter().try_for_each(|task| process::signal(host, task.id, Signal::KILL).map(drop))?;
        left = alive()?;
        Ok(left.is_empty())
    })?;
    match left.iter().find(|task| task.state == 'D').or(left.first()) {
        Some(task) => Err(Error::Refused(format!("process {} ({}) outlives SIGKILL", task.id.pid, task.name))),
        None => Ok(count),
    }
}
