//! A secret in Secrets Manager. It is cached while the function is warm, and fetched again when it
//! is old or has been rejected.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::BoxFuture;
use reconciler_aws::Aws;
use reconciler_core::{Content, Source, SourceError};
use tokio::sync::Mutex;
use tokio::time::sleep;

/// How long the cache lasts. A new config or a revoked token can go unnoticed for this long.
const TTL: Duration = Duration::from_secs(300);
/// How long to keep using the old copy after a failed fetch, so that an outage does not slow every
/// call.
const STALE_TTL: Duration = Duration::from_secs(30);
/// The least time between early fetches of the reconciler's credentials. It is shorter than one
/// object's retries take, so that one of the retries sees a fresh copy.
pub const MIN_FETCH_INTERVAL: Duration = Duration::from_millis(500);
/// The same for tokens. Anyone who sends a wrong one causes a fetch, and each fetch costs money.
pub const TOKEN_FETCH_INTERVAL: Duration = Duration::from_secs(10);

pub struct Secret {
    aws: Arc<Aws>,
    id: String,
    may_be_stale: AtomicBool,
    /// Locked during a fetch, so that concurrent readers share it.
    cache: Mutex<Cache>,
}

/// Times are wall-clock times, because the monotonic clock may stop while the sandbox is frozen.
struct Cache {
    content: Content,
    fetched: Option<SystemTime>,
    lifetime: Duration,
    /// The time of the last early fetch, and the minimum interval between early fetches.
    refetched: Option<SystemTime>,
    refetch_interval: Duration,
}

impl Secret {
    pub fn new(aws: Arc<Aws>, id: String, refetch_interval: Duration) -> Self {
        Self { aws, id, may_be_stale: false.into(), cache: Cache::new(refetch_interval).into() }
    }

    async fn content(&self) -> Content {
        let mut cache = self.cache.lock().await;
        if cache.start_fetch(self.may_be_stale.load(Ordering::Relaxed), SystemTime::now()) {
            let fetched = self.aws.secret(&self.id).await.map_err(SourceError::new);
            self.may_be_stale.store(false, Ordering::Relaxed);
            if let (Err(cause), Ok(_)) = (&fetched, &cache.content) {
                tracing::error!("keeping the last copy of {}: {cause}", self.name());
            }
            cache.end_fetch(fetched, SystemTime::now());
        }
        cache.content.clone()
    }
}

impl Source for Secret {
    fn name(&self) -> String {
        format!("secret {}", self.id)
    }

    fn read(&self) -> BoxFuture<'_, Content> {
        self.content().boxed()
    }

    fn invalidate(&self) {
        self.may_be_stale.store(true, Ordering::Relaxed);
    }

    /// Waits until an early fetch is allowed, and requests one. Other readers use the cache
    /// meanwhile.
    fn refresh(&self) -> BoxFuture<'_, ()> {
        async {
            let asked = SystemTime::now();
            let refetched = self.cache.lock().await.refetched;
            let age = refetched.and_then(|refetched| refetched.elapsed().ok());
            sleep(MIN_FETCH_INTERVAL.saturating_sub(age.unwrap_or(MIN_FETCH_INTERVAL))).await;
            if self.cache.lock().await.refetched.is_none_or(|refetched| refetched < asked) {
                self.invalidate();
            }
        }
        .boxed()
    }
}

impl Cache {
    fn new(refetch_interval: Duration) -> Self {
        let content = Err(SourceError::new("it has not been fetched yet"));
        Self { content, fetched: None, lifetime: Duration::ZERO, refetched: None, refetch_interval }
    }

    /// Whether to fetch now.
    fn start_fetch(&mut self, may_be_stale: bool, now: SystemTime) -> bool {
        // If the clock was set back, the age is unknown, and it is safer to fetch.
        let is_within = |since: Option<SystemTime>, time| {
            since.is_some_and(|since| now.duration_since(since).is_ok_and(|age| age < time))
        };
        if is_within(self.fetched, self.lifetime) {
            if !may_be_stale || is_within(self.refetched, self.refetch_interval) {
                return false;
            }
            self.refetched = Some(now);
        } else if self.content.is_ok() {
            // If the deadline cancels this fetch, the old copy stays in use for `STALE_TTL`.
            self.fetched = Some(now);
            self.lifetime = STALE_TTL;
        }
        true
    }

    fn end_fetch(&mut self, fetched: Content, now: SystemTime) {
        self.fetched = Some(now);
        self.lifetime = match (&fetched, &self.content) {
            (Ok(_), _) => TTL,
            (Err(_), Ok(_)) => STALE_TTL,
            (Err(_), Err(_)) => MIN_FETCH_INTERVAL,
        };
        if fetched.is_ok() || self.content.is_err() {
            self.content = fetched;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a secret that is read each second is fetched.
    fn fetches(may_be_stale: bool, seconds: u64, is_up: impl Fn(u64) -> bool) -> Vec<u64> {
        let mut cache = Cache::new(TOKEN_FETCH_INTERVAL);
        let fetches = (0..seconds).filter(|&second| {
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            let answer = is_up(second).then(Vec::new).ok_or(SourceError::new("it is down"));
            cache.start_fetch(may_be_stale, now).then(|| cache.end_fetch(answer, now)).is_some()
        });
        let fetches = fetches.collect();
        assert!(cache.content.is_ok());
        fetches
    }

    #[test]
    fn a_copy_is_fetched_again_when_it_is_old() {
        assert_eq!(fetches(false, 700, |_| true), [0, 300, 600]);
    }

    #[test]
    fn the_first_early_fetch_is_immediate_and_later_ones_are_rate_limited() {
        assert_eq!(fetches(true, 30, |_| true), [0, 1, 11, 21]);
    }

    #[test]
    fn a_failure_is_tried_again_soon_only_while_there_is_no_copy() {
        assert_eq!(fetches(false, 370, |second| second == 2), [0, 1, 2, 302, 332, 362]);
    }
}
