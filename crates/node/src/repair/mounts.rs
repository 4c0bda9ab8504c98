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
use crate::host::{Error, Host, Result};
use crate::mounts::{Owned, Survey};
use crate::namespaces::Namespace;
use crate::process::{self, Task};
use crate::seal::Notes;
use crate::{deadline, namespaces, stop, unmount};

/// The bound is for a kubelet that mounts as fast as we unmount.
const MOST_UNMOUNTS: usize = 10_000;

/// How far the unmounts of one pod have got.
#[derive(Default)]
struct Unmounting {
    count: usize,
    has_unstaged: bool,
    /// The ids of the mounts that are not tried again.
    failed: BTreeSet<u64>,
    first_error: Option<Error>,
    /// The last job, and the id of the mount that it was for.
    last: Option<(u64, Job)>,
}

impl Unmounting {
    /// Fails only if no other mount may be tried either.
    fn carry_out(&mut self, host: &Host, owned: Owned<'_>, job: Job) -> Result<()> {
        let id = owned.mount.id;
        match helper::run(owned.namespace.file().as_ref(), &job) {
            // The mount has left the table by now, but what it held in memory has not reached the
            // disk.
            Err(error @ Error::Timeout(_)) => return Err(error),
            Err(error) => {
                self.failed.insert(id);
                self.first_error.get_or_insert(error);
            }
            // An isolation that is needed twice has had no effect.
            Ok(_) if matches!(job, Job::Isolate(_)) => {
                if self.last == Some((id, job.clone())) {
                    self.failed.insert(id);
                }
            }
            Ok(_) => self.note_unmounted(host, owned),
        }
        self.last = Some((id, job));
        Ok(())
    }

    fn note_unmounted(&mut self, host: &Host, owned: Owned<'_>) {
        self.count += 1;
        if owned.role == Role::Staging && owned.namespace.foreign.is_none() {
            self.has_unstaged = true;
            // A kubelet that is still running believes the volume to be staged, and would bind this
            // empty directory into the next pod that uses it. Without the directory that mount
            // fails instead.
            let _ = std::fs::remove_dir(host.path(&owned.mount.path));
        }
    }
}

impl Repair<'_> {
    /// Safety rule 7: unmounts one mount at a time, and reads the tables anew after each.
    pub(super) fn unmount(&mut self, census: &Census, set: MountSet) -> Result<()> {
        self.check_stopped(census)?;
        let ids = self.node.ids(self.pod, &[], &self.listed);
        let foreign_mounts_block = self.node.foreign_mounts_block();

        let mut run = Unmounting::default();
        let left = loop {
            let namespaces = namespaces::all(&self.node.host, &census.tasks)?;
            let survey = self.survey_and_remember(census, &namespaces, &ids)?;
            let is_chosen =
                |owned: &Owned<'_>| unmount::is_chosen(owned, set, foreign_mounts_block);
            let chosen: Vec<_> = survey.mounts.iter().copied().filter(is_chosen).collect();

            match unmount::next(&survey.mounts, &chosen, &run.failed) {
                Some((owned, job)) if run.count < MOST_UNMOUNTS => {
                    run.carry_out(&self.node.host, owned, job)?;
                }
                _ => break chosen.first().map(|owned| owned.mount.path.clone()),
            }
        };

        match run.count {
            0 => {}
            1 => self.done.push("unmounted 1 mount".to_owned()),
            count => self.done.push(format!("unmounted {count} mounts")),
        }
        if run.has_unstaged && self.node.kubelet_runs() {
            let warning = "unstaged a volume behind the kubelet's back: if its next pod does not \
                           start on this node, restart the kubelet";
            self.done.push(warning.to_owned());
        }

        let Some(path) = left else { return Ok(()) };
        let path = path.display();
        let entangled = format!("{path} cannot be unmounted without touching another mount");
        Err(run.first_error.unwrap_or(Error::Refused(entangled)))
    }

    /// Finds the pod's mounts, and notes its volumes down while those still show them.
    fn survey_and_remember<'a>(
        &self,
        census: &Census,
        namespaces: &'a [Namespace],
        ids: &BTreeSet<String>,
    ) -> Result<Survey<'a>> {
        let Self { node, pod, .. } = self;
        let remembered = Notes::read(&node.host, &pod.uid)?.volumes;
        let survey = node.survey(pod, &census.tasks, namespaces, &remembered, ids)?;

        if survey
            .volumes
            .iter()
            .any(|volume| !remembered.contains(volume))
        {
            let volumes = survey.volumes.iter().cloned();
            Notes::update(&node.host, &pod.uid, |notes| notes.volumes.extend(volumes))?;
        }
        Ok(survey)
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
