//! Connects to an API server through a proxy.
//!
//! kube's own support differs from kubectl's: it sends no SOCKS5 password, lets `NO_PROXY` overrule
//! `proxy-url`, and needs a scheme in `HTTPS_PROXY`. So we choose the proxy, and give kube the
//! tunnel.

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::{Body, ClientBuilder, ConfigExt, DynBody};
use kube::config::Kubeconfig;
use reconciler_proxy::Proxy;
use tower::util::BoxService;
use tower::{BoxError, ServiceBuilder};
use tower_http::decompression::{DecompressionBody, DecompressionLayer};

type Stack = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

/// The `proxy-url` of the current context's cluster.
pub(crate) fn url_in(kubeconfig: &Kubeconfig) -> Option<String> {
    let current = kubeconfig.current_context.as_ref()?;
    let context =
        kubeconfig.contexts.iter().find(|named| named.name == *current)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster)?;
    cluster.cluster.as_ref()?.proxy_url.clone()
}

pub(crate) fn chosen(config: &Config) -> Option<Proxy> {
    Proxy::parse(&config.proxy_url.as_ref()?.to_string())
}

/// Builds kube's default client, or the same middleware over a proxy tunnel.
pub(crate) fn builder(config: Config) -> kube::Result<ClientBuilder<Stack>> {
    let Some(proxy) = chosen(&config) else { return ClientBuilder::try_from(config) };
    // kubectl checks an https proxy against the cluster's CA.
    let proxy = proxy.trusting(config.root_cert.clone().unwrap_or_default());
    let connector = config.rustls_https_connector_with_connector(proxy)?;
    let mut pool = Client::builder(TokioExecutor::new());
    let boxed = |body: DecompressionBody<_>| Box::new(body.map_err(BoxError::from)) as Box<DynBody>;
    let stack = ServiceBuilder::new()
        .map_response(move |response: Response<_>| response.map(boxed))
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool.pool_timer(TokioTimer::new()).build::<_, Body>(connector));
    Ok(ClientBuilder::new(BoxService::new(stack), config.default_namespace))
}
