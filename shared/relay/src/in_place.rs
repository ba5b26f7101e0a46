//! Handing a change to the reconciler in this process.

use std::time::Duration;

use reconciler_core::Reconciler;
use reconciler_model::Hint;
use tokio::time::Instant;

use crate::watches::Change;

/// How long a stop waits for the work under way.
pub(crate) const DRAIN_TIME: Duration = Duration::from_secs(5);
/// An object is tried until it is settled. Ten years stand for that.
const RETRY_TIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub(crate) fn enqueue(reconciler: &Reconciler, change: Change) {
    let hint = match change {
        // Its certificate requests come by their own watch.
        Change::MayNeedWork(Hint::UnsettledNode(name)) => Hint::ChangedNode(name),
        Change::MayNeedWork(hint) => hint,
        // A retry reads the object, and ends there.
        Change::Settled(_) => return,
    };
    reconciler.enqueue([&hint], Instant::now() + RETRY_TIME);
}
