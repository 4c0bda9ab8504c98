//! How `unwedge` reads and changes a live cluster, and how it reaches the nodes.
//!
//! [`Cluster::observe`] turns a [`Scope`] into facts. [`Repair`] runs the loop of observing, diagnosing, planning and
//! acting. Everything that decides is in `unwedge-core`; this crate only fetches and carries out.

pub mod agent;
mod api;
mod concurrent;
pub mod controller;
pub mod drain;
mod error;
mod metrics;
mod nodes;
mod observe;
mod repair;

pub use api::Api;
pub use api::connection::Connection;
pub use error::Error;
pub use metrics::Metrics;
pub use nodes::session::{Programs, Template, Via};
pub use nodes::{Access, Nodes};
pub use observe::Cluster;
pub use observe::scope::{Namespaces, Scope};
pub use repair::fence::Fencing;
pub use repair::standalone::Standalone;
pub use repair::{Ending, Operator, Repair};
