//! The connections to one API server.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use parking_lot::Mutex;
use reconciler_model::{Failure, Retry, Step};

use crate::redact;
use crate::renewal::{Provider, Renewal};
use crate::throttle::Throttle;

/// A Kubernetes cluster. Reuse it, because it holds the connection pool.
pub struct Cluster {
    pub(crate) origin: String,
    pub(crate) config: kube::Config,
    not_after: Option<Timestamp>,
    renewal: Option<Arc<Renewal>>,
    /// Shared with the watches, which outlive any one call.
    pub(crate) client: Arc<Mutex<kube::Client>>,
    pub(crate) throttle: Throttle,
    /// URLs for the API server: the config's own first, then the fallbacks.
    servers: Vec<http::Uri>,
    /// How many times we have failed over. It selects the current entry of `servers`.
    failovers: AtomicUsize,
}

impl Cluster {
    pub(crate) fn new(
        origin: &str,
        mut config: kube::Config,
        not_after: Option<Timestamp>,
    ) -> Result<Self, String> {
        // kube's own retries know nothing of our deadline.
        config.default_retry = false;
        let agent = concat!("talos-reconciler/", env!("CARGO_PKG_VERSION"));
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(agent)));
        let client = redact::client(config.clone())?;
        let (client, throttle) = (Arc::new(client.into()), Throttle::default());
        let (origin, servers) = (origin.to_owned(), vec![config.cluster_url.clone()]);
        let (renewal, failovers) = Default::default();
        Ok(Self { origin, config, not_after, renewal, client, throttle, servers, failovers })
    }

    /// Takes the credentials from `provider`, which is first asked when they are needed.
    pub(crate) fn with_provider(mut self, provider: Provider) -> Self {
        let renewal = self.renewal.insert(Renewal::new(self.config.clone(), provider));
        *self.client.lock() = renewal.clone().client();
        self
    }

    /// Runs the credential plugin or reads the token file, if the credentials need renewing. A
    /// request would do this too, but a slow plugin would then look like an API server timeout.
    pub async fn authenticate(&self) -> Result<(), Failure> {
        let Some(renewal) = &self.renewal else { return Ok(()) };
        renewal.session().await.map(drop).map_err(|cause| {
            let remedy =
                "check that `kubectl auth whoami` works with this kubeconfig, as the same user";
            Failure::passing(Step::Load, format!("{}: {cause}", self.origin), remedy)
                .retried(Retry::Afresh)
        })
    }

    pub(crate) fn with_fallbacks(mut self, servers: impl Iterator<Item = http::Uri>) -> Self {
        self.servers.extend(servers.filter(|server| *server != self.config.cluster_url));
        self
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    /// The failover count. Read it before a request, and pass it to [`Cluster::fail_over`].
    pub(crate) fn failovers(&self) -> usize {
        self.failovers.load(Relaxed)
    }

    /// Reconnects after a failed request, to the next server if there is one. When several requests
    /// fail together, only the first switches servers. Otherwise a healthy one could be skipped.
    pub(crate) fn fail_over(&self, failovers: usize) {
        _ = self.failovers.compare_exchange(failovers, failovers + 1, Relaxed, Relaxed);
        self.reconnect();
    }

    pub(crate) fn has_fallbacks(&self) -> bool {
        self.servers.len() > 1
    }

    /// The underlying client, for long-running requests such as a watch.
    pub fn client(&self) -> kube::Client {
        self.client.lock().clone()
    }

    /// The API server's URL.
    pub fn url(&self) -> &http::Uri {
        &self.servers[self.failovers() % self.servers.len()]
    }

    /// The API server's URL and its proxy, if any, for error messages.
    pub(crate) fn route(&self) -> String {
        let through = crate::proxied::proxy(&self.config).map(|proxy| format!(" through {proxy}"));
        format!("{}{}", self.url(), through.unwrap_or_default())
    }

    /// When the credentials expire, if they have an expiry time.
    pub fn not_after(&self) -> Option<Timestamp> {
        self.not_after
    }

    /// Drops all pooled connections, because they tend to die together, and reads key files again.
    pub(crate) fn reconnect(&self) {
        if let Some(renewal) = &self.renewal {
            return renewal.reconnect();
        }
        let mut config = self.config.clone();
        config.cluster_url = self.url().clone();
        match redact::client(config) {
            Ok(client) => *self.client.lock() = client,
            Err(error) => tracing::warn!("{}: {error}", self.origin),
        }
    }
}
