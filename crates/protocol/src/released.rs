//! The names of earlier releases, for the items that have been renamed.

pub mod root {
    pub use crate::request::{MountSet as Which, PodDirectory as Resident};
}

pub mod view {
    pub use crate::view::Holder as Keeper;
}
