//! The reconciler. Every trigger's work takes the same path:
//!
//! ```text
//! Request, Hint ─► key ─► queue ─► read the object ─► controllers ─► write ─► Report
//! ```
//!
//! Create one [`Reconciler`] for the process. It holds connections, parsed files and its queue.
//! Correctness depends on none of these, so any number of instances may work on one cluster.

mod attempt;
mod builder;
mod config_input;
mod context;
mod controller;
mod controllers;
mod doctor;
mod engine;
mod explain;
mod hints;
mod inputs;
mod inspection;
mod installation;
mod item;
mod limits;
mod machines;
mod metrics;
mod options;
pub mod queue;
mod reconciler;
mod reporting;
mod request;
pub mod retry;
mod run;
mod shared_read;
mod status;
mod sweep_order;
mod termination;
mod warning;

pub use builder::Builder;
pub use doctor::{Diagnosis, Examination};
pub use explain::explain_saved;
pub use inputs::{Content, File, Fixed, Kubeconfig, Reloading, ReadOnce, Source, Sources};
pub use installation::InstallationChoice;
pub use options::{CsrVerify, Options};
pub use reconciler::{Enqueued, Reconciler};
pub use reconciler_plan::ipam::{Allocator, Settings as IpamSettings};
pub use reconciler_talos::{Overrides, Saved};
pub use request::{Csrs, Progress, Request, Target};
pub use status::Counts;
