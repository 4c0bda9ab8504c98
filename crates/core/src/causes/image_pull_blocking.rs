//! The pod's worker is inside an image pull.

use super::prelude::*;
use crate::facts::{Message, State};

pub(super) const RULE: Rule = Rule {
    page: Page {
        title: "The kubelet is still pulling the pod's image",
        what: "The kubelet looks at a pod's deletion only between two steps of starting it, and a deletion does not \
               cancel a pull. Pulls usually take turns, so the one that hangs may be another pod's.",
        signs: "A `Pulling` event with no `Pulled` or `Failed` after it, a container that is waiting, and no error \
                anywhere. `ImagePullBackOff` is weak evidence: it may hide a new attempt that hangs.",
        fix: "`fix` stops, proves and releases the pod, which then cannot start when the pull returns. The node's other \
              pulls stay blocked until the registry answers or the kubelet restarts; `--allow restart-kubelet` ends both.",
        forcing: "If the pull returns, the container may start for a moment although its pod is gone.",
    },
    signs: &[],
    stages: &[Stage::Node],
    nature: Nature::IN_POD.passing(),
    judge,
    check: Check::OnNode(
        "crictl pods --name {name}; journalctl -u containerd -u crio | grep -i 'pull.*image' | tail",
    ),
};

/// Whether a container that waits for this reason may be inside a pull.
pub(super) fn may_pull(reason: &str) -> bool {
    [
        "ContainerCreating",
        "PodInitializing",
        "ErrImagePull",
        "ImagePullBackOff",
    ]
    .contains(&reason)
}

fn judge(case: &Case<'_>) -> Option<Verdict> {
    // A kubelet that has begun to stop the pod is past the pull.
    let began = case.object.deletion.map(crate::facts::Deletion::began);
    let is_killing = case
        .events("FailedKillPod")
        .chain(case.events("Killing"))
        .any(|event| event.last.is_none() || event.last >= began);
    let pod = case.pod().filter(|pod| !pod.is_terminal() && !is_killing)?;
    let is_open = |pull: &&Message| {
        let image = pull
            .text
            .split('"')
            .nth(1)
            .unwrap_or_default()
            .trim_end_matches('\\');
        !case
            .events("Pulled")
            .chain(case.events("Failed"))
            .any(|end| end.text.contains(image) && end.last >= pull.last)
    };
    let has_started = !pod.containers.is_empty()
        && pod
            .containers
            .iter()
            .all(|container| container.state == State::Running);
    let pull = case
        .events("Pulling")
        .find(is_open)
        .filter(|_| !has_started);
    let sandbox = case.pod_view().and_then(|view| {
        view.containers
            .seen()
            .find(|container| container.name.is_none() && container.running)
    });
    let waiting = pod
        .containers
        .iter()
        .find(|container| matches!(&container.state, State::Waiting(reason) if may_pull(reason)));
    // Events expire within hours. A sandbox that is up with its container missing then tells the same story.
    let in_sandbox = sandbox.zip(waiting).map(|(sandbox, container)| {
        case.pod_evidence(format!(
            "sandbox {} is up, but has no container from {}",
            crate::text::short_id(&sandbox.id),
            container.image
        ))
    });
    if pull.is_none() && in_sandbox.is_none() {
        return None;
    }
    let name = case.node_name();
    let verdict = case
        .verdict(
            Likely,
            format!("The kubelet on {name} waits for an image pull, and will not see the deletion until it returns."),
        )
        .since(pull.and_then(|pull| pull.last))
        .evidence(pull.map(|pull| case.message_evidence(pull)))
        .evidence(in_sandbox)
        .remedies([case.restart(Daemon::Kubelet), case.release()]);
    Some(verdict.leaving(format!(
        "image pulls on {name} stay blocked until the registry answers; restart-kubelet ends that, as does, on the node: systemctl restart kubelet"
    )))
}
