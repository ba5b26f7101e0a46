//! A copy of a collection that is listed once, and then brought up to date by short watches. Unlike
//! an informer it runs only when it is asked to, so it also works in a function that gets frozen.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use reconciler_model::{Failure, Metadata};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::Api;

/// After this long, a list costs less than a watch of all the changes.
const TTL: Duration = Duration::from_secs(30);
/// If a watch has not reached the wanted resource version in this time, we list again instead.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// A watch does not mark the end of its backlog. A pause of this length is taken as the end.
const QUIET_TIME: Duration = Duration::from_millis(20);
/// The longest wait for that pause, which may never come in a busy cluster.
const MAX_EXTRA_TIME: Duration = Duration::from_millis(200);

/// A `T` for each object `K` that is worth keeping.
pub struct Cache<K, T> {
    path: String,
    keep: fn(K) -> Option<T>,
    by_uid: HashMap<String, T>,
    version: String,
    /// Wall-clock time, because the monotonic clock may stop while Lambda freezes the function.
    updated: SystemTime,
}

impl<K: Clone + DeserializeOwned + AsRef<Metadata>, T> Cache<K, T> {
    pub(crate) async fn list(
        api: Api<'_>,
        path: String,
        keep: fn(K) -> Option<T>,
    ) -> Result<Self, Failure> {
        let entry = |object: K| Some((object.as_ref().uid.clone(), keep(object)?));
        let (entries, version) = api.list(&path, ListParams::default(), entry).await?;
        let by_uid = entries.into_iter().collect();
        Ok(Self { path, keep, by_uid, version, updated: SystemTime::now() })
    }

    /// The objects, in no order.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.by_uid.values()
    }

    /// Forgets an object that we have deleted, before a watch says so.
    pub fn remove(&mut self, uid: &str) {
        self.by_uid.remove(uid);
    }

    pub fn is_recent(&self) -> bool {
        self.updated.elapsed().is_ok_and(|age| age < TTL)
    }

    /// Whether the cache has every change up to `version`.
    pub fn has_version(&self, version: Option<u64>) -> bool {
        version.is_some() && self.version.parse().ok() >= version
    }

    /// Watches until the cache has every change up to `version`. If it `awaits_pause`, it also takes
    /// whatever follows at once.
    ///
    /// `None` means that a list is needed: there is no version, or the watch was refused, broke or
    /// did not reach the version in time.
    pub async fn catch_up(
        mut self,
        api: Api<'_>,
        version: Option<u64>,
        awaits_pause: bool,
    ) -> Option<Self> {
        if self.has_version(version) && !awaits_pause {
            return Some(self);
        }
        let version = version?;
        let params = WatchParams::default().timeout(10);
        let request = Request::new(&self.path).watch(&params, &self.version).ok()?;
        let client = api.cluster.client();
        let until = api.deadline.min(Instant::now() + CATCH_UP_TIMEOUT);
        let events = timeout_at(until, client.request_events(request)).await.ok()?.ok()?;
        let mut events = pin!(events);
        while self.version.parse::<u64>().ok()? < version {
            self.apply(timeout_at(until, events.next()).await.ok()??.ok()?)?;
        }
        let until = Instant::now() + MAX_EXTRA_TIME;
        while awaits_pause
            && Instant::now() < until
            && let Ok(event) = timeout_at(Instant::now() + QUIET_TIME, events.next()).await
        {
            self.apply(event?.ok()?)?;
        }
        Some(Self { updated: SystemTime::now(), ..self })
    }

    fn apply(&mut self, event: WatchEvent<K>) -> Option<()> {
        match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                self.version.clone_from(&object.as_ref().resource_version);
                let uid = object.as_ref().uid.clone();
                self.by_uid.extend((self.keep)(object).map(|kept| (uid, kept)));
            }
            WatchEvent::Deleted(object) => {
                self.version.clone_from(&object.as_ref().resource_version);
                self.remove(&object.as_ref().uid);
            }
            WatchEvent::Bookmark(bookmark) => self.version = bookmark.metadata.resource_version,
            WatchEvent::Error(_) => return None,
        }
        Some(())
    }
}
