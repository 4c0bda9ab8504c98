//! Safety rule 8: the record of each step. It is stored as lines of JSON, so fields may be added
//! but not changed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Cause;
use crate::facts::Reference;
use crate::report::Evidence;

/// The `version` of an entry.
pub const VERSION: u32 = 1;

/// One line of the journal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// See [`VERSION`].
    pub version: u32,
    /// When it was written.
    pub at: Timestamp,
    /// Whether the step is about to run, or how it ended.
    pub state: State,
    /// What the step is done to.
    pub object: Reference,
    /// The node that this is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The cause that it answers.
    pub cause: Cause,
    /// The step, what it did, or why it failed.
    pub text: String,
    /// What justifies it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Evidence>,
}

/// Where a step stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It is about to run.
    Intended,
    /// It has run.
    Done,
    /// It has failed, or was refused.
    Failed,
}
