//! The config and the Kubernetes and Talos clients. Each is rebuilt when its file or secret
//! changes.

mod reload;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use futures::future::OptionFuture;
use jiff::Timestamp;
use reconciler_cluster::Cluster;
use reconciler_config::Config;
use reconciler_model::{Failure, Step, decode};
use reconciler_talos::{Observer, OmniKey, Overrides, Talos, Talosconfig, TalosconfigError};

pub use self::reload::{Content, Fixed, Reloading, Source, SourceError};

const CREATE_OMNI_KEY: &str =
    "make one with `omnictl serviceaccount create NAME --use-user-role=false --role Reader`";
pub const RENEW_OMNI_KEY: &str = "make a new one with `omnictl serviceaccount renew NAME`";

/// Where a reconciler's config and credentials come from.
pub struct Sources {
    pub config: Option<Box<dyn Source>>,
    pub kubeconfig: Reloading<Cluster>,
    pub talosconfig: Box<dyn Source>,
    /// What replaces the talosconfig's own context and endpoints.
    pub overrides: Overrides,
    /// The service account key for a talosconfig that goes through Omni.
    pub omni_key: Option<Box<dyn Source>>,
}

impl Reloading<Cluster> {
    /// The current cluster, with credentials that are ready to use.
    pub async fn open(&self) -> Result<Arc<Cluster>, Failure> {
        let cluster = self.current().await?;
        cluster.authenticate().await?;
        Ok(cluster)
    }
}

/// A snapshot of the config and the two clients.
#[derive(Clone)]
pub struct Clients {
    pub config: Arc<Config>,
    pub cluster: Arc<Cluster>,
    /// Absent unless [`crate::Settings::needs_talos`].
    talos: Option<Arc<Talos>>,
    /// The key that signs calls, if they go through Omni.
    omni_key: Option<Arc<OmniKey>>,
}

impl Clients {
    pub fn talos(&self) -> Result<&Talos, Failure> {
        let missing =
            || Failure::permanent(Step::Load, "no talosconfig was loaded", "report this as a bug");
        self.talos.as_deref().ok_or_else(missing)
    }

    /// Whether `other` has the same credentials, that is, none was reloaded in between.
    pub(crate) fn has_credentials_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cluster, &other.cluster)
            && self.talos.as_ref().map(Arc::as_ptr) == other.talos.as_ref().map(Arc::as_ptr)
            && self.omni_key.as_ref().map(Arc::as_ptr) == other.omni_key.as_ref().map(Arc::as_ptr)
    }

    /// See [`Talos::connect_during`].
    pub(crate) async fn connect_during<T>(&self, work: impl Future<Output = T>) -> T {
        match &self.talos {
            Some(talos) => talos.connect_during(work).await,
            None => work.await,
        }
    }
}

pub struct Inputs {
    config: OnceLock<Reloading<Config>>,
    kubeconfig: Reloading<Cluster>,
    talos: Reloading<Talos>,
    omni_key: Option<Reloading<OmniKey>>,
}

impl Inputs {
    pub(crate) fn new(sources: Sources, observer: Observer) -> Self {
        Self {
            config: sources.config.map(reloading_config).map(OnceLock::from).unwrap_or_default(),
            kubeconfig: sources.kubeconfig,
            talos: reloading_talos(sources.talosconfig, sources.overrides, observer),
            omni_key: sources.omni_key.map(reloading_omni_key),
        }
    }

    /// Loads the config and both clients concurrently, because each may be a call to a secret
    /// store.
    pub(crate) async fn clients(&self, needs_talos: bool) -> Result<Clients, Failure> {
        let talos = OptionFuture::from(needs_talos.then(|| self.talos()));
        let (config, cluster, talos) = tokio::join!(self.config(), self.cluster(), talos);
        let config = config?;
        let cluster = cluster?;
        let talos = talos.transpose()?;
        let omni_key = talos.as_ref().and_then(|talos| talos.omni_key());
        Ok(Clients { config, cluster, talos, omni_key })
    }

    /// Has the credentials fetched again, whatever their sources have cached.
    pub(crate) async fn refresh(&self, needs_talos: bool) {
        let talos = OptionFuture::from(needs_talos.then(|| self.talos.refresh()));
        let omni_key = OptionFuture::from(self.omni_key.as_ref().map(Reloading::refresh));
        tokio::join!(self.kubeconfig.refresh(), talos, omni_key);
    }

    /// Marks the credentials as possibly stale, after they were rejected or their server was
    /// unreachable.
    pub(crate) fn invalidate(&self) {
        self.kubeconfig.invalidate();
        self.talos.invalidate();
        self.omni_key.iter().for_each(Reloading::invalidate);
    }

    pub async fn config(&self) -> Result<Arc<Config>, Failure> {
        let current = OptionFuture::from(self.config.get().map(Reloading::current));
        current.await.unwrap_or_else(|| Ok(Arc::default()))
    }

    pub fn has_config(&self) -> bool {
        self.config.get().is_some()
    }

    /// Gives a config to inputs that have none.
    pub fn set_config(&self, source: Box<dyn Source>) {
        self.config.get_or_init(|| reloading_config(source));
    }

    /// The config's source, and the SHA-256 of its last valid content.
    pub fn config_in_use(&self) -> Option<(String, String)> {
        self.config.get()?.in_use()
    }

    pub async fn cluster(&self) -> Result<Arc<Cluster>, Failure> {
        self.kubeconfig.open().await
    }

    pub async fn talos(&self) -> Result<Arc<Talos>, Failure> {
        let talos = self.talos.current().await?;
        if talos.validity().end < Timestamp::now() {
            let expired = TalosconfigError::Expired(talos.validity().end);
            return Err(self.talos.failure(talos_diagnostic(expired)));
        }
        if talos.is_omni() {
            talos.set_omni_key(self.omni_key().await?);
        }
        Ok(talos)
    }

    /// The key, unless it has expired. Omni itself would only say "invalid signature".
    async fn omni_key(&self) -> Result<Arc<OmniKey>, Failure> {
        let reloading = self.omni_key.as_ref().ok_or_else(|| {
            let cause = "the talosconfig goes through Omni, and there is no service account key (a \
                         browser login cannot be used)";
            let remedy = format!(
                "{CREATE_OMNI_KEY}, and give it in OMNI_SERVICE_ACCOUNT_KEY or --omni-key-file"
            );
            Failure::permanent(Step::Load, cause, remedy)
        })?;
        let key = reloading.current().await?;
        check_expiry(&key).map_err(|diagnostic| reloading.failure(diagnostic))?;
        Ok(key)
    }
}

fn reloading_config(source: Box<dyn Source>) -> Reloading<Config> {
    let name = source.name();
    let had_content = AtomicBool::new(false);
    Reloading::new("config", source, move |bytes| {
        let config =
            Config::parse(bytes).map_err(|error| (error.to_string(), "correct the file"))?;
        // `>` empties a file before it writes, and a Node released then would lack its taints.
        if had_content.load(Relaxed) && !config.is_given {
            return Err((
                "it has become empty".into(),
                "to have no rules, write `transformations: []`",
            ));
        }
        had_content.store(config.is_given, Relaxed);
        for warning in &config.warnings {
            tracing::warn!("config {name}: {warning}");
        }
        Ok(config)
    })
}

fn reloading_talos(
    source: Box<dyn Source>,
    overrides: Overrides,
    observer: Observer,
) -> Reloading<Talos> {
    Reloading::new("talosconfig", source, move |bytes| {
        let text = decode::text(bytes).map_err(|cause| (cause.to_string(), "save it as UTF-8"))?;
        let config = Talosconfig::parse(&text, &overrides, Timestamp::now());
        config.and_then(|config| Talos::new(config, observer.clone())).map_err(talos_diagnostic)
    })
}

fn talos_diagnostic(error: TalosconfigError) -> (String, &'static str) {
    (error.to_string(), error.remedy())
}

fn reloading_omni_key(mut source: Box<dyn Source>) -> Reloading<OmniKey> {
    // Omni prints the key as one line, so users may paste it where a file name is expected. Errors
    // must not then print that "name".
    if source.name().split(' ').any(|word| OmniKey::parse(word).is_ok()) {
        let error = SourceError::new("it holds the key itself, and must name a file or a secret");
        source = Box::new(Fixed { name: "setting".into(), content: Err(error) });
    }
    Reloading::new("Omni key", source, |bytes| {
        let text = decode::text(bytes).map_err(|cause| (cause.to_string(), "save it as UTF-8"))?;
        let key = OmniKey::parse(&text).map_err(|error| (error.to_string(), CREATE_OMNI_KEY))?;
        check_expiry(&key).map(|()| key)
    })
}

fn check_expiry(key: &OmniKey) -> Result<(), (String, &'static str)> {
    match key.not_after().filter(|end| *end < Timestamp::now()) {
        Some(end) => {
            Err((format!("the key of {} expired at {end}", key.account()), RENEW_OMNI_KEY))
        }
        None => Ok(()),
    }
}
