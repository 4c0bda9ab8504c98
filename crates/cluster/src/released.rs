//! The paths of earlier releases, for the items that have moved.

pub use unwedge_engine::ports::Operator;
pub use unwedge_engine::{Ending, Error};
