//! The runtime, or the pod's shim, accepts calls and never answers.

use unwedge_protocol::view::Health;

use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    page: Page {
        title: "The runtime or the pod's shim does not answer",
        what: "The call to stop the container is accepted and never returns. Either the daemon hangs, which affects every \
               pod, or the shim that looks after this one does.",
        signs: "`DeadlineExceeded` or `Canceled` from `StopContainer` or `StopPodSandbox`, or `PLEG is not healthy`. A frozen cgroup, \
                an unkillable process and a lost container give the same error, and only the node tells them apart.",
        fix: "For a hung shim, `fix` stops the pod and then ends the shim, and the kubelet finishes. For a hung daemon \
              it stops, proves and releases the pod, unless `--allow restart-runtime` is given.",
        forcing: "The workload may still be running, and its shim, mounts and address leak.",
    },
    signs: &[
        Sign::of("DeadlineExceeded").with(STOP),
        Sign::of("deadline exceeded").with(STOP),
        Sign::of("waiting for container").with("to be killed: .*(?:context canceled|deadline)"),
        Sign::of("ttrpc: closed").with(STOP),
        Sign::of("trying direct SIGKILL"),
        Sign::of("failed to handle container TaskExit event"),
        Sign::of("did not receive an exit event"),
        Sign::of("pleg was last seen active"),
    ],
    stages: &[Stage::Node],
    nature: Nature::IN_POD,
    judge,
    check: Check::OnNode(
        "crictl --timeout 5s ps; ps -eo pid,stat,wchan:32,comm | grep -e shim -e conmon",
    ),
};

const STOP: &str = r"(?i)Kill(?:Container|PodSandbox)|Stop(?:Container|PodSandbox)|stopping the (?:container|pod)|(?:stop|kill) (?:container|sandbox)|error killing pod|termination failed";

fn judge(case: &Case<'_>) -> Option<Verdict> {
    let name = case.node_name();
    let whole = format!("The container runtime on {name} accepts calls and does not answer them.");
    let without_daemon = [case.restart(Daemon::Runtime), case.release()];
    let Some(node) = case.node_view() else {
        let record = case.node()?.record.as_ref()?;
        let is_hung = record.ready == "False"
            && Cause::signalled_by(&record.ready_message) == Some(Cause::RuntimeUnresponsive);
        let verdict = case
            .verdict(Likely, whole)
            .since(record.ready_since)
            .evidence([case.node_evidence(&record.ready_message)]);
        return is_hung.then(|| verdict.remedies(without_daemon));
    };
    let view = case.pod_view()?;
    let verdict = if node.runtime.health == Health::Unresponsive {
        case.verdict(Proven, whole)
            .evidence([case.node_evidence(format!("{} let a call time out", node.runtime.socket))])
            .leaving(format!(
                "the container runtime on {name} still hangs; restart it there with: systemctl restart {}",
                node.runtime.service
            ))
    } else {
        let (confidence, evidence) = match view.shims.iter().find(|shim| shim.hung) {
            Some(shim) => (
                Proven,
                case.pod_evidence(format!("its shim, {}, does not answer", shim.process)),
            ),
            None => (
                Likely,
                case.sign_evidence(Cause::RuntimeUnresponsive)
                    .filter(|_| view.containers.seen().any(|container| container.running))?,
            ),
        };
        case.verdict(
            confidence,
            format!("The shim that looks after the pod on {name} does not answer."),
        )
        .evidence([evidence])
        .remedies([Remedy::unblock(
            "end-shim",
            "stop the pod, then end its shim",
            [Action::Stop, Action::EndShim],
        )])
    };
    Some(
        verdict
            .evidence(case.process_evidence())
            .remedies(without_daemon),
    )
}
