//! The loop by which `unwedge` repairs stuck deletions. It knows no Kubernetes client and reads no
//! clock.
//!
//! ```text
//! Target ─▶ observe ─▶ diagnose ─▶ plan ─▶ Gate ─▶ Operator ─▶ journal ─▶ act ─▶ ports
//!              ▲                                                           │
//!              └───────────────────────────────────────────────────────────┘
//! ```
//!
//! An [`Engine`] runs all of that, one [`Engine::step`] at a time. `fix`, `drain` and the
//! controller only decide when to take a step. Its last two stages are an [`Executor`], which the
//! agent and `--local` drive with work that they were given.
//!
//! All that it needs from outside is in [`ports`]. The `unwedge-cluster` crate implements those for
//! a real cluster, and the tests for a model of one.

mod approval;
mod concurrent;
mod engine;
mod error;
mod executor;
mod gate;
pub mod ports;

pub use concurrent::together;
pub use engine::{Ending, Engine, Tick};
pub use error::{Error, Result};
pub use executor::{Executor, Finished};
pub use gate::{Attended, Gate, Ruling, Unattended};
