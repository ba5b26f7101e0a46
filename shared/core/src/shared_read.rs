//! Lets concurrent callers share one read, like Go's `singleflight`. Unlike that, a caller never
//! gets data that was read before it asked.

use reconciler_model::Failure;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

pub(crate) struct SharedRead<T>(Mutex<Option<Read<T>>>);

struct Read<T> {
    began: Instant,
    ended: Instant,
    result: Result<T, Failure>,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> SharedRead<T> {
    /// Returns the last result if its read began after `since`. Otherwise runs `read`.
    ///
    /// A retryable failure is shared if it *ended* after `since`, so that everyone who waited for
    /// an unresponsive server fails at once. `None` means that another caller's read was still
    /// running at the deadline.
    pub(crate) async fn get(
        &self,
        since: Instant,
        deadline: Instant,
        read: impl Future<Output = Result<T, Failure>>,
    ) -> Option<Result<T, Failure>> {
        let mut last = timeout_at(deadline, self.0.lock()).await.ok()?;
        let is_retryable = |last: &Read<T>| last.result.as_ref().is_err_and(Failure::is_retryable);
        let is_fresh =
            |last: &&Read<T>| since <= if is_retryable(last) { last.ended } else { last.began };
        if let Some(last) = last.as_ref().filter(is_fresh) {
            return Some(last.result.clone());
        }
        let began = Instant::now();
        let result = read.await;
        let ended = Instant::now();
        // The next caller may have more time than this one had.
        *last = (ended < deadline).then(|| Read { began, ended, result: result.clone() });
        Some(result)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use futures::future::join_all;
    use reconciler_model::Step;
    use tokio::time::sleep;

    use super::*;

    /// How many reads of one second serve callers who ask at these tenths of a second.
    async fn reads(tenths: &[u64], result: Result<(), Failure>) -> usize {
        let (shared, count) = (SharedRead::default(), Cell::new(0));
        let ask = async |tenths: &u64| {
            sleep(Duration::from_millis(tenths * 100)).await;
            let read = async {
                count.set(count.get() + 1);
                sleep(Duration::from_secs(1)).await;
                result.clone()
            };
            let now = Instant::now();
            let got = shared.get(now, now + Duration::from_secs(60), read).await;
            assert_eq!(got.as_ref(), Some(&result));
        };
        join_all(tenths.iter().map(ask)).await;
        count.get()
    }

    #[tokio::test(start_paused = true)]
    async fn all_who_ask_during_a_read_share_the_next_unless_it_fails() {
        let failure = Err(Failure::transient(Step::List, "", ""));
        assert_eq!(reads(&[0, 0, 0], Ok(())).await, 1);
        assert_eq!(reads(&[0, 1, 5, 9], Ok(())).await, 2);
        assert_eq!(reads(&[0, 1, 5, 9], failure.clone()).await, 1);
        assert_eq!(reads(&[0, 11], failure).await, 2);
    }
}
