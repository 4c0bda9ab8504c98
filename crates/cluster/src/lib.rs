//! How `unwedge` reads and changes a live cluster, and how it reaches the nodes.
//!
//! [`Cluster::observe`] turns a [`Scope`] into facts. [`Repair`] runs the loop of observing, diagnosing, planning and
//! acting. Everything that decides is in `unwedge-core`; this crate only fetches and carries out.

mod act;
pub mod agent;
mod api;
mod ask;
mod certificate;
mod connection;
mod context;
pub mod controller;
mod debug_pod;
mod discovery;
pub mod drain;
mod error;
mod fence;
mod kubelet_log;
mod list;
mod metrics;
mod nodes;
mod observe;
mod related;
mod repair;
mod scope;
mod session;
mod standalone;
mod visit;
mod watch;
mod write;

pub use api::Api;
pub use connection::Connection;
pub use error::Error;
pub use fence::Fencing;
pub use metrics::Metrics;
pub use nodes::{Access, Nodes};
pub use observe::Cluster;
pub use repair::{Ending, Operator, Repair};
pub use scope::{Namespaces, Scope};
pub use session::{Programs, Template, Via};
pub use standalone::Standalone;
