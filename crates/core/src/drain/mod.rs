//! The decisions of a drain: which pods go, what will block them, and when to give up.

mod filter;
mod forecast;
mod surge;

pub use filter::{Filters, Sorting};
pub use forecast::Forecast;
pub use surge::{Surge, Unsuitable};

use crate::facts::Object;
pub use crate::placement::{Placement, Site};
use crate::report::Confidence;
use crate::{Cause, Diagnosis, Verdict};

/// The priority of `system-cluster-critical`.
const CRITICAL: i64 = 2_000_000_000;

/// Whether a pod goes last, because the others may need it in order to end.
pub fn is_critical(object: &Object) -> bool {
    object.pod().is_some_and(|pod| pod.priority >= CRITICAL)
}

impl Diagnosis<'_> {
    /// Whether the pod with this UID is stuck on something that waiting will not change.
    pub fn is_hopeless(&self, uid: &str) -> bool {
        let is_lasting = |(object, verdict): (&Object, &Verdict)| {
            if verdict.confidence == Confidence::Possible {
                // Whichever candidate it is, the kubelet has tried and timed out.
                object
                    .messages
                    .iter()
                    .any(|message| message.sign == Some(Cause::RuntimeUnresponsive))
            } else {
                !verdict.cause.may_pass() && !verdict.may_settle && !verdict.may_be_working
            }
        };

        let mut verdicts = self
            .verdicts()
            .filter(|(object, verdict)| object.id.uid == uid && !verdict.cause.refuses_evictions())
            .peekable();
        verdicts.peek().is_some() && verdicts.all(is_lasting)
    }
}
