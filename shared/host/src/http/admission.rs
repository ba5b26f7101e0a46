//! The admission webhook. It allows every object at once, and queues the work for later.

use std::time::Duration;

use futures::future::BoxFuture;
use http::StatusCode;
use percent_encoding::percent_decode_str;
use reconciler_events::admission;
use reconciler_model::Arrival;
use tokio::time::{Instant, timeout_at};

use crate::body::Reservation;
use crate::reply::{self, Reply};
use crate::tokens::Tokens;

/// Half of the 2 s that the API server waits for us.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);

/// What the admission route needs.
pub struct Admission {
    /// The tokens that are accepted in the URL's path. They are valid for no other route.
    pub tokens: Tokens,
    /// Receives the work, which is done after the response.
    pub handover: Box<dyn Handover>,
}

/// Queues work for later. The API server stores an object only after the webhook has responded, so
/// the work cannot be done during the request.
pub trait Handover: Send + Sync {
    /// Queues `arrival` and returns without waiting for the work.
    fn take(&self, arrival: Arrival) -> BoxFuture<'_, Result<(), String>>;
}

/// Allows every review that has the right `token`, whatever else goes wrong.
pub(crate) async fn answer(
    admission: Option<&Admission>,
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
    let taken = match (accepted, review.arrival) {
        (Err(failure), _) => Err(failure.to_string()),
        (Ok(_), None) => Ok(()),
        (Ok(_), Some(arrival)) => {
            let deadline = deadline.min(Instant::now() + HANDOVER_TIMEOUT);
            let taken = timeout_at(deadline, admission.handover.take(arrival)).await;
            taken.unwrap_or_else(|_| Err("it could not be queued in time".into()))
        }
    };
    if let Err(cause) = taken {
        tracing::error!("an admitted object is left to the sweep: {cause}");
    }
    Ok(allowed)
}
