//! A TCP connection to a server, made by a proxy.

use std::future::ready;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use reconciler_model::causes;
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::{BoxError, Service, ServiceExt, service_fn};

use crate::{Protocol, Proxy};

/// Only a watch waits this long. Every other call has a shorter limit of its own.
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(30);

type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

/// The proxy was not reached, or would not connect us.
#[derive(Debug, thiserror::Error)]
#[error("proxy {proxy}: {}", causes(&**source))]
pub struct TunnelError {
    proxy: String,
    source: BoxError,
}

impl Service<Uri> for Proxy {
    type Response = Stream;
    type Error = TunnelError;
    type Future = BoxFuture<'static, Result<Stream, TunnelError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), TunnelError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let proxy = self.clone();
        async move {
            let tunnel = timeout(TUNNEL_TIMEOUT, proxy.tunnel(server)).await;
            let tunnel = tunnel.unwrap_or_else(|_| Err("no answer in time".into()));
            tunnel.map_err(|source| TunnelError { proxy: proxy.to_string(), source })
        }
        .boxed()
    }
}

impl Proxy {
    async fn tunnel(&self, server: Uri) -> Result<Stream, BoxError> {
        // The SOCKS client could connect by itself, but would not say why that failed.
        let mut stream = Some(self.connect().await?);
        let used = || io::Error::from(io::ErrorKind::NotConnected);
        let connected = service_fn(move |_| ready(stream.take().ok_or_else(used)));
        if self.protocol == Protocol::Socks5 {
            let mut socks = SocksV5::new(self.address.clone(), connected);
            if let Some((user, password)) = self.user_and_password.clone() {
                socks = socks.with_auth(user, password);
            }
            return Ok(socks.oneshot(server).await?);
        }
        let mut tunnel = Tunnel::new(self.address.clone(), connected);
        if let Some((user, password)) = &self.user_and_password {
            let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
            tunnel = tunnel.with_auth(format!("Basic {encoded}").try_into()?);
        }
        Ok(tunnel.oneshot(server).await?)
    }

    /// Connects to the proxy itself.
    async fn connect(&self) -> Result<Stream, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        if self.protocol != Protocol::Https {
            return Ok(MaybeHttpsStream::Http(tcp.oneshot(self.address.clone()).await?));
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.add_parsable_certificates(self.extra_roots.iter().map(|der| der.as_slice().into()));
        let provider = CryptoProvider::get_default().ok_or("TLS has not been set up")?.clone();
        let tls =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let tls = tls.with_root_certificates(roots).with_no_client_auth();
        HttpsConnector::from((tcp, tls)).oneshot(self.address.clone()).await
    }
}
