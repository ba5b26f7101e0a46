//! Watches a cluster from outside, and passes on what may need work. Start at [`run`].
//!
//! ```text
//! list, watch ─► work queue, one key per object ─► a function, SQS, or the reconciler itself
//! ```
//!
//! Nothing is stored. The cluster is the record: a new relay lists it and finds what is still to do.

mod destination;
mod forwarder;
mod function;
mod watches;

use std::time::Duration;

use reconciler_core::Reconciler;
use reconciler_core::queue::WorkQueue;
use reconciler_model::Hint;
use tokio::time::Instant;

pub use crate::destination::Destination;
use crate::forwarder::Forwarder;
pub use crate::function::{Answer, Function};
use crate::watches::{Change, watch};

/// How long a stop waits for the work under way.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// An object is tried until it is settled. Ten years stand for that.
const RETRY_TIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Relays until `stop`. Failures are logged and tried again, without end.
pub async fn run(reconciler: &Reconciler, to: &Destination, stop: impl Future<Output = ()>) {
    tracing::info!(%to, "relaying");
    let undelivered = match to.clone() {
        Destination::Function(it) => forward(reconciler, Forwarder::Function(it), stop).await,
        Destination::Queue(it) => forward(reconciler, Forwarder::Queue(it), stop).await,
        Destination::InPlace => reconcile(reconciler, stop).await,
    };
    tracing::info!(undelivered, "stopping");
}

async fn forward(reconciler: &Reconciler, to: Forwarder, stop: impl Future<Output = ()>) -> usize {
    let queue = WorkQueue::new(to);
    let tell = |change| match change {
        Change::MayNeedWork(hint) => drop(queue.add(hint, ())),
        Change::Settled(hint) => queue.forget(&hint),
    };
    tokio::select! {
        () = watch(reconciler, tell) => {}
        () = stop => {}
    }
    queue.drain(DRAIN_TIME).await
}

async fn reconcile(reconciler: &Reconciler, stop: impl Future<Output = ()>) -> usize {
    let tell = |change| {
        let hint = match change {
            // Its certificate requests come by their own watch.
            Change::MayNeedWork(Hint::UnsettledNode(name)) => Hint::ChangedNode(name),
            Change::MayNeedWork(hint) => hint,
            // A retry reads the object, and ends there.
            Change::Settled(_) => return,
        };
        reconciler.enqueue([&hint], Instant::now() + RETRY_TIME);
    };
    tokio::select! {
        () = watch(reconciler, tell) => {}
        () = stop => {}
    }
    reconciler.drain(DRAIN_TIME).await
}
