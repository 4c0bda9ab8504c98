//! Putting other crates' errors into words.

pub use unwedge_engine::{Error, Result};

/// The chain of an error's sources, without the parts that only repeat the next.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for source in
        std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string)
    {
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    unwedge_core::text::redact(&text)
}
