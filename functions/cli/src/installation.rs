//! Follows the installed reconciler, for a command that an operator runs by hand.
//!
//! Such a command must do what the installation would do. With another config it would release a
//! Node without its rules' taints, and with another cluster's talosconfig it would write a wrong
//! providerID. Start at [`InstallationFlag::follow`].

use std::fmt::Display;
use std::io::IsTerminal;
use std::time::Duration;

use reconciler_aws::Aws;
use reconciler_cluster::{Api, StatusLease};
use reconciler_core::queue::Retries;
use reconciler_core::{Context, Fixed, Inputs, Reconciler, Settings, Status, StatusError};
use reconciler_host::args::object_name;
use reconciler_host::{ReconcilerFlags, print_note};
use reconciler_model::keys::STATUS_NAMESPACE;
use reconciler_model::names::{is_subdomain, quoted};
use reconciler_model::{Controller, Failure, Step};
use tokio::time::{Instant, sleep};

/// Long enough for one retry after a connection times out.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(8);
/// The config's key in the chart's ConfigMap.
const CONFIG_KEY: &str = "ccm-config.yaml";
const GIVE_CONFIG: &str =
    "give a copy of its config with --cloud-config, or --installation=none to continue without one";

#[derive(clap::Args)]
pub struct InstallationFlag {
    /// Use the config and flags of the installation whose status Lease has this name. `none` uses
    /// only the flags that you give [default: the one found in the cluster]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    installation: Option<String>,
}

pub struct Installation {
    pub lease: StatusLease,
    /// `None` until a sweep has succeeded.
    pub status: Result<Option<Status>, StatusError>,
}

/// The result of looking for installations.
#[derive(Default)]
pub struct Lookup {
    pub installations: Vec<Installation>,
    /// Why no installation was found.
    pub absence: &'static str,
    /// Why the API server did not say what is installed.
    pub unanswered: Option<Failure>,
    /// Why the command must not start.
    pub start_error: Option<Failure>,
    /// Whether an installation's Talos cluster is the talosconfig's.
    pub has_same_talos_cluster: bool,
}

impl InstallationFlag {
    /// A context that has the installation's settings for everything that `flags` do not set. The
    /// lookup uses at most half of the time until `deadline`.
    pub async fn follow(&self, flags: &ReconcilerFlags, deadline: Instant) -> (Context, Lookup) {
        let mut context = context(flags, flags.settings(Settings::default()));
        let time = deadline.saturating_duration_since(Instant::now()) / 2;
        let deadline = Instant::now() + time.min(LOOKUP_TIMEOUT);
        let mut lookup = match context.settings.check() {
            Ok(()) => self.look_up(&context.inputs, deadline).await,
            Err(_) => Lookup::without("the controllers' flags are wrong"),
        };
        let mut write_ban = lookup.unanswered.clone();
        if context.inputs.has_config() {
            lookup.compare_config(&context.inputs).await;
        } else if let Err(failure) = lookup.adopt(&mut context, flags, deadline).await {
            let Failure { cause, remedy, .. } = &failure;
            tracing::warn!("nothing can be written, and a dry run has no rules: {cause}; {remedy}");
            write_ban = Some(failure);
        }
        flags.warn_of_unused(&context.settings);
        if context.settings.needs_talos() {
            write_ban = write_ban.or(lookup.check_talos(&context.inputs, deadline).await.err());
        }
        context.settings.write_ban = write_ban;
        (context, lookup)
    }

    async fn look_up(&self, inputs: &Inputs, deadline: Instant) -> Lookup {
        let wanted = self.installation.as_deref();
        if wanted == Some("none") {
            return Lookup::without("--installation=none was given");
        }
        let mut leases = match list(inputs, deadline).await {
            Ok(None) if wanted.is_none() => {
                return Lookup::without("these credentials may not list Leases in kube-system");
            }
            Ok(leases) => leases.unwrap_or_default(),
            Err(failure) => {
                let cause = format!("cannot tell what is installed: {}", failure.cause);
                let unanswered = Some(Failure { cause, ..failure });
                return Lookup { unanswered, ..Lookup::without("Kubernetes was not reached") };
            }
        };
        let mut lookup = Lookup::without("there is no status Lease");
        if let Some(name) = wanted {
            leases.retain(|lease| lease.name == name);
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
}

impl Lookup {
    fn without(absence: &'static str) -> Self {
        Self { absence, ..Self::default() }
    }

    pub fn check(&self) -> Result<(), Failure> {
        self.start_error.clone().map_or(Ok(()), Err)
    }

    /// Gives `context` the installed settings and the installed config.
    async fn adopt(
        &self,
        context: &mut Context,
        flags: &ReconcilerFlags,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let Some(installation) = self.chosen()? else { return Ok(()) };
        let installed = installation.settings()?;
        let has_settings = installed.is_some();
        context.settings = flags.settings(installed.unwrap_or_default());
        let config = installation.config(context.inputs.cluster().await?.api(deadline)).await?;
        let origin = config.as_ref().map_or("no config", |config| &config.name);
        tracing::info!("using the installation {}, with {origin}", installation.lease.name);
        if has_settings {
            tracing::info!("the controllers are {}", context.settings.controllers);
        }
        config.into_iter().for_each(|config| context.inputs.set_config(Box::new(config)));
        Ok(())
    }

    /// The installation whose config to use. One that runs `cloud-node` is preferred to one that
    /// does not.
    fn chosen(&self) -> Result<Option<&Installation>, Failure> {
        let mut candidates = Vec::from_iter(&self.installations);
        if candidates.iter().any(|candidate| candidate.may_release_nodes()) {
            candidates.retain(|candidate| candidate.may_release_nodes());
        }
        if candidates.len() > 1 {
            let names = Vec::from_iter(candidates.iter().map(|candidate| &*candidate.lease.name));
            let cause = format!("there are several installations: {}", names.join(", "));
            return Err(Failure::permanent(Step::Load, cause, "choose one with --installation"));
        }
        Ok(candidates.pop())
    }

    /// Warns if the command's own config is not that of any installation.
    async fn compare_config(&self, inputs: &Inputs) {
        let Some((source, own)) = inputs.config().await.ok().and(inputs.config_in_use()) else {
            return;
        };
        let is_same =
            |status: &Status| status.config.as_ref().is_some_and(|config| config.sha256 == own);
        if self.statuses().next().is_some() && !self.statuses().any(is_same) {
            tracing::warn!(
                "{source} is not the installed config, which the sweeps will keep applying"
            );
        }
    }

    /// Refuses a talosconfig whose cluster is not the one that the installation talks to. It fails
    /// if Talos does not say.
    async fn check_talos(&mut self, inputs: &Inputs, deadline: Instant) -> Result<(), Failure> {
        let known =
            Vec::from_iter(self.statuses().filter_map(|status| status.talos_cluster_id.clone()));
        let Some(first) = known.first() else { return Ok(()) };
        // A talosconfig that cannot be used stops the command anyway.
        let Ok(talos) = inputs.talos().await else { return Ok(()) };
        let id = talos.cluster_id(deadline).await?;
        self.has_same_talos_cluster = id.as_ref().is_some_and(|id| known.contains(id));
        if !self.has_same_talos_cluster {
            let id = id.map_or("no ID".into(), |id| format!("the ID {}", quoted(&id)));
            let cause = format!(
                "the talosconfig is another cluster's: its Talos cluster has {id}, and this \
                 Kubernetes cluster's has {}",
                quoted(first)
            );
            let remedy = "choose a matching pair with --context and --talos-context";
            self.start_error = Some(Failure::permanent(Step::Load, cause, remedy));
        }
        Ok(())
    }

    fn statuses(&self) -> impl Iterator<Item = &Status> {
        self.installations.iter().filter_map(Installation::status)
    }
}

async fn list(inputs: &Inputs, deadline: Instant) -> Result<Option<Vec<StatusLease>>, Failure> {
    let cluster = inputs.cluster().await?;
    let mut retries = Retries::new(deadline);
    loop {
        match cluster.api(deadline).status_leases().await {
            Err(failure) if let Some(pause) = retries.after(&failure) => sleep(pause).await,
            result => return result,
        }
    }
}

impl Installation {
    pub fn status(&self) -> Option<&Status> {
        self.status.as_ref().ok()?.as_ref()
    }

    fn may_release_nodes(&self) -> bool {
        let is_cloud_node = |name: &String| name == Controller::CloudNode.name();
        self.status().is_none_or(|status| status.controllers.iter().any(is_cloud_node))
    }

    /// The namespace and the name of its ConfigMap.
    pub fn config_map(&self) -> Option<(&str, &str)> {
        let reported = self.status().and_then(|status| status.config.as_ref()?.config_map.as_ref());
        let (namespace, name) = reported.or(self.lease.config_map.as_ref())?.split_once('/')?;
        (is_subdomain(namespace) && is_subdomain(name)).then_some((namespace, name))
    }

    fn settings(&self) -> Result<Option<Settings>, Failure> {
        let status = self.status.as_ref().map_err(|error| self.unreadable(error))?;
        status.as_ref().map(Status::settings).transpose().map_err(|error| self.unreadable(error))
    }

    /// `None` if it runs without a config.
    async fn config(&self, api: Api<'_>) -> Result<Option<Fixed>, Failure> {
        let Some((namespace, name)) = self.config_map() else {
            return match self.status().map(|status| &status.config) {
                Some(None) => Ok(None),
                Some(Some(config)) => {
                    Err(self.unreadable(format!("its config is in {}", quoted(&config.source))))
                }
                None => Err(self.unreadable("none of its sweeps has succeeded yet")),
            };
        };
        let found = api.config_map(namespace, name).await;
        let found = found.map_err(|failure| self.unreadable(failure.cause))?;
        let name = format!("the ConfigMap {namespace}/{name}");
        match found.and_then(|map| map.data?.remove(CONFIG_KEY)) {
            Some(text) => Ok(Some(Fixed { name, content: Ok(text.into_bytes()) })),
            None => Err(self.unreadable(format!("{name} is gone, or has no {CONFIG_KEY}"))),
        }
    }

    fn unreadable(&self, why: impl Display) -> Failure {
        let cause = format!("the installation {} cannot be read from here: {why}", self.lease.name);
        Failure::permanent(Step::Load, cause, GIVE_CONFIG)
    }
}

/// The context of a process that is an installation itself, and follows no other.
pub fn own_context(flags: &ReconcilerFlags) -> Context {
    let settings = flags.settings(Settings::default());
    flags.warn_of_unused(&settings);
    context(flags, settings)
}

/// It finds AWS credentials wherever AWS's own tools do.
pub fn context(flags: &ReconcilerFlags, settings: Settings) -> Context {
    Context::new(flags.sources(), settings, Aws::with_default_chain().into())
}

/// Loads a reconciler that is about to write. On a terminal, it also prints which Kubernetes and
/// Talos APIs it uses.
pub async fn start(reconciler: &Reconciler) -> anyhow::Result<()> {
    reconciler.start().await?;
    if std::io::stderr().is_terminal() {
        let clients = reconciler.context().clients().await?;
        let mut note = format!("writing to the cluster at {}", clients.cluster.url());
        if let Ok(talos) = clients.talos() {
            let endpoints = Vec::from_iter(talos.endpoints().map(ToString::to_string));
            note += &format!(", with facts from Talos at {}", endpoints.join(", "));
        }
        print_note(&note);
    }
    Ok(())
}
