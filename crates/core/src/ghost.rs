//! Telling a ghost from every other pod that the API does not list.
//!
//! The order of the reads matters. The node is listed first, then the API, consistently, and then
//! the node is looked at again. A pod that starts meanwhile is in the API's answer, and one that
//! ends meanwhile is not in the second look.

use std::collections::BTreeSet;

use unwedge_protocol::view::{NodeView, PodView};
use unwedge_protocol::{PodDirectory, is_api_uid};

use crate::facts::{Detail, Interest, NodeFacts, Object, Pod, Reference, Resource};
#[doc(hidden)]
pub use crate::released::ghost::*;

/// The pods of `node` that are ghosts if anything of them is left. `known` holds the UID of every
/// pod that the API bound to the node afterwards, and of every static pod that one of those
/// mirrors.
pub fn suspects(node: &str, directories: &[PodDirectory], known: &BTreeSet<String>) -> Vec<Object> {
    let suspect = |directory: &PodDirectory| {
        let (namespace, name) = directory.name.clone()?;
        // A static pod's manifest may bring a UID of the API's form, and its mirror may be missing.
        // But the kubelet always adds the node's name to a static pod's. See `generatePodName` in
        // <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/config/common.go>.
        let is_from_api = directory
            .from_api
            .unwrap_or_else(|| !name.ends_with(&format!("-{}", node.to_lowercase())));
        (is_from_api && is_api_uid(&directory.uid) && !known.contains(&directory.uid)).then(|| {
            Object {
                id: Reference {
                    kind: "Pod".to_owned(),
                    namespace: Some(namespace),
                    name,
                    uid: directory.uid.clone(),
                },
                resource: Resource::pods(),
                interest: Interest::Selected,
                detail: Detail::Pod(Box::new(Pod {
                    node: Some(node.to_owned()),
                    ghost: true,
                    ..Pod::default()
                })),
                ..Object::default()
            }
        })
    };
    directories.iter().filter_map(suspect).collect()
}

/// A machine that has joined another cluster may have kept this one's certificate.
pub fn may_serve_another_cluster(node: &NodeFacts, view: &NodeView, now: jiff::Timestamp) -> bool {
    let is_same_boot = node
        .record
        .as_ref()
        .is_none_or(|record| record.boot_id == view.boot_id);
    node.is_silent(now) && !is_same_boot && view.kubelet_running.known() != Some(&false)
}

/// Whether enough of a suspect is left to call it a ghost.
pub fn has_leftovers(view: &PodView) -> bool {
    // A kubelet that has not heard of a release mounts the pod's token again and again. Under a
    // seal that is harmless.
    let is_sealed = view.log_blocked.known() == Some(&true);
    view.processes.seen().next().is_some()
        || view
            .mounts
            .seen()
            .any(|mount| mount.persistent || (mount.foreign.is_none() && !is_sealed))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0a1b2c3d-0000-4000-8000-123456789abc";

    fn is_suspect(uid: &str, name: &str, from_api: Option<bool>, known: &[&str]) -> bool {
        let directory = PodDirectory {
            uid: uid.to_owned(),
            name: Some(("shop".to_owned(), name.to_owned())),
            from_api,
        };
        !suspects(
            "node-a",
            &[directory],
            &known.iter().map(ToString::to_string).collect(),
        )
        .is_empty()
    }

    #[test]
    fn only_a_pod_that_the_api_has_lost_is_a_suspect() {
        assert!(is_suspect(UID, "db-0", None, &[]));
        assert!(is_suspect(UID, "job-node-a", Some(true), &[]));
        assert!(!is_suspect(UID, "db-0", Some(true), &[UID]));
    }

    #[test]
    fn a_static_pod_is_never_a_suspect() {
        assert!(!is_suspect(&UID.replace('-', ""), "etcd", None, &[]));
        assert!(!is_suspect(UID, "etcd-node-a", None, &[]));
        assert!(!is_suspect(UID, "etcd", Some(false), &[]));
    }
}
