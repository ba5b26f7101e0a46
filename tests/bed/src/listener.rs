//! A small HTTP server on loopback, for what stands in front of or behind the product.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use reqwest::Body;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use crate::{KeyPair, Webhook};

/// Serves until it is dropped.
pub struct Listener {
    /// Where it listens.
    pub address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

/// Closes the connection instead of answering.
#[derive(Debug, thiserror::Error)]
#[error("hung up")]
pub struct Hangup;

impl Listener {
    /// Answers each request with `answer`: over https where `webhook` says, or else over http on
    /// a free port. An error other than [`Hangup`] becomes a 502.
    pub async fn start<F>(
        webhook: Option<&Webhook>,
        answer: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<Response<String>>> + Send,
    {
        Self::with_any_body(webhook, answer).await
    }

    /// The same, for answers that may be binary or endless.
    pub(crate) async fn with_any_body<F, B>(
        webhook: Option<&Webhook>,
        answer: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<Response<B>>> + Send,
        B: Into<Body>,
    {
        let tls = webhook.map(|webhook| acceptor(&webhook.authority.server()?)).transpose()?;
        let address = webhook.map_or(([127, 0, 0, 1], 0).into(), |webhook| webhook.address);
        Self::at(address, tls, answer).await
    }

    pub(crate) async fn at<F, B>(
        address: SocketAddr,
        tls: Option<TlsAcceptor>,
        answer: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<Response<B>>> + Send,
        B: Into<Body>,
    {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        let service = service_fn(move |request: Request<Incoming>| {
            let answer = answer.clone();
            async move {
                let (head, body) = request.into_parts();
                let answer = async {
                    let request = Request::from_parts(head, body.collect().await?.to_bytes());
                    anyhow::Ok(answer(request).await?.map(Into::into))
                };
                answer.await.or_else(|error| match error.downcast::<Hangup>() {
                    Ok(hangup) => Err(hangup),
                    Err(error) => Ok(bad_gateway(error)),
                })
            }
        });
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, service) = (tls.clone(), service.clone());
                connections.spawn(async move {
                    stream.set_nodelay(true)?;
                    let stream = match tls {
                        Some(tls) => Either::Left(tls.accept(stream).await?),
                        None => Either::Right(stream),
                    };
                    let connection =
                        http1::Builder::new().serve_connection(TokioIo::new(stream), service);
                    anyhow::Ok(connection.await?)
                });
            }
        };
        Ok(Self { address, _task: AbortOnDropHandle::new(tokio::spawn(accept)) })
    }
}

fn bad_gateway(error: anyhow::Error) -> Response<Body> {
    let mut response = Response::new(format!("{error:#}").into());
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    response
}

pub(crate) fn acceptor(pair: &KeyPair) -> Result<TlsAcceptor> {
    let chain = vec![CertificateDer::from_pem_slice(pair.certificate.as_bytes())?];
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes())?;
    let builder = ServerConfig::builder_with_provider(reconciler_host::crypto())
        .with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?).into())
}
