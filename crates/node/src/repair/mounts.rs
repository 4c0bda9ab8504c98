//! Freeing a stopped pod's volumes.

use std::collections::BTreeSet;
use std::time::Duration;

use rustix::process::Signal;
use unwedge_protocol::view::{ProcessId, Role};
use unwedge_protocol::{MountSet, is_api_uid};

use super::Repair;
use crate::census::Census;
use crate::helper::{self, Job};
use crate::holders::OpenFiles;
use crate::host::{Error, Result};
use crate::process::{self, Task};
use crate::seal::Notes;
use crate::{deadline, namespaces, stop, unmount};

impl Repair<'_> {
    pub(super) fn unmount(&mut self, census: &Census, which: MountSet) -> Result<()> {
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

    pub(super) fn stop_holders(&mut self, census: &Census, asked: &[ProcessId]) -> Result<()> {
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
