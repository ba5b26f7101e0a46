//! One invocation.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use lambda_runtime::{Context, Diagnostic};
use reconciler_aws::Queue;
use reconciler_core::Reconciler;
use reconciler_host::{Lifetime, Router, WORK_TIME, routes};
use reconciler_model::{Hint, Report};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::Instrument;

use crate::flags::Flags;
use crate::payload::{self, Payload};
use crate::{errors, queue};

/// Lambda's maximum timeout.
const MAX_TIMEOUT: Duration = Duration::from_secs(900);
/// The most time that is reserved for sending the response.
const MARGIN: Duration = Duration::from_millis(500);
/// AWS's emulator can count its deadlines from the machine's boot, which gives a date in the 1970s.
/// This is 2001, in Unix milliseconds.
const MIN_REAL_DEADLINE: u64 = 1_000_000_000_000;

/// What is kept while the sandbox is warm.
pub struct Function {
    reconciler: Arc<Reconciler>,
    routes: Router,
    queue: Option<Queue>,
}

impl Function {
    /// Loads the config, the credentials and the tokens concurrently. If one fails to load, the
    /// next invocation that needs it tries again.
    pub async fn start(flags: Flags) -> Result<Self, reconciler_aws::Error> {
        flags.log.start(std::io::stderr, false);
        let (reconciler, access, queue) = flags.build().await?;
        let reconciler = Arc::new(reconciler);
        let (inputs, tokens) = tokio::join!(reconciler.load(), access.load());
        let routes = routes(reconciler.clone(), Arc::new(access), Lifetime::Invocation);
        if let Err(failure) = inputs.and(tokens) {
            tracing::error!("{failure}");
        }
        Ok(Self { reconciler, routes, queue })
    }

    pub async fn invoke(&self, payload: Bytes, context: &Context) -> Result<Value, Diagnostic> {
        let span = tracing::info_span!("invocation", request_id = context.request_id);
        let time = time_left(context.deadline, SystemTime::now());
        self.answer(payload, time).instrument(span.clone()).await.inspect_err(|error| {
            span.in_scope(|| tracing::error!(r#type = error.error_type, "{}", error.error_message));
        })
    }

    async fn answer(&self, raw: Bytes, time: Duration) -> Result<Value, Diagnostic> {
        let started = Instant::now();
        let payload = payload::decode(&raw);
        drop(raw);
        let deadline = started + time;
        Ok(match payload.map_err(errors::bad_payload)? {
            Payload::Http(request) => {
                request.answer(&self.routes, started + time.min(WORK_TIME)).await
            }
            Payload::Queue(records) => {
                let queue = self.queue.as_ref();
                json!(queue::consume(&self.reconciler, &records, queue, deadline).await?)
            }
            // A failed object gets an Event, and the next sweep retries it. If it failed the
            // invocation, Lambda would repeat every sweep twice while one machine is down.
            Payload::Schedule => {
                let report = self.reconciler.handle(&[Hint::Sweep].into(), deadline).await;
                errors::ensure_listed(&report)?;
                json!(report)
            }
            // If the invocation fails, Lambda delivers the event again.
            Payload::Termination(id) => {
                let report = self.reconciler.handle_termination(&id, deadline).await;
                errors::ensure_done(&report)?;
                json!(report)
            }
            Payload::Call(request) => {
                let report = self.reconciler.run(&request, deadline).await;
                errors::ensure_done(&report)?;
                json!(report)
            }
            Payload::Ignored => json!(Report::default()),
        })
    }
}

/// The time for work, given Lambda's `deadline` in Unix milliseconds.
fn time_left(deadline: u64, now: SystemTime) -> Duration {
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default();
    let left = match deadline {
        ..MIN_REAL_DEADLINE => WORK_TIME,
        _ => Duration::from_millis(deadline).saturating_sub(now).min(MAX_TIMEOUT),
    };
    left - MARGIN.min(left / 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_ends_before_the_deadline_and_nonsense_still_leaves_time() {
        let now = 1_800_000_000_000;
        let left = |deadline| time_left(deadline, UNIX_EPOCH + Duration::from_millis(now));
        let deadlines = [now - 1, now + 1000, now + 60_000, 600_000, u64::MAX];
        assert_eq!(deadlines.map(|at| left(at).as_millis()), [0, 900, 59_500, 24_500, 899_500]);
    }
}
