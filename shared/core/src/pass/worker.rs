//! What the queue runs for a key: read the Node, reconcile it, decide its requests, and retry.

use std::sync::Arc;
use std::time::Duration;

use reconciler_model::keys::REPORT_LOG;
use reconciler_model::{Failure, Kind, Node, ObjectResult, Outcome, Report, Retry};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::node::NodeProgress;
use super::requests::{self, RequestsProgress};
use super::{Pass, warn_waiting_nodes, working_deadline};
use crate::Context;
use crate::queue::{Backoff, Item, Requeue, Slot, WorkQueue, Worker};
use crate::work::{Key, NodeWork, PassResult, Work};

/// An object is stored when the slowest admission webhook has answered: by default within 10 s.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(12);
/// If a Node with the same name exists, the create nearly always comes from a restarted kubelet and
/// is refused. But the old Node may be deleted at just that moment, so we read it again after this
/// delay.
const REPLACEMENT_DELAY: Duration = Duration::from_secs(1);

impl Worker for Context {
    type Key = Key;
    type Item = Work;
    type Output = Arc<PassResult>;

    async fn work(
        queue: &WorkQueue<Self>,
        slot: &Slot<'_>,
        key: &Key,
        work: Work,
    ) -> (Arc<PassResult>, Requeue<Work>) {
        let work = work.started();
        let (kind, name) = match key {
            Key::Node(name) => (Kind::Node, name.as_str()),
            Key::Request(name) => (Kind::Csr, name.as_str()),
            Key::Requests => (Kind::CsrList, ""),
        };
        // JSON logs give the span's own name as `name`.
        let span = tracing::info_span!(parent: &work.span, "reconcile", kind = kind.as_str(), object = name);
        let result = run(queue, slot, key, (kind, name), &work).instrument(span.clone()).await;
        result.report.results.iter().for_each(|result| queue.worker().record(result, &work));

        let retry = work.retry(&result.report);
        if retry.is_some() {
            tracing::info!(parent: &span, "it is not done yet, and will be tried again");
        }
        // A write that is followed by a failure comes back as a change too.
        let has_written = |result: &ObjectResult| {
            !result.changes.is_empty() && result.outcome != Outcome::Initialized
        };
        let cools_down = work.is_change_notice() && result.report.results.iter().any(has_written);
        (Arc::new(result), Requeue { retry, cools_down })
    }
}

async fn run(
    queue: &WorkQueue<Context>,
    slot: &Slot<'_>,
    key: &Key,
    (kind, name): (Kind, &str),
    work: &Work,
) -> PassResult {
    let context = queue.worker();
    let deadline = working_deadline(work);
    if Instant::now() >= deadline {
        return Report { results: Vec::new(), remaining: 1 }.into();
    }
    let mut pass = match Pass::begin(context, work).await {
        Ok(pass) => Pass { slot: Some(slot), ..pass },
        Err(failure) => {
            if kind == Kind::Node {
                Box::pin(warn_waiting_nodes(context, Some(name), &failure, deadline)).await;
            }
            return Report::from(match (kind, work.node) {
                (Kind::Node, NodeWork::None) => ObjectResult::failed(Kind::CsrList, "", failure),
                _ => ObjectResult::failed(kind, name, failure),
            })
            .into();
        }
    };
    if !matches!(key, Key::Node(_)) {
        return Box::pin(requests::hand_to_nodes(&mut pass, queue, key, work)).await;
    }
    let (mut report, mut found) = Box::pin(attempts(&mut pass, name, work)).await;
    if let Some((arriving, old)) = work.arriving.as_ref().zip(found.take())
        && *arriving != old.metadata.uid
        && Instant::now() + 2 * REPLACEMENT_DELAY < deadline
    {
        pass.park(sleep(REPLACEMENT_DELAY)).await;
        let is_old = |node: Node| node.metadata.uid == old.metadata.uid;
        if pass.node(name).await.is_ok_and(|node| !node.is_some_and(is_old)) {
            report = Box::pin(attempts(&mut pass, name, work)).await.0;
        }
    }
    report.into()
}

/// A Node and its requests share one read of the Node, one read of the machine, and their retries.
/// Also returns the Node as it was last read.
async fn attempts(pass: &mut Pass<'_>, name: &str, work: &Work) -> (Report, Option<Arc<Node>>) {
    let arrives_by = arrival_deadline(pass);
    let mut own = NodeProgress::new(name, work);
    let mut requests = RequestsProgress::new(name, work);
    let mut last_read = None;
    loop {
        let mut node = None;
        if own.is_open() {
            let read = node.insert(read_node(pass, name, work, arrives_by).await);
            own.attempt(pass, read).await;
        }
        requests.find(pass).await;
        if requests.is_open() {
            let read = match &mut node {
                Some(read) => read,
                None => node.insert(read_node(pass, name, work, Instant::now()).await),
            };
            requests.attempt(pass, read).await;
        }
        last_read = node.and_then(Result::ok).unwrap_or(last_read);

        let failures = own.failure().into_iter().chain(requests.failures());
        let urgency =
            |failure: &&Failure| (failure.retry == Retry::Conflict, failure.is_retryable());
        let Some(failure) = failures.max_by_key(urgency).cloned() else { break };
        if pass.timed_out_in_queue(work) || !pass.may_retry(&failure).await {
            break;
        }
    }
    let is_late = pass.timed_out_in_queue(work);
    let own = own.finish(pass, last_read.as_deref(), is_late);
    let (own, requests) = tokio::join!(own, requests.finish(pass, is_late));
    (own.and(requests), last_read)
}

/// The result of reading a Node, which may not exist.
pub(super) type NodeRead = Result<Option<Arc<Node>>, Failure>;

async fn read_node(pass: &Pass<'_>, name: &str, work: &Work, arrives_by: Instant) -> NodeRead {
    match &work.listed {
        Some(listed) if pass.retry.is_none() => Ok(Some(listed.clone())),
        _ if name.is_empty() => Ok(None),
        _ => Ok(when_stored(pass, work, arrives_by, || pass.node(name)).await?.map(Arc::new)),
    }
}

/// At most half of the time is spent waiting for an object, so that the rest is left for the work.
pub(super) fn arrival_deadline(pass: &Pass<'_>) -> Instant {
    let time = pass.deadline.saturating_duration_since(Instant::now());
    Instant::now() + ARRIVAL_TIMEOUT.min(time / 2)
}

/// Reads an object. One that is being admitted is read until it exists, or until `arrives_by`.
pub(super) async fn when_stored<T, F: Future<Output = Result<Option<T>, Failure>>>(
    pass: &Pass<'_>,
    work: &Work,
    arrives_by: Instant,
    read: impl Fn() -> F,
) -> Result<Option<T>, Failure> {
    let mut backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
    loop {
        let object = read().await?;
        let pause = backoff.pause();
        if object.is_some() || work.arriving.is_none() || Instant::now() + pause >= arrives_by {
            return Ok(object);
        }
        pass.park(sleep(pause)).await;
    }
}

impl From<Report> for PassResult {
    fn from(report: Report) -> Self {
        Self { report, handed_on: Vec::new() }
    }
}

impl Context {
    /// Records and reports that the list of `kind` failed.
    pub(crate) fn failed_list(&self, kind: Kind, failure: Failure) -> Report {
        let result = ObjectResult::failed(kind, "", failure);
        self.record(&result, &Work::until(Instant::now()));
        result.into()
    }

    /// Logs and counts a result.
    fn record(&self, result: &ObjectResult, work: &Work) {
        let ObjectResult { kind, name, .. } = result;
        let span = tracing::info_span!(parent: &work.span, "reconcile", kind = kind.as_str(), object = name);
        let _entered = span.enter();
        let outcome = result.outcome.as_str();
        let reason = result.reason();
        match (&result.error, result.outcome) {
            (Some(failure), _) => tracing::warn!(
                target: REPORT_LOG,
                outcome,
                step = failure.step.as_str(),
                retryable = failure.is_retryable(),
                remedy = failure.remedy,
                "{}",
                failure.cause
            ),
            (None, Outcome::Unchanged | Outcome::Skipped) => {
                tracing::debug!(outcome, reason, "done")
            }
            (None, _) => {
                let fields = Vec::from_iter(result.changes.iter().map(|change| &*change.field));
                let changes = fields.len();
                let fields = fields.join(" ");
                tracing::info!(outcome, reason, changes, fields, dry_run = self.dry_run, "done")
            }
        }
        for drift in &result.drift {
            tracing::info!(target: REPORT_LOG, field = drift.field, is = drift.from, wanted = drift.to, "drift");
        }
        if !self.dry_run {
            self.metrics.count(result);
        }
    }
}
