//! `talos-reconciler reconcile`: the manual run, the backfill and the sweep.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use reconciler_core::Reconciler;
use reconciler_host::ReconcilerFlags;
use reconciler_host::args::duration;
use reconciler_model::{NodeName, Report, Request, Selector, Target};
use tokio::time::Instant;

use crate::doctor;
use crate::installation::{self, InstallationFlag};
use crate::output::table::{self, Layout};
use crate::output::{Format, OutputFlag, print_json, print_lines, progress};

/// How long --allow-failures may take after the run.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The Nodes to reconcile
    #[arg(value_name = "NODE")]
    nodes: Vec<NodeName>,

    /// Reconcile every Node, uninitialised ones first, and every pending certificate request. This
    /// is called a sweep
    #[arg(long)]
    all: bool,

    /// Reconcile the Nodes that match this label selector, written as for kubectl
    #[arg(long, short = 'l')]
    selector: Option<Selector>,

    /// Show what would change, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Remove the values that rules set earlier, even if there is no config
    #[arg(long)]
    prune: bool,

    /// Exit with 0 even if some objects fail or time runs out, as long as the credentials work and
    /// Kubernetes and Talos answer
    #[arg(long)]
    allow_failures: bool,

    /// The time limit for the whole run
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    timeout: Duration,

    /// Do not print the table. Failures and drift are logged instead
    #[arg(long, short)]
    quiet: bool,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    installation: InstallationFlag,

    #[command(flatten)]
    reconciler: ReconcilerFlags,
}

impl Args {
    pub fn prints_table(&self) -> bool {
        self.output.format == Format::Table && !self.quiet
    }
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let deadline = Instant::now() + args.timeout;
    let target = match (args.nodes.is_empty(), args.all || args.selector.is_some()) {
        (false, false) => Target::Named(args.nodes.into_iter().collect()),
        (true, true) => Target::Sweep(args.selector.unwrap_or_default()),
        (true, false) => bail!("name the Nodes to reconcile, or give --all or -l SELECTOR"),
        (false, true) => bail!("Node names cannot be combined with --all or -l"),
    };
    let mut context = if args.reconciler.is_installation() {
        installation::own_context(&args.reconciler)
    } else {
        let (context, lookup) = args.installation.follow(&args.reconciler, deadline).await;
        lookup.check()?;
        context
    };
    context.settings.prune = args.prune;
    let bar = progress::bar();
    let shown = bar.clone();
    context.settings.on_progress = Some(Arc::new(move |done, total| {
        shown.set_length(total as u64);
        shown.set_position(done as u64);
    }));
    let reconciler = Reconciler::new(context);
    if args.dry_run {
        reconciler.load().await?;
    } else {
        installation::start(&reconciler).await?;
    }

    let request = Request { target, dry_run: args.dry_run };
    let report = reconciler.run(&request, deadline).await;
    bar.finish_and_clear();
    match args.output.format {
        Format::Table if args.quiet => {}
        Format::Table => {
            let is_sweep = matches!(request.target, Target::Sweep(_));
            let folds_unchanged = is_sweep && std::io::stdout().is_terminal();
            print_lines(table::report(&report, Layout { dry_run: args.dry_run, folds_unchanged }))?;
        }
        Format::Json => print_json(&report)?,
    }
    Ok(report.is_success() || (args.allow_failures && is_working(&reconciler, &report).await))
}

/// Whether the failures in `report` are those of single objects. An object's own failure does not
/// tell, since a refusal may come from RBAC or from a policy about that Node. So this asks again.
async fn is_working(reconciler: &Reconciler, report: &Report) -> bool {
    if report.results.iter().any(|result| result.kind.is_list()) {
        return false;
    }
    let deadline = Instant::now() + RECHECK_TIMEOUT;
    let Ok(clients) = reconciler.context().clients().await else { return false };
    if let Ok(talos) = clients.talos()
        && talos.ping(deadline).await.is_err()
    {
        return false;
    }
    doctor::has_permissions(clients.cluster.api(deadline), reconciler.settings()).await
}
