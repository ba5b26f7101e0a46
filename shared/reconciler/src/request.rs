//! What a caller asks for.

use std::collections::BTreeSet;

use reconciler_model::{NodeName, Selector};
use tokio::time::Instant;

/// One run.
#[derive(Clone, Debug)]
pub struct Request {
    /// The objects to look at.
    pub target: Target,
    /// Plan, and write nothing: no Event either.
    pub dry_run: bool,
    /// Let a config with no rules remove what rules once set.
    pub prune: bool,
    /// When the report is due. Nothing runs after it is given.
    pub deadline: Instant,
}

impl Request {
    /// A real run.
    pub fn new(target: Target, deadline: Instant) -> Self {
        Self { target, dry_run: false, prune: false, deadline }
    }
}

/// The objects that a run looks at.
#[derive(Clone, Debug)]
pub enum Target {
    /// What events pointed at. An event may be late, so a Node that is gone is skipped.
    Hinted {
        /// Nodes that may be new.
        nodes: BTreeSet<NodeName>,
        /// Whether a certificate request may be pending.
        csrs: bool,
    },
    /// Nodes that somebody named, so one that does not exist is a failure.
    Named(BTreeSet<NodeName>),
    /// Every Node that the selector selects.
    Sweep(Selector),
}

/// Is told how a run goes.
pub trait Progress: Sync {
    /// `count` more objects are waiting.
    fn found(&self, _count: usize) {}
    /// One object is done.
    fn finished(&self) {}
}

/// Nobody is watching.
impl Progress for () {}
