//! The settings of a reconciler beyond its [`Sources`] and [`Options`].

use std::time::Duration;

use tokio::time::Instant;

use crate::context::Context;
use crate::controllers::Registry;
use crate::inputs::{ExtraSources, Sources};
use crate::installation::{InstallationChoice, Lookup};
use crate::options::Options;
use crate::reconciler::Reconciler;
use crate::reporting::Reporting;
use crate::source::Source;
use crate::status::Counts;

/// Enough for one more try after a silent connection.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(8);

/// Makes a [`Reconciler`].
#[must_use]
pub struct Builder {
    sources: Sources,
    extra: ExtraSources,
    options: Options,
    reporting: Reporting,
}

impl Builder {
    /// With nothing else set, it builds what [`Reconciler::new`] does.
    pub fn new(sources: Sources, options: Options) -> Self {
        Self { sources, extra: ExtraSources::default(), options, reporting: Reporting::default() }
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

    /// Whether an initialised Node is skipped, and does not fail, if its machine does not answer
    /// while a Talos endpoint does.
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

    /// Has `tell` called after each sweep of the whole cluster that worked.
    pub fn on_sweep(mut self, tell: impl Fn(Counts) + Send + Sync + 'static) -> Self {
        self.reporting.on_sweep = Some(Box::new(tell));
        self
    }

    /// The reconciler. Nothing is read until it is needed.
    pub fn build(self) -> Reconciler {
        Reconciler::with_context(self.context())
    }

    /// The reconciler of a command that runs beside an installation. It refuses a talosconfig that
    /// is not of the installation's cluster.
    ///
    /// Without a config of its own, it takes the installed one, and the options that `merge` makes
    /// of its own and the installed ones. This takes at most half of the time until `deadline`.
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
        Context { reporting: self.reporting, ..context }
    }
}
