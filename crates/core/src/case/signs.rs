//! What events and logs say about the object, and when that may be trusted.

use jiff::SignedDuration;

use super::Case;
use crate::facts::{Deletion, Message, Object};
use crate::report::Confidence;
use crate::{Cause, Verdict};

/// Longer than the kubelet's longest back-off, and than its limit on repeated events.
const OUTLIVED: SignedDuration = SignedDuration::from_mins(15);

impl<'a> Case<'a> {
    /// The latest sign of `cause` since the deletion began.
    pub fn latest_sign(&self, cause: Cause) -> Option<&'a Message> {
        // A force delete moves the deletion's start, so then there is no telling what came before it.
        let began = || {
            self.object
                .deletion
                .filter(|deletion| deletion.grace_seconds > 0)
                .map(Deletion::began)
        };
        let is_current = |message: &&Message| {
            message
                .last
                .zip(began())
                .is_none_or(|(last, began)| last >= began)
        };
        let signs = self
            .object
            .messages
            .iter()
            .filter(|message| message.sign.is_some() && !message.unlinked)
            .filter(is_current);
        let latest = signs
            .clone()
            .filter(|message| message.sign == Some(cause))
            .max_by_key(|message| message.last)?;
        // An error that stopped long before another one did is not what holds the deletion now.
        let mut rivals = signs
            .filter(|message| cause.is_on_node() && message.sign.is_some_and(Cause::is_on_node))
            .filter_map(|message| message.last);
        let is_outlived = latest
            .last
            .is_some_and(|last| rivals.any(|other| other.duration_since(last) > OUTLIVED));
        (!is_outlived).then_some(latest)
    }

    /// The same for each pod on this one's node.
    pub fn signs_on_node(
        &self,
        cause: Cause,
    ) -> impl Iterator<Item = (&'a Object, &'a Message)> + use<'a> {
        let case = *self;
        let is_beside = move |other: &&Object| {
            std::ptr::eq(*other, case.object)
                || (other.node().is_some() && other.node() == case.object.node())
        };
        self.facts
            .objects
            .iter()
            .filter(is_beside)
            .filter_map(move |object| Some((object, Case { object, ..case }.latest_sign(cause)?)))
    }

    /// A verdict that rests on a sign of `cause`, if there is one.
    pub fn verdict_from_sign(&self, cause: Cause, summary: impl Into<String>) -> Option<Verdict> {
        let message = self.latest_sign(cause)?;
        let others = self.object.messages.iter().filter(|other| {
            other.sign == Some(cause) && !other.unlinked && other.source != message.source
        });
        let others = others.take(2).map(|other| self.message_evidence(other));
        let first = self
            .object
            .messages
            .iter()
            .filter(|message| message.sign == Some(cause) && !message.unlinked)
            .filter_map(|message| message.first)
            .min();
        Some(
            self.verdict(Confidence::Likely, summary)
                .since(first)
                .evidence([self.message_evidence(message)])
                .evidence(others),
        )
    }

    /// The same, unless the node was read, and so would have shown the cause itself.
    pub fn verdict_without_visit(
        &self,
        cause: Cause,
        summary: impl Into<String>,
    ) -> Option<Verdict> {
        self.verdict_from_sign(cause, summary)
            .filter(|_| self.pod_view().is_none())
    }

    /// The events with this reason.
    pub fn events(&self, reason: &'a str) -> impl Iterator<Item = &'a Message> + use<'a> {
        self.object
            .messages
            .iter()
            .filter(move |message| message.reason.as_deref() == Some(reason))
    }
}
