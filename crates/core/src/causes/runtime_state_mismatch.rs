//! The runtime's records disagree with what runs.

use super::prelude::*;
use crate::text::short_id;

pub(super) const RULE: Rule = Rule {
    page: Page {
        title: "The runtime has lost track of a container",
        what: "One layer of the runtime lists the container as running, and the layer below it does not know it. Every \
               attempt to stop it fails, whether or not its processes still exist.",
        signs: "A kill or a stop that keeps ending in `container not found`, `does not exist` or `no such process`; \
                newer runtimes say only `DeadlineExceeded`. `not found` from a status call just after a removal is normal.",
        fix: "`fix` stops the processes itself, which usually lets the kubelet finish, and otherwise proves and releases \
              the pod. A restart of the runtime makes it read its state anew.",
        forcing: "The processes may still be running, and the runtime goes on retrying.",
    },
    signs: &[
        Sign::of("container not found").with(KILL),
        Sign::of("does not exist").with(r"(?i)(?:fail\w* to|cannot|after) (?:kill|stop).*container.* does not exist"),
        Sign::of("no such process").with(KILL),
        Sign::of("process already finished").with(KILL),
        Sign::of("task must be stopped before deletion"),
        Sign::of("container not running").with(KILL),
        Sign::of("not found").with(r"(?i)(?:fail\w* to|cannot) (?:kill|stop).*(?:no running task found|task \S+ not found|process \S+ not found)"),
    ],
    stages: &[Stage::Node],
    nature: Nature::IN_POD,
    judge,
    check: Check::OnNode("crictl ps --label io.kubernetes.pod.name={name}; runc --root /run/containerd/runc/k8s.io list"),
};

const KILL: &str = r"(?i)(?:cannot|could not|fail\w* to|unable to) (?:kill|stop)|kill failed|KillContainerError|after kill";

fn judge(case: &Case<'_>) -> Option<Verdict> {
    let summary = format!(
        "The runtime on {} has lost track of a container, so it cannot stop it.",
        case.node_name()
    );
    let remedies = [
        Remedy::stop(),
        case.restart(Daemon::Runtime),
        case.release(),
    ];
    let Some(view) = case.pod_view() else {
        return Some(
            case.verdict_from_sign(Cause::RuntimeStateMismatch, summary)?
                .remedies(remedies),
        );
    };
    let running = || {
        view.containers
            .seen()
            .filter(|container| container.running && container.name.is_some())
    };
    let (confidence, evidence) = if let Some((id, lost)) =
        running().find_map(|container| Some((&container.id, container.lost_state.as_ref()?)))
    {
        (
            Proven,
            case.pod_evidence(format!(
                "container {} is listed as running, but its state in {lost} is gone",
                short_id(id)
            )),
        )
    } else if view.shims.iter().any(|shim| shim.hung) {
        return None;
    } else {
        let processes = view.processes.known()?;
        let is_empty = |id: &String| {
            processes
                .iter()
                .all(|process| process.container.as_ref().is_some_and(|other| other != id))
        };
        match running().find(|container| is_empty(&container.id)) {
            Some(container) => (
                Likely,
                case.pod_evidence(format!(
                    "container {} is listed as running, but has no process",
                    short_id(&container.id)
                )),
            ),
            None => (
                Likely,
                case.sign_evidence(Cause::RuntimeStateMismatch)
                    .filter(|_| running().next().is_some())?,
            ),
        }
    };
    Some(
        case.verdict(confidence, summary)
            .evidence([evidence])
            .evidence(case.process_evidence())
            .remedies(remedies),
    )
}
