//! What is the same for every kind of object: waiting for it to be stored, retries, and the Event.

use std::time::Duration;

use reconciler_cluster::Subject;
use reconciler_model::{Failure, Kind, Metadata, ObjectResult};
use tokio::time::{Instant, sleep};

use super::attempts::Attempts;
use super::output::Output;
use crate::attempt::{Attempt, Pass};
use crate::controllers::Registry;
use crate::retry::Backoff;

/// An object is stored when the slowest admission webhook has answered: by default within 10 s.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(12);
/// If an object with the same name exists, the create nearly always comes from a restarted kubelet
/// and is refused. But the old object may be deleted at just that moment, so we read it again after
/// this delay.
const REPLACEMENT_DELAY: Duration = Duration::from_secs(1);

/// The work on one object.
pub(super) trait Job: Send {
    const KIND: Kind;

    /// Reads the object, and keeps it for [`Job::reconcile`].
    fn read(&mut self, attempt: &Attempt<'_>) -> impl Future<Output = Result<(), Failure>> + Send;

    /// The object as it was last read, if it exists.
    fn metadata(&self) -> Option<&Metadata>;

    /// Decides and writes, once.
    fn reconcile(
        &mut self,
        attempt: &Attempt<'_>,
        controllers: &Registry,
    ) -> impl Future<Output = Result<Output, Failure>> + Send;

    /// The result when `failure` will not be retried in this pass.
    fn give_up(&mut self, failure: Failure) -> ObjectResult;
}

pub(super) async fn run<J: Job>(pass: &Pass<'_>, controllers: &Registry, job: &mut J) -> Output {
    if Instant::now() >= pass.deadline {
        return Output::OutOfTime;
    }
    let output = run_once(pass, controllers, job).await;
    let uid = |job: &J| job.metadata().map(|metadata| metadata.uid.clone());
    let (Some(arriving), Some(found)) = (&pass.item.arriving, uid(job)) else { return output };
    if *arriving == found || Instant::now() + 2 * REPLACEMENT_DELAY >= pass.deadline {
        return output;
    }
    sleep(REPLACEMENT_DELAY).await;
    let Ok(attempt) = Attempts::new(pass).begin().await else { return output };
    if job.read(&attempt).await.is_ok() && uid(job) != Some(found) {
        return run_once(pass, controllers, job).await;
    }
    output
}

async fn run_once<J: Job>(pass: &Pass<'_>, controllers: &Registry, job: &mut J) -> Output {
    // Wait for the object for at most half of the time, so that the rest is left for the work.
    let time = pass.deadline.saturating_duration_since(Instant::now());
    let arrives_by = Instant::now() + ARRIVAL_TIMEOUT.min(time / 2);
    let mut attempts = Attempts::new(pass);
    let failure = loop {
        let result = async {
            let mut attempt = attempts.begin().await?;
            if pass.item.shares_machine {
                attempt.extra_needs = controllers.needs(attempt.config()).unwrap_or_default();
            }
            read_when_stored(&attempt, job, arrives_by).await?;
            job.reconcile(&attempt, controllers).await
        };
        match result.await {
            Ok(output) => return output,
            Err(_) if pass.was_crowded_out() => return Output::OutOfTime,
            Err(failure) if attempts.again(&failure).await => {}
            Err(failure) => break failure,
        }
    };
    if let (true, Some(attempt), Some(metadata)) =
        (pass.item.warns, attempts.last(), job.metadata())
    {
        let subject = Subject { kind: J::KIND, metadata };
        attempt.warn(subject, failure.step.event_reason(), &failure.to_string()).await;
    }
    job.give_up(failure).into()
}

/// Reads the object. One that is being admitted is read until it exists, or until `arrives_by`.
async fn read_when_stored(
    attempt: &Attempt<'_>,
    job: &mut impl Job,
    arrives_by: Instant,
) -> Result<(), Failure> {
    let mut backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
    loop {
        job.read(attempt).await?;
        let pause = backoff.pause();
        let is_awaited = attempt.pass.item.arriving.is_some() && job.metadata().is_none();
        if !is_awaited || Instant::now() + pause >= arrives_by {
            return Ok(());
        }
        sleep(pause).await;
    }
}
