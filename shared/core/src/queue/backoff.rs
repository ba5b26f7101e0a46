//! When to try again. This is the only module that knows the `backoff` crate.

use std::time::Duration;

use backoff::backoff::Backoff as _;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};
use reconciler_model::{Failure, Retry};
use tokio::time::Instant;

/// Four retries, 1.5 s in all, cover a brief outage. A longer one is left to the queue, the
/// trigger's redelivery or the sweep, which cost nothing while they wait.
const MAX_RETRIES: u32 = 4;
/// A conflict means that another writer succeeded, so retrying is cheap and soon works.
const MAX_CONFLICTS: u32 = 20;

/// Exponential backoff: pauses double up to a limit, with 50% jitter.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// Pauses from about `first` to about `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(first)
            .with_multiplier(2.0)
            .with_max_interval(longest)
            .with_max_elapsed_time(None)
            .build();
        Self(backoff)
    }

    /// The next pause.
    pub fn pause(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }
}

/// The retries that one object has left in one pass.
pub struct Retries {
    deadline: Instant,
    attempt_started: Instant,
    failures: (Backoff, u32),
    conflicts: (Backoff, u32),
}

impl Retries {
    pub fn new(deadline: Instant) -> Self {
        let ms = Duration::from_millis;
        Self {
            deadline,
            attempt_started: Instant::now(),
            failures: (Backoff::new(ms(100), ms(1000)), MAX_RETRIES),
            conflicts: (Backoff::new(ms(2), ms(100)), MAX_CONFLICTS),
        }
    }

    /// How long to pause after `failure`, or `None` to give up.
    pub fn after(&mut self, failure: &Failure) -> Option<Duration> {
        let took = self.attempt_started.elapsed();
        let (backoff, left) = match failure.retry {
            Retry::Never => return None,
            // An attempt this slow will probably time out again, and the caller is waiting.
            Retry::Later if took > Duration::from_secs(5) => return None,
            Retry::Later | Retry::ReloadCredentials => &mut self.failures,
            Retry::Conflict => &mut self.conflicts,
        };
        *left = left.checked_sub(1)?;
        let pause = backoff.pause();
        self.attempt_started = Instant::now() + pause;
        // Do not retry just before the deadline, because a timeout would then hide the real cause.
        (self.attempt_started + pause < self.deadline).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use reconciler_model::Step;

    use super::*;

    fn pauses(retry: Retry, time: Duration) -> usize {
        let failure = Failure::transient(Step::Plan, "", "").retried(retry);
        let mut retries = Retries::new(Instant::now() + time);
        std::iter::from_fn(|| retries.after(&failure)).count()
    }

    #[test]
    fn retries_end_by_count_or_by_deadline() {
        let hour = Duration::from_secs(3600);
        assert_eq!(
            [Retry::Never, Retry::Later, Retry::Conflict].map(|retry| pauses(retry, hour)),
            [0, 4, 20]
        );
        assert_eq!(pauses(Retry::Later, Duration::from_millis(50)), 0);
    }
}
