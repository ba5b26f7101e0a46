//! The reconciler. Every trigger's work takes the same path:
//!
//! ```text
//! hint, request ─► queue ─► pass over a Node and its certificate requests ─► report
//! ```
//!
//! Start reading at `reconcile` in `pass/node.rs`, which shows in order what happens to a Node.
//!
//! Create one [`Reconciler`] for the process. It holds connections, parsed files and its queue.
//! Correctness depends on none of these, so any number of instances may work on one cluster.

mod context;
pub mod controllers;
mod inputs;
mod metrics;
mod pass;
pub mod queue;
mod reconciler;
mod settings;
mod shared_read;
mod sweep;
mod work;

pub use context::Context;
pub use inputs::{
    Clients, Content, Fixed, Inputs, RENEW_OMNI_KEY, Reloading, Source, SourceError, Sources,
};
pub use pass::{Pass, no_such_node};
pub use reconciler::Reconciler;
pub use settings::{CsrVerify, Settings};
pub use sweep::status::{Counts, Status, StatusError};
pub use work::Enqueued;
