//! The Events that a pass records. A failure to record one is only logged.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use reconciler_cluster::Collection;
use reconciler_model::{Failure, Node, ObjectResult, Selector, Step};
use tokio::time::{Instant, timeout_at};

use super::{Pass, Permitted};
use crate::Context;

/// This is short because the caller's answer waits for the Event, which is not essential.
const EVENT_TIMEOUT: Duration = Duration::from_secs(3);
/// Events about a failure to start must not delay its report for long.
const STARTUP_EVENTS_TIMEOUT: Duration = Duration::from_secs(5);
const STARTUP_EVENTS_AT_ONCE: usize = 8;

impl Pass<'_> {
    pub(crate) async fn warn(&self, subject: &impl Collection, reason: &str, message: &str) {
        let writer = self.event_writer(Instant::now() + EVENT_TIMEOUT);
        self.record(async { writer.await?.warn(subject, reason, message).await }).await
    }

    pub(super) async fn warn_of(&self, subject: &impl Collection, failure: &Failure) {
        self.warn(subject, failure.step.event_reason(), &failure.to_string()).await
    }

    pub(super) async fn announce_result(&self, subject: &impl Collection, result: &ObjectResult) {
        if let Some((reason, message)) = result.event() {
            self.announce(subject, reason, &message).await;
        }
    }

    /// Records a Normal Event. Other passes go on meanwhile, with most of the write permits.
    pub(crate) async fn announce(&self, subject: &impl Collection, reason: &str, message: &str) {
        let write = async {
            let turn = self.context.limits.normal_events.acquire();
            let _turn = self.wait_for_turn(Step::WriteEvent, self.deadline, turn).await?;
            self.event_writer(self.report_by).await?.announce(subject, reason, message).await
        };
        self.park(self.record(write)).await
    }

    async fn record(&self, write: impl Future<Output = Result<(), Failure>>) {
        if !self.context.dry_run
            && self.settings().write_ban.is_none()
            && let Err(failure) = Box::pin(write).await
        {
            tracing::warn!("no Event was recorded: {failure}");
        }
    }

    /// Waits for a permit until `permit_by`. The time for the write starts only then.
    async fn event_writer(&self, permit_by: Instant) -> Result<Permitted<'_>, Failure> {
        // Use at most half of the reserved time, so that the result can still reach the caller.
        let until = self.deadline + (self.report_by - self.deadline) / 2;
        let permitted = self.writer_until(Step::WriteEvent, until.min(permit_by)).await?;
        let api = self.clients.cluster.api(until.min(Instant::now() + EVENT_TIMEOUT));
        Ok(Permitted { api, ..permitted })
    }
}

/// If the config or the talosconfig failed to load, records an Event on each uninitialised Node, or
/// on `only`. Nothing else would, because no pass gets as far as reading a Node.
///
/// Only an installation does this. A mistake in an operator's own files keeps no Node waiting.
pub(crate) async fn warn_waiting_nodes(
    context: &Context,
    only: Option<&str>,
    failure: &Failure,
    deadline: Instant,
) {
    if failure.step != Step::Load || context.settings.status_lease.is_none() || context.dry_run {
        return;
    }
    let deadline = deadline.min(Instant::now() + STARTUP_EVENTS_TIMEOUT);
    let warn = async {
        let (config, cluster) = tokio::join!(context.inputs.config(), context.inputs.cluster());
        let reason = if config.is_err() { "InvalidConfig" } else { failure.step.event_reason() };
        let cluster = cluster?;
        let api = cluster.api(deadline);
        let nodes = match only {
            Some(name) => Vec::from_iter(api.node(name).await?),
            None => api.nodes(&Selector::default()).await?,
        };
        let message = &failure.to_string();
        let warn = |node: Node| async move { api.warn(&node, reason, message).await };
        let waiting = stream::iter(nodes.into_iter().filter(Node::is_uninitialized));
        waiting.map(Ok).try_for_each_concurrent(STARTUP_EVENTS_AT_ONCE, warn).await
    };
    if let Ok(Err(failure)) = timeout_at(deadline, warn).await {
        tracing::debug!("no Event was recorded: {failure}");
    }
}
