//! The worker of a relay that sends its hints to another process.

use reconciler_aws::Queue;
use reconciler_core::queue::{Requeue, WorkQueue, Worker};
use reconciler_events::cloudevents;
use reconciler_model::Hint;

use crate::function::Function;

pub(crate) enum Forwarder {
    Function(Box<Function>),
    Queue(Box<Queue>),
}

impl Worker for Forwarder {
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
        let event = cloudevents::relayed(hint);
        let delivered = match self {
            Self::Function(function) => function.post(&event).await,
            Self::Queue(queue) => queue.send(&event).await.map_err(|error| error.to_string()),
        };
        match delivered {
            Ok(()) => {
                tracing::info!(%subject, "delivered");
                ((), Requeue::No)
            }
            Err(cause) => {
                tracing::warn!(%subject, "not delivered, and will be tried again: {cause}");
                ((), Requeue::Retry(()))
            }
        }
    }
}
