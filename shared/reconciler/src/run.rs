//! One run: find the objects, work on many at once, and report by the deadline.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use reconciler_cluster::Subject;
use reconciler_model::{
    Controller, Failure, Kind, Metadata, NodeName, Outcome, Report, Retry, Selector, Step, Verdict,
};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::Instrument;

use crate::inputs::Current;
use crate::node::NodeJob;
use crate::retry::Retries;
use crate::slots::Slot;
use crate::{Progress, Reconciler, Request, Target};

/// The most that is kept back from the deadline, for the Events of objects that ran out of time.
const RESERVE: Duration = Duration::from_secs(1);

/// What all objects of one run share.
pub(crate) struct Run<'a> {
    pub(crate) reconciler: &'a Reconciler,
    pub(crate) request: &'a Request,
    /// When reads and writes must end.
    pub(crate) deadline: Instant,
    /// An object that starts after this and runs out of time never had a fair chance.
    late: Instant,
    progress: &'a dyn Progress,
}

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

impl Reconciler {
    /// Does what `request` asks. A failure is part of the report, and stops no other object.
    pub async fn run(&self, request: &Request, progress: &dyn Progress) -> Report {
        let started = Instant::now();
        let time = request.deadline.saturating_duration_since(started);
        let deadline = request.deadline - RESERVE.min(time / 10);
        let run = Run { reconciler: self, request, deadline, late: started + time / 4, progress };
        let mut report = match &request.target {
            _ if !self.options.controllers.has(Controller::CloudNode) => Report::default(),
            Target::Hinted { nodes, .. } | Target::Named(nodes) => run.named(nodes).await,
            Target::Sweep(selector) => run.sweep(selector).await,
        };
        report.results.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        if report.remaining > 0 {
            tracing::warn!(remaining = report.remaining, "time ran out");
        }
        report
    }

    /// Whether a sweep is running. Another would wait for it.
    pub fn is_sweeping(&self) -> bool {
        self.sweeps.try_lock().is_err()
    }
}

impl Run<'_> {
    async fn named(&self, names: &BTreeSet<NodeName>) -> Report {
        if names.is_empty() {
            return Report::default();
        }
        match self.retrying(|inputs| async { Ok(inputs) }).await {
            Ok(inputs) => self.each(&inputs, names.clone().into_iter().map(NodeJob::named)).await,
            Err(failure) => {
                let fail = |name: &NodeName| {
                    self.noted(Verdict::failed(Kind::Node, name.as_str(), failure.clone()))
                };
                Report { results: names.iter().map(fail).collect(), remaining: 0 }
            }
        }
    }

    async fn sweep(&self, selector: &Selector) -> Report {
        let Ok(mut turns) = timeout_at(self.deadline, self.reconciler.sweeps.lock()).await else {
            let busy =
                Failure::passing(Step::List, "another sweep is still running", "try again later");
            return self.unlisted(Kind::NodeList, busy);
        };
        let list = |inputs: Current| async move {
            let nodes = inputs.cluster.until(self.deadline).nodes(selector);
            Ok((inputs.talos.connect_during(nodes).await?, inputs))
        };
        match self.retrying(list).await {
            Ok((mut nodes, inputs)) => {
                turns.order(&mut nodes);
                let report = self.each(&inputs, nodes.into_iter().map(NodeJob::listed)).await;
                turns.served(&report);
                report
            }
            Err(failure) => self.unlisted(Kind::NodeList, failure),
        }
    }

    fn unlisted(&self, kind: Kind, failure: Failure) -> Report {
        Report { results: vec![self.noted(Verdict::failed(kind, "", failure))], remaining: 0 }
    }

    /// Does `jobs`, starting them in order as slots come free.
    async fn each(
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
    async fn retrying<T, F>(&self, attempt: impl Fn(Current) -> F) -> Result<T, Failure>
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
        let api = inputs.cluster.until(self.request.deadline.min(Instant::now() + 3 * RESERVE));
        if let Err(failure) =
            api.warn(subject, failure.step.event_reason(), &failure.to_string()).await
        {
            tracing::warn!("no Event was recorded: {failure}");
        }
    }

    /// Logs and counts a verdict.
    fn noted(&self, verdict: Verdict) -> Verdict {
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
