//! The way in. Each method turns what its caller knows into [`Work`] for the queue.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use reconciler_model::{
    AdmittedObject, Controller, Csr, DeletionReason, Failure, Hint, Kind, Node, NodeName, Report,
    Request, Selector, Target,
};
use reconciler_plan::SweepOrder;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::controllers::lifecycle;
use crate::pass::{retrying, warn_waiting_nodes};
use crate::queue::{Priority, WorkQueue};
use crate::sweep;
use crate::work::{Enqueued, Key, NodeWork, Receipt, Stuck, Work, report_all};
use crate::{Context, Settings};

/// With a low `--concurrency`, reads must still overlap.
const MIN_BUSY_PASSES: usize = 32;

/// Reconciles the objects of one cluster.
pub struct Reconciler {
    queue: WorkQueue<Context>,
    /// Locked for as long as a sweep runs.
    sweeps: Mutex<SweepOrder>,
}

impl Reconciler {
    pub fn new(context: Context) -> Self {
        // The last quarter of the writes is for passes that are parked, most of them for an Event.
        let max_busy = (usize::from(context.settings.concurrency) / 4 * 3).max(MIN_BUSY_PASSES);
        Self { queue: WorkQueue::new(context, max_busy), sweeps: Mutex::default() }
    }

    pub fn context(&self) -> &Context {
        self.queue.worker()
    }

    pub fn settings(&self) -> &Settings {
        &self.context().settings
    }

    /// Checks the settings and reads the config and the credentials, so that a mistake in them
    /// shows before any work.
    pub async fn load(&self) -> Result<(), Failure> {
        self.settings().check()?;
        self.context().clients().await.map(drop)
    }

    /// Like [`Reconciler::load`], for a process that exits if loading fails. An installation first
    /// records the failure as an Event on each uninitialised Node.
    pub async fn start(&self) -> Result<(), Failure> {
        let Err(failure) = self.load().await else { return Ok(()) };
        let deadline = Instant::now() + Duration::from_mins(1);
        warn_waiting_nodes(self.context(), None, &failure, deadline).await;
        Err(failure)
    }

    /// Does what `request` asks, and no more after `deadline`. A failure is part of the report, and
    /// stops no other object.
    pub async fn run(&self, request: &Request, deadline: Instant) -> Report {
        // A dry run has its own queue, so that it is never merged with real work.
        let dry_run = request.dry_run.then(|| Self::new(self.context().dry_run()));
        let Self { queue, sweeps } = dry_run.as_ref().unwrap_or(self);
        let base = Work::until(deadline);
        finished(match &request.target {
            Target::Sweep(selector) => Box::pin(sweep::run(queue, sweeps, selector, base)).await,
            Target::Named(names) => {
                let lists_requests = self.settings().runs(Controller::CsrApproval);
                let work = Work { node: NodeWork::Required, lists_requests, ..base };
                let add = |name: &NodeName| queue.add(Key::Node(name.to_string()), work.clone());
                report_all(names.iter().map(add).collect(), self.settings(), deadline).await
            }
        })
    }

    /// Reconciles the objects that `hints` point at, and returns a report by `deadline`.
    pub async fn handle(&self, hints: &BTreeSet<Hint>, deadline: Instant) -> Report {
        let sweep = Request { target: Target::Sweep(Selector::default()), dry_run: false };
        let sweep =
            OptionFuture::from(hints.contains(&Hint::Sweep).then(|| self.run(&sweep, deadline)));
        let hinted = self.add(hints, &Work::until(deadline)).report(deadline);
        let (swept, hinted) = tokio::join!(sweep, hinted);
        finished(hinted).and(swept.unwrap_or_default())
    }

    /// Reconciles the Nodes of the EC2 instance `id`, which an event reports as terminated. The
    /// event is not trusted: the pass asks EC2 itself.
    pub async fn handle_termination(&self, id: &str, deadline: Instant) -> Report {
        if !self.settings().deletes(DeletionReason::Terminated) {
            tracing::warn!(
                "an EC2 event is ignored, because the deletion reason terminated is off"
            );
            return Report::default();
        }
        let context = self.context();
        let work = Work::until(deadline);
        match retrying(context, &work, |pass| Box::pin(lifecycle::silent_nodes_of(pass, id))).await
        {
            Ok(hints) => self.handle(&hints, deadline).await,
            Err(failure) => context.failed_list(Kind::NodeList, failure),
        }
    }

    /// Adds `hints` to the queue, which retries failures until `retry_until`. [`Hint::Sweep`] is
    /// ignored. Use this only in a process that keeps running after it has responded.
    pub fn enqueue<'a>(
        &self,
        hints: impl IntoIterator<Item = &'a Hint>,
        retry_until: Instant,
    ) -> Enqueued {
        self.add(hints, &Work::retried_until(retry_until))
    }

    /// Takes a Node from a watch. It either needs work, or has just stopped needing it. `is_news`
    /// says that this is what changed.
    pub fn saw_node(&self, node: Node, needs_work: bool, is_news: bool, retry_until: Instant) {
        let key = Key::Node(node.name().into());
        if !needs_work {
            // Another process was quicker, or our own first write has come back as an event.
            return self.queue.amend(&key, |work| {
                work.node = NodeWork::None;
                work.listed = None;
            });
        }
        let priority = if node.is_uninitialized() { Priority::NewNode } else { Priority::Routine };
        // A later change is often the first of two writes, and so is out of date already.
        let listed = is_news.then(|| Arc::new(node));
        let work = Work::retried_until(retry_until);
        self.queue.add(key, Work { node: NodeWork::IfUnsettled, priority, listed, ..work });
    }

    /// The same for a certificate request.
    pub fn saw_request(&self, csr: Csr, needs_work: bool, retry_until: Instant) {
        let key = Key::of_requester(&csr);
        if !needs_work {
            return self.queue.amend(&key, |work| _ = work.requests.remove(&csr.metadata.name));
        }
        self.queue.add(key, Work::retried_until(retry_until).for_request(Arc::new(csr)));
    }

    /// How many Nodes are being worked on, or wait for a pass.
    pub fn unfinished(&self) -> usize {
        self.queue.unfinished()
    }

    /// See [`WorkQueue::drain`].
    pub async fn drain(&self, limit: Duration) -> usize {
        self.queue.drain(limit).await
    }

    /// Whether a sweep is running. Another would wait for it.
    pub fn is_sweeping(&self) -> bool {
        self.sweeps.try_lock().is_err()
    }

    /// The metrics, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        self.context().metrics.encode()
    }

    fn add<'a>(&self, hints: impl IntoIterator<Item = &'a Hint>, base: &Work) -> Enqueued {
        Enqueued(hints.into_iter().filter_map(|hint| self.add_hint(hint, base.clone())).collect())
    }

    fn add_hint(&self, hint: &Hint, mut work: Work) -> Option<Receipt> {
        use AdmittedObject as Admitted;
        let of_node = |name: &NodeName, node, stuck| (Key::Node(name.to_string()), node, stuck);
        let (key, node, wants_stuck) = match hint {
            Hint::Node(name) | Hint::Admitted(Admitted::Node { name, .. }) => {
                of_node(name, NodeWork::Always, Stuck::Newest)
            }
            Hint::UnsettledNode(name) => of_node(name, NodeWork::IfUnsettled, Stuck::Newest),
            Hint::ChangedNode(name) => of_node(name, NodeWork::IfUnsettled, Stuck::None),
            Hint::CsrOf(name) => of_node(name, NodeWork::None, Stuck::Newest),
            Hint::Csr(name) | Hint::Admitted(Admitted::Csr { name, .. }) => {
                (Key::Request(name.to_string()), NodeWork::None, Stuck::All)
            }
            Hint::SomeCsr => (Key::Requests, NodeWork::None, Stuck::All),
            Hint::Sweep => return None,
        };
        let controllers = &self.settings().controllers;
        let is_about_requests = !matches!(wants_stuck, Stuck::None);
        work.lists_requests = is_about_requests && controllers.has(Controller::CsrApproval);
        work.node = if controllers.work_on_nodes() { node } else { NodeWork::None };
        work.priority = match node {
            _ if !is_about_requests => Priority::Routine,
            NodeWork::None => Priority::NewRequest,
            _ => Priority::NewNode,
        };
        if let Hint::Admitted(Admitted::Node { uid, .. } | Admitted::Csr { uid, .. }) = hint {
            work.arriving = Some(uid.clone());
        }
        let wants_node = work.node != NodeWork::None;
        (wants_node || work.lists_requests).then(|| Receipt {
            ticket: self.queue.add(key, work),
            wants_node,
            wants_stuck,
        })
    }
}

fn finished(mut report: Report) -> Report {
    report.results.sort_by(|one, other| (one.kind, &one.name).cmp(&(other.kind, &other.name)));
    // Two hints can lead to one pass, and many passes share one list.
    report.results.dedup();
    if report.remaining > 0 {
        tracing::warn!(remaining = report.remaining, "time ran out");
    }
    report
}
