//! What all work in a process shares, dry runs too.

use std::sync::Arc;

use reconciler_model::{Csr, MaskSizes, Network};

use crate::inputs::{Inputs, Sources};
use crate::limits::Limits;
use crate::machines::Machines;
use crate::metrics::Metrics;
use crate::options::Options;
use crate::shared_read::SharedRead;

pub(crate) struct Context {
    pub(crate) options: Options,
    pub(crate) inputs: Inputs,
    pub(crate) limits: Limits,
    pub(crate) metrics: Metrics,
    pub(crate) machines: Machines,
    pub(crate) network: SharedRead<Network>,
    pub(crate) mask_sizes: SharedRead<MaskSizes>,
    pub(crate) pending_csrs: SharedRead<Arc<[Csr]>>,
}

impl Context {
    pub(crate) fn new(sources: Sources, options: Options, needs_talos: bool) -> Self {
        let metrics = Metrics::new();
        Self {
            inputs: Inputs::new(sources, needs_talos, metrics.talos_observer()),
            limits: Limits::new(options.concurrency),
            options,
            metrics,
            machines: Machines::default(),
            network: SharedRead::default(),
            mask_sizes: SharedRead::default(),
            pending_csrs: SharedRead::default(),
        }
    }
}
