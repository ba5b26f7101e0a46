//! Requests to the API server, each with a deadline.

use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use http_body_util::BodyExt;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use reconciler_model::{Failure, Metadata, Retry, Step, causes};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tower_http::timeout::TimeoutBody;

use super::Cluster;
use super::error::{explain, retry_after, unless};
use crate::kubeconfig::proxy;

/// The name in `managedFields`, in Events and in the audit log.
pub(crate) const COMPONENT: &str = "talos-reconciler";
/// How long the server may be silent when one object is read. Such a read takes at most one round
/// trip to etcd, and silence is the only sign of a dead connection.
pub(crate) const GET_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the server may be silent during a list or a write. A write may wait for admission
/// webhooks.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
/// kubectl uses the same size. A whole page is held in memory, and a real Node can be 20 KB.
pub(crate) const PAGE_SIZE: u32 = 500;
/// How many times a request is resent because of `Retry-After`. client-go has the same limit.
const MAX_RESENDS: u32 = 10;

/// A [`Cluster`] with a deadline.
#[derive(Clone, Copy)]
pub struct Api<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) deadline: Instant,
}

pub(crate) type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;
/// A collection's path, an object's name, and a subresource.
type ObjectPath<'a> = (&'a str, &'a str, Option<&'a str>);

#[derive(Clone, Deserialize)]
pub struct OnlyMetadata {
    pub(crate) metadata: Metadata,
}

impl AsRef<Metadata> for OnlyMetadata {
    fn as_ref(&self) -> &Metadata {
        &self.metadata
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    #[serde(default)]
    resource_version: String,
    r#continue: Option<String>,
}

impl Api<'_> {
    /// The object `name` under `path`, if it exists.
    pub(crate) async fn get<T: DeserializeOwned>(
        self,
        step: Step,
        path: &str,
        name: &str,
    ) -> Result<Option<T>, Failure> {
        let request = Request::new(path).get(name, &Default::default());
        unless(&[404], self.send(step, request, GET_TIMEOUT).await)
    }

    /// The few objects under `path` that have `labels`, in one request.
    pub(crate) async fn find<T: DeserializeOwned>(
        self,
        step: Step,
        path: &str,
        labels: &str,
        silence: Duration,
    ) -> Result<Vec<T>, Failure> {
        let request = Request::new(path).list(&ListParams::default().labels(labels));
        let page: Page<T> = self.send(step, request, silence).await?;
        Ok(page.items.unwrap_or_default())
    }

    /// Lists all objects under `path`, with the `resourceVersion` from which a watch can start.
    /// `keep` filters and converts each page before the next is read.
    pub(crate) async fn list<T: DeserializeOwned, U>(
        self,
        path: &str,
        params: ListParams,
        keep: impl Fn(T) -> Option<U>,
    ) -> Result<(Vec<U>, String), Failure> {
        let mut params = params.limit(PAGE_SIZE);
        let mut kept = Vec::new();
        loop {
            let page: Page<T> =
                self.send(Step::List, Request::new(path).list(&params), TIMEOUT).await?;
            kept.extend(page.items.into_iter().flatten().filter_map(&keep));
            params.continue_token = page.metadata.r#continue.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((kept, page.metadata.resource_version));
            }
        }
    }

    pub(crate) async fn create<T: DeserializeOwned>(
        self,
        step: Step,
        path: &str,
        object: &Value,
    ) -> Result<T, Failure> {
        let params = PostParams { field_manager: Some(COMPONENT.into()), ..Default::default() };
        self.send(step, Request::new(path).create(&params, object.to_string().into()), TIMEOUT)
            .await
    }

    /// Sends `object` through admission, and stores nothing.
    pub(crate) async fn dry_run(self, path: &str, object: &Value) -> Result<(), Failure> {
        let params = PostParams { dry_run: true, ..Default::default() };
        let request = Request::new(path).create(&params, object.to_string().into());
        self.send::<IgnoredAny>(Step::Load, request, TIMEOUT).await.map(drop)
    }

    /// Sends a JSON merge patch. Unlike a strategic merge patch, it replaces a list as a whole.
    pub(crate) async fn merge(
        self,
        step: Step,
        target: ObjectPath<'_>,
        patch: &Value,
    ) -> Result<(), Failure> {
        self.send::<IgnoredAny>(step, merge_patch(target, patch), TIMEOUT).await.map(drop)
    }

    /// Deletes the object `name` under `path`, if it is still the one that `only` describes.
    pub(crate) async fn delete(
        self,
        step: Step,
        path: &str,
        name: &str,
        only: Preconditions,
    ) -> Result<(), Failure> {
        let request = Request::new(path).delete(name, &DeleteParams::default().preconditions(only));
        self.send::<IgnoredAny>(step, request, TIMEOUT).await.map(drop)
    }

    /// Sends `request`, and decodes the answer. The server may be silent for `silence` at a time.
    pub(crate) async fn send<T: DeserializeOwned>(
        self,
        step: Step,
        request: Built,
        silence: Duration,
    ) -> Result<T, Failure> {
        self.decode(step, &self.exchange(step, request, silence).await?)
    }

    /// The object in a success, or the error that any other status means.
    pub(crate) fn decode<T: DeserializeOwned>(
        self,
        step: Step,
        response: &http::Response<Bytes>,
    ) -> Result<T, Failure> {
        if !response.status().is_success() {
            return Err(self.refused(step, response));
        }
        serde_json::from_slice(response.body()).map_err(|error| {
            let cause = format!("the answer from {} makes no sense: {error}", self.cluster.url());
            let remedy = format!("check the server in {}", self.cluster.origin);
            Failure::transient(step, cause, remedy)
        })
    }

    /// Sends `request` until the answer has no `Retry-After`, or the deadline forbids the wait.
    pub(crate) async fn exchange(
        self,
        step: Step,
        request: Built,
        silence: Duration,
    ) -> Result<http::Response<Bytes>, Failure> {
        let request = request.map_err(|error| self.unreachable(step, &causes(&error)))?;
        let throttle = &self.cluster.throttle;
        let mut resends = 0..=MAX_RESENDS;
        loop {
            let may_send = resends.next().is_some();
            if let Some((not_before, error)) = throttle.of(request.uri()) {
                if !may_send || not_before >= self.deadline {
                    return Err(error);
                }
                sleep_until(not_before).await;
            }
            let failovers = self.cluster.failovers();
            // Boxed, because the future of every pass would otherwise hold several copies of it.
            let response = Box::pin(self.round_trip(step, request.clone(), silence)).await;
            // An API server that has lost its etcd still answers.
            let is_sick = |response: &http::Response<_>| {
                response.status().is_server_error() && self.cluster.servers.len() > 1
            };
            if response.as_ref().map_or(true, is_sick) {
                self.cluster.fail_over(failovers);
            }
            let response = response?;
            match retry_after(&response) {
                Some(delay) => throttle.set(request.uri(), delay, self.refused(step, &response)),
                None => return Ok(response),
            }
        }
    }

    async fn round_trip(
        self,
        step: Step,
        request: http::Request<Vec<u8>>,
        silence: Duration,
    ) -> Result<http::Response<Bytes>, Failure> {
        let client = self.cluster.client();
        let started = Instant::now();
        let head = timeout(silence, client.send(request.map(Into::into)));
        let response = match timeout_at(self.deadline, head).await {
            Ok(Ok(response)) => {
                response.map_err(|error| self.unreachable(step, &causes(&error)))?
            }
            _ => return Err(self.unreachable(step, "no answer in time")),
        };
        let (head, body) = response.into_parts();
        // Append each chunk as it arrives. Collecting them first would hold a page in memory twice.
        let pieces = TimeoutBody::new(silence, body).into_data_stream();
        let whole = pieces.try_fold(Vec::new(), async |mut whole, piece| {
            whole.extend_from_slice(&piece);
            Ok(whole)
        });
        match timeout_at(self.deadline, whole).await {
            Ok(Ok(body)) => Ok(http::Response::from_parts(head, body.into())),
            Ok(Err(error)) => {
                Err(self.unreachable(step, &format!("its answer broke off: {}", causes(&*error))))
            }
            Err(_) => {
                let url = self.cluster.url();
                let seconds = started.elapsed().as_secs();
                let cause = format!("the answer from {url} was still arriving after {seconds} s");
                let remedy = "allow more time, or run nearer to the API server";
                Err(Failure::transient(step, cause, remedy))
            }
        }
    }

    fn refused(self, step: Step, response: &http::Response<Bytes>) -> Failure {
        let failure = explain(step, response.status(), response.body(), &self.cluster.origin);
        if failure.retry == Retry::ReloadCredentials {
            self.cluster.reconnect();
        }
        failure
    }

    fn unreachable(self, step: Step, cause: &str) -> Failure {
        let through = proxy::chosen(&self.cluster.config).map(|proxy| format!(" through {proxy}"));
        let route = format!("{}{}", self.cluster.url(), through.unwrap_or_default());
        let cause = format!("cannot reach the API server at {route}: {cause}");
        let remedy =
            format!("check that it is up, and the server and the CA in {}", self.cluster.origin);
        Failure::transient(step, cause, remedy).retried(Retry::ReloadCredentials)
    }
}

pub(crate) fn merge_patch((path, name, subresource): ObjectPath<'_>, patch: &Value) -> Built {
    let params = PatchParams { field_manager: Some(COMPONENT.into()), ..Default::default() };
    let request = Request::new(path);
    let patch = Patch::Merge(patch);
    match subresource {
        Some(subresource) => request.patch_subresource(subresource, name, &params, &patch),
        None => request.patch(name, &params, &patch),
    }
}
