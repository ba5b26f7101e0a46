//! One invocation.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lambda_runtime::Diagnostic;
use reconciler_aws::Queue;
use reconciler_core::Reconciler;
use reconciler_host::{Lifetime, Router, WORK_TIME, request_for, routes};
use reconciler_model::{Hint, Report};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::Instrument;

use crate::flags::{Flags, SettingsError};
use crate::payload::{self, Payload};
use crate::{errors, queue};

/// What is kept while the sandbox is warm.
pub struct Function {
    reconciler: Arc<Reconciler>,
    routes: Router,
    queue: Option<Queue>,
}

impl Function {
    /// Loads the config, the credentials and the tokens concurrently. If one fails to load, the
    /// next invocation that needs it tries again.
    pub async fn start(flags: Flags) -> Result<Self, SettingsError> {
        flags.log.start(std::io::stderr);
        let (reconciler, access, queue) = flags.build().await?;
        let reconciler = Arc::new(reconciler);
        let (inputs, tokens) = tokio::join!(reconciler.load(), access.load());
        let routes = routes(reconciler.clone(), Arc::new(access), Lifetime::Invocation);
        if let Err(failure) = inputs.and(tokens) {
            tracing::error!("{failure}");
        }
        Ok(Self { reconciler, routes, queue })
    }

    /// Answers `payload` within `time`.
    pub async fn invoke(
        &self,
        payload: Bytes,
        request_id: &str,
        time: Duration,
    ) -> Result<Value, Diagnostic> {
        let answer = async {
            let answer = self.answer(payload, time).await;
            answer.inspect_err(|error| {
                tracing::error!(r#type = error.error_type, "{}", error.error_message);
            })
        };
        answer.instrument(tracing::info_span!("invocation", request_id)).await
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
                json!(
                    queue::consume(&self.reconciler, &records, self.queue.as_ref(), deadline)
                        .await?
                )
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
            Payload::Call(call) => {
                let report = self.reconciler.run(&request_for(call, deadline), &()).await;
                errors::ensure_done(&report)?;
                json!(report)
            }
            Payload::Ignored => json!(Report::default()),
        })
    }
}
