//! What may be the cause, when no rule can settle it.

use super::prelude::*;
use crate::facts::{Object, Pod, State};

/// More guesses than this help nobody.
const MOST: usize = 4;

/// The causes that all show as the same `DeadlineExceeded`.
const TIMEOUTS: [Cause; MOST] = [
    Cause::RuntimeUnresponsive,
    Cause::RuntimeStateMismatch,
    Cause::ProcessUnkillable,
    Cause::CgroupFrozen,
];

pub(super) fn guess(case: &Case<'_>) -> Vec<Verdict> {
    let nearby = case
        .object
        .messages
        .iter()
        .filter(|message| message.unlinked);
    let mut causes: Vec<Cause> = nearby.clone().filter_map(|message| message.sign).collect();
    causes.retain(|cause| cause.rule().stages.contains(&case.stage()));
    causes.sort();
    causes.dedup();
    // A timeout says less than any other sign does.
    let timeout = case
        .latest_sign(Cause::RuntimeUnresponsive)
        .filter(|_| case.stage() == Stage::Node);
    if causes == [Cause::RuntimeUnresponsive] || (causes.is_empty() && timeout.is_some()) {
        causes = TIMEOUTS.into();
    } else if let (true, Some(pod), Stage::Node) = (causes.is_empty(), case.pod(), case.stage()) {
        causes = from_status(case, pod);
    } else if timeout.is_some() && !causes.contains(&Cause::RuntimeUnresponsive) {
        causes.push(Cause::RuntimeUnresponsive);
    } else if causes.is_empty() && case.facts.is_from_files && case.stage() == Stage::Api {
        causes = from_kind(case);
    }
    let verdict = |cause: Cause| {
        let mut signs = nearby.clone().filter(|message| {
            message.sign == Some(cause) || message.sign == Some(Cause::RuntimeUnresponsive)
        });
        let evidence = signs.next().or(timeout).map_or_else(
            || case.api_evidence(status(case)),
            |message| case.message_evidence(message),
        );
        let verdict = case
            .verdict(Possible, format!("{}.", cause.page().title))
            .evidence([evidence]);
        Verdict {
            cause,
            ..verdict.remedies([check(cause, case)])
        }
    };
    causes.into_iter().take(MOST).map(verdict).collect()
}

/// The candidates that a verdict for `cause` does not rule out.
pub(super) fn lookalikes(cause: Cause, case: &Case<'_>) -> Vec<Verdict> {
    // A finalizer that is still there is also what a webhook that refuses its removal looks like.
    if cause != Cause::FinalizerPending || case.object.is("Namespace") {
        return Vec::new();
    }
    let mut candidates = guess(case);
    candidates.retain(|verdict| verdict.cause == Cause::WebhookBlocking);
    candidates
}

/// A table shows that something is terminating, and nothing of why.
fn from_kind(case: &Case<'_>) -> Vec<Cause> {
    match case.object.id.kind.as_str() {
        "Namespace" => vec![
            Cause::ApiserviceUnavailable,
            Cause::FinalizerPending,
            Cause::WebhookBlocking,
        ],
        "PersistentVolume" => vec![
            Cause::PvcInUse,
            Cause::VolumeDetachStuck,
            Cause::FinalizerPending,
        ],
        "PersistentVolumeClaim" => vec![Cause::PvcInUse, Cause::FinalizerPending],
        _ => Vec::new(),
    }
}

/// The kubelet reports the last phase after the containers and the network have gone, and before the volumes.
fn from_status(case: &Case<'_>, pod: &Pod) -> Vec<Cause> {
    // Neither a table nor `describe` shows a pod's finalizers.
    let may_have_finalizer = !case.object.finalizers.is_empty()
        || (case.facts.is_from_files && case.object.id.uid.is_empty());
    let finalizer = may_have_finalizer.then_some(Cause::FinalizerPending);
    let mut causes = if finalizer.is_some() && case.object.deletion.is_some_and(|deletion| deletion.grace_seconds == 0)
    {
        vec![Cause::FinalizerPending]
    } else if pod.is_terminal() {
        let has_webhook = case.webhooks("DELETE").next().is_some();
        [Cause::VolumeUnmountFailed, Cause::MountLeaked]
            .into_iter()
            .chain(has_webhook.then_some(Cause::WebhookBlocking).or(finalizer))
            .collect()
    } else if pod
        .containers
        .iter()
        .any(|container| matches!(&container.state, State::Waiting(reason) if super::image_pull_blocking::may_pull(reason)))
    {
        vec![Cause::ImagePullBlocking]
    } else if case.events("Killing").next().is_none()
        && case.node().is_none_or(|node| node.record.is_none() && node.lease.is_none())
    {
        [Cause::NodeUnreachable, Cause::RuntimeUnresponsive, Cause::VolumeUnmountFailed]
            .into_iter()
            .chain(finalizer)
            .collect()
    } else {
        // The first timeout is two minutes away.
        TIMEOUTS.into_iter().take(if case.events("Killing").next().is_some() { MOST } else { MOST - 1 }).collect()
    };
    causes.push(Cause::KubeletStalled);
    causes
}

fn status(case: &Case<'_>) -> String {
    let phase = case
        .pod()
        .map(|pod| pod.phase.as_str())
        .filter(|phase| !phase.is_empty());
    format!(
        "it is being deleted{}, and no error is on record",
        phase
            .map(|phase| format!(" in phase {phase}"))
            .unwrap_or_default()
    )
}

/// The command that would confirm `cause` or rule it out.
pub(super) fn check(cause: Cause, case: &Case<'_>) -> Remedy {
    let id = &case.object.id;
    let (Check::OnNode(template) | Check::Kubectl(template)) = cause.rule().check;
    if !case.object.has_name()
        && (template.contains("{name}")
            || template.contains("{object}")
            || (template.contains("{uid}") && id.uid.is_empty()))
    {
        return match id.name.as_str() {
            Object::UNNAMED => Remedy::manual("check", "ask the cluster", "unwedge why -A"),
            known => case.command_on_node(
                "check",
                "see what else is said of it",
                format!("journalctl | grep {} | tail -n 50", quote(known)),
            ),
        };
    }
    let value = |key: &str| match key {
        "object" => case.object.arguments(),
        "node" => case
            .object
            .node()
            .map_or_else(String::new, |node| quote(node).into_owned()),
        "namespace" => id.namespace_flag(),
        "uid" if !id.uid.is_empty() => quote(&id.uid).into_owned(),
        // The name of a pod's log directory ends in its UID.
        "uid" => format!(
            "\"$(ls /var/log/pods | grep -F {} | cut -d_ -f3)\"",
            quote(&format!("_{}_", id.name))
        ),
        _ => quote(&id.name).into_owned(),
    };
    // One pass, so that a name that looks like a placeholder stays a name.
    let command: String = template
        .split(['{', '}'])
        .enumerate()
        .map(|(at, part)| {
            if at % 2 == 1 {
                value(part)
            } else {
                part.to_owned()
            }
        })
        .collect();
    match cause.rule().check {
        Check::OnNode(_) => case.command_on_node("check", "look closer", command),
        Check::Kubectl(_) => Remedy::manual("check", "look closer", command.trim_end()),
    }
}
