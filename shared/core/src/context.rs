//! The state that all work in a process shares, including dry runs.

use std::sync::Arc;

use reconciler_aws::Ec2;
use reconciler_model::{Csr, Network, NodeIdentity};

use crate::inputs::{ExtraSources, Inputs, Sources};
use crate::installation::Lookup;
use crate::limits::Limits;
use crate::machines::Machines;
use crate::metrics::Metrics;
use crate::options::Options;
use crate::shared_read::SharedRead;
use crate::status::Counts;

type OnSweep = Box<dyn Fn(Counts) + Send + Sync>;

/// How failures and sweeps are reported.
#[derive(Default)]
pub(crate) struct Reporting {
    pub(crate) allows_unreachable: bool,
    pub(crate) status_lease: Option<String>,
    /// `NAMESPACE/NAME`.
    pub(crate) config_map: Option<String>,
    pub(crate) on_sweep: Option<OnSweep>,
}

pub(crate) struct Context {
    pub(crate) options: Options,
    pub(crate) inputs: Inputs,
    pub(crate) reporting: Reporting,
    pub(crate) lookup: Lookup,
    pub(crate) limits: Limits,
    pub(crate) metrics: Metrics,
    pub(crate) machines: Machines,
    pub(crate) ec2: Ec2,
    pub(crate) node_identities: SharedRead<Arc<[NodeIdentity]>>,
    pub(crate) network: SharedRead<Network>,
    pub(crate) pending_csrs: SharedRead<Arc<[Csr]>>,
}

impl Context {
    pub(crate) fn new(
        sources: Sources,
        extra: ExtraSources,
        options: Options,
        needs_talos: bool,
    ) -> Self {
        let metrics = Metrics::new();
        Self {
            inputs: Inputs::new(sources, extra, needs_talos, metrics.talos_observer()),
            limits: Limits::new(options.concurrency),
            options,
            reporting: Reporting::default(),
            lookup: Lookup::default(),
            metrics,
            machines: Machines::default(),
            ec2: Ec2::from_env(),
            node_identities: SharedRead::default(),
            network: SharedRead::default(),
            pending_csrs: SharedRead::default(),
        }
    }
}
