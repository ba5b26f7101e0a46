//! The HTTP routes, the same in every host.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Method, StatusCode};
use http_body::Body;
use parking_lot::Mutex;
use reconciler_core::{Reconciler, Request, Target};
use reconciler_events::call::{self, Call};
use reconciler_events::{audit, cloudevents};
use reconciler_model::{Failure, Selector};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::body::Bodies;
use crate::reply::{self, Reply};
use crate::{Admission, Tokens, admission};

/// How long a request may take. The API server and API Gateway both give up after 30 s.
pub const WORK_TIME: Duration = Duration::from_secs(25);
/// Beyond this many POSTs at once, the next gets a quick 503.
const MOST_REQUESTS: usize = 512;
/// How soon after a sweep a caller without a token may start the next.
const SWEEP_GAP: Duration = Duration::from_secs(30);

/// Who may call.
pub struct Access {
    /// The bearer tokens. Without any, `/reconcile` is closed to all.
    pub tokens: Option<Tokens>,
    /// What opens `/admission`. Without it, that is closed to all.
    pub admission: Option<Admission>,
    /// Whether events are taken without a token.
    pub allow_unauthenticated: bool,
}

/// Answers HTTP requests, whichever way they arrived.
pub struct Routes {
    reconciler: Arc<Reconciler>,
    access: Access,
    requests: Semaphore,
    bodies: Bodies,
    has_monitoring: bool,
    /// When a sweep last started or ended.
    last_sweep: Mutex<Option<Instant>>,
}

/// The POST routes, by what opens them.
enum Route<'a> {
    Bearer(Post),
    Admission { token: &'a str },
}

#[derive(Clone, Copy, PartialEq)]
enum Post {
    Audit,
    Events,
    Reconcile,
}

/// The run that a direct call asks for.
pub fn request_for(call: Call, deadline: Instant) -> Request {
    let target =
        if call.all { Target::Sweep(Selector::default()) } else { Target::Named(call.nodes) };
    Request { dry_run: call.dry_run, ..Request::new(target, deadline) }
}

impl Routes {
    /// Routes that lead to `reconciler`.
    pub fn new(reconciler: Arc<Reconciler>, access: Access) -> Self {
        Self {
            reconciler,
            access,
            requests: Semaphore::new(MOST_REQUESTS),
            bodies: Bodies::new(),
            has_monitoring: false,
            last_sweep: Mutex::default(),
        }
    }

    /// Adds `/readyz` and `/metrics`, which mean something only in a process that stays.
    #[must_use]
    pub fn with_monitoring(self) -> Self {
        Self { has_monitoring: true, ..self }
    }

    /// Reads the tokens, the config and the credentials together, and gives the first failure.
    pub async fn load(&self) -> Result<(), Failure> {
        let admission = self.access.admission.iter().map(|admission| &admission.tokens);
        let tokens = join_all(self.access.tokens.iter().chain(admission).map(Tokens::load));
        let (inputs, tokens) = tokio::join!(self.reconciler.load(), tokens);
        tokens.into_iter().fold(inputs, Result::and)
    }

    /// Answers one request by `deadline`. A refused request's body is left unread.
    pub async fn answer(
        &self,
        head: &Parts,
        body: &mut (impl Body<Data = Bytes> + Unpin),
        deadline: Instant,
    ) -> Reply {
        let path = head.uri.path();
        let route = match (path, path.strip_prefix("/admission/")) {
            (_, Some(token)) => Route::Admission { token },
            ("/", _) => Route::Bearer(Post::Events),
            ("/audit", _) => Route::Bearer(Post::Audit),
            ("/reconcile", _) => Route::Bearer(Post::Reconcile),
            _ => return self.get(&head.method, path).await,
        };
        if head.method != Method::POST {
            return reply::wrong_method("POST");
        }
        let (answer, path) = match route {
            Route::Bearer(post) => (self.post(post, head, body, deadline).await, path),
            // It takes no place among the requests, so that no overload makes a kubelet wait.
            Route::Admission { token } => {
                let (admission, body) =
                    (self.access.admission.as_ref(), self.bodies.read(body, deadline));
                // The rest of the path is a token, which no log may show.
                (admission::answer(admission, token, body, deadline).await, "/admission")
            }
        };
        answer.unwrap_or_else(|refusal| {
            tracing::warn!(
                path,
                status = refusal.status().as_u16(),
                "refused: {}",
                refusal.body().trim()
            );
            refusal
        })
    }

    async fn get(&self, method: &Method, path: &str) -> Reply {
        match path {
            "/readyz" | "/metrics" if !self.has_monitoring => reply::not_found(),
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
            _ => reply::not_found(),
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
        let has_token = self.has_token(head, deadline).await?;
        if !has_token && !is_open {
            return Err(reply::unauthorized());
        }
        let _place = self
            .requests
            .try_acquire()
            .map_err(|_| reply::try_again("too many requests at once"))?;
        let body = self.bodies.read(body, deadline).await?;
        Ok(match route {
            Post::Audit => {
                let hints = audit::decode(&body.0).map_err(reply::malformed)?;
                let _share = self.bodies.trade(body, hints.named())?;
                reply::receipt(&self.reconciler.follow(&hints, deadline).await)
            }
            Post::Events => {
                let controllers = &self.reconciler.options().controllers;
                let mut hints = cloudevents::decode(&head.headers, &body.0, controllers)
                    .map_err(reply::malformed)?;
                let _share = self.bodies.trade(body, hints.named())?;
                hints.sweep &= self.may_sweep(has_token);
                let work = self.reconciler.follow(&hints, deadline);
                reply::acknowledgement(&self.timed(hints.sweep, work).await)
            }
            Post::Reconcile => {
                let call = call::decode(&body.0).map_err(reply::malformed)?;
                let _share = self.bodies.trade(body, call.nodes.len())?;
                let (is_sweep, request) = (call.all, request_for(call, deadline));
                reply::report(&self.timed(is_sweep, self.reconciler.run(&request, &())).await)
            }
        })
    }

    /// Whether a schedule's sweep should start. If not, the one just made stands in for it.
    fn may_sweep(&self, has_token: bool) -> bool {
        let is_recent = self.last_sweep.lock().is_some_and(|last| last.elapsed() < SWEEP_GAP);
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

    async fn has_token(&self, head: &Parts, deadline: Instant) -> Result<bool, Reply> {
        let header =
            head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (Some((_, token)), Some(tokens)) = (bearer, &self.access.tokens) else {
            return Ok(false);
        };
        tokens.accept(token.trim(), deadline).await.map_err(|failure| {
            tracing::error!("{failure}");
            reply::try_again("the tokens cannot be read; see the log")
        })
    }
}
