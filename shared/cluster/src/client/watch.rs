//! Watches a collection with kube's watcher: one list, then watches that resume where the last
//! ended.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use http::StatusCode;
use k8s_openapi::api::{certificates, core};
use k8s_openapi::{ClusterResourceScope, Resource};
use kube::api::ObjectMeta;
use kube::client::Body;
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use reconciler_model::{Csr, Failure, Metadata, Node, Step, causes};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tower::BoxError;
use tower_http::timeout::TimeoutBody;

use super::Cluster;
use super::api::{PAGE_SIZE, TIMEOUT};
use super::error::{explain, retry_after};
use crate::resources::csrs::CSRS;
use crate::resources::nodes::NODES;

/// The server ends each watch after this long, so no proxy sees an idle connection.
const WATCH_SECONDS: u32 = 25;
/// A connection that is silent for longer than a watch lasts is dead.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);
/// The minimum time between two watches, so that a server which closes each at once is not flooded.
const MIN_WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// A kind of object that we watch, and record Events about.
pub trait Collection: DeserializeOwned + Clone + Debug + Send + Sync + 'static {
    /// The type with all its fields, which has the kind's names.
    type Whole: Resource;
    const PATH: &str;

    /// The field selector for the objects that we handle.
    fn fields() -> Option<String> {
        None
    }

    fn metadata(&self) -> &Metadata;
}

impl Collection for Node {
    type Whole = core::v1::Node;
    const PATH: &str = NODES;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Collection for Csr {
    type Whole = certificates::v1::CertificateSigningRequest;
    const PATH: &str = CSRS;

    fn fields() -> Option<String> {
        Some(format!("spec.signerName={}", Self::SIGNER))
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

#[derive(Debug, PartialEq)]
pub enum WatchEvent<T> {
    /// The object was listed, added or modified.
    Present(T),
    Gone(T),
}

/// A running watch on one collection.
pub struct Watch<T> {
    client: Arc<Mutex<kube::Client>>,
    failovers: usize,
    events: BoxStream<'static, watcher::Result<Event<Watched<T>>>>,
}

impl<T: Collection> Watch<T> {
    /// Continues the `last` watch for some seconds, calls `seen` for each event, and gives it back.
    ///
    /// Without one, or with one of another `cluster`, it first lists every object.
    pub async fn next(
        last: Option<Self>,
        cluster: &Cluster,
        seen: impl Fn(WatchEvent<T>),
    ) -> Result<Self, Failure> {
        let last = last.filter(|watcher| Arc::ptr_eq(&watcher.client, &cluster.client));
        let mut watcher = last.unwrap_or_else(|| Self::start(cluster));
        let until = Instant::now() + Duration::from_secs(WATCH_SECONDS.into());
        while let Ok(Some(event)) = timeout_at(until, watcher.events.next()).await {
            match event {
                Ok(Event::Apply(new) | Event::InitApply(new)) => {
                    seen(WatchEvent::Present(new.object))
                }
                Ok(Event::Delete(old)) => seen(WatchEvent::Gone(old.object)),
                Ok(Event::Init | Event::InitDone) => {}
                // The version is too old, as after an API server restart. The watcher lists again.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => {
                    cluster.fail_over(watcher.failovers);
                    return Err(to_failure(error, &cluster.origin));
                }
            }
        }
        Ok(watcher)
    }

    fn start(cluster: &Cluster) -> Self {
        let api = kube::Api::all(guarded(cluster.client.clone()));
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
        let client = client.lock().clone();
        let mut start = None;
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
    Failure::transient(Step::List, format!("the watch broke: {cause}"), remedy)
}

/// One of our slim objects, in the form that kube's watcher asks for.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "T", bound = "T: Collection")]
struct Watched<T> {
    metadata: ObjectMeta,
    object: T,
}

impl<T: Collection> From<T> for Watched<T> {
    fn from(object: T) -> Self {
        let resource_version = Some(object.metadata().resource_version.clone());
        Self { metadata: ObjectMeta { resource_version, ..Default::default() }, object }
    }
}

impl<T: Collection> Resource for Watched<T> {
    const API_VERSION: &str = T::Whole::API_VERSION;
    const GROUP: &str = T::Whole::GROUP;
    const KIND: &str = T::Whole::KIND;
    const VERSION: &str = T::Whole::VERSION;
    const URL_PATH_SEGMENT: &str = T::Whole::URL_PATH_SEGMENT;
    type Scope = ClusterResourceScope;
}

impl<T: Collection> k8s_openapi::Metadata for Watched<T> {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
