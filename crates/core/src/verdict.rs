//! What a rule concludes about an object.

use jiff::Timestamp;

use crate::Cause;
use crate::remedy::Remedy;
use crate::report::{Confidence, Evidence};

/// What one rule concludes about one object. Verdicts that differ only in their object become one
/// finding.
#[derive(Debug, Clone, PartialEq)]
pub struct Verdict {
    /// The cause whose rule gave it.
    pub cause: Cause,
    /// How sure the rule is.
    pub confidence: Confidence,
    /// The cause in one sentence, which does not name the object.
    pub summary: String,
    /// The node that the cause is on.
    pub node: Option<String>,
    /// When the cause began.
    pub since: Option<Timestamp>,
    /// What shows it.
    pub evidence: Vec<Evidence>,
    /// What would end it, best first.
    pub remedies: Vec<Remedy>,
    /// What is still wrong with the node if the pod is released.
    pub aftermath: Option<String>,
    /// Whether Kubernetes may end it unaided, soon after something else is repaired.
    pub may_settle: bool,
    /// Whether a controller may still be at work on it.
    pub may_be_working: bool,
}

impl Verdict {
    /// The cause is filled in by [`Cause`], so that a rule cannot give another's.
    pub(crate) fn new(confidence: Confidence, summary: impl Into<String>) -> Self {
        let summary = summary.into();
        Self {
            cause: Cause::Unknown,
            confidence,
            summary,
            node: None,
            since: None,
            evidence: Vec::new(),
            remedies: Vec::new(),
            aftermath: None,
            may_settle: false,
            may_be_working: false,
        }
    }

    pub(crate) fn leaving(self, aftermath: String) -> Self {
        Self {
            aftermath: Some(aftermath),
            ..self
        }
    }

    pub(crate) fn settling(self) -> Self {
        Self {
            may_settle: true,
            ..self
        }
    }

    pub(crate) fn since(self, since: Option<Timestamp>) -> Self {
        Self {
            since: since.or(self.since),
            ..self
        }
    }

    pub(crate) fn evidence(mut self, evidence: impl IntoIterator<Item = Evidence>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub(crate) fn remedies(mut self, remedies: impl IntoIterator<Item = Remedy>) -> Self {
        self.remedies.extend(remedies);
        self
    }
}
