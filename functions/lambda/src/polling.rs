//! Taking more messages from SQS while a batch is slow.
//!
//! Lambda stops reading a queue once its maximum concurrency is reached. A few batches with hung
//! machines would therefore delay every later message. So an invocation that has to wait reads the
//! queue by itself meanwhile.

use std::cell::Cell;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use reconciler_aws::{Message, Queue};
use reconciler_host::WORK_TIME;
use tokio::time::{Instant, timeout, timeout_at};

/// How long a batch runs before polling starts. A batch of healthy machines finishes sooner, and so
/// costs no call to SQS.
const POLLING_DELAY: Duration = Duration::from_millis(250);
/// This only bounds memory.
const MAX_UNFINISHED: usize = 1000;

/// Runs `batch`, and polls `queue` for as long as any work is unfinished. `work_on` gets the body
/// of each message, and returns whether the message can be deleted.
pub async fn during<T>(
    batch: impl Future<Output = T>,
    queue: &Queue,
    work_on: impl AsyncFn(&str) -> bool,
    deadline: Instant,
) -> T {
    let is_batch_done = Cell::new(false);
    let mut batch = pin!(batch.inspect(|_| is_batch_done.set(true)));
    if let Ok(answer) = timeout(POLLING_DELAY, &mut batch).await {
        return answer;
    }
    let take = async |message: Message| {
        if work_on(&message.body).await
            && let Ok(Err(error)) = timeout_at(deadline, queue.delete(&message)).await
        {
            tracing::warn!("a message cannot be deleted, so it will come again: {error}");
        }
    };
    let poll = async {
        let mut taken = FuturesUnordered::new();
        while Instant::now() + WORK_TIME < deadline && taken.len() < MAX_UNFINISHED {
            // Never cancel a poll, or its messages would stay hidden for their visibility timeout.
            let received = tokio::select! {
                received = queue.receive() => received,
                never = taken.by_ref().count().then(|_| pending()) => never,
            };
            match received {
                Ok(messages) => taken.extend(messages.into_iter().map(&take)),
                Err(error) => {
                    tracing::warn!("cannot poll the queue, so later messages may wait: {error}");
                    break;
                }
            }
            if is_batch_done.get() && taken.is_empty() {
                break;
            }
        }
        taken.count().await
    };
    tokio::join!(batch, poll).0
}
