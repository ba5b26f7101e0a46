//! The one way through, whatever the trigger.
//!
//! ```text
//! Request ─► read the Node ─► read the machine ─► plan ─► patch ─► Report
//! ```
//!
//! Make a [`Reconciler`] once and call [`Reconciler::run`] for each request. It keeps connections
//! and parsed files between runs, and nothing that correctness depends on: any number of copies may
//! work on one cluster.

mod inputs;
mod live;
mod metrics;
mod node;
mod request;
pub mod retry;
mod run;
mod slots;
mod source;
mod sweep;

use reconciler_model::{Controllers, Failure};

pub use inputs::{Kubeconfig, Sources};
pub use live::Live;
pub use reconciler_talos::Overrides;
pub use request::{Progress, Request, Target};
pub use source::{File, Source};

use crate::inputs::Inputs;
use crate::metrics::Metrics;
use crate::slots::Slots;
use crate::sweep::Sweeps;

/// What the flags say about how to work.
#[derive(Clone, Debug)]
pub struct Options {
    /// The jobs to do.
    pub controllers: Controllers,
    /// How many objects are worked on at once, over all runs.
    pub concurrency: usize,
}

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
            inputs: Inputs::new(sources, metrics.talos_observer()),
            slots: Slots::new(options.concurrency),
            sweeps: Sweeps::default(),
            options,
            metrics,
        }
    }

    /// Reads the config and the credentials, so that a mistake in them shows before any work.
    pub async fn load(&self) -> Result<(), Failure> {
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
