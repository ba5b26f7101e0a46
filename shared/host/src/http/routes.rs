//! The HTTP routes, which `serve` and Lambda share.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::error_handling::HandleErrorLayer;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get, post};
use bytes::Bytes;
use futures::future::{join_all, pending};
use http::request::Parts;
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use reconciler_core::Reconciler;
use reconciler_model::Failure;
use tokio::time::Instant;
use tower::limit::GlobalConcurrencyLimitLayer;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::access::{Access, Timing, authenticate};
use crate::handlers::{self, Handlers};
use crate::reply::{self, Reply};
use crate::tokens::Tokens;

/// How long a request may take. The API server and API Gateway both give up after 30 s.
pub const WORK_TIME: Duration = Duration::from_secs(25);
/// Beyond this many POSTs at once, the next gets a quick 503.
const MAX_REQUESTS: usize = 512;

/// Answers HTTP requests, whichever way they arrived.
pub struct Routes {
    handlers: Arc<Handlers>,
    router: Router,
    may_work_after_answer: bool,
}

type Methods = MethodRouter<Arc<Handlers>>;

impl Routes {
    /// Creates the routes for `reconciler`.
    pub fn new(reconciler: Arc<Reconciler>, access: Access) -> Self {
        let (access, limit) = (Arc::new(access), GlobalConcurrencyLimitLayer::new(MAX_REQUESTS));
        let bearer = |methods: Methods, is_open: bool| {
            let overloaded = async |_: BoxError| reply::unavailable("too many requests at once");
            let layers = ServiceBuilder::new()
                .layer(from_fn_with_state((access.clone(), is_open), authenticate))
                .layer(HandleErrorLayer::new(overloaded))
                .load_shed()
                .layer(limit.clone());
            only("POST", methods.route_layer(layers))
        };
        // Admission is exempt from the concurrency limit, so that overload never delays a kubelet.
        let admission = only("POST", post(handlers::admission));
        let handlers = Arc::new(Handlers::new(reconciler, access.clone()));
        let router = Router::new()
            .route("/", bearer(post(handlers::events), access.allow_unauthenticated))
            .route("/audit", bearer(post(handlers::audit), access.allow_unauthenticated))
            .route("/reconcile", bearer(post(handlers::reconcile), false))
            .route("/admission/", admission.clone())
            .route("/admission/{*token}", admission)
            .route("/healthz", only("GET", get(async || reply::ok())))
            .fallback(async || reply::not_found())
            .with_state(handlers.clone());
        Self { handlers, router, may_work_after_answer: false }
    }

    /// `/healthz` and `/metrics` alone, for a process that takes no events over HTTP.
    pub fn monitoring_only(reconciler: Arc<Reconciler>) -> Self {
        let access = Access { tokens: None, admission: None, allow_unauthenticated: false };
        let handlers = Arc::new(Handlers::new(reconciler, Arc::new(access)));
        let router = Router::new()
            .route("/healthz", only("GET", get(async || reply::ok())))
            .route("/metrics", only("GET", get(handlers::metrics)))
            .fallback(async || reply::not_found())
            .with_state(handlers.clone());
        Self { handlers, router, may_work_after_answer: false }
    }

    /// Adds `/readyz` and `/metrics`, which are useful only in a long-running process.
    #[must_use]
    pub fn with_monitoring(self) -> Self {
        let monitoring = Router::new()
            .route("/readyz", only("GET", get(handlers::readyz)))
            .route("/metrics", only("GET", get(handlers::metrics)))
            .with_state(self.handlers.clone());
        Self { router: monitoring.fallback_service(self.router), ..self }
    }

    /// Lets work continue after the response, for senders that must not be kept waiting. The
    /// process must then call [`Reconciler::drain`] before it exits.
    #[must_use]
    pub fn with_background_work(self) -> Self {
        Self { may_work_after_answer: true, ..self }
    }

    /// Loads the tokens, the config and the credentials concurrently, and returns the first
    /// failure.
    pub async fn load(&self) -> Result<(), Failure> {
        let Handlers { reconciler, access, .. } = &*self.handlers;
        let admission = access.admission.iter().map(|admission| &admission.tokens);
        let tokens = join_all(access.tokens.iter().chain(admission).map(Tokens::load));
        let (inputs, tokens) = tokio::join!(reconciler.load(), tokens);
        tokens.into_iter().fold(inputs, Result::and)
    }

    /// Answers one request by `deadline`. A refused request's body is dropped unread.
    pub async fn respond<B>(&self, mut request: http::Request<B>, deadline: Instant) -> Reply
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let uri = request.uri().clone();
        let timing = Timing { deadline, may_work_after_answer: self.may_work_after_answer };
        request.extensions_mut().insert(timing);
        let Ok(response) = self.router.clone().oneshot(request.map(Body::new)).await;
        // Every handler returns a `Reply`, so the body is complete text.
        let (mut head, body) = response.into_parts();
        // The server or the gateway sets the length.
        head.headers.remove(http::header::CONTENT_LENGTH);
        let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
        let reply = Reply::from_parts(head, String::from_utf8_lossy(&body).into_owned());
        if reply::is_logged(&reply) {
            // The path after `/admission/` is a token, which must not be logged.
            let path =
                if uri.path().starts_with("/admission/") { "/admission" } else { uri.path() };
            tracing::warn!(
                path,
                status = reply.status().as_u16(),
                "refused: {}",
                reply.body().trim()
            );
        }
        reply
    }

    /// [`Routes::respond`], for a body that is borrowed.
    #[deprecated(note = "use `respond`")]
    pub async fn answer(
        &self,
        head: &Parts,
        body: &mut (impl http_body::Body<Data = Bytes> + Unpin),
        deadline: Instant,
    ) -> Reply {
        let (mut sender, copy) = Channel::<Bytes, BoxError>::new(1);
        let forward = async move {
            loop {
                match body.frame().await.map(Result::ok) {
                    Some(Some(frame)) => _ = sender.send(frame).await,
                    Some(None) => break sender.abort("the body was cut short".into()),
                    None => break drop(sender),
                }
            }
            pending().await
        };
        tokio::select! {
            biased;
            reply = self.respond(http::Request::from_parts(head.clone(), copy), deadline) => reply,
            never = forward => never,
        }
    }
}

/// Responds with a JSON error to every method except `allowed`.
fn only(allowed: &'static str, methods: Methods) -> Methods {
    methods.fallback(async move || reply::wrong_method(allowed))
}
