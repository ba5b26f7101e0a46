//! A document in Secrets Manager: kept while the function is warm, fetched again when doubted or old.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::BoxFuture;
use reconciler_aws::Aws;
use reconciler_core::Source;
use tokio::sync::Mutex;
use tokio::time::sleep;

/// How long a change that nothing refuses, such as a new config or a revoked token, goes unseen.
const TTL: Duration = Duration::from_secs(300);
/// How long an old copy serves after a failed fetch, so that an outage does not slow every call.
const STALE_TTL: Duration = Duration::from_secs(30);
/// Shorter than the pauses of one object's retries, so that one of those sees a fresh copy.
const MIN_FETCH_GAP: Duration = Duration::from_millis(500);

/// Who can cast doubt on a secret, and so make us pay for a fetch.
#[derive(Clone, Copy)]
pub enum Doubted {
    /// Only our own work, when credentials are refused.
    ByUs,
    /// Whoever sends a wrong token.
    ByAnyone,
}

pub struct Secret {
    aws: Arc<Aws>,
    id: String,
    is_doubted: AtomicBool,
    /// Locked during a fetch, so that concurrent readers share it.
    kept: Mutex<Kept>,
}

/// Times are the wall clock's, the only one sure to run while the sandbox is frozen.
struct Kept {
    content: Result<Vec<u8>, String>,
    fetched: Option<SystemTime>,
    lifetime: Duration,
    /// The last fetch that doubt alone caused, and the least time to the next.
    doubted: Option<SystemTime>,
    doubt_gap: Duration,
}

impl Secret {
    pub fn new(aws: Arc<Aws>, id: String, doubted: Doubted) -> Self {
        Self { aws, id, is_doubted: false.into(), kept: Kept::new(doubted).into() }
    }

    async fn content(&self) -> Result<Vec<u8>, String> {
        let mut kept = self.kept.lock().await;
        if kept.start_fetch(self.is_doubted.load(Ordering::Relaxed), SystemTime::now()) {
            let fetched = self.aws.secret(&self.id).await;
            self.is_doubted.store(false, Ordering::Relaxed);
            if let (Err(cause), Ok(_)) = (&fetched, &kept.content) {
                tracing::error!("keeping the last copy of {}: {cause}", self.name());
            }
            kept.end_fetch(fetched, SystemTime::now());
        }
        kept.content.clone()
    }
}

impl Source for Secret {
    fn name(&self) -> String {
        format!("secret {}", self.id)
    }

    fn read(&self) -> BoxFuture<'_, Result<Vec<u8>, String>> {
        self.content().boxed()
    }

    fn doubt(&self) {
        self.is_doubted.store(true, Ordering::Relaxed);
    }

    /// Waits until a doubt will be heard. Other readers go on with the kept copy meanwhile.
    fn refresh(&self) -> BoxFuture<'_, ()> {
        async {
            let asked = SystemTime::now();
            let doubted = self.kept.lock().await.doubted;
            let age = doubted.and_then(|doubted| doubted.elapsed().ok());
            sleep(MIN_FETCH_GAP.saturating_sub(age.unwrap_or(MIN_FETCH_GAP))).await;
            if self.kept.lock().await.doubted.is_none_or(|doubted| doubted < asked) {
                self.doubt();
            }
        }
        .boxed()
    }
}

impl Kept {
    fn new(doubted: Doubted) -> Self {
        let doubt_gap = match doubted {
            Doubted::ByUs => MIN_FETCH_GAP,
            Doubted::ByAnyone => Duration::from_secs(10),
        };
        let content = Err("it has not arrived".into());
        Self { content, fetched: None, lifetime: Duration::ZERO, doubted: None, doubt_gap }
    }

    /// Whether to fetch now.
    fn start_fetch(&mut self, is_doubted: bool, now: SystemTime) -> bool {
        // A clock that was set back says nothing, and then it is safer to fetch.
        let is_within = |since: Option<SystemTime>, time| {
            since.is_some_and(|since| now.duration_since(since).is_ok_and(|age| age < time))
        };
        if is_within(self.fetched, self.lifetime) {
            if !is_doubted || is_within(self.doubted, self.doubt_gap) {
                return false;
            }
            self.doubted = Some(now);
        } else if self.content.is_ok() {
            // In case the deadline cuts this fetch short.
            (self.fetched, self.lifetime) = (Some(now), STALE_TTL);
        }
        true
    }

    fn end_fetch(&mut self, fetched: Result<Vec<u8>, String>, now: SystemTime) {
        self.fetched = Some(now);
        match (fetched, &self.content) {
            (Ok(content), _) => (self.content, self.lifetime) = (Ok(content), TTL),
            (Err(_), Ok(_)) => self.lifetime = STALE_TTL,
            (Err(cause), Err(_)) => (self.content, self.lifetime) = (Err(cause), MIN_FETCH_GAP),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a secret that is read each second is fetched.
    fn fetches(is_doubted: bool, seconds: u64, is_up: impl Fn(u64) -> bool) -> Vec<u64> {
        let mut kept = Kept::new(Doubted::ByAnyone);
        let fetches = (0..seconds).filter(|&second| {
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            let answer = is_up(second).then(Vec::new).ok_or_else(String::new);
            kept.start_fetch(is_doubted, now).then(|| kept.end_fetch(answer, now)).is_some()
        });
        let fetches = fetches.collect();
        assert!(kept.content.is_ok());
        fetches
    }

    #[test]
    fn a_copy_is_fetched_again_when_it_is_old() {
        assert_eq!(fetches(false, 700, |_| true), [0, 300, 600]);
    }

    #[test]
    fn the_first_doubt_is_heard_at_once_and_a_flood_of_them_seldom() {
        assert_eq!(fetches(true, 30, |_| true), [0, 1, 11, 21]);
    }

    #[test]
    fn a_failure_is_tried_again_soon_only_while_there_is_no_copy() {
        assert_eq!(fetches(false, 370, |second| second == 2), [0, 1, 2, 302, 332, 362]);
    }
}
