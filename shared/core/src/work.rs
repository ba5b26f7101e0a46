//! The work queue's entries: a key, and the options that its callers asked for.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use reconciler_model::{Node, Selector};
use tokio::time::Instant;
use tracing::Span;

use crate::queue::Merge;
use crate::warning::Warning;

/// The time limit for a pass that no caller waits for. It equals the limit for an HTTP request.
const BACKGROUND_PASS_TIME: Duration = Duration::from_secs(25);

/// A kind and a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Node(String),
    Csr(String),
    /// The list of one node's pending certificate requests, or of everybody's.
    CsrList(Option<String>),
}

#[derive(Clone)]
pub(crate) struct Item {
    /// When the work was requested. Anything read earlier is too old to use.
    pub(crate) asked_at: Instant,
    /// When the last caller stops waiting.
    pub(crate) deadline: Instant,
    /// Until when the queue retries, for a caller who does not wait.
    pub(crate) retry_until: Option<Instant>,
    /// Whether to skip the object, with no result, if it does not appear to need work.
    pub(crate) only_if_unsettled: bool,
    /// Whether it is a failure if the object does not exist.
    pub(crate) must_exist: bool,
    /// Whether a failure is recorded as an Event. It is not if the hint was for another object.
    pub(crate) warns: bool,
    /// Whether the machine may be read for other objects too, so that all facts are worth reading.
    pub(crate) shares_machine: bool,
    pub(crate) prune: bool,
    /// The uid of the object, if it is being admitted and may not be stored yet.
    pub(crate) arriving: Option<String>,
    /// The Node from a sweep's list, which saves a read.
    pub(crate) listed: Option<Arc<Node>>,
    /// The conflicts that a sweep has found between this Node and others.
    pub(crate) conflicts: Vec<Arc<Warning>>,
    /// The Nodes that a sweep is limited to.
    pub(crate) selector: Option<Arc<Selector>>,
    /// How many Nodes the caller's run has deleted.
    pub(crate) deletions: Arc<AtomicU32>,
    /// The caller's span, which has a Lambda invocation's id.
    pub(crate) span: Span,
}

impl Item {
    /// An ordinary pass, for a caller who waits until `deadline`.
    pub(crate) fn until(deadline: Instant) -> Self {
        Self {
            asked_at: Instant::now(),
            deadline,
            retry_until: None,
            only_if_unsettled: false,
            must_exist: false,
            warns: true,
            shares_machine: true,
            prune: false,
            arriving: None,
            listed: None,
            conflicts: Vec::new(),
            selector: None,
            deletions: Arc::default(),
            span: Span::current(),
        }
    }

    /// The item at the start of its pass. The time limit of background work starts now.
    pub(crate) fn started(self) -> Self {
        if self.retry_until.is_none() {
            return self;
        }
        Self { deadline: self.deadline.max(Instant::now() + BACKGROUND_PASS_TIME), ..self }
    }

    /// The item for a retry, if one is wanted. That is a new run, which reads everything again.
    pub(crate) fn retry(&self) -> Option<Self> {
        let Self { retry_until, only_if_unsettled, warns, .. } = *self;
        let now = Instant::now();
        (now < retry_until?).then(|| Self {
            retry_until,
            only_if_unsettled,
            warns,
            // The caller no longer waits, and the current span belongs to the previous pass.
            span: Span::none(),
            ..Self::until(now)
        })
    }
}

impl Merge for Item {
    fn merge(self, newer: Self) -> Self {
        Self {
            asked_at: self.asked_at.max(newer.asked_at),
            deadline: self.deadline.max(newer.deadline),
            retry_until: self.retry_until.max(newer.retry_until),
            only_if_unsettled: self.only_if_unsettled && newer.only_if_unsettled,
            must_exist: self.must_exist || newer.must_exist,
            warns: self.warns || newer.warns,
            shares_machine: self.shares_machine || newer.shares_machine,
            prune: self.prune || newer.prune,
            arriving: newer.arriving.or(self.arriving),
            // The other caller may know of a change since the list.
            listed: None,
            conflicts: self.conflicts.into_iter().chain(newer.conflicts).collect(),
            selector: self.selector.and(newer.selector),
            deletions: newer.deletions,
            span: newer.span,
        }
    }
}
