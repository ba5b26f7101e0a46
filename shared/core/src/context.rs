//! What all passes in a process share.

use std::sync::Arc;

use reconciler_aws::Aws;
use reconciler_model::{Csr, Failure, Network, Node};
use reconciler_talos::TalosLimit;
use tokio::sync::{Mutex, Semaphore};

use crate::controllers::ipam::Allocator;
use crate::controllers::lifecycle::DeletionBudget;
use crate::controllers::provider_id::Holders;
use crate::metrics::Metrics;
use crate::pass::StuckRequests;
use crate::shared_read::SharedRead;
use crate::{Clients, Inputs, Settings, Sources};

/// Each concurrent read uses its own connection.
const MAX_READS: usize = 64;
/// EC2's rate limit is shared by the whole account, so a zone's outage must not use it up.
const MAX_EC2_CALLS: usize = 4;

pub struct Context {
    pub settings: Settings,
    pub inputs: Arc<Inputs>,
    pub(crate) limits: Arc<Limits>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) aws: Arc<Aws>,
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
    pub fn new(sources: Sources, settings: Settings, aws: Arc<Aws>) -> Self {
        let metrics = Metrics::new();
        Self {
            inputs: Arc::new(Inputs::new(sources, metrics.talos_observer())),
            limits: Arc::new(Limits::new(settings.concurrency.into())),
            settings,
            metrics: Arc::new(metrics),
            aws,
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
            aws: self.aws.clone(),
            dry_run: true,
            caches: Caches::default(),
        }
    }

    pub async fn clients(&self) -> Result<Clients, Failure> {
        self.inputs.clients(self.settings.needs_talos()).await
    }
}

/// One limit for each resource, so that waiting for one never uses up another.
pub(crate) struct Limits {
    /// Reads of single Kubernetes objects. Lists are shared, so there are few.
    pub(crate) reads: Semaphore,
    /// Kubernetes writes: `--concurrency`.
    pub(crate) writes: Semaphore,
    /// The share of those that Normal Events may take.
    pub(crate) normal_events: Semaphore,
    pub(crate) talos: TalosLimit,
    /// A sweep's passes wait for the Talos limit one at a time, so that a new Node is never behind
    /// more than one of them.
    pub(crate) sweep_turn: Mutex<()>,
    pub(crate) ec2: Semaphore,
}

impl Limits {
    pub(crate) fn new(concurrency: usize) -> Self {
        Self {
            reads: Semaphore::new(MAX_READS),
            writes: Semaphore::new(concurrency),
            normal_events: Semaphore::new(concurrency.div_ceil(8)),
            talos: TalosLimit::default(),
            sweep_turn: Mutex::default(),
            ec2: Semaphore::new(MAX_EC2_CALLS),
        }
    }
}
