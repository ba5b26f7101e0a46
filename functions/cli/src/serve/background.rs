//! Work on admitted objects, which goes on after the answer.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use reconciler_core::Reconciler;
use reconciler_core::retry::Backoff;
use reconciler_host::{Handover, WORK_TIME};
use reconciler_model::{Arrival, Hints};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::server::Shutdown;

/// More objects than a cluster admits at once, and few enough to hold in memory.
const MOST_WAITING: usize = 1024;
/// Nobody sends a review again, so we retry for about as long as the audit webhook would.
const RETRY_TIME: Duration = Duration::from_secs(120);

pub struct Background {
    reconciler: Arc<Reconciler>,
    shutdown: Shutdown,
    places: Arc<Semaphore>,
}

impl Background {
    pub fn new(reconciler: Arc<Reconciler>, shutdown: Shutdown) -> Self {
        Self { reconciler, shutdown, places: Arc::new(Semaphore::new(MOST_WAITING)) }
    }
}

impl Handover for Background {
    fn take(&self, arrival: Arrival) -> BoxFuture<'_, Result<(), String>> {
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            return ready(Err(format!("{MOST_WAITING} others are waiting"))).boxed();
        };
        let (reconciler, stopping) = (self.reconciler.clone(), self.shutdown.stopping.clone());
        self.shutdown.tasks.spawn(async move {
            let (hints, started) = (Hints::from(arrival), Instant::now());
            let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(20));
            // A stop waits for the attempt under way, but not for the next.
            while reconciler.follow(&hints, Instant::now() + WORK_TIME).await.is_worth_retrying()
                && started.elapsed() < RETRY_TIME
                && stopping.run_until_cancelled(sleep(backoff.pause())).await.is_some()
            {
            }
            drop(place);
        });
        ready(Ok(())).boxed()
    }
}
