//! Watches a collection with kube's watcher: one list, then watches that resume where the last
//! ended.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use http::StatusCode;
use kube::client::Body;
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use reconciler_model::{Csr, Failure, Metadata, Node, Step, causes};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tower::BoxError;
use tower_http::timeout::TimeoutBody;

use crate::Cluster;
use crate::api::{PAGE_SIZE, TIMEOUT};
use crate::error::explain;
use crate::raw_object::RawObject;
use crate::throttle::retry_after;

/// The server ends each watch after this long, so no proxy sees an idle connection.
const WATCH_SECONDS: u32 = 25;
/// A connection that is silent for longer than a watch lasts is dead.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);
/// The minimum time between two watches, so that a server which closes each at once is not flooded.
const MIN_WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// A kind of object that can be watched.
pub trait Collection: DeserializeOwned {
    /// The collection's API path.
    const PATH: &str;

    /// The field selector for the objects that we handle.
    fn fields() -> Option<String> {
        None
    }

    /// The object's metadata.
    fn metadata(&self) -> &Metadata;
}

impl Collection for Node {
    const PATH: &str = crate::nodes::NODES;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Collection for Csr {
    const PATH: &str = crate::csrs::CSRS;

    fn fields() -> Option<String> {
        Some(format!("spec.signerName={}", Self::SIGNER))
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

/// A watch event.
#[derive(Debug, PartialEq)]
pub enum Seen<T> {
    /// The object was listed, added or modified.
    Present(T),
    /// The object was deleted.
    Gone(T),
}

/// The state of a watch on one collection.
#[derive(Default)]
pub struct Watch<T> {
    /// `None` when a list is due. The mutex only makes the stream `Sync`.
    watcher: Mutex<Option<Watcher>>,
    kind: PhantomData<T>,
}

struct Watcher {
    client: Arc<Mutex<kube::Client>>,
    failovers: usize,
    events: BoxStream<'static, watcher::Result<Event<RawObject>>>,
}

impl<T: Collection> Watch<T> {
    /// Watches for some seconds, and calls `seen` for each event. Call it again to continue.
    ///
    /// The first call lists every object. So does a call after a failure, or with another
    /// `cluster`.
    pub async fn next(&mut self, cluster: &Cluster, seen: impl Fn(Seen<T>)) -> Result<(), Failure> {
        let kept = self.watcher.get_mut().take();
        let kept = kept.filter(|watcher| Arc::ptr_eq(&watcher.client, &cluster.client));
        let mut watcher = kept.unwrap_or_else(|| Watcher::start::<T>(cluster));
        let until = Instant::now() + Duration::from_secs(WATCH_SECONDS.into());
        let decode = |object: RawObject| object.decode().map_err(|it| broken(&causes(&it)));
        while let Ok(Some(event)) = timeout_at(until, watcher.events.next()).await {
            match event {
                Ok(Event::Apply(it) | Event::InitApply(it)) => seen(Seen::Present(decode(it)?)),
                Ok(Event::Delete(it)) => seen(Seen::Gone(decode(it)?)),
                Ok(Event::Init | Event::InitDone) => {}
                // The version is too old, as after an API server restart. The watcher lists again.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => {
                    cluster.fail_over(watcher.failovers);
                    return Err(to_failure(error, &cluster.origin));
                }
            }
        }
        *self.watcher.get_mut() = Some(watcher);
        Ok(())
    }
}

impl Watcher {
    fn start<T: Collection>(cluster: &Cluster) -> Self {
        let api = kube::Api::all_with(guarded(cluster.client.clone()), &T::PATH);
        let config = watcher::Config { field_selector: T::fields(), ..Default::default() };
        let config = config.timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
        let events = watcher::watcher(api, config).boxed();
        Self { client: cluster.client.clone(), failovers: cluster.failovers(), events }
    }
}

/// Wraps `client` with timeouts and a rate limit. kube's watcher would otherwise wait for a list
/// forever, and restart a watch with no delay.
fn guarded(client: Arc<Mutex<kube::Client>>) -> kube::Client {
    let mut next_watch = Instant::now();
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let (client, mut start) = (client.lock().clone(), None);
        if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
            start = Some(next_watch).filter(|start| *start > Instant::now());
            next_watch = start.unwrap_or_else(Instant::now) + MIN_WATCH_INTERVAL;
        }
        async move {
            if let Some(start) = start {
                sleep_until(start).await;
            }
            let response = timeout(TIMEOUT, client.send(request)).await??;
            if let Some(delay) = retry_after(&response) {
                sleep(delay).await;
            }
            Ok::<_, BoxError>(response.map(|body| TimeoutBody::new(SILENCE_TIMEOUT, body)))
        }
    });
    kube::Client::new(service, "default")
}

fn to_failure(error: watcher::Error, origin: &str) -> Failure {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    let error = match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error,
        WatchError(status) => kube::Error::Api(status),
        error => return broken(&causes(&error)),
    };
    match error {
        kube::Error::Api(status) => {
            let code = StatusCode::from_u16(status.code).unwrap_or(StatusCode::BAD_GATEWAY);
            explain(Step::List, code, status.message.as_bytes(), origin)
        }
        error => broken(&causes(&error)),
    }
}

fn broken(cause: &str) -> Failure {
    let remedy = "if it keeps happening, check the API server and the network path to it";
    Failure::passing(Step::List, format!("the watch broke: {cause}"), remedy)
}
