//! Requests to the API server, each with a deadline, and what its refusals mean.

use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use parking_lot::Mutex;
use reconciler_model::{Failure, Retry, Step, causes};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

/// The name in `managedFields`, in Events and in the audit log.
pub(crate) const COMPONENT: &str = "talos-reconciler";
/// A read of one object comes from memory or one etcd round. Short, as a dead connection is silent.
const GET_TIMEOUT: Duration = Duration::from_secs(3);
/// For pages and writes. A write may wait for admission webhooks.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
/// As kubectl's. A page is held whole, and a real Node can be 20 KB.
const PAGE_SIZE: u32 = 500;

/// A Kubernetes cluster. Keep it: it holds the connections.
pub struct Cluster {
    pub(crate) origin: String,
    config: kube::Config,
    not_after: Option<Timestamp>,
    client: Mutex<kube::Client>,
}

impl Cluster {
    pub(crate) fn new(
        origin: &str,
        mut config: kube::Config,
        not_after: Option<Timestamp>,
    ) -> Result<Self, String> {
        // kube's own retries know nothing of our deadline.
        config.default_retry = false;
        let agent = concat!("talos-reconciler/", env!("CARGO_PKG_VERSION"));
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(agent)));
        let client = crate::redact::client(config.clone())?;
        Ok(Self { origin: origin.to_owned(), config, not_after, client: client.into() })
    }

    /// The API, for work that must end by `deadline`.
    pub fn until(&self, deadline: Instant) -> Api<'_> {
        Api { cluster: self, deadline }
    }

    /// The client itself, for requests that have no end, such as a watch.
    pub fn client(&self) -> kube::Client {
        self.client.lock().clone()
    }

    /// The API server's URL.
    pub fn url(&self) -> &http::Uri {
        &self.config.cluster_url
    }

    /// When the credentials end, where they say so themselves.
    pub fn not_after(&self) -> Option<Timestamp> {
        self.not_after
    }

    /// Drops every pooled connection, for they tend to die together, and reads key files again.
    pub(crate) fn reconnect(&self) {
        // That would run the plugin again, on our one thread. kube does so itself when it must.
        if self.config.auth_info.exec.is_some() {
            return;
        }
        match crate::redact::client(self.config.clone()) {
            Ok(client) => *self.client.lock() = client,
            Err(error) => tracing::warn!("{}: {error}", self.origin),
        }
    }
}

/// A [`Cluster`] with a deadline.
#[derive(Clone, Copy)]
pub struct Api<'a> {
    cluster: &'a Cluster,
    deadline: Instant,
}

/// A failed request, with the status for callers that expect some.
pub(crate) struct Refusal {
    pub(crate) status: Option<StatusCode>,
    failure: Failure,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        refusal.failure
    }
}

/// Turns one expected status into `None`.
pub(crate) fn unless<T>(
    status: StatusCode,
    result: Result<T, Refusal>,
) -> Result<Option<T>, Failure> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(refusal) if refusal.status == Some(status) => Ok(None),
        Err(refusal) => Err(refusal.failure),
    }
}

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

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
        unless(StatusCode::NOT_FOUND, self.send(step, request, GET_TIMEOUT).await)
    }

    /// All objects under `path`, page by page. `keep` thins each page before the next is read.
    pub(crate) async fn list<T: DeserializeOwned, U>(
        self,
        path: &str,
        params: ListParams,
        keep: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>, Failure> {
        Ok(self.list_with_version(path, params, keep).await?.0)
    }

    /// The same, with the version from which a watch can go on.
    pub(crate) async fn list_with_version<T: DeserializeOwned, U>(
        self,
        path: &str,
        params: ListParams,
        keep: impl Fn(T) -> Option<U>,
    ) -> Result<(Vec<U>, String), Failure> {
        let (mut params, mut kept) = (params.limit(PAGE_SIZE), Vec::new());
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

    /// Creates `object` under `path`.
    pub(crate) async fn create<T: DeserializeOwned>(
        self,
        step: Step,
        path: &str,
        object: &Value,
    ) -> Result<T, Refusal> {
        let params = PostParams { field_manager: Some(COMPONENT.into()), ..Default::default() };
        self.send(step, Request::new(path).create(&params, object.to_string().into()), TIMEOUT)
            .await
    }

    /// Sends a JSON merge patch, the one kind that replaces a list as it is given.
    pub(crate) async fn merge<T: DeserializeOwned>(
        self,
        step: Step,
        (path, name, subresource): (&str, &str, Option<&str>),
        patch: &Value,
    ) -> Result<T, Refusal> {
        let params = PatchParams { field_manager: Some(COMPONENT.into()), ..Default::default() };
        let (request, patch) = (Request::new(path), Patch::Merge(patch));
        let request = match subresource {
            Some(subresource) => request.patch_subresource(subresource, name, &params, &patch),
            None => request.patch(name, &params, &patch),
        };
        self.send(step, request, TIMEOUT).await
    }

    /// Deletes the object `name` under `path`, if it is still the one that `only` describes.
    pub(crate) async fn delete(
        self,
        step: Step,
        path: &str,
        name: &str,
        only: Preconditions,
    ) -> Result<(), Refusal> {
        let request = Request::new(path).delete(name, &DeleteParams::default().preconditions(only));
        self.send::<IgnoredAny>(step, request, TIMEOUT).await.map(drop)
    }

    pub(crate) async fn send<T: DeserializeOwned>(
        self,
        step: Step,
        request: Built,
        limit: Duration,
    ) -> Result<T, Refusal> {
        let Cluster { origin, config, .. } = self.cluster;
        let exchange = async {
            let request = request.map_err(|error| causes(&error))?.map(Into::into);
            let response =
                self.cluster.client().send(request).await.map_err(|error| causes(&error))?;
            let (head, body) = response.into_parts();
            Ok((head.status, body.collect().await.map_err(|error| causes(&error))?.to_bytes()))
        };
        let answer = timeout_at(self.deadline.min(Instant::now() + limit), exchange).await;
        let (status, failure) = match answer.unwrap_or_else(|_| Err("no answer in time".to_owned()))
        {
            Ok((status, body)) if status.is_success() => match serde_json::from_slice(&body) {
                Ok(value) => return Ok(value),
                Err(error) => {
                    let cause =
                        format!("the answer from {} makes no sense: {error}", config.cluster_url);
                    (None, Failure::passing(step, cause, format!("check the server in {origin}")))
                }
            },
            Ok((status, body)) => (Some(status), explain(step, status, &body, origin)),
            Err(cause) => {
                let cause =
                    format!("cannot reach the API server at {}: {cause}", config.cluster_url);
                let remedy = format!("check that it is up, and the server and the CA in {origin}");
                (None, Failure::passing(step, cause, remedy).retried(Retry::Afresh))
            }
        };
        if failure.retry == Retry::Afresh {
            self.cluster.reconnect();
        }
        Err(Refusal { status, failure })
    }
}

/// What an error status means for the object and for the operator.
pub(crate) fn explain(step: Step, status: StatusCode, body: &[u8], origin: &str) -> Failure {
    #[derive(Deserialize)]
    struct Status {
        message: String,
    }
    // A 429, or a proxy's error, is plain text.
    let message = serde_json::from_slice::<Status>(body)
        .map_or_else(|_| String::from_utf8_lossy(body).into_owned(), |status| status.message);
    let message: String = message.trim().replace('\n', " ").chars().take(500).collect();
    let cause = format!("the API server answered {}: {message}", status.as_u16());
    let (retry, remedy) = match status.as_u16() {
        401 => (
            Retry::Afresh,
            format!("the credentials in {origin} are expired or not this cluster's: renew them"),
        ),
        403 => (Retry::Never, "grant that right to the reconciler's service account".into()),
        // The object changed or went away since it was read, or a list's page token expired.
        404 | 409 | 410 => {
            (Retry::Conflict, "try again; if it goes on, find what else writes this object".into())
        }
        408 | 429 | 500.. => {
            (Retry::Later, "try again; if it goes on, check the API server's health".into())
        }
        _ => {
            (Retry::Never, "correct the value that it names, or the policy that refuses it".into())
        }
    };
    Failure::passing(step, cause, remedy).retried(retry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_text_429_is_retried_and_a_missing_right_is_not() {
        let busy = explain(Step::List, StatusCode::TOO_MANY_REQUESTS, b"Too many requests\n", "");
        assert_eq!(
            (busy.retry, &*busy.cause),
            (Retry::Later, "the API server answered 429: Too many requests")
        );
        let denied = explain(Step::List, StatusCode::FORBIDDEN, br#"{"message": "no"}"#, "");
        assert_eq!(
            (denied.retry, &*denied.cause),
            (Retry::Never, "the API server answered 403: no")
        );
    }
}
