//! What goes into the queue, and what comes out of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use reconciler_model::{Csr, Kind, Node, NodeName, ObjectResult, Report, Selector, Warning};
use tokio::time::{Instant, timeout_at};
use tracing::Span;

use crate::Settings;
use crate::pass::is_stuck;
use crate::queue::{Item, MAX_RUNNING, Priority, Ticket};

/// The time limit for a pass that no caller waits for. Each call has its own timeout, so this need
/// not cut short a pass that is slow because the API server is.
const BACKGROUND_PASS_TIME: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// A Node and its certificate requests, which all wait on one machine.
    Node(String),
    /// A certificate request whose Node is not known yet. Its pass hands it to that Node.
    Request(String),
    /// The same for all pending requests.
    Requests,
}

impl Key {
    /// The requests that come from no Node share the empty name.
    pub(crate) fn of_requester(csr: &Csr) -> Self {
        let name = csr.requester().filter(|name| name.parse::<NodeName>().is_ok());
        Self::Node(name.unwrap_or_default().into())
    }
}

/// What to do about the Node itself. Each variant asks for more than the one before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NodeWork {
    None,
    /// Reconcile it if it appears to need work. Otherwise it gets no result.
    IfUnsettled,
    Always,
    /// Somebody named it, so it is a failure if it does not exist.
    Required,
}

#[derive(Clone)]
pub struct Work {
    pub(crate) priority: Priority,
    /// Anything that was read earlier is too old to use.
    pub(crate) asked_at: Instant,
    /// When the last caller stops waiting.
    pub(crate) deadline: Instant,
    /// Until when the queue retries, for a caller who does not wait.
    pub(crate) retry_until: Option<Instant>,
    pub(crate) node: NodeWork,
    /// The Node from a list or a watch, which saves a read.
    pub(crate) listed: Option<Arc<Node>>,
    /// The uid of an object that is being admitted, and may not be stored yet.
    pub(crate) arriving: Option<String>,
    /// The Node's certificate requests that are known, by name.
    pub(crate) requests: BTreeMap<String, Arc<Csr>>,
    /// Whether to look for further requests of the Node.
    pub(crate) lists_requests: bool,
    /// The conflicts that a sweep has found between this Node and others.
    pub(crate) conflicts: Vec<Arc<Warning>>,
    /// The Nodes that a sweep is limited to.
    pub(crate) selector: Option<Arc<Selector>>,
    /// The caller's span, which has a Lambda invocation's id.
    pub(crate) span: Span,
}

impl Work {
    /// Nothing yet, for a caller who waits until `deadline`.
    pub(crate) fn until(deadline: Instant) -> Self {
        Self {
            priority: Priority::Routine,
            asked_at: Instant::now(),
            deadline,
            retry_until: None,
            node: NodeWork::None,
            listed: None,
            arriving: None,
            requests: BTreeMap::new(),
            lists_requests: false,
            conflicts: Vec::new(),
            selector: None,
            span: Span::current(),
        }
    }

    /// Nothing yet, for a caller who leaves the retries to the queue.
    pub(crate) fn retried_until(time: Instant) -> Self {
        Self { retry_until: Some(time), ..Self::until(Instant::now()) }
    }

    pub(crate) fn for_request(&self, csr: Arc<Csr>) -> Self {
        Self {
            priority: Priority::NewRequest,
            arriving: None,
            requests: [(csr.metadata.name.clone(), csr)].into(),
            ..self.clone()
        }
    }

    /// Starts the clock of background work, which does not run while it waits in the queue.
    pub(crate) fn started(self) -> Self {
        let deadline = self.retry_until.map(|_| Instant::now() + BACKGROUND_PASS_TIME);
        Self { deadline: deadline.map_or(self.deadline, |time| time.max(self.deadline)), ..self }
    }

    /// The work for another pass, if `report` and the caller ask for one. It reads everything again.
    pub(crate) fn retry(&self, report: &Report) -> Option<Self> {
        let until = self.retry_until.filter(|until| Instant::now() < *until)?;
        let is_left = |is_node: bool| {
            let mut failed = report.results.iter().filter(|result| result.is_worth_retrying());
            report.remaining > 0 || failed.any(|result| (result.kind == Kind::Node) == is_node)
        };
        report.is_worth_retrying().then(|| Self {
            node: if is_left(true) { self.node } else { NodeWork::None },
            lists_requests: is_left(false) && (self.lists_requests || !self.requests.is_empty()),
            // The caller no longer waits, and the current span belongs to the previous pass.
            span: Span::none(),
            ..Self::retried_until(until)
        })
    }
}

impl Item for Work {
    fn merge(mut self, newer: Self) -> Self {
        // Whoever asks about the Node and does not bring it may know of a later change.
        let must_read = [&self, &newer].into_iter().any(|work| {
            work.listed.is_none() && (work.node != NodeWork::None || work.lists_requests)
        });
        let listed = self.listed.into_iter().chain(newer.listed).filter(|_| !must_read);
        self.requests.extend(newer.requests);
        self.conflicts.extend(newer.conflicts);
        Self {
            priority: self.priority.min(newer.priority),
            asked_at: self.asked_at.max(newer.asked_at),
            deadline: self.deadline.max(newer.deadline),
            retry_until: self.retry_until.max(newer.retry_until),
            node: self.node.max(newer.node),
            listed: listed.max_by_key(|node| node.metadata.version()),
            arriving: newer.arriving.or(self.arriving),
            lists_requests: self.lists_requests || newer.lists_requests,
            selector: self.selector.and(newer.selector),
            span: newer.span,
            ..self
        }
    }

    fn priority(&self) -> Priority {
        self.priority
    }

    fn is_change_notice(&self) -> bool {
        self.node == NodeWork::IfUnsettled && self.listed.is_none() && self.requests.is_empty()
    }
}

#[derive(Default)]
pub struct PassResult {
    /// The Node's result comes first, and then those of its requests, newest first.
    pub(crate) report: Report,
    /// The work that the pass has handed to other keys.
    pub(crate) handed_on: Vec<Receipt>,
}

/// A pass serves all callers who asked about one Node. A caller hears only about what it asked for,
/// so that it does not have to send its hint again because of another object.
#[derive(Clone)]
pub(crate) struct Receipt {
    pub(crate) ticket: Ticket<Arc<PassResult>>,
    pub(crate) wants_node: bool,
    pub(crate) wants_stuck: Stuck,
}

/// Which of the requests that [are stuck](is_stuck) a caller hears about.
#[derive(Clone)]
pub(crate) enum Stuck {
    None,
    Newest,
    Named(String),
    All,
}

impl Receipt {
    pub(crate) async fn report(self, deadline: Instant) -> Report {
        let Ok(Some(pass)) = timeout_at(deadline, self.ticket.wait()).await else {
            return Report { results: Vec::new(), remaining: 1 };
        };
        let newest = pass.report.results.iter().find(|result| result.kind == Kind::Csr);
        let is_wanted = |result: &&ObjectResult| match &self.wants_stuck {
            _ if result.kind == Kind::Node => self.wants_node,
            _ if !is_stuck(result) => true,
            Stuck::None => false,
            Stuck::Newest => newest.is_some_and(|newest| newest.name == result.name),
            Stuck::Named(name) => *name == result.name,
            Stuck::All => true,
        };
        let results = pass.report.results.iter().filter(is_wanted).cloned().collect();
        let report = Report { results, remaining: pass.report.remaining };
        if pass.handed_on.is_empty() {
            return report;
        }
        report.and(Box::pin(Enqueued(pass.handed_on.clone()).report(deadline)).await)
    }
}

/// Work that goes on in the queue, whether or not anybody waits for it.
pub struct Enqueued(pub(crate) Vec<Receipt>);

impl Enqueued {
    /// Waits until `deadline` for the first pass over each object, and reports the results.
    pub async fn report(self, deadline: Instant) -> Report {
        collect(self.0.into_iter(), deadline, |_| ()).await
    }
}

/// The same for a caller who wants to hear about everything, and about the progress.
pub(crate) async fn report_all(
    tickets: Vec<Ticket<Arc<PassResult>>>,
    settings: &Settings,
    deadline: Instant,
) -> Report {
    let total = tickets.len();
    let show = |done| settings.on_progress.iter().for_each(|show| show(done, total));
    let receipt = |ticket| Receipt { ticket, wants_node: true, wants_stuck: Stuck::All };
    show(0);
    collect(tickets.into_iter().map(receipt), deadline, show).await
}

async fn collect(
    receipts: impl Iterator<Item = Receipt>,
    deadline: Instant,
    on_progress: impl Fn(usize),
) -> Report {
    let reports = receipts.map(|receipt| receipt.report(deadline));
    // Waiting for all at once would take a sweep's memory, and no more than this can be running.
    let reports = stream::iter(reports).buffer_unordered(MAX_RUNNING).enumerate();
    let add = |all: Report, (index, one)| {
        on_progress(index + 1);
        std::future::ready(all.and(one))
    };
    reports.fold(Report::default(), add).await
}
