//! Safety rule 8: writing a step down before it runs, and afterwards.

use unwedge_core::journal::{Entry, State};
use unwedge_core::plan::Treatment;

use super::Context;
use crate::ports::{Clock, NodeLink, Operator};
use crate::{Error, Result, together};

impl<W: NodeLink + Clock, O: Operator> Context<'_, W, O> {
    /// The entry that announces a step.
    pub(super) fn intent(&self, treatment: &Treatment, step: impl std::fmt::Display) -> Entry {
        treatment.entry(State::Intended, step.to_string(), self.world.server_time())
    }

    /// Records steps that are about to run. None of them may run unless this has succeeded.
    pub(super) async fn announce(&self, intents: Vec<(&Treatment, Entry)>) -> Result<()> {
        let entries: Vec<Entry> = intents.iter().map(|(_, entry)| entry.clone()).collect();
        self.operator
            .record(&entries)
            .map_err(|error| Error::Journal(error.to_string()))?;

        let post = async |(treatment, entry): (&Treatment, Entry)| {
            let message = format!(
                "{}: {} About to {}.",
                entry.cause, treatment.verdict.summary, entry.text
            );
            self.world.announce(&treatment.object, &message).await;
        };
        together(intents.into_iter().map(post)).await;
        Ok(())
    }

    /// Records one step that is about to run.
    pub(super) async fn announce_step(
        &self,
        treatment: &Treatment,
        step: impl std::fmt::Display,
    ) -> Result<()> {
        self.announce(vec![(treatment, self.intent(treatment, step))])
            .await
    }

    /// Records how a step ended. What has happened cannot be undone by failing to write it down.
    pub(super) fn note(&self, treatment: &Treatment, state: State, text: String) {
        let _ = self
            .operator
            .record(&[treatment.entry(state, text, self.world.server_time())]);
    }
}
