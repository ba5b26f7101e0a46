//! The settings of a reconciler beyond its [`Sources`] and [`Options`].

use std::time::Duration;

use reconciler_aws::Ec2;
use tokio::time::Instant;

use crate::context::{Context, Reporting};
use crate::controllers::Registry;
use crate::inputs::{ExtraSources, Source, Sources};
use crate::installation::{InstallationChoice, Lookup};
use crate::options::Options;
use crate::reconciler::Reconciler;
use crate::status::Counts;

/// Long enough for one retry after a connection times out.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(8);

/// Makes a [`Reconciler`].
#[must_use]
pub struct Builder {
    sources: Sources,
    extra: ExtraSources,
    options: Options,
    reporting: Reporting,
    ec2: Ec2,
}

impl Builder {
    /// With nothing else set, it builds what [`Reconciler::new`] does.
    pub fn new(sources: Sources, options: Options) -> Self {
        let (extra, reporting) = Default::default();
        Self { sources, extra, options, reporting, ec2: Ec2::from_env() }
    }

    /// The kubeconfig's context to use, instead of its current one.
    pub fn kube_context(mut self, name: Option<String>) -> Self {
        self.extra.kube_context = name;
        self
    }

    /// The service account key for a talosconfig that goes through Omni.
    pub fn omni_key(mut self, key: Option<Box<dyn Source>>) -> Self {
        self.extra.omni_key = key;
        self
    }

    /// The client for the deletion reason `terminated`. By default it uses the environment's keys.
    pub fn ec2(mut self, ec2: Ec2) -> Self {
        self.ec2 = ec2;
        self
    }

    /// Whether to report an initialised Node as skipped, instead of failed, when a Talos endpoint
    /// answers but the Node's machine does not.
    pub fn allow_unreachable(mut self, allows: bool) -> Self {
        self.reporting.allows_unreachable = allows;
        self
    }

    /// Makes this an installation, whose sweeps renew the Lease `name`. `config_map` is the
    /// `NAMESPACE/NAME` from which its config is mounted.
    pub fn status_lease(mut self, name: String, config_map: Option<String>) -> Self {
        self.reporting.status_lease = Some(name);
        self.reporting.config_map = config_map;
        self
    }

    /// Calls `callback` after each successful sweep of the whole cluster.
    pub fn on_sweep(mut self, callback: impl Fn(Counts) + Send + Sync + 'static) -> Self {
        self.reporting.on_sweep = Some(Box::new(callback));
        self
    }

    /// The reconciler. Nothing is read until it is needed.
    pub fn build(self) -> Reconciler {
        Reconciler::with_context(self.context())
    }

    /// Builds the reconciler for a command that an operator runs against an existing installation.
    /// It refuses a talosconfig for a different cluster.
    ///
    /// If it has no config of its own, it uses the installed config, and the options from
    /// `merge(own, installed)`. The lookup uses at most half of the time until `deadline`.
    pub async fn build_beside_installation(
        self,
        choice: &InstallationChoice,
        merge: impl FnOnce(Options, Options) -> Options,
        deadline: Instant,
    ) -> Reconciler {
        let mut context = self.context();
        let Context { options, inputs, lookup, .. } = &mut context;
        if Registry::new(options).check_options().is_err() {
            lookup.absence = "the controllers' flags are wrong";
            return Reconciler::with_context(context);
        }
        let time = deadline.saturating_duration_since(Instant::now()) / 2;
        let deadline = Instant::now() + time.min(LOOKUP_TIMEOUT);
        *lookup = Lookup::new(inputs, choice, deadline).await;
        if inputs.has_config() {
            lookup.compare_config(inputs).await;
        } else if let Some(installed) = lookup.adopt(inputs, options, deadline).await {
            *options = merge(options.clone(), installed);
            inputs.needs_talos = options.needs_talos();
            tracing::info!("the controllers are {}", options.controllers);
        }
        if inputs.needs_talos {
            lookup.check_talos(inputs, deadline).await;
        }
        Reconciler::with_context(context)
    }

    fn context(self) -> Context {
        let needs_talos = self.options.needs_talos();
        let context = Context::new(self.sources, self.extra, self.options, needs_talos);
        Context { reporting: self.reporting, ec2: self.ec2, ..context }
    }
}
