//! The files that `unwedge` reads and writes.

pub mod bundle;
mod copy;
pub mod input;
pub mod journal;
