//! One limit for each resource, so that waiting for one never uses up another.

mod talos;

use tokio::sync::Semaphore;

pub(crate) use self::talos::TalosLimit;

/// Each read has a connection to itself.
const MAX_READS: usize = 64;

pub(crate) struct Limits {
    /// Reads of single Kubernetes objects. Lists are shared, so there are few.
    pub(crate) reads: Semaphore,
    /// Kubernetes writes: `--concurrency`.
    pub(crate) writes: Semaphore,
    pub(crate) talos: TalosLimit,
}

impl Limits {
    pub(crate) fn new(concurrency: usize) -> Self {
        let (reads, writes) = (Semaphore::new(MAX_READS), Semaphore::new(concurrency));
        Self { reads, writes, talos: TalosLimit::default() }
    }

    /// Waits behind all who wait now. A sweep does so before each object, which keeps the lines
    /// short for a new Node.
    pub(crate) async fn caught_up(&self) {
        self.talos.caught_up().await;
        drop(self.reads.acquire().await);
        drop(self.writes.acquire().await);
    }
}
