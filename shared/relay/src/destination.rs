//! Where hints go.

use std::collections::BTreeSet;
use std::fmt;

use reconciler_aws::Queue;
use reconciler_core::Reconciler;
use reconciler_events::cloudevents;
use reconciler_host::WORK_TIME;
use reconciler_model::Hints;
use tokio::time::Instant;

use crate::Function;
use crate::backlog::Subject;

/// Where hints go.
pub enum Destination {
    /// To an HTTP function, or a broker in front of one.
    Function(Box<Function>),
    /// To a queue that Lambda reads.
    Queue(Box<Queue>),
    /// To the reconciler in this process.
    InPlace,
}

impl Destination {
    pub(crate) async fn deliver(
        &self,
        reconciler: &Reconciler,
        subject: &Subject,
    ) -> Result<(), String> {
        let (nodes, csrs) = match subject {
            Subject::Node(name) => ([name.clone()].into(), false),
            Subject::Csrs => (BTreeSet::new(), true),
        };
        match self {
            Self::Function(function) => function.post(&cloudevents::hint(nodes, csrs)).await,
            Self::Queue(queue) => queue.send(&cloudevents::hint(nodes, csrs)).await,
            Self::InPlace => {
                let hints = Hints { nodes, csrs, ..Hints::default() };
                let report = reconciler.follow(&hints, Instant::now() + WORK_TIME).await;
                if report.is_worth_retrying() { Err("not all is done yet".into()) } else { Ok(()) }
            }
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(function) => function.fmt(f),
            Self::Queue(_) => f.write_str("SQS"),
            Self::InPlace => f.write_str("this process"),
        }
    }
}
