//! A relay that sends its hints to another process.

use std::fmt;

use anyhow::ensure;
use reconciler_aws::Queue;
use reconciler_core::Reconciler;
use reconciler_core::queue::{Requeue, WorkQueue, Worker};
use reconciler_events::cloudevents;
use reconciler_model::Hint;

use super::watch::{Change, watch};
use super::{DRAIN_TIME, FunctionClient};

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
    let queue = WorkQueue::new(to);
    let on_change = |change| match change {
        Change::MayNeedWork(hint) => drop(queue.add(hint, ())),
        Change::Settled(hint) => queue.forget(&hint),
    };
    tokio::select! {
        () = watch(reconciler, &reconciler.options().controllers, on_change) => {}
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

impl Worker for Destination {
    type Key = Hint;
    type Item = ();
    type Output = ();

    /// A delivery stays open for as long as its machine hangs. One instance of `serve` accepts 512
    /// requests at once.
    const MAX_ACTIVE: usize = 400;

    async fn work(&self, _: &WorkQueue<Self>, hint: &Hint, (): ()) -> ((), Requeue<()>) {
        let subject = match hint {
            Hint::UnsettledNode(name) => format!("node/{name}"),
            Hint::Csr(name) => format!("certificatesigningrequest/{name}"),
            _ => "certificatesigningrequests".into(),
        };
        match self.deliver(hint).await {
            Ok(()) => {
                tracing::info!(%subject, "delivered");
                ((), Requeue::No)
            }
            Err(error) => {
                tracing::warn!(%subject, "not delivered, and will be tried again: {error}");
                ((), Requeue::Retry(()))
            }
        }
    }
}
