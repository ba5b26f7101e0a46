//! Accepts and limits connections, and lets their requests finish at shutdown.
//!
//! `axum::serve` has no limit on connections or on the time for a request's head, so idle
//! connections could keep the kubelet's probes out.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use reconciler_host::{WORK_TIME, respond};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection_limit::{ConnectionLimit, Permit};
use super::tls::Tls;

/// Well above the limit on concurrent requests, so that probes and quick 503s still get a
/// connection.
const MAX_CONNECTIONS: usize = 2048;
/// The time limit for a TLS handshake, for a request's headers, and for an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
/// The most that a connection buffers, and so the limit on a request's head.
const BUFFER_BYTES: usize = 32 << 10;
/// How long the rest of a refused body is read and thrown away.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);

struct Server {
    tls: Option<Tls>,
    routes: Router,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

/// Serves until `stop`, and then until every request has its answer. Returns the time by which the
/// process should end.
pub async fn run(
    listener: TcpListener,
    tls: Option<Tls>,
    routes: Router,
    stop: impl Future<Output = ()>,
) -> Instant {
    let stopping = CancellationToken::new();
    let server = Arc::new(Server { tls, routes, tasks: TaskTracker::new(), stopping });
    tokio::select! {
        () = server.accept(listener) => {}
        () = stop => tracing::info!("stopping"),
    }
    server.stopping.cancel();
    server.tasks.close();
    // All work has ended by this deadline. Only a client that does not read its response can still
    // be connected.
    let deadline = Instant::now() + WORK_TIME + Duration::from_secs(1);
    _ = timeout_at(deadline, server.tasks.wait()).await;
    deadline
}

impl Server {
    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        let limit = ConnectionLimit::new(MAX_CONNECTIONS);
        loop {
            match listener.accept().await {
                Ok((stream, _)) => match limit.acquire().await {
                    Some(permit) => _ = self.tasks.spawn(self.clone().serve(permit, stream)),
                    None => tracing::debug!("too many connections; one was closed"),
                },
                Err(error) => {
                    // Usually no file descriptor is left, and only waiting helps.
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn serve(self: Arc<Self>, permit: Permit, stream: TcpStream) {
        let permit = Arc::new(permit);
        match permit.revoked.run_until_cancelled(self.connection(&permit, stream)).await {
            Some(Ok(())) => {}
            Some(Err(error)) => tracing::debug!("a connection ended: {error:#}"),
            None => tracing::debug!("too many connections; an idle one was closed"),
        }
    }

    async fn connection(
        self: Arc<Self>,
        permit: &Arc<Permit>,
        stream: TcpStream,
    ) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Box::pin(self.requests(permit, stream)).await };
        let handshake = Box::pin(timeout(HEAD_TIMEOUT, tls.accept(stream)));
        match self.stopping.run_until_cancelled(handshake).await {
            Some(stream) => Box::pin(self.requests(permit, stream??)).await,
            None => Ok(()),
        }
    }

    async fn requests(
        self: &Arc<Self>,
        permit: &Arc<Permit>,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> anyhow::Result<()> {
        // Each request runs in its own task, so that its work continues if the caller disconnects.
        let service = service_fn(|request| {
            let permit = permit.clone();
            let answer = self.tasks.spawn(self.clone().answer(request));
            async move { permit.busy(answer).await }
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(BUFFER_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        if let Some(ended) = self.stopping.run_until_cancelled(connection.as_mut()).await {
            return Ok(ended?);
        }
        connection.as_mut().graceful_shutdown();
        Ok(connection.await?)
    }

    async fn answer(self: Arc<Self>, request: http::Request<Incoming>) -> http::Response<String> {
        respond(&self.routes, request.map(|body| Lingering(Some(body))), Instant::now() + WORK_TIME)
            .await
    }
}

/// A request body that is read to its end, even if it is refused. Closing a connection while the
/// client is still sending resets it, and the client loses the response.
struct Lingering(Option<Incoming>);

impl Body for Lingering {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.0.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context))
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream()) {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(timeout(LINGER_TIMEOUT, discard));
        }
    }
}
