//! The files that `unwedge` reads and writes.

pub mod bundle;
pub mod input;
pub mod journal;
