//! One of the pod's volumes cannot be unmounted.

use unwedge_protocol::MountSet;
use unwedge_protocol::view::{Mount, Role};

use super::prelude::*;
use crate::facts::Pod;

pub(super) const RULE: Rule = Rule {
    page: Page {
        title: "A volume cannot be unmounted",
        what: "The containers have stopped, but a process on the node has something open in a volume, its CSI driver is \
               not on the node, or its server has gone.",
        signs: "`UnmountVolume.TearDown failed` or `error cleaning subPath mounts` in the kubelet's log, with the pod's UID \
                and not its name. There is no event, and the pod may display as `Error` or `Completed`.",
        fix: "`fix` detaches a busy memory volume. A persistent volume is never detached lazily: its holder has to let \
              go, or be ended with `--allow stop-holder`. With the driver missing, `fix` unmounts, proves and releases. \
              Never remove a pod's directory recursively while something is mounted in it: that deletes the volume's data.",
        forcing: "The volume stays mounted and attached, so the replacement fails with `Multi-Attach`, or writes beside \
                  the holder.",
    },
    signs: &[
        Sign::of("UnmountVolume.TearDown failed"),
        Sign::of("UnmountVolume.NewUnmounter failed"),
        Sign::of("UnmountVolume.UnmountDevice failed"),
        Sign::of("operationExecutor.UnmountVolume failed"),
        Sign::of("UnmapVolume").with(r"UnmapVolume\S* failed"),
        Sign::of("Unmounting arguments: ").with("/pods/"),
        Sign::of("NodeUnpublishVolume").with("(?i)fail|error|stale"),
        Sign::of("some volumes have not been cleaned up"),
        Sign::of("umount: ").with(r"umount: \S*/(?:pods|plugins)/\S+: (?:target|device) is busy"),
        Sign::of("error cleaning subPath mounts"),
        Sign::of("Unmounter.TearDownAt failed"),
        Sign::of("mounted volumes=").with(r"\bmounted volumes=\["),
    ],
    stages: &[Stage::Node],
    nature: Nature::IN_POD.innermost(90),
    judge,
    check: Check::OnNode(
        "findmnt -l | grep {uid}; journalctl -u kubelet | grep -i 'unmount.*failed' | tail",
    ),
};

fn judge(case: &Case<'_>) -> Option<Verdict> {
    let name = case.node_name();
    let sign = case.latest_sign(Cause::VolumeUnmountFailed);
    let lacks_driver = sign.is_some_and(|message| message.text.contains("registered CSI drivers"));
    let summary = match lacks_driver {
        true => format!(
            "A volume cannot be unmounted, because its CSI driver is not running on {name}."
        ),
        false => format!("The kubelet on {name} cannot unmount a volume."),
    };
    if case.pod_view().is_none() {
        return Some(
            case.verdict_from_sign(Cause::VolumeUnmountFailed, summary)?
                .remedies([case.release()]),
        );
    }
    let mounts: Vec<&Mount> = case
        .mounts()
        .filter(|mount| mount.foreign.is_none() && mount.role == Role::Volume)
        .collect();
    let held: Vec<&Mount> = mounts
        .iter()
        .copied()
        .filter(|mount| !mount.holders.is_empty())
        .collect();
    let holders = |mount: &Mount| {
        few(mount
            .holders
            .iter()
            .map(|holder| case.describe_holder(holder)))
    };
    let verdict = if !case.is_stopped() {
        return None;
    } else if let Some(dead) = mounts.iter().find(|mount| mount.dead) {
        let purpose = "bring the server back, or else give up the unwritten data";
        case.verdict(
            Proven,
            format!("A volume on {name} cannot be unmounted, because its server does not answer."),
        )
        .evidence([case.pod_evidence(format!(
            "{} ({} from {}) fails or hangs",
            dead.path, dead.fs_type, dead.source
        ))])
        .remedies([case.command_on_node(
            "force-unmount",
            purpose,
            format!("umount -f {}", quote(&dead.path)),
        )])
    } else if !held.is_empty() {
        let is_memory = held.iter().all(|mount| !mount.persistent);
        let detach = Remedy::unblock(
            "detach",
            "detach the memory volume; its holder runs on",
            [Action::Unmount(MountSet::Memory)],
        );
        case.verdict(
            Proven,
            format!("A process on {name} keeps one of the pod's volumes busy."),
        )
        .evidence(held.iter().map(|mount| {
            case.pod_evidence(format!(
                "{} has something open in {}",
                holders(mount),
                mount.path
            ))
        }))
        .remedies(
            is_memory
                .then(|| [detach, case.release()])
                .into_iter()
                .flatten(),
        )
        .remedies(case.stop_holders())
    } else if lacks_driver
        || (!mounts.is_empty() && (sign.is_some() || case.pod().is_some_and(Pod::is_terminal)))
    {
        let mounted = mounts
            .iter()
            .map(|mount| case.pod_evidence(format!("{} is still mounted", mount.path)));
        // An unmount that propagates to a busy copy fails too.
        let copies = case
            .mounts()
            .filter(|mount| mount.foreign.is_some() && !mount.holders.is_empty());
        let copies = copies.map(|mount| {
            case.pod_evidence(format!(
                "{} has something open in its copy, {}",
                holders(mount),
                mount.path
            ))
        });
        // The kubelet's next attempt can be two minutes away, and with the obstacle gone it would succeed.
        case.verdict(Likely, summary)
            .evidence(mounted)
            .evidence(copies)
            .remedies([Remedy::patience(), case.release()])
    } else {
        return None;
    };
    Some(verdict.evidence(case.sign_evidence(Cause::VolumeUnmountFailed)))
}
