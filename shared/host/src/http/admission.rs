//! The admission webhook, and other work that continues after the response.

use std::time::Duration;

use axum::BoxError;
use http::StatusCode;
use percent_encoding::percent_decode_str;
use reconciler_aws::Queue;
use reconciler_core::{Enqueued, Reconciler};
use reconciler_events::{admission, cloudevents};
use reconciler_model::{AdmittedObject, Hint};
use tokio::time::{Instant, timeout_at};

use super::auth::Tokens;
use super::body::Reservation;
use super::reply::{self, Reply};

/// Enough for 5,000 Nodes with a certificate request each, and few enough to keep in memory.
const MAX_UNFINISHED: usize = 10_000;
/// Nobody sends the hint again, so we retry for about as long as the audit webhook would.
const RETRY_TIMEOUT: Duration = Duration::from_secs(120);
/// Half of the 2 s that the API server waits for us.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Admission {
    /// The tokens that are accepted in the URL's path. They are valid for no other route.
    pub tokens: Tokens,
    /// The API server stores an object only after the webhook has responded, so the work must wait
    /// in a queue. If this is `None`, that is the reconciler's own.
    pub queue: Option<Queue>,
}

/// Allows every review that has the right `token`, whatever else goes wrong.
pub(crate) async fn answer(
    admission: Option<&Admission>,
    reconciler: &Reconciler,
    token: &str,
    body: impl Future<Output = Result<(Vec<u8>, Reservation<'_>), Reply>>,
    deadline: Instant,
) -> Result<Reply, Reply> {
    let refusal =
        || reply::error(StatusCode::UNAUTHORIZED, "the path has no valid admission token");
    let admission = admission.ok_or_else(refusal)?;
    let accepted =
        admission.tokens.accept(&percent_decode_str(token).decode_utf8_lossy(), deadline).await;
    if accepted == Ok(false) {
        return Err(refusal());
    }
    let review = admission::decode(&body.await?.0).map_err(reply::malformed)?;
    let allowed = reply::json(StatusCode::OK, &review.allow());
    let queued = match (accepted, review.arrival) {
        (Err(failure), _) => Err(failure.into()),
        (Ok(_), None) => Ok(()),
        (Ok(_), Some(arrival)) => match &admission.queue {
            Some(queue) => send(queue, &arrival, deadline).await,
            None => enqueue(reconciler, [&Hint::Admitted(arrival)]).map(drop).map_err(Into::into),
        },
    };
    if let Err(cause) = queued {
        tracing::error!("an admitted object is left to the sweep: {cause}");
    }
    Ok(allowed)
}

async fn send(queue: &Queue, arrival: &AdmittedObject, deadline: Instant) -> Result<(), BoxError> {
    let deadline = deadline.min(Instant::now() + SEND_TIMEOUT);
    let sent = timeout_at(deadline, queue.send(&cloudevents::arrival(arrival))).await;
    Ok(sent.map_err(|_| "it could not be queued in time")??)
}

#[derive(Debug, thiserror::Error)]
#[error("the work queue is full: {MAX_UNFINISHED} objects are waiting")]
pub(crate) struct QueueFull;

pub(crate) fn enqueue<'a>(
    reconciler: &Reconciler,
    hints: impl IntoIterator<Item = &'a Hint>,
) -> Result<Enqueued, QueueFull> {
    if reconciler.unfinished() >= MAX_UNFINISHED {
        return Err(QueueFull);
    }
    Ok(reconciler.enqueue(hints, Instant::now() + RETRY_TIMEOUT))
}
