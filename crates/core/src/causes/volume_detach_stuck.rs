//! A volume stays attached to a node.

use super::prelude::*;
use crate::facts::Detail;

pub(super) const RULE: Rule = Rule {
    page: Page {
        title: "A volume is still attached to the node",
        what: "The pods have gone, but the CSI driver has not detached the volume, and the deletion of its attachment, \
               its PersistentVolume or its machine waits for that.",
        signs: "A VolumeAttachment that is being deleted, often with `status.detachError`, or a controller that keeps \
                `Waiting for node volumes to be detached`.",
        fix: "Mend the CSI controller, or detach the disk at the provider. Once you have, `--allow remove-finalizer=NAME` \
              removes the attachment.",
        forcing: "Kubernetes forgets a disk that is still attached. Detaching one that is still mounted can corrupt it.",
    },
    signs: &[
        Sign::of("volumes to be detached"),
        Sign::of("DetachVolume.Detach failed"),
        Sign::of("failed to detach: ").with("Error processing"),
        Sign::of("AwaitingVolumeDetachment"),
        Sign::of("is still attached to node"),
        Sign::of("ControllerUnpublishVolume").with("(?i)fail|error"),
    ],
    stages: &[Stage::Api],
    nature: Nature::IN_API,
    judge,
    check: Check::Kubectl("kubectl get volumeattachments"),
};

fn judge(case: &Case<'_>) -> Option<Verdict> {
    let attachments = || case.live_blockers().chain([case.object]);
    let attached = attachments()
        .filter(|_| !case.is_waiting)
        .find_map(|object| match &object.detail {
            Detail::Attachment {
                node,
                volume,
                driver,
            } if !node.is_empty() => Some((object, node, volume, driver)),
            _ => None,
        });
    let Some((attachment, node, volume, driver)) = attached else {
        let verdict = case.verdict_from_sign(
            Cause::VolumeDetachStuck,
            "The deletion waits for a volume that is still attached to the node.",
        )?;
        return Some(Verdict {
            node: case.object.node().map(str::to_owned),
            ..verdict
        });
    };
    let is_own = attachment.id == case.object.id;
    let verdict = case
        .verdict(
            if attachment.messages.is_empty() {
                Likely
            } else {
                Proven
            },
            format!("The CSI driver {driver} has not detached a volume from {node}."),
        )
        .evidence([Evidence::new(
            attachment.id.to_string(),
            format!("attaches {volume} to {node}"),
        )])
        .evidence(
            attachment
                .messages
                .iter()
                .map(|message| case.message_evidence(message)),
        )
        .remedies(
            case.object
                .finalizers
                .iter()
                .filter(|_| is_own)
                .map(|finalizer| super::finalizer_pending::removal(case, finalizer)),
        );
    Some(Verdict {
        node: Some(node.clone()),
        ..verdict
    })
}
