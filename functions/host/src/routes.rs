//! The HTTP routes, the same in every host.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Method, StatusCode};
use http_body::Body;
use reconciler_core::{Reconciler, Request, Target};
use reconciler_events::{Malformed, audit, call};
use reconciler_model::{Hints, Selector};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::Tokens;
use crate::body::Bodies;
use crate::reply::{self, Reply};

/// How long a request may take. The API server and API Gateway both give up after 30 s.
pub const WORK_TIME: Duration = Duration::from_secs(25);
/// Beyond this many POSTs at once, the next gets a quick 503.
const MOST_REQUESTS: usize = 512;

/// Who may call.
pub struct Access {
    /// The bearer tokens. Without any, `/reconcile` is closed to all.
    pub tokens: Option<Tokens>,
    /// Whether events are taken without a token.
    pub allow_unauthenticated: bool,
}

/// Answers HTTP requests, whichever way they arrived.
pub struct Routes {
    reconciler: Arc<Reconciler>,
    access: Access,
    requests: Semaphore,
    bodies: Bodies,
}

#[derive(Clone, Copy, PartialEq)]
enum Post {
    Audit,
    Reconcile,
}

impl Routes {
    /// Routes that lead to `reconciler`.
    pub fn new(reconciler: Arc<Reconciler>, access: Access) -> Self {
        Self { reconciler, access, requests: Semaphore::new(MOST_REQUESTS), bodies: Bodies::new() }
    }

    /// Answers one request by `deadline`. A refused request's body is left unread.
    pub async fn answer(
        &self,
        head: &Parts,
        body: &mut (impl Body<Data = Bytes> + Unpin),
        deadline: Instant,
    ) -> Reply {
        let post = match head.uri.path() {
            "/audit" => Post::Audit,
            "/reconcile" => Post::Reconcile,
            path => return self.get(&head.method, path).await,
        };
        if head.method != Method::POST {
            return reply::wrong_method("POST");
        }
        self.post(post, head, body, deadline).await.unwrap_or_else(|refusal| {
            tracing::warn!(
                path = head.uri.path(),
                status = refusal.status().as_u16(),
                "refused: {}",
                refusal.body().trim()
            );
            refusal
        })
    }

    async fn get(&self, method: &Method, path: &str) -> Reply {
        match path {
            "/healthz" | "/readyz" | "/metrics"
                if !matches!(*method, Method::GET | Method::HEAD) =>
            {
                reply::wrong_method("GET")
            }
            "/healthz" => reply::ok(),
            // No call is made: this route is open to all, and an outage of Kubernetes or Talos is
            // better answered with a 503 from us than with no pod at all.
            "/readyz" => match self.reconciler.load().await {
                Ok(()) => reply::ok(),
                Err(failure) => {
                    tracing::warn!("not ready: {failure}");
                    reply::try_again("the credentials cannot be used; see the log")
                }
            },
            "/metrics" => {
                let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                reply::with_type(StatusCode::OK, format, self.reconciler.metrics())
            }
            _ => reply::error(StatusCode::NOT_FOUND, "there is no such route"),
        }
    }

    async fn post(
        &self,
        route: Post,
        head: &Parts,
        body: &mut (impl Body<Data = Bytes> + Unpin),
        deadline: Instant,
    ) -> Result<Reply, Reply> {
        let is_open = self.access.allow_unauthenticated && route != Post::Reconcile;
        if !self.has_token(head).await? && !is_open {
            return Err(reply::unauthorized());
        }
        let _place = self
            .requests
            .try_acquire()
            .map_err(|_| reply::try_again("too many requests at once"))?;
        let (body, _share) = self.bodies.read(body, deadline).await?;
        let malformed = |error: Malformed| reply::error(StatusCode::BAD_REQUEST, error);
        Ok(match route {
            Post::Audit => {
                let Hints { nodes, csrs, .. } = audit::decode(&body).map_err(malformed)?;
                drop(body);
                let request = Request::new(Target::Hinted { nodes, csrs }, deadline);
                reply::receipt(&self.reconciler.run(&request, &()).await)
            }
            Post::Reconcile => {
                let call = call::decode(&body).map_err(malformed)?;
                let target = if call.all {
                    Target::Sweep(Selector::default())
                } else {
                    Target::Named(call.nodes)
                };
                let request = Request { dry_run: call.dry_run, ..Request::new(target, deadline) };
                reply::report(&self.reconciler.run(&request, &()).await)
            }
        })
    }

    async fn has_token(&self, head: &Parts) -> Result<bool, Reply> {
        let header =
            head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (Some((_, token)), Some(tokens)) = (bearer, &self.access.tokens) else {
            return Ok(false);
        };
        tokens.accept(token.trim()).await.map_err(|failure| {
            tracing::error!("{failure}");
            reply::try_again("the tokens cannot be read; see the log")
        })
    }
}
