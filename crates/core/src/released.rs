//! The paths and names of earlier releases, for the items that have moved or been renamed.

use crate::facts::{Facts, HostMount, Message, Object, Pod};
use crate::plan::Treatment;
use crate::restraint::{Restraint, Tally, check_holders};

pub mod agent {
    pub use crate::remedy::RepairStep;
}

pub mod ghost {
    pub use crate::ghost::has_leftovers as haunts;
}

impl Object {
    /// The earlier name of [`Self::add_sign`].
    pub fn hear(&mut self, message: Message) {
        self.add_sign(message);
    }
}

impl Pod {
    /// The earlier name of [`Self::unpropagated_mount`].
    pub fn hoarding_mount(&self) -> Option<&HostMount> {
        self.unpropagated_mount()
    }
}

impl Tally {
    /// [`Self::check_repeat`], and then [`check_holders`].
    pub fn ration(
        &self,
        treatment: &Treatment,
        facts: &Facts,
        holders: &Facts,
    ) -> Result<(), Restraint> {
        self.check_repeat(treatment)?;
        check_holders(treatment, facts, holders)
    }
}
