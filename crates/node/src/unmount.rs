//! Safety rule 7: the order and manner in which a pod's mounts go. Pure: it only chooses the next
//! job.

use std::collections::BTreeSet;

use unwedge_protocol::MountSet;
use unwedge_protocol::view::Role;

use crate::helper::Job;
use crate::mounts::Owned;

/// Whether a mount is among those that were asked for.
pub(crate) fn is_chosen(owned: &Owned<'_>, set: MountSet, foreign_mounts_block: bool) -> bool {
    let is_copy = owned.namespace.foreign.is_some();
    // A copy of a memory volume harms nobody on a modern kernel, and goes when its mount point is
    // removed.
    let matters = !is_copy || owned.persistent || foreign_mounts_block;
    match set {
        _ if owned.role == Role::Bystander => false,
        MountSet::All => matters,
        MountSet::Leaked => {
            (owned.role == Role::Stray && matters)
                || (is_copy && foreign_mounts_block && owned.role != Role::Staging)
        }
        MountSet::Memory => owned.role == Role::Volume && !owned.persistent && !is_copy,
    }
}

/// The next job and the mount that it is for, or `None` if all of `chosen` that is left has
/// `failed` or waits for one that has. The tables are read anew after each job, because one unmount
/// can take many copies with it.
pub(crate) fn next<'a>(
    all: &[Owned<'a>],
    chosen: &[Owned<'a>],
    failed: &BTreeSet<u64>,
) -> Option<(Owned<'a>, Job)> {
    let mut leaves: Vec<&Owned<'a>> = chosen
        .iter()
        .filter(|owned| {
            !failed.contains(&owned.mount.id)
                && owned.namespace.table.children(owned.mount).next().is_none()
        })
        .filter(|owned| owned.namespace.table.is_visible(owned.mount))
        .collect();

    // The pod's own mounts come before staging, and originals before the copies that would go with
    // them.
    leaves.sort_by_key(|owned| {
        (
            owned.role == Role::Staging,
            owned.namespace.foreign.is_some(),
        )
    });
    leaves
        .into_iter()
        .find_map(|leaf| Some((*leaf, job_for(all, leaf)?)))
}

fn job_for(all: &[Owned<'_>], leaf: &Owned<'_>) -> Option<Job> {
    let is_ours = |id: u64| {
        all.iter()
            .any(|other| other.mount.id == id && other.role != Role::Bystander)
    };
    let table = &leaf.namespace.table;
    // An unmount reaches the same spot in every peer of the parent. If the parent is the disk that
    // the pod's directory is on, those are copies of this very mount. If it is a bind of some host
    // directory, one is the host's own.
    if let Some(parent) = table
        .parent(leaf.mount)
        .filter(|parent| is_ours(parent.id) && parent.shared.is_some())
    {
        if table.is_visible(parent) {
            return Some(Job::Isolate(parent.path.clone()));
        }
        // The leaf covers its parent, which therefore cannot be named. It may go only if no peer is
        // a stranger.
        if table
            .entries()
            .any(|peer| peer.shared == parent.shared && !is_ours(peer.id))
        {
            return None;
        }
    }

    let path = leaf.mount.path.clone();
    Some(if leaf.persistent {
        Job::Unmount(path)
    } else {
        Job::Detach(path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mountinfo::Table;
    use crate::namespaces::Namespace;

    const ROOT: &str = "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n";

    /// The first job for a table whose mounts below `/pod` are the pod's, and whose others are of
    /// its volume.
    fn first_job(lines: &str) -> Option<Job> {
        let table = Table::parse(format!("{ROOT}{lines}").as_bytes()).unwrap();
        let namespace = Namespace {
            id: "mnt:[1]".into(),
            foreign: None,
            table,
        };

        let own = |mount| Owned {
            namespace: &namespace,
            mount,
            role: if mount.path.starts_with("/pod") {
                Role::Volume
            } else {
                Role::Bystander
            },
            persistent: mount.fs_type != "tmpfs",
        };
        let all: Vec<_> = namespace.table.entries().skip(1).map(own).collect();
        let chosen: Vec<_> = all
            .iter()
            .copied()
            .filter(|owned| is_chosen(owned, MountSet::All, false))
            .collect();
        next(&all, &chosen, &BTreeSet::new()).map(|(_, job)| job)
    }

    #[test]
    fn only_a_memory_volume_may_go_lazily() {
        assert_eq!(
            first_job("2 1 7:0 / /pod/v rw - ext4 /dev/loop0 rw"),
            Some(Job::Unmount("/pod/v".into()))
        );
        assert_eq!(
            first_job("2 1 0:9 / /pod/v rw - tmpfs tmpfs rw"),
            Some(Job::Detach("/pod/v".into()))
        );
    }

    #[test]
    fn a_bystanders_mount_is_never_chosen() {
        assert_eq!(
            first_job("2 1 7:0 / /mnt/peek rw - ext4 /dev/loop0 rw"),
            None
        );
    }

    #[test]
    fn a_bind_is_isolated_before_anything_below_it_goes() {
        let lines = "2 1 8:1 /data /pod/sub rw shared:1 - ext4 /dev/sda1 rw\n3 2 0:9 / /pod/sub/x \
                     rw - tmpfs tmpfs rw";
        assert_eq!(first_job(lines), Some(Job::Isolate("/pod/sub".into())));
        assert_eq!(
            first_job(&lines.replace(" shared:1", "")),
            Some(Job::Detach("/pod/sub/x".into()))
        );
    }

    #[test]
    fn a_mount_on_top_of_a_shared_bind_stays() {
        let lines = "2 1 8:1 /data /pod/sub rw shared:1 - ext4 /dev/sda1 rw\n3 2 0:9 / /pod/sub \
                     rw - tmpfs tmpfs rw";
        assert_eq!(first_job(lines), None);
    }
}
