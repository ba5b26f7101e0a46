//! What a failed request means for the object and for the operator, and when it may be sent again.

use std::collections::HashMap;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{StatusCode, Uri};
use parking_lot::Mutex;
use reconciler_model::{Failure, FailureKind, Retry, Step};
use serde::Deserialize;
use tokio::time::Instant;

/// The API server asks for 32 s at most. A proxy must not be able to keep a Node out for an hour.
const MAX_DELAY: Duration = Duration::from_secs(60);

/// Turns an answer with one of the expected `statuses` into `None`.
pub(crate) fn unless<T>(
    statuses: &[u16],
    result: Result<T, Failure>,
) -> Result<Option<T>, Failure> {
    result.map(Some).or_else(|failure| failure.has_status(statuses).then_some(None).ok_or(failure))
}

pub(crate) fn explain(step: Step, status: StatusCode, body: &[u8], origin: &str) -> Failure {
    #[derive(Deserialize)]
    struct Status {
        message: String,
    }
    // A 429, or a proxy's error, is plain text.
    let message = serde_json::from_slice::<Status>(body)
        .map_or_else(|_| String::from_utf8_lossy(body).into_owned(), |status| status.message);
    let message: String = message.trim().replace('\n', " ").chars().take(500).collect();
    let cause = format!("the API server answered {}: {message}", status.as_u16());
    let (retry, remedy) = match status.as_u16() {
        401 => (
            Retry::ReloadCredentials,
            format!(
                "the credentials in {origin} have expired or are for another cluster: renew them"
            ),
        ),
        403 => (
            Retry::Never,
            "grant the missing RBAC permission to the reconciler's service account".into(),
        ),
        // The object changed or went away since it was read, or a list's page token expired.
        404 | 409 | 410 => (
            Retry::Conflict,
            "try again; if it keeps happening, find what else writes this object".into(),
        ),
        408 | 429 | 500.. => {
            (Retry::Later, "try again; if it keeps happening, check the API server's health".into())
        }
        _ => (
            Retry::Never,
            "correct the rejected value, or the admission policy that rejects it".into(),
        ),
    };
    let kind = FailureKind::Status(status.as_u16());
    Failure { kind, retry, ..Failure::transient(step, cause, remedy) }
}

/// For each path: when `Retry-After` allows the next request, and the answer that said so. The delay
/// so applies to a caller's own retries too, but not to other objects. A write keeps its permit
/// while it waits.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<HashMap<String, (Instant, Failure)>>);

impl Throttle {
    pub(crate) fn of(&self, uri: &Uri) -> Option<(Instant, Failure)> {
        self.0.lock().get(uri.path()).filter(|(until, _)| *until > Instant::now()).cloned()
    }

    pub(crate) fn set(&self, uri: &Uri, delay: Duration, error: Failure) {
        let mut paths = self.0.lock();
        let now = Instant::now();
        paths.retain(|_, (until, _)| *until > now);
        paths.insert(uri.path().to_owned(), (now + delay, error));
    }
}

/// How long `response` asks us to wait. Kubernetes always gives seconds.
pub(crate) fn retry_after<B>(response: &http::Response<B>) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    let is_busy = response.status().as_u16() == 429 || response.status().is_server_error();
    (is_busy && seconds > 0).then(|| Duration::from_secs(seconds).min(MAX_DELAY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_text_429_is_retried_and_a_missing_right_is_not() {
        let busy = explain(Step::List, StatusCode::TOO_MANY_REQUESTS, b"Too many requests\n", "");
        assert_eq!(
            (busy.retry, &*busy.cause),
            (Retry::Later, "the API server answered 429: Too many requests")
        );
        let denied = explain(Step::List, StatusCode::FORBIDDEN, br#"{"message": "no"}"#, "");
        assert_eq!(
            (denied.retry, &*denied.cause),
            (Retry::Never, "the API server answered 403: no")
        );
    }
}
