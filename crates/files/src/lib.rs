//! The files that `unwedge` reads and writes.

pub mod bundle;
pub mod journal;
