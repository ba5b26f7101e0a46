//! What is the same for every kind of object: slots, retries, the Warning Event and the log.

use std::time::Duration;

use futures::{StreamExt, stream};
use reconciler_cluster::Subject;
use reconciler_model::{Failure, Kind, Metadata, Outcome, Report, Retry, Step, Verdict};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::Instrument;

use crate::inputs::Current;
use crate::retry::Retries;
use crate::run::Run;
use crate::slots::Slot;

/// An Event is a courtesy, and the answer waits for it.
const EVENT_TIME: Duration = Duration::from_secs(3);

/// The work on one object, which [`Run`] retries.
pub(crate) trait Job: Send {
    const KIND: Kind;

    fn name(&self) -> &str;

    /// The object as it was last read, for an Event to be about.
    fn metadata(&self) -> Option<&Metadata>;

    /// Reads, decides and writes, once.
    fn attempt(
        &mut self,
        run: &Run<'_>,
        inputs: &Current,
        slot: &mut Slot<'_>,
    ) -> impl Future<Output = Result<Verdict, Failure>> + Send;

    /// The verdict when `failure` is the last word.
    fn give_up(&mut self, failure: Failure) -> Verdict;
}

impl Run<'_> {
    /// Does `jobs`, starting them in order as slots come free.
    pub(crate) async fn each(
        &self,
        inputs: &Current,
        jobs: impl ExactSizeIterator<Item = impl Job> + Send,
    ) -> Report {
        let total = jobs.len();
        self.progress.found(total);
        let mut started = stream::iter(jobs)
            .then(|job| async { (job, self.reconciler.slots.take().await) })
            .take_until(sleep_until(self.deadline))
            .map(|(job, slot)| self.one(inputs.clone(), job, slot))
            .buffer_unordered(usize::MAX)
            .boxed();
        let mut results = Vec::new();
        while let Some(verdict) = started.next().await {
            self.progress.finished();
            results.extend(verdict);
        }
        Report { remaining: total - results.len(), results }
    }

    /// Does one job, or gives `None` if time did not allow.
    async fn one<J: Job>(
        &self,
        mut inputs: Current,
        mut job: J,
        mut slot: Slot<'_>,
    ) -> Option<Verdict> {
        let span = tracing::info_span!("object", kind = J::KIND.as_str(), name = job.name());
        let work = async {
            let is_late = Instant::now() > self.late;
            let mut retries = Retries::new(self.deadline);
            let verdict = loop {
                let failure = match job.attempt(self, &inputs, &mut slot).await {
                    Ok(verdict) => break verdict,
                    Err(failure) => failure,
                };
                if is_late && Instant::now() >= self.deadline {
                    return None;
                }
                if !slot.wait(self.pause(&mut retries, &failure)).await {
                    break job.give_up(failure);
                }
                if failure.retry == Retry::Afresh {
                    inputs = self.inputs().await.unwrap_or(inputs);
                }
            };
            if let (Some(failure), Some(metadata)) = (&verdict.error, job.metadata()) {
                self.warn(&inputs, Subject { kind: J::KIND, metadata }, failure).await;
            }
            Some(self.noted(verdict))
        };
        work.instrument(span).await
    }

    /// Runs `attempt` with the current inputs until it succeeds or the retries are used up.
    pub(crate) async fn retrying<T, F>(&self, attempt: impl Fn(Current) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut retries = Retries::new(self.deadline);
        loop {
            match async { attempt(self.inputs().await?).await }.await {
                Err(failure) if self.pause(&mut retries, &failure).await => {}
                result => return result,
            }
        }
    }

    async fn inputs(&self) -> Result<Current, Failure> {
        timeout_at(self.deadline, self.reconciler.inputs.current()).await.unwrap_or_else(|_| {
            let cause = "the config and the credentials did not arrive in time";
            Err(Failure::passing(Step::Load, cause, "check that their store can be reached"))
        })
    }

    /// Waits until the next attempt is due, or says that there is to be none.
    async fn pause(&self, retries: &mut Retries, failure: &Failure) -> bool {
        if failure.retry == Retry::Afresh {
            self.reconciler.inputs.doubt();
        }
        let Some(pause) = retries.after(failure) else { return false };
        tracing::debug!(?pause, "trying again: {failure}");
        sleep(pause).await;
        true
    }

    async fn warn(&self, inputs: &Current, subject: Subject<'_>, failure: &Failure) {
        if self.request.dry_run {
            return;
        }
        let api = inputs.cluster.until(self.request.deadline.min(Instant::now() + EVENT_TIME));
        if let Err(failure) =
            api.warn(subject, failure.step.event_reason(), &failure.to_string()).await
        {
            tracing::warn!("no Event was recorded: {failure}");
        }
    }

    /// Logs and counts a verdict.
    pub(crate) fn noted(&self, verdict: Verdict) -> Verdict {
        let (outcome, reason, dry_run) =
            (verdict.outcome.as_str(), &verdict.reason, self.request.dry_run);
        match (&verdict.error, verdict.outcome) {
            (Some(failure), _) => tracing::warn!(
                outcome,
                step = failure.step.as_str(),
                retryable = failure.is_retryable(),
                remedy = failure.remedy,
                "{}",
                failure.cause
            ),
            (None, Outcome::Unchanged | Outcome::Skipped) => {
                tracing::debug!(outcome, reason, "done")
            }
            (None, _) => {
                tracing::info!(outcome, reason, changes = verdict.changes.len(), dry_run, "done")
            }
        }
        for drift in &verdict.drift {
            tracing::info!(field = drift.field, is = drift.from, wanted = drift.to, "drift");
        }
        if !dry_run {
            self.reconciler.metrics.count(&verdict);
        }
        verdict
    }
}
