//! What stands between the product and the apiserver.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Bytes;
use parking_lot::Mutex;
use reqwest::Body;
use serde_json::Value;
use test_bed::{Account, ApiProxy, Backend, Cluster, Hangup};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::tally::{Tally, Trouble};
use crate::lifecycle::budget::forward_later;

/// How far the apiserver's clock seems to be ahead, so that a Node is old enough to be deleted.
const AHEAD: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Honest,
    /// Does to about one request in seven what networks and servers do.
    Faulty,
    /// Breaks a promise: acknowledges writes to `nodes/status`, and drops them.
    SwallowStatus,
    /// Breaks a promise: makes patches unconditional. See [`Proxy::held_write`].
    StripVersion,
}

pub struct Proxy {
    server: ApiProxy,
    state: Arc<State>,
    held: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
}

struct State {
    mode: watch::Sender<Mode>,
    token: Mutex<String>,
    rng: Mutex<Rng>,
    tally: Tally,
    writes: AtomicUsize,
    forwarded: TaskTracker,
    held: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

impl Proxy {
    pub async fn start(cluster: &Cluster, rng: Rng, tally: Tally) -> Result<Self> {
        let (sender, held) = mpsc::unbounded_channel();
        let state = Arc::new(State {
            mode: watch::Sender::new(Mode::Honest),
            token: Mutex::default(),
            rng: rng.into(),
            tally,
            writes: AtomicUsize::new(0),
            forwarded: TaskTracker::new(),
            held: sender,
        });
        let shared = state.clone();
        let answer = move |request, backend| shared.clone().answer(request, backend);
        Ok(Self { server: ApiProxy::start(cluster, answer).await?, state, held })
    }

    /// Revokes every token but `account`'s at once, where the apiserver would go on believing it
    /// for ten seconds. Gives a kubeconfig that leads here.
    pub fn admit_only(&self, account: &Account) -> Result<String> {
        *self.state.token.lock() = format!("Bearer {}", account.token);
        self.server.kubeconfig(account)
    }

    /// Also hangs up on the requests that hang.
    pub fn set(&self, mode: Mode) {
        self.state.mode.send_replace(mode);
    }

    /// Waits until no request is still on its way to the apiserver.
    pub async fn drain(&self) {
        self.state.forwarded.close();
        self.state.forwarded.wait().await;
    }

    /// How many writes have been asked for.
    pub fn writes(&self) -> usize {
        self.state.writes.load(Relaxed)
    }

    /// Under [`Mode::StripVersion`], a write to `nodes/status` waits until this result is dropped.
    pub async fn held_write(&mut self) -> impl Sized + use<> {
        self.held.recv().await
    }
}

impl State {
    async fn answer(
        self: Arc<Self>,
        mut request: Request<Bytes>,
        backend: Backend,
    ) -> Result<Response<Body>> {
        let token = request.headers().get("authorization");
        if token.is_none_or(|token| *token != *self.token.lock()) {
            self.tally.count(Trouble::TokenRefused);
            return refusal(StatusCode::UNAUTHORIZED);
        }
        self.writes.fetch_add((request.method() != Method::GET).into(), Relaxed);
        let is_status = request.uri().path().ends_with("/status");
        let mode = *self.mode.borrow();
        match mode {
            Mode::Faulty => return self.disturb(request, backend).await,
            Mode::SwallowStatus if is_status => {
                let node = request.uri().path().trim_end_matches("/status").parse()?;
                (*request.method_mut(), *request.uri_mut()) = (Method::GET, node);
            }
            Mode::StripVersion if request.method() == Method::PATCH => {
                let mut patch: Value = serde_json::from_slice(request.body())?;
                patch["metadata"].as_object_mut().and_then(|it| it.remove("resourceVersion"));
                *request.body_mut() = patch.to_string().into();
                if is_status {
                    let (hold, released) = oneshot::channel();
                    self.held.send(hold)?;
                    _ = released.await;
                }
            }
            _ => {}
        }
        self.forward(request, backend, Duration::ZERO).await
    }

    async fn disturb(
        self: Arc<Self>,
        request: Request<Bytes>,
        backend: Backend,
    ) -> Result<Response<Body>> {
        let mut rng = self.rng.lock().fork();
        let is_write = request.method() != Method::GET;
        let (trouble, answer) = match rng.u8(..100) {
            0..2 => (Trouble::RequestDropped, Err(Hangup.into())),
            2..4 => (Trouble::Answered429, refusal(StatusCode::TOO_MANY_REQUESTS)),
            4..6 => (Trouble::Answered500, refusal(StatusCode::INTERNAL_SERVER_ERROR)),
            6 => {
                self.tally.count(Trouble::RequestHung);
                self.mode.subscribe().wait_for(|mode| *mode != Mode::Faulty).await?;
                return Err(Hangup.into());
            }
            7..12 => {
                self.tally.count(Trouble::RequestDelayed);
                return self
                    .forward(request, backend, Duration::from_millis(rng.u64(..1500)))
                    .await;
            }
            12..18 if is_write => {
                match self.clone().forward(request, backend, Duration::ZERO).await? {
                    stored if stored.status().is_success() => {
                        (Trouble::ReplyLost, Err(Hangup.into()))
                    }
                    refused => return Ok(refused),
                }
            }
            _ => return self.forward(request, backend, Duration::ZERO).await,
        };
        self.tally.count(trouble);
        answer
    }

    /// In a task of its own: a request that is on its way arrives whatever becomes of its sender.
    async fn forward(
        self: Arc<Self>,
        request: Request<Bytes>,
        backend: Backend,
        delay: Duration,
    ) -> Result<Response<Body>> {
        let tasks = self.forwarded.clone();
        let is_patch = request.method() == Method::PATCH;
        let deletes_node =
            request.method() == Method::DELETE && request.uri().path().contains("/nodes/");
        let exchange = async move {
            sleep(delay).await;
            let answer = forward_later(request, backend, AHEAD).await?;
            if deletes_node && answer.status().is_success() {
                self.tally.count(Trouble::NodeDeleted);
            }
            if is_patch && answer.status() == StatusCode::CONFLICT {
                self.tally.count(Trouble::WriteConflict);
            }
            Ok(answer)
        };
        tasks.spawn(exchange).await?
    }
}

fn refusal(status: StatusCode) -> Result<Response<Body>> {
    Ok(Response::builder()
        .status(status)
        .header("retry-after", "1")
        .body(status.to_string().into())?)
}
