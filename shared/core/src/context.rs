//! What all passes in a process share.

use std::sync::Arc;

use reconciler_aws::Ec2;
use reconciler_model::{Csr, Failure, Network, Node};

use crate::controllers::ipam::Allocator;
use crate::controllers::lifecycle::DeletionBudget;
use crate::controllers::provider_id::Holders;
use crate::limits::{Limits, SharedRead};
use crate::metrics::Metrics;
use crate::pass::StuckRequests;
use crate::{Clients, Inputs, Settings, Sources};

pub struct Context {
    pub settings: Settings,
    pub inputs: Arc<Inputs>,
    pub(crate) limits: Arc<Limits>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) ec2: Arc<Ec2>,
    pub(crate) dry_run: bool,
    pub(crate) caches: Caches,
}

/// What passes remember for each other. A dry run has its own, because it remembers changes that it
/// did not make.
#[derive(Default)]
pub(crate) struct Caches {
    pub(crate) nodes: SharedRead<Arc<[Node]>>,
    pub(crate) network: SharedRead<Network>,
    pub(crate) pending_csrs: SharedRead<Arc<[Arc<Csr>]>>,
    pub(crate) stuck_requests: StuckRequests,
    pub(crate) provider_ids: Holders,
    pub(crate) pod_cidrs: Allocator,
    pub(crate) deletions: DeletionBudget,
}

impl Context {
    /// Nothing is read until it is needed.
    pub fn new(sources: Sources, settings: Settings, ec2: Ec2) -> Self {
        let metrics = Metrics::new();
        Self {
            inputs: Arc::new(Inputs::new(sources, metrics.talos_observer())),
            limits: Arc::new(Limits::new(settings.concurrency)),
            settings,
            metrics: Arc::new(metrics),
            ec2: Arc::new(ec2),
            dry_run: false,
            caches: Caches::default(),
        }
    }

    /// A context with the same clients and limits, whose passes write nothing.
    pub fn dry_run(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            inputs: self.inputs.clone(),
            limits: self.limits.clone(),
            metrics: self.metrics.clone(),
            ec2: self.ec2.clone(),
            dry_run: true,
            caches: Caches::default(),
        }
    }

    pub async fn clients(&self) -> Result<Clients, Failure> {
        self.inputs.clients(self.settings.needs_talos()).await
    }
}
