//! One limit for each resource, so that waiting for one never uses up another.

mod shared_read;

use reconciler_talos::TalosLimit;
use tokio::sync::{Mutex, Semaphore};

pub(crate) use self::shared_read::SharedRead;

/// Each concurrent read uses its own connection.
const MAX_READS: usize = 64;
/// EC2's rate limit is shared by the whole account, so a zone's outage must not use it up.
const MAX_EC2_CALLS: usize = 4;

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
