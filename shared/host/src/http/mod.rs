//! The HTTP routes, which `serve` and Lambda share.

pub(crate) mod admission;
pub(crate) mod auth;
mod body;
pub mod reply;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::error_handling::HandleErrorLayer;
use axum::extract::State;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Router};
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use reconciler_core::Reconciler;
use reconciler_events::cloudevents::{self, Delivery};
use reconciler_events::{audit, call};
use reconciler_model::{Hint, Target};
use tokio::time::Instant;
use tower::limit::GlobalConcurrencyLimitLayer;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use self::auth::{Access, HasToken, authenticate};
use self::body::BodyBudget;
use self::reply::Reply;

/// How long a request may take. The API server and API Gateway both give up after 30 s.
pub const WORK_TIME: Duration = Duration::from_secs(25);
/// Beyond this many POSTs at once, the next gets a quick 503.
const MAX_REQUESTS: usize = 512;
/// After a sweep, a caller without a token must wait this long to start another.
const MIN_SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// How long to delay the response to an ApiServerSource while its work runs. Knative counts a pod
/// as busy only until it responds.
const MAX_ACK_DELAY: Duration = Duration::from_millis(750);

/// For how long the process can work.
#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    /// Until the response, as on Lambda.
    Invocation,
    /// Also after the response, so it must call [`Reconciler::drain`] before it exits. Only such a
    /// process has `/readyz` and `/metrics`.
    Process,
}

#[derive(Clone, Copy)]
pub(crate) struct Deadline(Instant);

struct Handlers {
    reconciler: Arc<Reconciler>,
    access: Arc<Access>,
    lifetime: Lifetime,
    bodies: BodyBudget,
    /// When a sweep last started or ended.
    last_sweep: Mutex<Option<Instant>>,
}

type Shared = State<Arc<Handlers>>;

/// The routes of a function. Call them through [`respond`].
pub fn routes(reconciler: Arc<Reconciler>, access: Arc<Access>, lifetime: Lifetime) -> Router {
    let limit = GlobalConcurrencyLimitLayer::new(MAX_REQUESTS);
    let bearer = |methods: MethodRouter<Arc<Handlers>>, is_open: bool| {
        let overloaded = async |_: BoxError| reply::unavailable("too many requests at once");
        let layers = ServiceBuilder::new()
            .layer(from_fn_with_state((access.clone(), is_open), authenticate))
            .layer(HandleErrorLayer::new(overloaded))
            .load_shed()
            .layer(limit.clone());
        only("POST", methods.route_layer(layers))
    };
    let router = match lifetime {
        Lifetime::Invocation => health_route(),
        Lifetime::Process => monitoring_routes(reconciler.clone())
            .with_state(())
            .route("/readyz", only("GET", get(readyz))),
    };
    router
        .route("/", bearer(post(events), access.allow_unauthenticated))
        .route("/audit", bearer(post(audit), access.allow_unauthenticated))
        .route("/reconcile", bearer(post(reconcile), false))
        // Admission is exempt from the concurrency limit, so that overload never delays a kubelet.
        .route("/admission/", only("POST", post(review)))
        .route("/admission/{*token}", only("POST", post(review)))
        .with_state(Arc::new(Handlers {
            reconciler,
            access,
            lifetime,
            bodies: BodyBudget::new(),
            last_sweep: Mutex::default(),
        }))
}

/// `/healthz` and `/metrics` alone, for a process that takes no events over HTTP.
pub fn monitoring_routes(reconciler: Arc<Reconciler>) -> Router {
    health_route().route("/metrics", only("GET", get(metrics))).with_state(reconciler)
}

fn health_route<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new()
        .route("/healthz", only("GET", get(async || reply::ok())))
        .fallback(async || reply::unlogged_error(StatusCode::NOT_FOUND, "there is no such route"))
}

/// Responds with a JSON error to every method except `allowed`.
fn only<S: Clone + Send + Sync + 'static>(
    allowed: &'static str,
    methods: MethodRouter<S>,
) -> MethodRouter<S> {
    methods.fallback(async move || reply::wrong_method(allowed))
}

/// Answers one request by `deadline`. A refused request's body is dropped unread.
pub async fn respond<B>(router: &Router, mut request: http::Request<B>, deadline: Instant) -> Reply
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let uri = request.uri().clone();
    request.extensions_mut().insert(Deadline(deadline));
    let Ok(response) = router.clone().oneshot(request.map(Body::new)).await;
    // Every handler returns a `Reply`, so the body is complete text.
    let (mut head, body) = response.into_parts();
    // The server or the gateway sets the length.
    head.headers.remove(http::header::CONTENT_LENGTH);
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let reply = Reply::from_parts(head, String::from_utf8_lossy(&body).into_owned());
    if reply.extensions().get::<reply::Logged>().is_some() {
        // The path after `/admission/` is a token, which must not be logged.
        let path = if uri.path().starts_with("/admission/") { "/admission" } else { uri.path() };
        let status = reply.status().as_u16();
        tracing::warn!(path, status, "refused: {}", reply.body().trim());
    }
    reply
}

async fn audit(
    State(this): Shared,
    Extension(Deadline(deadline)): Extension<Deadline>,
    body: Body,
) -> Result<Reply, Reply> {
    let body = this.bodies.read(body, deadline).await?;
    let hints = audit::hints(&body.0).map_err(reply::malformed)?;
    let _reserved = this.bodies.reserve_objects(body, hints.len())?;
    Ok(reply::receipt(&this.reconciler.handle(&hints, deadline).await))
}

async fn events(
    State(this): Shared,
    Extension(Deadline(deadline)): Extension<Deadline>,
    Extension(HasToken(has_token)): Extension<HasToken>,
    headers: HeaderMap,
    body: Body,
) -> Result<Reply, Reply> {
    let reconciler = &this.reconciler;
    let body = this.bodies.read(body, deadline).await?;
    let delivery =
        cloudevents::delivery(&headers, &body.0, &|node| reconciler.settings().may_need_work(node));
    let Delivery { mut hints, is_from_api_server_source } = delivery.map_err(reply::malformed)?;
    let _reserved = this.bodies.reserve_objects(body, hints.len())?;
    if !this.may_sweep(has_token) {
        hints.remove(&Hint::Sweep);
    }
    let is_sweep = hints.contains(&Hint::Sweep);
    if is_sweep || !is_from_api_server_source || this.lifetime == Lifetime::Invocation {
        let report = this.timed(is_sweep, reconciler.handle(&hints, deadline)).await;
        // A success has no body: Knative's brokers parse any body as a reply event, and count a
        // failure if it is not one.
        let is_done = !report.is_worth_retrying();
        return Ok(if is_done { Reply::default() } else { reply::receipt(&report) });
    }
    // An ApiServerSource sends one event at a time. If other work is unfinished, more events may be
    // waiting behind this one, so respond at once.
    let wait = if reconciler.unfinished() == 0 { MAX_ACK_DELAY } else { Duration::ZERO };
    let work = admission::enqueue(reconciler, &hints).map_err(reply::unavailable)?;
    work.report(Instant::now() + wait).await;
    Ok(Reply::default())
}

async fn reconcile(
    State(this): Shared,
    Extension(Deadline(deadline)): Extension<Deadline>,
    body: Body,
) -> Result<Reply, Reply> {
    let body = this.bodies.read(body, deadline).await?;
    let request = call::decode(&body.0).map_err(reply::malformed)?;
    let (is_sweep, count) = match &request.target {
        Target::Named(names) => (false, names.len()),
        Target::Sweep(_) => (true, 0),
    };
    let _reserved = this.bodies.reserve_objects(body, count)?;
    Ok(reply::report(&this.timed(is_sweep, this.reconciler.run(&request, deadline)).await))
}

async fn review(
    State(this): Shared,
    Extension(Deadline(deadline)): Extension<Deadline>,
    uri: Uri,
    body: Body,
) -> Result<Reply, Reply> {
    let token = uri.path().strip_prefix("/admission/").unwrap_or_default();
    let body = this.bodies.read(body, deadline);
    admission::answer(this.access.admission.as_ref(), &this.reconciler, token, body, deadline).await
}

/// Checks only that the config and the credentials load. It calls neither Kubernetes nor Talos,
/// because anyone may use this route. Also, while either is down, a pod that responds with 503 is
/// better than no ready pod.
async fn readyz(State(this): Shared) -> Reply {
    match this.reconciler.load().await {
        Ok(()) => reply::ok(),
        Err(failure) => {
            tracing::warn!("not ready: {failure}");
            reply::try_again("the credentials cannot be used; see the log")
        }
    }
}

async fn metrics(State(reconciler): State<Arc<Reconciler>>) -> Reply {
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    reply::with_type(StatusCode::OK, format, reconciler.metrics())
}

impl Handlers {
    /// Whether to start a scheduled sweep. It is skipped if another is running, or if the caller
    /// has no token and the last sweep was recent.
    fn may_sweep(&self, has_token: bool) -> bool {
        let is_recent =
            self.last_sweep.lock().is_some_and(|last| last.elapsed() < MIN_SWEEP_INTERVAL);
        !self.reconciler.is_sweeping() && (has_token || !is_recent)
    }

    /// Does `work`, and notes the time if it is a sweep.
    async fn timed<T>(&self, is_sweep: bool, work: impl Future<Output = T>) -> T {
        let note = || _ = is_sweep.then(|| self.last_sweep.lock().replace(Instant::now()));
        note();
        let done = work.await;
        note();
        done
    }
}
