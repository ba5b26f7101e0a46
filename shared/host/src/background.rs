//! Work that goes on after the answer, which only a process that stays can do.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use reconciler_core::{Enqueued, Reconciler};
use reconciler_model::{Arrival, Hint};
use tokio::time::Instant;

use crate::admission::Handover;

/// Every Node of the largest cluster and a request for each, and few enough to hold in memory.
const MAX_UNFINISHED: usize = 10_000;
/// Nobody sends the hint again, so we retry for about as long as the audit webhook would.
const RETRY_TIME: Duration = Duration::from_secs(120);

/// Leaves work with the queue of this reconciler. Call [`Reconciler::drain`] before the process ends.
pub struct Background(pub Arc<Reconciler>);

impl Handover for Background {
    fn take(&self, arrival: Arrival) -> BoxFuture<'_, Result<(), String>> {
        ready(enqueue(&self.0, [&Hint::Arrival(arrival)]).map(drop)).boxed()
    }
}

pub(crate) fn enqueue<'a>(
    reconciler: &Reconciler,
    hints: impl IntoIterator<Item = &'a Hint>,
) -> Result<Enqueued, String> {
    if reconciler.unfinished() >= MAX_UNFINISHED {
        return Err(format!("{MAX_UNFINISHED} others are waiting"));
    }
    Ok(reconciler.enqueue(hints, Instant::now() + RETRY_TIME))
}
