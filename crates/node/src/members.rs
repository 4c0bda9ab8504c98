//! Which processes belong to a pod.

use std::collections::{BTreeMap, BTreeSet};

use unwedge_protocol::PodTarget;
use unwedge_protocol::view::Process;

use crate::cgroup::{PodCgroup, container_id};
use crate::host::{Error, Host, Result};
use crate::process::Task;
use crate::{runtime, sleep};

/// The living processes of a pod: those in its cgroup, and those in a cgroup that is named for one
/// of its containers.
pub(crate) fn members(
    host: &Host,
    pod: &PodTarget,
    cgroup: Option<&PodCgroup>,
    tasks: &[Task],
) -> Result<Vec<Task>> {
    let belongs = |task: &&Task| {
        task.pod().as_ref() == Some(&pod.uid)
            || container_of(task).is_some_and(|id| pod.containers.contains_key(id))
    };
    let mut found: BTreeMap<u32, Task> = tasks
        .iter()
        .filter(belongs)
        .map(|task| (task.id.pid, task.clone()))
        .collect();

    for pid in cgroup.map(PodCgroup::pids).transpose()?.unwrap_or_default() {
        if !found.contains_key(&pid) {
            // Reading the list again shows that the number was not given to a stranger in between.
            let task = Task::read(host, pid)?;
            if cgroup
                .map(PodCgroup::pids)
                .transpose()?
                .is_some_and(|pids| pids.contains(&pid))
            {
                found.extend(task.map(|task| (pid, task)));
            }
        }
    }
    Ok(found.into_values().filter(|task| !task.is_dead()).collect())
}

/// The processes that may be the pod's although its cgroup lists only `supervisors`.
///
/// Cgroup v1 stops showing a task as soon as it begins to exit, but it may then sleep for hours
/// while it flushes its files. The pids controller counts it until it is reaped, so a count that
/// zombies cannot explain is not nothing.
pub(crate) fn stragglers(
    cgroup: &PodCgroup,
    supervisors: &[Task],
    tasks: &[Task],
) -> Result<Vec<Task>> {
    let seen = supervisors.iter().map(|task| task.threads).sum();
    let charged = cgroup.charged_tasks()?.saturating_sub(seen);
    if charged == 0 {
        return Ok(Vec::new());
    }

    let unclaimed = || {
        tasks
            .iter()
            .filter(|task| task.pod().is_none() || task.is_dead())
    };
    let exiting: Vec<Task> = unclaimed()
        .filter(|task| task.is_exiting())
        .cloned()
        .collect();

    if exiting.is_empty() && unclaimed().filter(|task| task.is_dead()).count() < charged {
        return Err(Error::Refused(format!(
            "the pod's cgroup counts {charged} tasks that cannot be seen"
        )));
    }
    Ok(exiting)
}

/// The container whose cgroup the task is in.
pub(crate) fn container_of(task: &Task) -> Option<&str> {
    let names = task.cgroups.iter().flat_map(|path| path.split('/'));
    names
        .filter(|name| !runtime::is_supervisors_cgroup(name))
        .find_map(container_id)
}

/// Whether a process of the pod is the runtime's. One inside a container is not, whatever its name.
pub(crate) fn is_supervisor(member: &Task) -> bool {
    runtime::is_supervisor(member) && container_of(member).is_none()
}

/// Each container's first process, by container id: the oldest whose parent is outside the
/// container.
pub(crate) fn leaders(members: &[Task]) -> BTreeMap<&str, &Task> {
    let mut leaders: BTreeMap<&str, &Task> = BTreeMap::new();
    for task in entrants(members) {
        let Some(container) = container_of(task) else {
            continue;
        };
        let leader = leaders.entry(container).or_insert(task);
        if (task.id.started, task.id.pid) < (leader.id.started, leader.id.pid) {
            *leader = task;
        }
    }
    leaders
}

fn entrants(members: &[Task]) -> impl Iterator<Item = &Task> {
    let containers: BTreeMap<u32, Option<&str>> = members
        .iter()
        .map(|member| (member.id.pid, container_of(member)))
        .collect();
    members
        .iter()
        .filter(move |task| containers.get(&task.parent) != Some(&container_of(task)))
}

pub(crate) fn describe(host: &Host, members: &[Task]) -> Vec<Process> {
    let leaders: BTreeSet<u32> = leaders(members).values().map(|task| task.id.pid).collect();
    let entrants: BTreeSet<u32> = entrants(members).map(|task| task.id.pid).collect();
    members
        .iter()
        .map(|task| Process {
            id: task.id,
            name: task.name.clone(),
            container: container_of(task).map(str::to_owned),
            joined: container_of(task).is_some()
                && entrants.contains(&task.id.pid)
                && !leaders.contains(&task.id.pid),
            supervisor: is_supervisor(task),
            dying: task.is_exiting() || task.has_sigkill_pending(host),
            blocked: sleep::blocked(host, task),
        })
        .collect()
}
