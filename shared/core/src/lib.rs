//! The one way through, whatever the trigger.
//!
//! ```text
//! Request ─► read the Node ─► read the machine ─► plan ─► patch ─► Report
//! ```
//!
//! Make a [`Reconciler`] once and call [`Reconciler::run`] for each request. It keeps connections
//! and parsed files between runs, and nothing that correctness depends on: any number of copies may
//! work on one cluster.

mod csr;
mod doctor;
mod explain;
mod follow;
mod inputs;
mod ipam;
mod job;
mod lifecycle;
mod live;
mod metrics;
mod node;
mod options;
mod request;
pub mod retry;
mod run;
mod slots;
mod source;
mod sweep;

use reconciler_model::{Controller, Failure};

pub use doctor::{Diagnosis, Examination};
pub use explain::explain_saved;
pub use inputs::{Kubeconfig, Sources};
pub use live::Live;
pub use options::{CsrVerify, Options};
pub use reconciler_plan::ipam::{Allocator, Settings as IpamSettings};
pub use reconciler_talos::{Overrides, Saved};
pub use request::{Csrs, Progress, Request, Target};
pub use source::{File, ReadOnce, Source};

use crate::inputs::Inputs;
use crate::metrics::Metrics;
use crate::slots::Slots;
use crate::sweep::Sweeps;

/// Reconciles the objects of one cluster.
pub struct Reconciler {
    options: Options,
    inputs: Inputs,
    slots: Slots,
    sweeps: Sweeps,
    metrics: Metrics,
}

impl Reconciler {
    /// Makes a reconciler. Nothing is read until it is needed.
    pub fn new(sources: Sources, options: Options) -> Self {
        let metrics = Metrics::new();
        Self {
            inputs: Inputs::new(sources, options.needs_talos(), metrics.talos_observer()),
            slots: Slots::new(options.concurrency),
            sweeps: Sweeps::default(),
            options,
            metrics,
        }
    }

    /// Checks the options and reads the config and the credentials, so that a mistake in them shows before any work.
    pub async fn load(&self) -> Result<(), Failure> {
        if self.options.controllers.has(Controller::Ipam) {
            self.options.ipam.check()?;
        }
        self.inputs.current().await.map(drop)
    }

    /// How this reconciler works.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The metrics, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        self.metrics.encode()
    }
}
