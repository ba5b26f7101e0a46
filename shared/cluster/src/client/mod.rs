//! The connections to one API server.

pub(crate) mod api;
pub(crate) mod cache;
pub(crate) mod error;
pub(crate) mod watch;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use reconciler_model::{Failure, Retry, Step, causes};
use tokio::time::Instant;

use self::error::Throttle;
use crate::Api;
use crate::kubeconfig::renewal::{Provider, Renewal};
use crate::kubeconfig::{self, KubeconfigError, Validity};

/// A Kubernetes cluster. Reuse it, because it holds the connection pool.
pub struct Cluster {
    /// Where the credentials are from, for errors.
    origin: String,
    pub(crate) config: kube::Config,
    pub validity: Validity,
    renewal: Option<Arc<Renewal>>,
    /// Shared with the watches, which outlive any one call.
    client: Arc<Mutex<kube::Client>>,
    throttle: Throttle,
    /// URLs for the API server: the config's own first, then the fallbacks.
    servers: Vec<http::Uri>,
    /// How many times we have failed over. It selects the current entry of `servers`.
    failovers: AtomicUsize,
}

impl Cluster {
    /// A `provider` is first asked when its credentials are needed.
    pub(crate) fn new(
        origin: &str,
        mut config: kube::Config,
        provider: Option<Provider>,
        mut servers: Vec<http::Uri>,
    ) -> Result<Self, KubeconfigError> {
        // kube's own retries know nothing of our deadline.
        config.default_retry = false;
        let agent = concat!("talos-reconciler/", env!("CARGO_PKG_VERSION"));
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(agent)));
        servers.retain(|fallback| *fallback != config.cluster_url);
        servers.insert(0, config.cluster_url.clone());
        let validity = Validity::check(&config.auth_info)?;
        let client = kubeconfig::client(config.clone())?;
        let renewal = provider.map(|provider| Renewal::new(config.clone(), provider));
        Ok(Self {
            origin: origin.to_owned(),
            client: Arc::new(renewal.clone().map_or(client, Renewal::client).into()),
            config,
            validity,
            renewal,
            throttle: Throttle::default(),
            servers,
            failovers: AtomicUsize::new(0),
        })
    }

    /// The API, for work that must end by `deadline`.
    pub fn api(&self, deadline: Instant) -> Api<'_> {
        Api { cluster: self, deadline }
    }

    /// Runs the credential plugin or reads the token file, if the credentials need renewing. A
    /// request would do this too, but a slow plugin would then look like an API server timeout.
    pub async fn authenticate(&self) -> Result<(), Failure> {
        let Some(renewal) = &self.renewal else { return Ok(()) };
        renewal.session().await.map(drop).map_err(|error| {
            let cause = format!("{}: {}", self.origin, causes(&error));
            let remedy =
                "check that `kubectl auth whoami` works with this kubeconfig, as the same user";
            Failure::transient(Step::Load, cause, remedy).retried(Retry::ReloadCredentials)
        })
    }

    /// The failover count. Read it before a request, and pass it to [`Cluster::fail_over`].
    fn failovers(&self) -> usize {
        self.failovers.load(Relaxed)
    }

    /// Reconnects after a failed request, to the next server if there is one. When several requests
    /// fail together, only the first switches servers. Otherwise a healthy one could be skipped.
    fn fail_over(&self, failovers: usize) {
        _ = self.failovers.compare_exchange(failovers, failovers + 1, Relaxed, Relaxed);
        self.reconnect();
    }

    /// The underlying client, for long-running requests such as a watch.
    pub(crate) fn client(&self) -> kube::Client {
        self.client.lock().clone()
    }

    pub fn url(&self) -> &http::Uri {
        &self.servers[self.failovers() % self.servers.len()]
    }

    /// Drops all pooled connections, because they tend to die together, and reads key files again.
    fn reconnect(&self) {
        if let Some(renewal) = &self.renewal {
            return renewal.reconnect();
        }
        let mut config = self.config.clone();
        config.cluster_url = self.url().clone();
        match kubeconfig::client(config) {
            Ok(client) => *self.client.lock() = client,
            Err(error) => tracing::warn!("{}: {}", self.origin, causes(&error)),
        }
    }
}
