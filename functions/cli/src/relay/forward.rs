//! A relay that sends its hints to another process.

use std::collections::BTreeSet;

use anyhow::ensure;
use reconciler_aws::Queue;
use reconciler_core::Reconciler;
use reconciler_core::queue::{Item, Priority, Requeue, Slot, WorkQueue, Worker};
use reconciler_events::cloudevents;
use reconciler_model::{Csr, Hint, Node, NodeName, causes};

use super::watch::{Change, watch};
use super::{DRAIN_TIME, FunctionClient};

/// A delivery stays open for as long as its machine hangs. One instance of `serve` accepts 512
/// requests at once.
const MAX_DELIVERIES: usize = 400;

/// What waits to be sent about one Node. It shares one delivery and one backoff with its requests.
pub struct Pending {
    priority: Priority,
    node_needs_work: bool,
    requests: BTreeSet<String>,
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
    match &to {
        Destination::Function(client) => tracing::info!(to = %client, "relaying"),
        Destination::Queue(_) => tracing::info!(to = %"SQS", "relaying"),
    }
    let queue = WorkQueue::new(to, MAX_DELIVERIES);
    let on_node = |Change { object: node, needs_work, .. }: Change<Node>| {
        let Ok(key) = node.name().parse().map(Some) else { return };
        if !needs_work {
            return queue.amend(&key, |pending| pending.node_needs_work = false);
        }
        let priority = if node.is_uninitialized() { Priority::NewNode } else { Priority::Routine };
        queue.add(key, Pending { priority, node_needs_work: true, requests: BTreeSet::new() });
    };
    let on_csr = |Change { object: csr, needs_work, .. }: Change<Csr>| {
        let key = csr.requester().and_then(|name| name.parse().ok());
        let name = csr.metadata.name;
        if !needs_work {
            return queue.amend(&key, |pending| _ = pending.requests.remove(&name));
        }
        let priority = Priority::NewRequest;
        queue.add(key, Pending { priority, node_needs_work: false, requests: [name].into() });
    };
    tokio::select! {
        () = watch(reconciler, on_node, on_csr) => {}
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

impl Item for Pending {
    fn merge(mut self, newer: Self) -> Self {
        self.requests.extend(newer.requests);
        self.node_needs_work |= newer.node_needs_work;
        Self { priority: self.priority.min(newer.priority), ..self }
    }

    fn priority(&self) -> Priority {
        self.priority
    }
}

impl Worker for Destination {
    /// The requests that come from no Node share `None`.
    type Key = Option<NodeName>;
    type Item = Pending;
    type Output = ();

    async fn work(
        queue: &WorkQueue<Self>,
        _: &Slot<'_>,
        node: &Option<NodeName>,
        pending: Pending,
    ) -> ((), Requeue<Pending>) {
        let done = Requeue { retry: None, cools_down: false };
        // A request may have any name, but a hint can carry only a DNS subdomain.
        let only = pending.requests.first().filter(|_| pending.requests.len() == 1);
        let (subject, hint) = match (node.clone(), only.and_then(|name| name.parse().ok())) {
            // This hint stands for the Node's requests too.
            (Some(node), _) if pending.node_needs_work => {
                (format!("node/{node}"), Hint::UnsettledNode(node))
            }
            _ if pending.requests.is_empty() => return ((), done),
            (_, Some(name)) => (format!("certificatesigningrequest/{name}"), Hint::Csr(name)),
            (node, None) => {
                ("certificatesigningrequests".into(), node.map_or(Hint::SomeCsr, Hint::CsrOf))
            }
        };
        let Err(error) = queue.worker().deliver(&hint).await else {
            tracing::info!(%subject, "delivered");
            return ((), done);
        };
        tracing::warn!(%subject, "not delivered, and will be tried again: {}", causes(&*error));
        ((), Requeue { retry: Some(Pending { priority: Priority::Routine, ..pending }), ..done })
    }
}
