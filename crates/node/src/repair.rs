//! Changing a node. Whoever asks, the guards here hold.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use unwedge_protocol::view::{ProcessId, Role};
use unwedge_protocol::{
    Action, DEFAULT_GRACE_SECONDS, Daemon, FailureKind, MountSet, Order, OrderState, Outcome,
    PodTarget, Progress, is_api_uid,
};

use crate::census::{Census, SharedCensus};
use crate::cgroup::PodCgroup;
use crate::cri::Listed;
use crate::escape::Escaped;
use crate::helper::{self, Job};
use crate::holders::OpenFiles;
use crate::host::{Error, Result};
use crate::inspect::{Node, validate};
use crate::install::KUBELET_UNITS;
use crate::process::{self, Task};
use crate::seal::{self, Notes};
use crate::stop::Shutdown;
use crate::{deadline, members, namespaces, runtime, stop, unmount};

const MOST_SEARCHES: usize = 20;

/// How long [`Node::advance`] waits for the pods that are shutting down.
const PATIENCE: Duration = Duration::from_secs(2);

/// One pod's repair, and how far it has got.
struct Repair<'a> {
    node: &'a Node,
    pod: &'a PodTarget,
    listed: Vec<&'a Listed>,
    census: &'a SharedCensus,
    /// How long to wait for the pod to shut down, if not for all of its grace period.
    patience: Option<Duration>,
    done: Vec<String>,
    state: OrderState,
}

impl Node {
    /// Carries out the orders, and waits for as long as the longest grace period takes.
    pub fn repair(&self, orders: &[Order]) -> Vec<Outcome> {
        self.carry_out(orders, None)
            .into_iter()
            .map(Outcome::from)
            .collect()
    }

    /// Safety rule 9: carries out the orders, but leaves a pod that is still using its grace period after a moment to
    /// a later call, so that the others need not wait for it.
    pub fn advance(&self, orders: &[Order]) -> Vec<Progress> {
        self.carry_out(orders, Some(PATIENCE))
    }

    /// All the pods take their first action together, then their second, and so on: their grace periods overlap, and
    /// pods that share a volume and end promptly have all stopped before any of them unmounts it.
    fn carry_out(&self, orders: &[Order], patience: Option<Duration>) -> Vec<Progress> {
        let snapshot = self.ask_runtime(&BTreeSet::new()).unwrap_or_default();
        let shared = SharedCensus::default();
        let mut repairs = Vec::new();
        for Order { pod, .. } in orders {
            let listed = snapshot.of(&pod.uid);
            let state = match self.check_allowed(pod, &listed) {
                Ok(()) => OrderState::Finished,
                Err(why) => OrderState::Failed(FailureKind::Forbidden, why.to_string()),
            };
            repairs.push(Repair {
                node: self,
                pod,
                listed,
                census: &shared,
                patience,
                done: Vec::new(),
                state,
            });
        }

        for turn in 0..orders
            .iter()
            .map(|order| order.actions.len())
            .max()
            .unwrap_or(0)
        {
            let ready = repairs
                .iter_mut()
                .zip(orders)
                .filter(|(repair, _)| repair.state == OrderState::Finished);
            let work: Vec<_> = ready
                .filter_map(|(repair, order)| Some((repair, order.actions.get(turn)?)))
                .collect();
            if work.is_empty() {
                break;
            }

            let census = shared.fresh(&self.host);
            // Unmounts take turns, or two pods could each leave a shared staging mount to the other.
            let (unmounts, others): (Vec<_>, Vec<_>) = work
                .into_iter()
                .partition(|(_, action)| matches!(action, Action::Unmount(_)));
            std::thread::scope(|scope| {
                for (repair, action) in others {
                    scope.spawn(|| repair.take(census.as_deref(), action));
                }
                for (repair, action) in unmounts {
                    repair.take(census.as_deref(), action);
                }
            });
        }
        repairs
            .into_iter()
            .map(|repair| Progress::new(repair.done, repair.state))
            .collect()
    }

    /// Safety rule 5: never a static pod, and never one that the API calls alive.
    fn check_allowed(&self, pod: &PodTarget, listed: &[&Listed]) -> Result<()> {
        validate(pod)?;
        if !is_api_uid(&pod.uid) || listed.iter().any(|listed| listed.from_api == Some(false)) {
            return Err(Error::Refused(
                "it is a static pod, which is never touched".to_owned(),
            ));
        }
        if self.is_live(&pod.uid) {
            return Err(Error::Refused(
                "it has not been deleted, and so is never touched".to_owned(),
            ));
        }
        Ok(())
    }

    /// Restarts a daemon with `command`, in which `{service}` stands for its name, or else through systemd.
    pub fn restart(&self, daemon: Daemon, command: Option<&str>) -> Result<String> {
        let limit = Duration::from_secs(120);
        let service = if daemon == Daemon::Kubelet {
            "kubelet"
        } else {
            self.kubelet.flavour.service
        };
        if let Some(command) = command {
            let script = command.replace("{service}", service);
            deadline::run(
                limit,
                "the restart command",
                Command::new("sh").args(["-c", &script]),
            )?;
            return Ok(format!("ran the restart command for {service}"));
        }
        if !self.host.exists("/run/systemd/system") {
            return Err(Error::Refused(format!(
                "this node has no systemd to restart {service} with; give --restart-command"
            )));
        }
        // k3s, RKE2 and k0s run both daemons in one unit, whose name depends on the node's role.
        let is_loaded = |unit: &&&str| {
            let state = deadline::run(
                limit,
                "systemctl show",
                Command::new("systemctl").args(["show", "--property=LoadState", unit]),
            );
            state.is_ok_and(|state| state.trim_ascii() == b"LoadState=loaded")
        };
        let is_active = |unit: &&&str| {
            deadline::run(
                limit,
                "systemctl",
                Command::new("systemctl").args(["is-active", unit]),
            )
            .is_ok()
        };
        let is_enabled = |unit: &&&str| {
            deadline::run(
                limit,
                "systemctl",
                Command::new("systemctl").args(["is-enabled", unit]),
            )
            .is_ok()
        };
        let bundled = daemon == Daemon::Kubelet || ["k3s", "rke2", "k0sworker"].contains(&service);
        let units = if bundled {
            &KUBELET_UNITS[..]
        } else {
            &[service][..]
        };
        let unit = units
            .iter()
            .find(is_active)
            .or_else(|| units.iter().find(is_enabled))
            .or_else(|| units.iter().find(is_loaded));
        let unit = unit.ok_or_else(|| {
            Error::Refused(format!(
                "systemd has no unit for {service}; give --restart-command"
            ))
        })?;
        deadline::run(
            limit,
            "systemctl restart",
            Command::new("systemctl").args(["restart", unit]),
        )?;
        Ok(format!("restarted {unit}"))
    }

    /// Clears the seals of the pods that the kubelet has forgotten, and returns the UIDs of the others.
    pub fn clear_seals(&self) -> Result<Vec<String>> {
        let seals = seal::all(&self.host, &self.kubelet)?;
        seal::clear_spent_notes(&self.host, &self.kubelet, &seals)?;
        if seals.is_empty() {
            return Ok(Vec::new());
        }
        let census = Census::take(&self.host)?;
        let mut kept = Vec::new();
        for (file, uid) in seals {
            // A worker that is stuck in a pull can lose its directory, but keeps its cgroup.
            let is_forgotten = self.kubelet_runs()
                && self
                    .host
                    .metadata(self.kubelet.pod_directory(&uid))?
                    .is_none()
                && census.layout.pod(&self.host, &uid).is_none()
                && seal::was_known_or_is_old(&self.host, &file, &uid)?;
            if is_forgotten {
                seal::clear(&self.host, &file, &uid)?;
            } else {
                kept.push(uid);
            }
        }
        Ok(kept)
    }
}

impl Repair<'_> {
    /// Takes one action, and notes where that leaves the order.
    fn take(&mut self, census: Result<&Census, &Error>, action: &Action) {
        if let Err(error) = census
            .map_err(Error::clone)
            .and_then(|census| self.act(census, action))
        {
            let kind = if matches!(error, Error::Timeout(_)) {
                FailureKind::Timeout
            } else {
                FailureKind::Other
            };
            self.state = OrderState::Failed(kind, error.to_string());
        }
    }

    fn act(&mut self, census: &Census, action: &Action) -> Result<()> {
        match action {
            Action::Thaw => self.block_and_thaw(census).map(drop),
            Action::Stop => self.stop(census),
            Action::EndShim => self.end_shim(census),
            Action::Unmount(which) => self.unmount(census, *which),
            Action::StopHolders(holders) => self.stop_holders(census, holders),
        }
    }

    /// The pod's processes in its cgroup, and those outside.
    fn processes(&self, census: &Census) -> Result<(Vec<Task>, Result<Vec<Escaped>>)> {
        let node = self.node;
        let pod = self.pod;
        let cgroup = census.layout.pod(&node.host, &pod.uid);
        let members = members::members(&node.host, pod, cgroup.as_ref(), &census.tasks)?;
        let escaped = node.escaped(
            census,
            pod,
            &node.ids(pod, &members, &self.listed),
            &members,
        );
        Ok((members, escaped))
    }

    /// Notes down the pod's processes, for the proof and for later runs. Returns those that may be signalled.
    fn remember(&self, census: &Census) -> Result<(Vec<Task>, Vec<Escaped>)> {
        let (members, escaped) = self.processes(census)?;
        // What cannot be read keeps the pod from being released, and need not keep it from being stopped.
        let mut escaped = escaped.unwrap_or_default();

        let all = members
            .iter()
            .chain(escaped.iter().map(|escaped| &escaped.task));
        let ids: BTreeSet<ProcessId> = all.map(|task| task.id).collect();
        if !ids.is_empty() {
            let host = &self.node.host;
            Notes::update(host, &self.pod.uid, |notes| {
                notes
                    .processes
                    .retain(|id| process::is_alive(host, *id).unwrap_or(true));
                notes.processes.extend(ids);
            })?;
        }

        escaped.retain(|escaped| !escaped.is_spared);
        Ok((members, escaped))
    }

    /// Blocking comes first, or the kubelet would start again whatever the thaw lets die.
    fn block_and_thaw(&mut self, census: &Census) -> Result<(Vec<Task>, Vec<Escaped>)> {
        let Node { host, kubelet, .. } = self.node;
        let pod = self.pod;
        let cgroup = census.layout.pod(host, &pod.uid);
        let (before, escaped) = self.remember(census)?;
        // The signs of a sandboxed runtime go with its processes, and the proof will need them.
        let ids = self.node.ids(pod, &before, &self.listed);
        if let Some(runtime) = self.node.opaque_runtime(&ids, &self.listed, &census.tasks) {
            Notes::update(host, &pod.uid, |notes| notes.opaque_runtime = Some(runtime))?;
        }
        if seal::block(
            host,
            kubelet,
            pod,
            !before.is_empty() || !escaped.is_empty(),
        )? {
            self.done.push("blocked the log directory".to_owned());
        }
        if cgroup.as_ref().map(PodCgroup::thaw).transpose()? == Some(true) {
            self.done.push("thawed the cgroup".to_owned());
        }
        Ok((
            members::members(host, pod, cgroup.as_ref(), &before)?,
            escaped,
        ))
    }

    fn stop(&mut self, census: &Census) -> Result<()> {
        let host = &self.node.host;
        let pod = self.pod;
        let (running, escaped) = self.block_and_thaw(census)?;
        let cgroup = census.layout.pod(host, &pod.uid);
        let grace = self.node.grace_seconds(pod, &running, &self.listed);
        let grace = Duration::from_secs(grace.unwrap_or(DEFAULT_GRACE_SECONDS));
        let sandboxes: Vec<&str> = self
            .listed
            .iter()
            .filter(|container| container.name.is_none())
            .map(|container| container.id.as_str())
            .collect();
        let workload = stop::workload(host, pod, &running, &escaped, &sandboxes);
        let shutdown = stop::ask_to_end(host, pod, &workload, grace, self.patience)?;
        self.done.extend(shutdown.describe(grace));
        if matches!(shutdown, Shutdown::Begun | Shutdown::Continues) {
            self.state = OrderState::InGrace;
            return Ok(());
        }

        // Only now: a shutdown that forks would have failed.
        if let Some(cgroup) = &cgroup {
            cgroup.block_forks()?;
        }
        match self.kill(cgroup.as_ref())? {
            0 => {}
            1 => self
                .done
                .push("killed the 1 process that was left".to_owned()),
            count => self
                .done
                .push(format!("killed the {count} processes that were left")),
        }
        // Last, so that a systemd that hangs costs the release and not the stop.
        cgroup.as_ref().map_or(Ok(()), PodCgroup::pin_block)
    }

    /// Kills what is left of the pod, and returns how many processes that was.
    fn kill(&self, cgroup: Option<&PodCgroup>) -> Result<usize> {
        let mut count = 0;
        // Nothing limits the forks of a process outside the cgroup, so the search is repeated until it finds none.
        for _ in 0..MOST_SEARCHES {
            let (members, escaped) = self.remember(&*self.census.fresh(&self.node.host)?)?;
            count += stop::kill(&self.node.host, self.pod, cgroup, &members, &escaped)?;
            if escaped.is_empty() {
                return Ok(count);
            }
        }
        Err(Error::Refused(
            "its processes outside its cgroup fork as fast as they are killed".to_owned(),
        ))
    }

    /// Taking a shim or a mount from a running workload ends it with no warning.
    fn check_stopped(&self, census: &Census) -> Result<()> {
        let (members, escaped) = self.processes(census)?;
        if let Some(task) = members.first() {
            return Err(Error::Refused(format!(
                "process {} ({}) of the pod still exists",
                task.id.pid, task.name
            )));
        }
        match escaped?.first() {
            Some(Escaped { task, .. }) => Err(Error::Refused(format!(
                "process {} ({}) of the pod still exists outside its cgroup; it may serve others, so end it yourself",
                task.id.pid, task.name
            ))),
            None => Ok(()),
        }
    }

    fn end_shim(&mut self, census: &Census) -> Result<()> {
        self.check_stopped(census)?;
        let host = &self.node.host;
        let ids = self.node.ids(self.pod, &[], &self.listed);
        for (_, shim) in runtime::shims(host, &census.tasks)
            .into_iter()
            .filter(|(id, _)| ids.contains(id))
        {
            let serves_another = |task: &Task| {
                task.parent == shim.id.pid && task.pod().is_some_and(|uid| uid != self.pod.uid)
            };
            if census.tasks.iter().any(serves_another) {
                return Err(Error::Refused(format!(
                    "shim {} also serves another pod",
                    shim.id.pid
                )));
            }
            if process::signal(host, shim.id, Signal::KILL)? {
                self.done.push(format!("ended shim {}", shim.id.pid));
            }
        }
        Ok(())
    }

    fn unmount(&mut self, census: &Census, which: MountSet) -> Result<()> {
        self.check_stopped(census)?;
        let node = self.node;
        let host = &self.node.host;
        let pod = self.pod;
        let ids = node.ids(pod, &[], &self.listed);
        let mut failed = BTreeSet::new();
        let mut errors = Vec::new();
        let mut staging = BTreeSet::new();
        let mut count = 0;
        let mut previous = None;
        let left = loop {
            let namespaces = namespaces::all(host, &census.tasks)?;
            let remembered = Notes::read(host, &pod.uid)?.volumes;
            let survey = node.survey(pod, &census.tasks, &namespaces, &remembered, &ids)?;
            if survey
                .volumes
                .iter()
                .any(|volume| !remembered.contains(volume))
            {
                Notes::update(host, &pod.uid, |notes| {
                    notes.volumes.extend(survey.volumes.iter().cloned())
                })?;
            }
            let is_chosen =
                |owned: &_| unmount::is_chosen(owned, which, node.foreign_mounts_block());
            let chosen: Vec<_> = survey.mounts.iter().copied().filter(is_chosen).collect();
            // The bound is for a kubelet that mounts as fast as we unmount.
            let Some((owned, job)) =
                unmount::next(&survey.mounts, &chosen, &failed).filter(|_| count < 10_000)
            else {
                break chosen.first().map(|owned| owned.mount.path.clone());
            };
            let is_repeat = previous.replace((owned.mount.id, job.clone()))
                == Some((owned.mount.id, job.clone()));
            match helper::run(owned.namespace.file().as_ref(), &job) {
                Ok(_) if matches!(job, Job::Isolate(_)) => {
                    drop(is_repeat && failed.insert(owned.mount.id))
                }
                Ok(_) => {
                    count += 1;
                    if owned.role == Role::Staging && owned.namespace.foreign.is_none() {
                        staging.insert(owned.mount.path.clone());
                        // A kubelet that is still running believes the volume to be staged, and would bind this empty
                        // directory into the next pod that uses it. Without the directory that mount fails instead.
                        let _ = std::fs::remove_dir(host.path(&owned.mount.path));
                    }
                }
                // The mount has left the table by now, but what it held in memory has not reached the disk.
                Err(error @ Error::Timeout(_)) => return Err(error),
                Err(error) => {
                    failed.insert(owned.mount.id);
                    errors.push(error);
                }
            }
        };
        if count > 0 {
            self.done.push(format!(
                "unmounted {count} {}",
                if count == 1 { "mount" } else { "mounts" }
            ));
        }
        if !staging.is_empty() && node.kubelet_runs() {
            self.done.push(
                "unstaged a volume behind the kubelet's back: if its next pod does not start on this node, restart the kubelet"
                    .to_owned(),
            );
        }
        let Some(path) = left else { return Ok(()) };
        let unreachable = || {
            Error::Refused(format!(
                "{} cannot be unmounted without touching another mount",
                path.display()
            ))
        };
        Err(errors.into_iter().next().unwrap_or_else(unreachable))
    }

    fn stop_holders(&mut self, census: &Census, asked: &[ProcessId]) -> Result<()> {
        self.check_stopped(census)?;
        let node = self.node;
        let host = &self.node.host;
        let namespaces = census.namespaces.as_deref().map_err(Error::clone)?;
        let remembered = Notes::read(host, &self.pod.uid)?.volumes;
        let survey = node.survey(
            self.pod,
            &census.tasks,
            namespaces,
            &remembered,
            &BTreeSet::new(),
        )?;
        let holders = OpenFiles::read(host, &census.tasks)?.holders(&survey.mounts);
        let holds = |task: &&Task| {
            asked.contains(&task.id)
                && holders
                    .values()
                    .flatten()
                    .any(|holder| holder.process == Some(task.id))
        };
        for task in census.tasks.iter().filter(holds) {
            if node.is_daemon(task) || task.pod().is_some_and(|uid| !is_api_uid(&uid)) {
                return Err(Error::Refused(format!(
                    "the holder is {}, which stop-holder does not end",
                    task.name
                )));
            }
            for signal in [Signal::TERM, Signal::KILL] {
                process::signal(host, task.id, signal)?;
                deadline::until(Duration::from_secs(10), || stop::all_gone(host, [task.id]))?;
            }
            self.done
                .push(format!("ended process {} ({})", task.id.pid, task.name));
        }
        Ok(())
    }
}
