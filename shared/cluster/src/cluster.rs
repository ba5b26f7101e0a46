//! The connections to one API server.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use reconciler_model::{Failure, Retry, Step};

use crate::redact;
use crate::renewal::{Provider, Renewal};
use crate::throttle::Throttle;

/// A Kubernetes cluster. Keep it: it holds the connections.
pub struct Cluster {
    pub(crate) origin: String,
    config: kube::Config,
    not_after: Option<Timestamp>,
    renewal: Option<Arc<Renewal>>,
    /// Shared with the watches, which outlive any one call.
    pub(crate) client: Arc<Mutex<kube::Client>>,
    pub(crate) throttle: Throttle,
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
        Ok(Self { origin: origin.to_owned(), config, not_after, renewal: None, client, throttle })
    }

    /// Takes the credentials from `provider`, which is first asked when they are needed.
    pub(crate) fn with_provider(mut self, provider: Provider) -> Self {
        let renewal = self.renewal.insert(Renewal::new(self.config.clone(), provider));
        *self.client.lock() = renewal.clone().client();
        self
    }

    /// Runs the credential plugin or reads the token file, if that is due. A request would do so
    /// too, but a slow plugin would then look like a silent server.
    pub async fn authenticate(&self) -> Result<(), Failure> {
        let Some(renewal) = &self.renewal else { return Ok(()) };
        renewal.session().await.map(drop).map_err(|cause| {
            let remedy = "make `kubectl auth whoami` work with it, as the same user";
            Failure::passing(Step::Load, format!("{}: {cause}", self.origin), remedy)
                .retried(Retry::Afresh)
        })
    }

    /// The client itself, for requests that have no end, such as a watch.
    pub fn client(&self) -> kube::Client {
        self.client.lock().clone()
    }

    /// The API server's URL.
    pub fn url(&self) -> &http::Uri {
        &self.config.cluster_url
    }

    /// The API server's URL, and the proxy on the way to it.
    pub(crate) fn route(&self) -> String {
        let through = crate::proxied::proxy(&self.config).map(|proxy| format!(" through {proxy}"));
        format!("{}{}", self.url(), through.unwrap_or_default())
    }

    /// When the credentials end, where they say so themselves.
    pub fn not_after(&self) -> Option<Timestamp> {
        self.not_after
    }

    /// Drops every pooled connection, for they tend to die together, and reads key files again.
    pub(crate) fn reconnect(&self) {
        if let Some(renewal) = &self.renewal {
            return renewal.reconnect();
        }
        match redact::client(self.config.clone()) {
            Ok(client) => *self.client.lock() = client,
            Err(error) => tracing::warn!("{}: {error}", self.origin),
        }
    }
}
