//! A webhook refuses the last step of a deletion.

use super::prelude::*;
use crate::facts::{Facts, Pod, Reference, Webhook};
use crate::remedy::{NAMESPACE_PATIENCE_SECONDS, OptIn, SharedStep, Step};

pub(super) const RULE: Rule = Rule {
    page: Page {
        title: "A webhook refuses the deletion",
        what: "The kubelet's last delete, and the update that removes a finalizer, pass through admission like any other \
               request. A webhook that fails closed and has lost its backend refuses them all. A dead conversion webhook \
               keeps custom resources from being listed, and so from being deleted.",
        signs: "`failed calling webhook`, `denied the request` or `conversion webhook for`, in the kubelet's log or a \
                namespace's conditions. `why --hazards` lists the webhooks that fail closed and have no backend.",
        fix: "Bring the backend back. If it is gone for good, `--allow remove-webhook=NAME` saves the configuration and \
              takes the webhook out of it, which turns its policy off for the whole cluster. A conversion webhook has to \
              be brought back until its objects have gone.",
        forcing: "A force delete goes through the same webhook, and fails too.",
    },
    signs: &[
        Sign::of("failed calling webhook"),
        Sign::of("failed calling admission webhook"),
        Sign::of("denied the request").with("admission webhook"),
        Sign::of("attempted to modify the object").with("admission webhook"),
        Sign::of("conversion webhook for").with("failed"),
        Sign::of("pod updates may not"),
    ],
    stages: &[Stage::Node, Stage::Api],
    nature: Nature::IN_API.innermost(10).foreseen_by(hazards),
    judge,
    check: Check::Kubectl(
        "kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations",
    ),
};

/// The kubelet repeats its last step every 10 seconds.
const KUBELET_RETRY_SECONDS: u64 = 30;

fn judge(case: &Case<'_>) -> Option<Verdict> {
    let sign = case.latest_sign(Cause::WebhookBlocking);
    let is_on_node = case.stage() == Stage::Node;
    let is_next = match is_on_node {
        true => case.is_stopped() || case.pod().is_some_and(Pod::is_terminal),
        false => !case.is_waiting && !case.object.finalizers.is_empty(),
    };
    let is_named = |webhook: &&Webhook| {
        sign.is_some_and(|message| {
            message
                .text
                .replace('\\', "")
                .contains(&format!("\"{}\"", webhook.name))
        })
    };
    let dead = case
        .webhooks(if is_on_node { "DELETE" } else { "UPDATE" })
        .filter(|webhook| is_next && is_dead(webhook));
    let Some(webhook) = case
        .facts
        .webhooks
        .iter()
        .filter(is_named)
        .chain(dead)
        .next()
    else {
        // On a node that was read, an error that names no webhook of today's is one that has passed.
        let verdict = case.verdict_without_visit(
            Cause::WebhookBlocking,
            "A webhook fails or refuses a request that the deletion needs.",
        )?;
        return Some(Verdict {
            node: None,
            ..verdict.settling()
        });
    };
    let confidence = if is_named(&webhook) || !webhook.has_conditions {
        Proven
    } else {
        Likely
    };
    let how = if is_dead(webhook) {
        "has no backend, and so refuses"
    } else {
        "refuses"
    };
    let step = SharedStep::RemoveWebhook(Box::new(webhook.clone()));
    let patience = if case.pod().is_some() {
        KUBELET_RETRY_SECONDS
    } else {
        NAMESPACE_PATIENCE_SECONDS
    };
    // A finalizer's controller may be gone too, and then there is nothing to wait for.
    let wait = (is_on_node || case.object.finalizers.is_empty()).then_some(Step::Wait(patience));
    let remove = Remedy::new(
        "",
        format!("if it is gone for good, {step}"),
        [Step::Shared(step)].into_iter().chain(wait),
    )
    .needing(
        OptIn::RemoveWebhook,
        [webhook.configuration.name.clone(), webhook.name.clone()],
    );
    let verdict = case.verdict(
        confidence,
        format!(
            "The webhook {} {how} the last step of the deletion.",
            webhook.name
        ),
    );
    Some(Verdict {
        node: None,
        ..verdict
            .evidence(backend(webhook))
            .evidence(case.sign_evidence(Cause::WebhookBlocking))
            .remedies([remove])
    })
}

fn is_dead(webhook: &Webhook) -> bool {
    webhook.fails_closed && webhook.has_no_backend
}

fn backend(webhook: &Webhook) -> Option<Evidence> {
    let service = webhook.service.as_ref().filter(|_| is_dead(webhook))?;
    Some(Evidence::new(
        webhook.configuration.to_string(),
        format!(
            "{} fails closed, and {service} has no ready endpoint",
            webhook.name
        ),
    ))
}

fn hazards(facts: &Facts) -> Vec<(Reference, Verdict)> {
    let hazard = |webhook: &Webhook| {
        let summary = format!(
            "The webhook {} fails closed and has no backend, so it refuses all that it is asked.",
            webhook.name
        );
        let command = format!(
            "kubectl edit {} {}",
            webhook.configuration.kind.to_lowercase(),
            quote(&webhook.configuration.name)
        );
        let remedy = Remedy::manual(
            "mend-webhook",
            "bring its backend back, or remove it",
            command,
        );
        Some((
            webhook.configuration.clone(),
            Verdict::new(Proven, summary)
                .evidence([backend(webhook)?])
                .remedies([remedy]),
        ))
    };
    facts.webhooks.iter().filter_map(hazard).collect()
}
