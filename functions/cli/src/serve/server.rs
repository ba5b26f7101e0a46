//! Connections: accepting them, bounding them, and finishing their requests before a stop.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use reconciler_host::{Routes, WORK_TIME};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::places::{Place, Places};
use super::tls::Tls;

/// Well above the number of requests that are worked on, so that probes and quick refusals get in.
const MOST_CONNECTIONS: usize = 2048;
/// For a TLS handshake, for a request's head, and for a connection to stay idle.
const HEAD_TIME: Duration = Duration::from_secs(15);
/// The most that a connection buffers, and so the limit on a request's head.
const BUFFER_BYTES: usize = 32 << 10;
/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

/// The tasks that a stop waits for, and their notice of it.
#[derive(Clone, Default)]
pub struct Shutdown {
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

struct Server {
    tls: Option<Tls>,
    routes: Routes,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

/// Serves until `stop`, and then until the work under way is done.
pub async fn run(
    listener: TcpListener,
    tls: Option<Tls>,
    routes: Routes,
    Shutdown { tasks, stopping }: Shutdown,
    stop: impl Future<Output = ()>,
) {
    let server = Arc::new(Server { tls, routes, tasks, stopping });
    tokio::select! {
        () = server.accept(listener) => {}
        () = stop => tracing::info!("stopping"),
    }
    server.stopping.cancel();
    server.tasks.close();
    // All work has ended by then. What is left is a client that does not read its answer.
    _ = timeout(WORK_TIME + Duration::from_secs(1), server.tasks.wait()).await;
}

impl Server {
    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        let places = Places::new(MOST_CONNECTIONS);
        loop {
            match listener.accept().await {
                Ok((stream, _)) => match places.take().await {
                    Some(place) => _ = self.tasks.spawn(self.clone().occupy(place, stream)),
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

    async fn occupy(self: Arc<Self>, place: Place, stream: TcpStream) {
        let place = Arc::new(place);
        match place.lost.run_until_cancelled(self.connection(&place, stream)).await {
            Some(Ok(())) => {}
            Some(Err(error)) => tracing::debug!("a connection ended: {error:#}"),
            None => tracing::debug!("too many connections; an idle one was closed"),
        }
    }

    async fn connection(
        self: Arc<Self>,
        place: &Arc<Place>,
        stream: TcpStream,
    ) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Box::pin(self.requests(place, stream)).await };
        let handshake = Box::pin(timeout(HEAD_TIME, tls.accept(stream)));
        match self.stopping.run_until_cancelled(handshake).await {
            Some(stream) => Box::pin(self.requests(place, stream??)).await,
            None => Ok(()),
        }
    }

    async fn requests(
        self: &Arc<Self>,
        place: &Arc<Place>,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> anyhow::Result<()> {
        // In a task of its own, so that work goes on if the caller hangs up.
        let service = service_fn(|request| {
            let place = place.clone();
            let answer = self.tasks.spawn(self.clone().answer(request));
            async move { place.busy(answer).await }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(BUFFER_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        if let Some(ended) = self.stopping.run_until_cancelled(connection.as_mut()).await {
            return Ok(ended?);
        }
        connection.as_mut().graceful_shutdown();
        Ok(connection.await?)
    }

    async fn answer(self: Arc<Self>, request: http::Request<Incoming>) -> http::Response<String> {
        let (head, mut body) = request.into_parts();
        let reply = self.routes.answer(&head, &mut body, Instant::now() + WORK_TIME).await;
        if reply.status().is_client_error() || reply.status().is_server_error() {
            // Closing on a caller who is still sending resets the connection, and loses the answer.
            tokio::spawn(timeout(
                LINGER,
                async move { while let Some(Ok(_)) = body.frame().await {} },
            ));
        }
        reply
    }
}
