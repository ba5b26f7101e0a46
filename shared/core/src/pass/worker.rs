//! The queue's worker: one pass over a key. It knows the kinds, and no controller by name.

mod attempts;
mod csr;
mod csr_list;
mod job;
mod node;
mod output;

use std::sync::Arc;

use reconciler_model::keys::REPORT_LOG;
use reconciler_model::{Failure, Kind, Outcome, Report, ObjectResult};
use tracing::Instrument;

pub(crate) use self::attempts::{Attempts, retrying};
pub(crate) use self::node::no_such_node;
pub(crate) use self::output::{Output, report_of};
use crate::attempt::Pass;
use crate::context::Context;
use crate::controllers::Registry;
use crate::item::{Item, Key};
use crate::queue::{Requeue, WorkQueue, Worker};

pub(crate) struct Engine {
    pub(crate) context: Arc<Context>,
    pub(crate) controllers: Registry,
    pub(crate) dry_run: bool,
}

impl Worker for Engine {
    type Key = Key;
    type Item = Item;
    type Output = Output;

    /// This only bounds memory. Each resource has a limit of its own.
    const MAX_ACTIVE: usize = 1024;

    async fn work(
        &self,
        queue: &WorkQueue<Self>,
        key: &Key,
        item: Item,
    ) -> (Output, Requeue<Item>) {
        let item = item.started();
        let (pass, controllers) = (self.pass(&item), &self.controllers);
        let (kind, name) = match key {
            Key::Node(name) => (Kind::Node, name.as_str()),
            Key::Csr(name) => (Kind::Csr, name.as_str()),
            Key::CsrList(_) => (Kind::CsrList, ""),
        };
        // JSON logs give the span's own name as `name`.
        let span = tracing::info_span!(parent: &item.span, "reconcile", kind = kind.as_str(), object = name);
        let output = async {
            let output = match key {
                Key::Node(_) => Box::pin(node::run(&pass, controllers, name)).await,
                Key::Csr(_) => Box::pin(csr::run(&pass, controllers, name)).await,
                Key::CsrList(requester) => {
                    Box::pin(csr_list::run(&pass, queue, requester.as_deref())).await
                }
            };
            if let Output::ObjectResult(result) = &output {
                self.record(result);
            }
            let requeue = self.requeue(&item, &output);
            (output, requeue)
        };
        output.instrument(span).await
    }
}

impl Engine {
    pub(crate) fn new(context: Arc<Context>, dry_run: bool) -> Self {
        Self { controllers: Registry::new(&context.options), context, dry_run }
    }

    /// Records and reports that the list of `kind` failed.
    pub(crate) fn unlisted(&self, kind: Kind, failure: Failure) -> Report {
        let result = ObjectResult::failed(kind, "", failure);
        self.record(&result);
        Report { results: vec![result], remaining: 0 }
    }

    pub(crate) fn pass<'a>(&'a self, item: &'a Item) -> Pass<'a> {
        Pass::new(&self.context, item, self.dry_run)
    }

    fn requeue(&self, item: &Item, output: &Output) -> Requeue<Item> {
        match item.retry().filter(|_| output.is_worth_retrying()) {
            Some(retry) => {
                tracing::info!("it is not done yet, and will be tried again");
                Requeue::Retry(retry)
            }
            None if output.is_stuck_request() && !self.dry_run => Requeue::BackOff,
            None => Requeue::No,
        }
    }

    /// Logs and counts a result.
    pub(crate) fn record(&self, result: &ObjectResult) {
        let (outcome, reason, dry_run) = (result.outcome.as_str(), &result.reason, self.dry_run);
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
                let fields = Vec::from_iter(result.changes.iter().map(|it| &*it.field));
                let (changes, fields) = (fields.len(), fields.join(" "));
                tracing::info!(outcome, reason, changes, fields, dry_run, "done")
            }
        }
        for drift in &result.drift {
            tracing::info!(target: REPORT_LOG, field = drift.field, is = drift.from, wanted = drift.to, "drift");
        }
        if !dry_run {
            self.context.metrics.count(result);
        }
    }
}
