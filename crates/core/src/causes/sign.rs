//! Telling from a message which cause it points to.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::Regex;

use super::Cause;

/// A phrase from the format string of an upstream program.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sign {
    phrase: &'static str,
    /// What the message must also match, where the phrase means nothing without its object.
    context: Option<&'static str>,
}

impl Sign {
    pub const fn of(phrase: &'static str) -> Self {
        Self {
            phrase,
            context: None,
        }
    }

    pub const fn with(self, context: &'static str) -> Self {
        Self {
            context: Some(context),
            ..self
        }
    }
}

/// Every sign with its cause and its context, the innermost first.
static SIGNS: LazyLock<Vec<(Cause, &str, Option<Regex>)>> = LazyLock::new(|| {
    let mut causes = Cause::ALL.to_vec();
    causes.sort_by_key(|cause| cause.rule().nature.sign_rank);

    let compile =
        |cause: Cause, sign: &Sign| (cause, sign.phrase, sign.context.map(crate::text::pattern));
    causes
        .into_iter()
        .flat_map(|cause| {
            cause
                .rule()
                .signs
                .iter()
                .map(move |sign| compile(cause, sign))
        })
        .collect()
});

static PHRASES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::new(SIGNS.iter().map(|(_, phrase, _)| phrase))
        .expect("the phrases are constants, and tested")
});

impl Cause {
    /// The cause that the innermost error in `text` points to.
    pub fn signalled_by(text: &str) -> Option<Self> {
        let present: Vec<&str> = PHRASES
            .find_overlapping_iter(text)
            .map(|found| SIGNS[found.pattern()].1)
            .collect();
        Self::signalled_with(text, &present)
    }

    /// [`Self::signalled_by`], for a caller that has already found which of the
    /// [`Self::key_phrases`] are in `text`.
    pub fn signalled_with(text: &str, present: &[&str]) -> Option<Self> {
        let mut signs = SIGNS
            .iter()
            .filter(|(_, phrase, _)| present.contains(phrase));
        signs
            .find(|(.., context)| {
                context
                    .as_ref()
                    .is_none_or(|pattern| pattern.is_match(text))
            })
            .map(|(cause, ..)| *cause)
    }

    /// A text that holds none of these is a sign of nothing.
    pub fn key_phrases() -> impl Iterator<Item = &'static str> {
        Self::ALL
            .iter()
            .flat_map(|cause| cause.rule().signs)
            .map(|sign| sign.phrase)
    }
}
