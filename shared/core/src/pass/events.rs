//! The Events that an attempt records.

use std::time::Duration;

use reconciler_cluster::Subject;
use reconciler_model::{Failure, Step};
use tokio::time::Instant;

use super::{Attempt, Pass, Permitted};

/// This is short because the caller's answer waits for the Event, which is not essential.
const EVENT_TIMEOUT: Duration = Duration::from_secs(3);

impl Attempt<'_> {
    /// Records a Warning Event. A failure to do so is only logged.
    pub(crate) async fn warn(&self, subject: Subject<'_>, reason: &str, message: &str) {
        self.record(async { self.event_writer().await?.warn(subject, reason, message).await }).await
    }

    /// The same for a Normal Event.
    pub(crate) async fn announce(&self, subject: Subject<'_>, reason: &str, message: &str) {
        let write = async { self.event_writer().await?.announce(subject, reason, message).await };
        self.record(write).await
    }

    async fn record(&self, write: impl Future<Output = Result<(), Failure>>) {
        if !self.pass.dry_run
            && let Err(failure) = write.await
        {
            tracing::warn!("no Event was recorded: {failure}");
        }
    }

    async fn event_writer(&self) -> Result<Permitted<'_>, Failure> {
        // Use at most half of the reserved time, so that the result can still reach the caller.
        let Pass { context, item, deadline, .. } = self.pass;
        let until =
            (*deadline + (item.deadline - *deadline) / 2).min(Instant::now() + EVENT_TIMEOUT);
        self.permitted(&context.limits.writes, Step::WriteEvent, until).await
    }
}
