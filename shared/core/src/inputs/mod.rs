//! The config and the Kubernetes and Talos clients. Each is rebuilt when its file or secret
//! changes.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures::future::OptionFuture;
use jiff::Timestamp;
use reconciler_cluster::{Cluster, credentials};
use reconciler_config::Config;
use reconciler_model::{Failure, Step, text};
use reconciler_talos::{Observer, OmniKey, Overrides, Talos, Talosconfig, TalosconfigError};

use crate::config_input::ConfigInput;
use crate::live::Live;
use crate::omni_key;
use crate::source::{File, Source};

/// Where a reconciler's config and credentials come from.
pub struct Sources {
    /// The config, if there is one.
    pub config: Option<Box<dyn Source>>,
    /// The credentials for Kubernetes.
    pub kubeconfig: Kubeconfig,
    /// The credentials for Talos.
    pub talosconfig: Box<dyn Source>,
    /// What replaces the talosconfig's own context and endpoints.
    pub overrides: Overrides,
}

/// More sources. Adding them to [`Sources`], whose fields are public, would break its users.
#[derive(Default)]
pub(crate) struct ExtraSources {
    pub(crate) kube_context: Option<String>,
    pub(crate) omni_key: Option<Box<dyn Source>>,
}

/// Where the credentials for Kubernetes are.
pub enum Kubeconfig {
    /// In files, merged as kubectl does. They may name other files.
    Files(Vec<PathBuf>),
    /// In one self-contained document.
    Document(Box<dyn Source>),
    /// In the pod's service account.
    InCluster,
}

impl Kubeconfig {
    /// Reads the credentials once, for a command that needs nothing else.
    pub async fn open(self) -> Result<Arc<Cluster>, Failure> {
        self.open_context(None).await
    }

    /// The same, with `context` in place of the current one.
    pub async fn open_context(self, context: Option<String>) -> Result<Arc<Cluster>, Failure> {
        match live_cluster(self, context) {
            Some(live) => authenticated(&live).await,
            None => pod_cluster(),
        }
    }
}

/// A snapshot of the config and the two clients.
#[derive(Clone)]
pub(crate) struct Clients {
    pub(crate) config: Arc<Config>,
    pub(crate) cluster: Arc<Cluster>,
    /// Absent unless [`Options::needs_talos`](crate::Options::needs_talos).
    talos: Option<Arc<Talos>>,
    /// The key that signs calls, if they go through Omni.
    omni_key: Option<Arc<OmniKey>>,
}

impl Clients {
    pub(crate) fn talos(&self) -> Result<&Talos, Failure> {
        let missing =
            || Failure::lasting(Step::Load, "no talosconfig was loaded", "report this as a bug");
        self.talos.as_deref().ok_or_else(missing)
    }

    pub(crate) fn has_talos(&self) -> bool {
        self.talos.is_some()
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

pub(crate) struct Inputs {
    config: Option<ConfigInput>,
    /// `None` in a pod, where kube reloads the service account's token by itself.
    cluster: Option<Live<Cluster>>,
    in_cluster: OnceLock<Result<Arc<Cluster>, Failure>>,
    talos: Live<Talos>,
    omni_key: Option<Live<OmniKey>>,
    pub(crate) needs_talos: bool,
}

impl Inputs {
    pub(crate) fn new(
        sources: Sources,
        extra: ExtraSources,
        needs_talos: bool,
        observer: Observer,
    ) -> Self {
        Self {
            config: sources.config.map(ConfigInput::new),
            cluster: live_cluster(sources.kubeconfig, extra.kube_context),
            in_cluster: OnceLock::new(),
            talos: live_talos(sources.talosconfig, sources.overrides, observer),
            omni_key: extra.omni_key.map(omni_key::live),
            needs_talos,
        }
    }

    /// Loads the config and both clients concurrently, because each may be a call to a secret
    /// store.
    pub(crate) async fn clients(&self) -> Result<Clients, Failure> {
        let talos = OptionFuture::from(self.needs_talos.then(|| self.talos()));
        let (config, cluster, talos) = tokio::join!(self.config(), self.cluster(), talos);
        let (config, cluster, talos) = (config?, cluster?, talos.transpose()?);
        let omni_key = talos.as_ref().and_then(|talos| talos.omni_key());
        Ok(Clients { config, cluster, talos, omni_key })
    }

    /// The clients, from credentials that are fetched after this call.
    pub(crate) async fn refreshed(&self) -> Result<Clients, Failure> {
        let cluster = OptionFuture::from(self.cluster.as_ref().map(Live::refresh));
        let talos = OptionFuture::from(self.needs_talos.then(|| self.talos.refresh()));
        let omni_key = OptionFuture::from(self.omni_key.as_ref().map(Live::refresh));
        tokio::join!(cluster, talos, omni_key);
        self.clients().await
    }

    /// Marks the credentials as possibly stale, after they were rejected or their server was
    /// unreachable.
    pub(crate) fn doubt(&self) {
        self.cluster.iter().for_each(Live::doubt);
        self.talos.doubt();
        self.omni_key.iter().for_each(Live::doubt);
    }

    pub(crate) async fn config(&self) -> Result<Arc<Config>, Failure> {
        let current = OptionFuture::from(self.config.as_ref().map(|it| it.live.current()));
        current.await.unwrap_or_else(|| Ok(Arc::default()))
    }

    pub(crate) fn has_config(&self) -> bool {
        self.config.is_some()
    }

    pub(crate) fn set_config(&mut self, source: Box<dyn Source>) {
        self.config = Some(ConfigInput::new(source));
    }

    /// See [`ConfigInput::in_use`].
    pub(crate) fn config_in_use(&self) -> Option<(String, String)> {
        self.config.as_ref()?.in_use()
    }

    pub(crate) async fn cluster(&self) -> Result<Arc<Cluster>, Failure> {
        match &self.cluster {
            Some(live) => authenticated(live).await,
            None => self.in_cluster.get_or_init(pod_cluster).clone(),
        }
    }

    pub(crate) async fn talos(&self) -> Result<Arc<Talos>, Failure> {
        let talos = self.talos.current().await?;
        if talos.not_after() < Timestamp::now() {
            return Err(self
                .talos
                .failure(talos_diagnostic(TalosconfigError::Expired(talos.not_after()))));
        }
        if talos.is_omni() {
            talos.set_omni_key(omni_key::current(self.omni_key.as_ref()).await?);
        }
        Ok(talos)
    }
}

fn live_cluster(kubeconfig: Kubeconfig, context: Option<String>) -> Option<Live<Cluster>> {
    let (source, paths): (Box<dyn Source>, _) = match kubeconfig {
        Kubeconfig::Files(paths) => {
            (Box::new(paths.iter().cloned().map(File).collect::<Vec<_>>()), Some(paths))
        }
        Kubeconfig::Document(source) => (source, None),
        Kubeconfig::InCluster => return None,
    };
    let origin = format!("kubeconfig {}", source.name());
    Some(Live::new("kubeconfig", source, move |bytes| {
        let context = context.as_deref();
        let cluster = match &paths {
            Some(paths) => credentials::from_files_in(&origin, paths, context),
            None => text::decode(bytes)
                .and_then(|text| credentials::from_text_in(&origin, &text, context)),
        };
        cluster
            .map_err(|cause| (cause, "give a working kubeconfig with --kubeconfig or KUBECONFIG"))
    }))
}

async fn authenticated(live: &Live<Cluster>) -> Result<Arc<Cluster>, Failure> {
    let cluster = live.current().await?;
    cluster.authenticate().await?;
    Ok(cluster)
}

fn pod_cluster() -> Result<Arc<Cluster>, Failure> {
    const ORIGIN: &str = "the pod's service account";
    credentials::in_cluster(ORIGIN).map(Arc::new).map_err(|cause| {
        Failure::lasting(
            Step::Load,
            format!("{ORIGIN}: {cause}"),
            "mount its token, or give --kubeconfig",
        )
    })
}

fn live_talos(source: Box<dyn Source>, overrides: Overrides, observer: Observer) -> Live<Talos> {
    Live::new("talosconfig", source, move |bytes| {
        let text = text::decode(bytes).map_err(|cause| (cause, "save it as UTF-8"))?;
        let config = Talosconfig::parse(&text, &overrides, Timestamp::now());
        config.and_then(|config| Talos::new(config, observer.clone())).map_err(talos_diagnostic)
    })
}

fn talos_diagnostic(error: TalosconfigError) -> (String, &'static str) {
    (error.to_string(), error.remedy())
}
