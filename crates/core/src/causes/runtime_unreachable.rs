//! The container runtime is down.

use unwedge_protocol::view::Health;

use super::prelude::*;

pub(super) const RULE: Rule = Rule {
    page: Page {
        title: "The container runtime is down",
        what: "Every call from the kubelet fails at once, so no pod on the node can be stopped. Containers do not \
               depend on the daemon, and keep running.",
        signs: "`code = Unavailable` with `connection refused` or `no such file or directory` on the runtime's own \
                socket; `container runtime is down`; from dockerd, `grpc: the connection is unavailable`.",
        fix: "Read the runtime's log, correct its configuration and start it; `--allow restart-runtime` does the last. \
              Otherwise `fix` stops the pods without the runtime, unmounts their volumes, proves that they are dead and \
              releases them.",
        forcing: "The containers keep running, and nothing shows them.",
    },
    signs: &[
        Sign::of("grpc: the connection is unavailable"),
        Sign::of("Cannot connect to the Docker daemon"),
        Sign::of("container runtime is down"),
        Sign::of(".sock: connect: ").with(
            r"(?:containerd|crio|dockershim|cri-dockerd|docker)\.sock: connect: (?:connection refused|no such file)",
        ),
        Sign::of("code = Unavailable").with(r"Kill(?:Container|PodSandbox)Error|Stop(?:Container|PodSandbox)"),
    ],
    stages: &[Stage::Node],
    nature: Nature::NODE_WIDE,
    judge,
    check: Check::OnNode("crictl version; journalctl -n 50 -u containerd -u crio -u docker"),
};

fn judge(case: &Case<'_>) -> Option<Verdict> {
    let name = case.node_name();
    let summary =
        format!("The container runtime on {name} is down, so the kubelet cannot stop its pods.");
    let record = case
        .node()
        .and_then(|node| node.record.as_ref())
        .filter(|record| record.ready == "False");
    let first_sign = || {
        case.signs_on_node(Cause::RuntimeUnreachable)
            .filter_map(|(_, message)| message.first)
            .min()
    };
    let verdict = if let Some(view) = case.node_view() {
        let runtime = &view.runtime;
        let Health::Unreachable(error) = &runtime.health else {
            return None;
        };
        case.verdict(Proven, summary)
            .since(runtime.failing_since.or_else(first_sign).or(record.and_then(|record| record.ready_since)))
            .evidence([case.node_evidence(format!("{}: {error}", runtime.socket))])
            .evidence(
                view.full_disks
                    .iter()
                    .map(|directory| case.node_evidence(format!("the filesystem of {directory} is full"))),
            )
            .evidence(case.process_evidence())
            .leaving(format!(
                "the container runtime on {name} is still down; start it there with: systemctl start {}",
                runtime.service
            ))
    } else if let Some(record) = record.filter(|record| {
        Cause::signalled_by(&record.ready_message) == Some(Cause::RuntimeUnreachable)
    }) {
        case.verdict(Likely, summary)
            .since(first_sign().or(record.ready_since))
            .evidence([case.node_evidence(&record.ready_message)])
    } else {
        // One pod's error speaks for all on its node, unless this one has an error of its own.
        let (object, message) = case
            .signs_on_node(Cause::RuntimeUnreachable)
            .min_by_key(|(other, _)| other.id != case.object.id)?;
        if object.id != case.object.id
            && case
                .object
                .messages
                .iter()
                .any(|message| !message.unlinked && message.sign.is_some_and(Cause::is_on_node))
        {
            return None;
        }
        case.verdict(Likely, summary)
            .since(first_sign())
            .evidence([Case { object, ..*case }.message_evidence(message)])
    };
    Some(verdict.remedies([case.restart(Daemon::Runtime), case.release()]))
}
