//! The one connection that is kept to an endpoint, and how we notice that it died.
//!
//! The connections of a frozen Lambda function are dropped silently, and a call on such a
//! connection hangs. A call to a silent machine hangs too. HTTP/2 pings would tell the two apart,
//! but a Go server disconnects a client that sends many. So we ask the endpoint for its version
//! instead.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use http::Request;
use http::header::AUTHORIZATION;
use jiff::Timestamp;
use parking_lot::Mutex;
use reconciler_proxy::Proxy;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::body::Body;
use tonic::transport;
use tower::Service;

use crate::{Endpoint, EndpointError, Observer, ReadError, Talosconfig, TalosconfigError};

/// The timeout for the TCP and TLS handshakes together. It allows two SYN retransmissions.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a call may wait on a silent connection before we probe the connection.
const PROBE_AFTER: Duration = Duration::from_millis(500);
/// How late a probe may be before a new connection is probed as well.
const SECOND_PROBE_AFTER: Duration = Duration::from_secs(1);

/// An endpoint, and the connection to it if there is one.
pub(crate) struct EndpointClient {
    settings: Arc<Settings>,
    kept: Mutex<Option<Arc<Connection>>>,
}

/// What all connections to an endpoint share.
pub(crate) struct Settings {
    pub(crate) endpoint: Endpoint,
    pub(crate) observer: Observer,
    transport: transport::Endpoint,
    proxy: Option<Proxy>,
    config: Arc<Talosconfig>,
}

/// An open connection, whose calls carry the talosconfig's `auth`.
#[derive(Clone)]
pub(crate) struct Channel {
    pub(crate) transport: transport::Channel,
    pub(crate) settings: Arc<Settings>,
}

struct Connection {
    /// Shared, so that callers who arrive during the handshake wait for it and start no other.
    channel: Shared<BoxFuture<'static, Result<Channel, ReadError>>>,
    last_heard: Mutex<Instant>,
    fastest_call: Mutex<Option<Duration>>,
    /// Whether the last probe failed. Locked while one runs, so that many waiting calls send one.
    is_dead: tokio::sync::Mutex<bool>,
}

impl EndpointClient {
    /// Checks the credentials without connecting.
    pub(super) fn new(
        endpoint: &Endpoint,
        config: Arc<Talosconfig>,
        observer: Observer,
    ) -> Result<Self, TalosconfigError> {
        let transport = transport::Endpoint::from_shared(format!("https://{endpoint}"))
            .map_err(|_| TalosconfigError::BadEndpoint(endpoint.to_string()))?
            .connect_timeout(CONNECT_TIMEOUT)
            .tls_config(config.tls.clone().domain_name(endpoint.server_name()))?;
        let proxy = Proxy::choose(config.proxy_url.as_deref(), transport.uri())?;
        let settings = Settings { endpoint: endpoint.clone(), observer, transport, proxy, config };
        Ok(Self { settings: Arc::new(settings), kept: Mutex::default() })
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.settings.endpoint
    }

    /// The time of the fastest call on the kept connection, or zero before the first answer.
    pub(super) fn latency(&self) -> Duration {
        self.kept.lock().as_ref().and_then(|kept| *kept.fastest_call.lock()).unwrap_or_default()
    }

    pub(crate) async fn call<T, F: Future<Output = Result<T, ReadError>>>(
        &self,
        call: impl Fn(Channel) -> F,
        deadline: Instant,
    ) -> Result<T, ReadError> {
        // Boxed, because the futures of its callers would hold several copies of it.
        timeout_at(deadline, Box::pin(self.run(call))).await.unwrap_or(Err(ReadError::Timeout))
    }

    /// Runs `call` on the kept connection, or on a new one if that turns out to be dead.
    async fn run<T, F: Future<Output = Result<T, ReadError>>>(
        &self,
        call: impl Fn(Channel) -> F,
    ) -> Result<T, ReadError> {
        let kept = self.kept.lock().clone();
        if let Some(kept) = kept {
            tokio::select! {
                result = kept.run(&call) => match result {
                    Err(ReadError::Endpoint(..)) => {}
                    result => return result,
                },
                () = self.found_dead(&kept) => {}
            }
            tracing::debug!(endpoint = %self.endpoint(), "the connection is dead; making another");
            self.discard(&kept);
        }
        let fresh = self.connection();
        let result = fresh.run(&call).await;
        if matches!(result, Err(ReadError::Endpoint(..))) {
            self.discard(&fresh);
        }
        result
    }

    /// Connects unless there is a connection. The next call reports any error.
    pub(super) async fn connect(&self) {
        _ = self.connection().channel.clone().await;
    }

    fn connection(&self) -> Arc<Connection> {
        self.kept.lock().get_or_insert_with(|| Connection::new(self.settings.clone())).clone()
    }

    /// Forgets `dead`, unless another call has replaced it already.
    fn discard(&self, dead: &Arc<Connection>) {
        self.kept.lock().take_if(|kept| Arc::ptr_eq(kept, dead));
    }

    /// Ends only if the endpoint stops answering on `kept`.
    async fn found_dead(&self, kept: &Arc<Connection>) {
        // A handshake has its own time limit.
        _ = kept.channel.clone().await;
        loop {
            sleep(PROBE_AFTER + self.latency()).await;
            let mut is_dead = kept.is_dead.lock().await;
            if !*is_dead && kept.last_heard.lock().elapsed() >= PROBE_AFTER {
                // Boxed, because every call carries this future and few calls get here.
                *is_dead = Box::pin(self.probe_fails(kept)).await;
            }
            if *is_dead {
                return;
            }
        }
    }

    /// A late probe proves nothing: the endpoint may be far or busy, and Omni forwards the probe to
    /// a machine. So `kept` is dead only if a later probe on a new connection overtakes it.
    async fn probe_fails(&self, kept: &Arc<Connection>) -> bool {
        let sent = Instant::now();
        let is_silent = || *kept.last_heard.lock() < sent;
        let spare = Connection::new(self.settings.clone());
        let second_probe = async {
            sleep(SECOND_PROBE_AFTER + self.latency()).await;
            if is_silent() {
                _ = spare.run(Channel::version).await;
            }
        };
        let is_dead = tokio::select! {
            biased;
            answer = kept.run(Channel::version) => matches!(answer, Err(ReadError::Endpoint(..))),
            () = second_probe => is_silent(),
        };
        if is_dead {
            self.discard(kept);
            self.kept.lock().get_or_insert(spare);
        }
        is_dead
    }
}

impl Connection {
    /// It dials when it is first used.
    fn new(settings: Arc<Settings>) -> Arc<Self> {
        Arc::new(Self {
            channel: dial(settings).boxed().shared(),
            last_heard: Mutex::new(Instant::now()),
            fastest_call: Mutex::default(),
            is_dead: false.into(),
        })
    }

    async fn run<T, F: Future<Output = Result<T, ReadError>>>(
        &self,
        call: impl Fn(Channel) -> F,
    ) -> Result<T, ReadError> {
        let channel = self.channel.clone().await?;
        let started = Instant::now();
        let value = call(channel).await?;
        *self.last_heard.lock() = Instant::now();
        let took = started.elapsed();
        let mut fastest = self.fastest_call.lock();
        *fastest = Some(fastest.map_or(took, |fastest| fastest.min(took)));
        Ok(value)
    }
}

async fn dial(settings: Arc<Settings>) -> Result<Channel, ReadError> {
    let connect = match settings.proxy.clone() {
        Some(proxy) => settings.transport.connect_with_connector(proxy).boxed(),
        None => settings.transport.connect().boxed(),
    };
    let error = match timeout(CONNECT_TIMEOUT, connect).await {
        Ok(Ok(transport)) => return Ok(Channel { transport, settings: settings.clone() }),
        Ok(Err(error)) => EndpointError::classify(error),
        Err(_) => EndpointError::Timeout { proxy: settings.proxy.as_ref().map(Proxy::to_string) },
    };
    Err(ReadError::Endpoint(settings.endpoint.clone(), error))
}

impl Service<Request<Body>> for Channel {
    type Response = http::Response<Body>;
    type Error = transport::Error;
    type Future = transport::channel::ResponseFuture;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.transport.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Some(basic) = &self.settings.config.basic {
            request.headers_mut().insert(AUTHORIZATION, basic.clone());
        }
        if let Some(signer) = &self.settings.config.omni {
            signer.sign(&mut request, Timestamp::now());
        }
        self.transport.call(request)
    }
}
