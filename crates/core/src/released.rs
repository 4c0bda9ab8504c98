//! The paths and names of earlier releases, for the items that have moved or been renamed.

pub mod agent {
    pub use crate::remedy::RepairStep;
}
