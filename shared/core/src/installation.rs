//! Finds the installed reconciler's settings, for a command that an operator runs by hand.
//!
//! Such a command must do what the installation would do. With another config it would release a
//! Node without its rules' taints, and with another cluster's talosconfig it would write a wrong
//! providerID. Start at [`Lookup::new`].

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use reconciler_cluster::{Api, ConfigMap, StatusLease};
use reconciler_model::keys::STATUS_NAMESPACE;
use reconciler_model::names::{is_subdomain, quoted};
use reconciler_model::{Controller, Failure, Step};
use tokio::time::{Instant, sleep};

use crate::inputs::{Inputs, Source};
use crate::options::Options;
use crate::retry::Retries;
use crate::status::{Status, StatusError};

/// The config's key in the chart's ConfigMap.
const CONFIG_KEY: &str = "ccm-config.yaml";
const GIVE_CONFIG: &str =
    "give a copy of its config with --cloud-config, or --installation=none to continue without one";

/// The warning for a Node whose UUID differs from its machine's.
pub(crate) const OTHER_UUID: &str = "the machine at the Node's address has another UUID than the \
    Node, so the talosconfig may be another cluster's; run `talos-reconciler doctor`";

/// Which installation a command belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InstallationChoice {
    /// The one that the cluster has, if it has one.
    Any,
    /// The one with this status Lease.
    Named(String),
    /// No installation: the command uses only its own flags.
    None,
}

pub(crate) struct Installation {
    pub(crate) lease: StatusLease,
    /// `None` until a sweep has succeeded.
    pub(crate) status: Result<Option<Status>, StatusError>,
}

/// The result of looking for installations. A process that did not look has the default.
#[derive(Default)]
pub(crate) struct Lookup {
    pub(crate) installations: Vec<Installation>,
    /// Whether the API server answered.
    pub(crate) has_answer: bool,
    /// Why no installation was found.
    pub(crate) absence: &'static str,
    /// Why the command must not start.
    pub(crate) start_error: Option<Failure>,
    /// Why the command must not write. It may still do a dry run.
    pub(crate) write_ban: Option<Failure>,
    /// Whether only the machines' UUIDs can show that the talosconfig is this cluster's.
    pub(crate) compares_uuids: bool,
}

impl Lookup {
    /// Finds the installations. Then call [`Lookup::adopt`] and [`Lookup::check_talos`].
    pub(crate) async fn new(
        inputs: &Inputs,
        choice: &InstallationChoice,
        deadline: Instant,
    ) -> Self {
        let none =
            |absence| Self { has_answer: true, absence, compares_uuids: true, ..Self::default() };
        if *choice == InstallationChoice::None {
            return none("--installation=none was given");
        }
        let mut leases = match (list(inputs, deadline).await, choice) {
            (Ok(Some(leases)), _) => leases,
            (Ok(None), InstallationChoice::Any) => {
                return none("these credentials may not list Leases in kube-system");
            }
            (Ok(None), _) => Vec::new(),
            (Err(failure), _) => {
                let cause = format!("cannot tell what is installed: {}", failure.cause);
                let write_ban = Some(Failure { cause, ..failure });
                return Self { has_answer: false, write_ban, ..none("Kubernetes was not reached") };
            }
        };
        let mut lookup = none("there is no status Lease");
        if let InstallationChoice::Named(name) = choice {
            leases.retain(|lease| lease.name == *name);
            let cause = format!(
                "the status Lease {STATUS_NAMESPACE}/{name} is missing or may not be listed"
            );
            let remedy = "see `kubectl -n kube-system get leases -l talos-reconciler/status`";
            lookup.start_error =
                leases.is_empty().then(|| Failure::permanent(Step::Load, cause, remedy));
        }
        lookup.installations.extend(leases.into_iter().map(|lease| Installation {
            status: lease.status.as_deref().map(Status::parse).transpose(),
            lease,
        }));
        lookup
    }

    /// Gives `inputs` the installed config, and returns the installed options. If either cannot be
    /// read, writes are disabled.
    pub(crate) async fn adopt(
        &mut self,
        inputs: &mut Inputs,
        own: &Options,
        deadline: Instant,
    ) -> Option<Options> {
        let mut options = None;
        let adopted = async {
            let Some(installation) = self.chosen()? else { return Ok(()) };
            options = installation.options(own)?;
            let config = installation.config(inputs.cluster().await?.api(deadline)).await?;
            let origin = config.as_ref().map_or("no config".into(), Source::name);
            tracing::info!("using the installation {}, with {origin}", installation.lease.name);
            config.into_iter().for_each(|config| inputs.set_config(Box::new(config)));
            Ok::<_, Failure>(())
        };
        if let Err(failure) = adopted.await {
            tracing::warn!(
                "nothing can be written, and a dry run has no rules: {}; {}",
                failure.cause,
                failure.remedy
            );
            self.write_ban = Some(failure);
        }
        options
    }

    /// The installation whose config to use. One that runs `cloud-node` is preferred to one that
    /// does not.
    fn chosen(&self) -> Result<Option<&Installation>, Failure> {
        let mut candidates = Vec::from_iter(&self.installations);
        if candidates.iter().any(|it| it.may_release_nodes()) {
            candidates.retain(|it| it.may_release_nodes());
        }
        if candidates.len() > 1 {
            let names = Vec::from_iter(candidates.iter().map(|it| &*it.lease.name)).join(", ");
            let cause = format!("there are several installations: {names}");
            return Err(Failure::permanent(Step::Load, cause, "choose one with --installation"));
        }
        Ok(candidates.pop())
    }

    /// Warns if the command's own config is not that of any installation.
    pub(crate) async fn compare_config(&self, inputs: &Inputs) {
        let Some((source, own)) = inputs.config().await.ok().and(inputs.config_in_use()) else {
            return;
        };
        let is_same = |status: &Status| status.config.as_ref().is_some_and(|it| it.sha256 == own);
        if self.statuses().next().is_some() && !self.statuses().any(is_same) {
            tracing::warn!(
                "{source} is not the installed config, which the sweeps will keep applying"
            );
        }
    }

    /// Refuses a talosconfig whose cluster is not the one that the installation talks to.
    pub(crate) async fn check_talos(&mut self, inputs: &Inputs, deadline: Instant) {
        let known = Vec::from_iter(self.statuses().filter_map(|it| it.talos_cluster_id.clone()));
        let Some(first) = known.first() else { return };
        // A talosconfig that cannot be used stops the command anyway.
        let Ok(talos) = inputs.talos().await else { return };
        match talos.cluster_id(deadline).await {
            Ok(Some(id)) if known.contains(&id) => self.compares_uuids = false,
            Ok(id) => {
                let id = id.map_or("no ID".into(), |id| format!("the ID {}", quoted(&id)));
                let first = quoted(first);
                let cause = format!(
                    "the talosconfig is another cluster's: its Talos cluster has {id}, and \
                     this Kubernetes cluster's has {first}"
                );
                let remedy = "choose a matching pair with --context and --talos-context";
                self.start_error = Some(Failure::permanent(Step::Load, cause, remedy));
            }
            Err(error) => {
                self.write_ban.get_or_insert(talos.failure(&error, "which Talos cluster this is"));
            }
        }
    }

    pub(crate) fn statuses(&self) -> impl Iterator<Item = &Status> {
        self.installations.iter().filter_map(Installation::status)
    }
}

async fn list(inputs: &Inputs, deadline: Instant) -> Result<Option<Vec<StatusLease>>, Failure> {
    let (cluster, mut retries) = (inputs.cluster().await?, Retries::new(deadline));
    loop {
        match cluster.api(deadline).status_leases().await {
            Err(failure) if let Some(pause) = retries.after(&failure) => sleep(pause).await,
            result => return result,
        }
    }
}

impl Installation {
    pub(crate) fn status(&self) -> Option<&Status> {
        self.status.as_ref().ok()?.as_ref()
    }

    fn may_release_nodes(&self) -> bool {
        let is_cloud_node = |name: &String| name == Controller::CloudNode.name();
        self.status().is_none_or(|status| status.controllers.iter().any(is_cloud_node))
    }

    /// The namespace and the name of its ConfigMap.
    pub(crate) fn config_map(&self) -> Option<(&str, &str)> {
        let reported = self.status().and_then(|it| it.config.as_ref()?.config_map.as_ref());
        let (namespace, name) = reported.or(self.lease.config_map.as_ref())?.split_once('/')?;
        (is_subdomain(namespace) && is_subdomain(name)).then_some((namespace, name))
    }

    fn options(&self, own: &Options) -> Result<Option<Options>, Failure> {
        let status = self.status.as_ref().map_err(|error| self.unreadable(error))?;
        status.as_ref().map(|it| it.options(own)).transpose().map_err(|it| self.unreadable(it))
    }

    /// `None` if it runs without a config.
    async fn config(&self, api: Api<'_>) -> Result<Option<InstalledConfig>, Failure> {
        let Some((namespace, name)) = self.config_map() else {
            return match self.status().map(|status| &status.config) {
                Some(None) => Ok(None),
                Some(Some(config)) => {
                    Err(self.unreadable(format!("its config is in {}", quoted(&config.source))))
                }
                None => Err(self.unreadable("none of its sweeps has succeeded yet")),
            };
        };
        let found =
            api.config_map(namespace, name).await.map_err(|it| self.unreadable(it.cause))?;
        let name = format!("the ConfigMap {namespace}/{name}");
        match found.and_then(|ConfigMap { mut data, .. }| data.remove(CONFIG_KEY)) {
            Some(text) => Ok(Some(InstalledConfig { name, text })),
            None => Err(self.unreadable(format!("{name} is gone, or has no {CONFIG_KEY}"))),
        }
    }

    fn unreadable(&self, why: impl std::fmt::Display) -> Failure {
        let cause = format!("the installation {} cannot be read from here: {why}", self.lease.name);
        Failure::permanent(Step::Load, cause, GIVE_CONFIG)
    }
}

struct InstalledConfig {
    name: String,
    text: String,
}

impl Source for InstalledConfig {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn read(&self) -> BoxFuture<'_, Result<Vec<u8>, String>> {
        ready(Ok(self.text.clone().into_bytes())).boxed()
    }
}
