//! A relay that sends its hints to another process.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::ensure;
use reconciler_aws::Queue;
use reconciler_core::Reconciler;
use reconciler_core::queue::{Item, Priority, Requeue, Slot, WorkQueue, Worker};
use reconciler_events::cloudevents;
use reconciler_model::{Hint, NodeName};

use super::watch::{Change, Object, watch};
use super::{DRAIN_TIME, FunctionClient};

/// A delivery stays open for as long as its machine hangs. One instance of `serve` accepts 512
/// requests at once.
const MAX_DELIVERIES: usize = 400;

/// What waits to be sent for one key.
pub struct Pending {
    priority: Priority,
    /// The objects that need work: a Node, or a Node's certificate requests, which share one
    /// delivery and one backoff.
    names: BTreeSet<String>,
}

pub enum Destination {
    /// An HTTP function, or a broker in front of one.
    Function(Box<FunctionClient>),
    /// A queue that Lambda reads.
    Queue(Queue),
}

/// Forwards hints until `stop`, and returns how many are left.
pub async fn run(
    reconciler: &Reconciler,
    to: Destination,
    stop: impl Future<Output = ()>,
) -> usize {
    tracing::info!(%to, "relaying");
    let queue = WorkQueue::new(to, MAX_DELIVERIES);
    let on_change = |Change { object, needs_work, .. }| {
        let (hint, priority, name) = match object {
            Object::Node(node) => {
                let Ok(hint) = node.name().parse().map(Hint::UnsettledNode) else { return };
                let priority =
                    if node.is_uninitialized() { Priority::NewNode } else { Priority::Routine };
                (hint, priority, node.metadata.name)
            }
            Object::Csr(csr) => {
                let requester = csr.requester().and_then(|name| name.parse().ok());
                let hint = requester.map_or(Hint::SomeCsr, Hint::CsrOf);
                (hint, Priority::NewRequest, csr.metadata.name)
            }
        };
        if needs_work {
            queue.add(hint, Pending { priority, names: [name].into() });
        } else {
            queue.amend(&hint, |pending| _ = pending.names.remove(&name));
        }
    };
    tokio::select! {
        () = watch(reconciler, on_change) => {}
        () = stop => {}
    }
    queue.drain(DRAIN_TIME).await
}

impl Destination {
    /// Every error is retried. That includes 401 and 404, which stop once somebody corrects the
    /// setup.
    async fn deliver(&self, hint: &Hint) -> anyhow::Result<()> {
        let event = cloudevents::relayed(hint);
        match self {
            Self::Function(client) => {
                let answer = client.request(Some((cloudevents::STRUCTURED, &event))).await?;
                ensure!(answer.status.is_success(), "{answer}");
            }
            Self::Queue(queue) => queue.send(&event).await?,
        }
        Ok(())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(client) => client.fmt(f),
            Self::Queue(_) => f.write_str("SQS"),
        }
    }
}

impl Item for Pending {
    fn merge(mut self, newer: Self) -> Self {
        self.names.extend(newer.names);
        Self { priority: self.priority.min(newer.priority), ..self }
    }

    fn priority(&self) -> Priority {
        self.priority
    }
}

impl Worker for Destination {
    type Key = Hint;
    type Item = Pending;
    type Output = ();

    async fn work(
        queue: &WorkQueue<Self>,
        _: &Slot<'_>,
        key: &Hint,
        pending: Pending,
    ) -> ((), Requeue<Pending>) {
        let done = Requeue { retry: None, cools_down: false };
        let Some(first) = pending.names.first() else { return ((), done) };
        // A request may have any name, but a hint can carry only a DNS subdomain.
        let (hint, subject) = match (key, first.parse::<NodeName>()) {
            (Hint::UnsettledNode(name), _) => (key.clone(), format!("node/{name}")),
            (_, Ok(name)) if pending.names.len() == 1 => {
                (Hint::Csr(name), format!("certificatesigningrequest/{first}"))
            }
            _ => (key.clone(), "certificatesigningrequests".into()),
        };
        let Err(error) = queue.worker().deliver(&hint).await else {
            tracing::info!(%subject, "delivered");
            return ((), done);
        };
        tracing::warn!(%subject, "not delivered, and will be tried again: {error}");
        ((), Requeue { retry: Some(Pending { priority: Priority::Routine, ..pending }), ..done })
    }
}
