//! `talos-reconciler explain`: why a Node gets what it gets.

mod saved;
mod text;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use reconciler_config::Identity;
use reconciler_core::controllers::cloud_node;
use reconciler_core::{Pass, Settings, no_such_node};
use reconciler_host::ReconcilerFlags;
use reconciler_host::args::duration;
use reconciler_model::{Failure, NodeName, Step};
use reconciler_plan::{Explanation, Scope, explain, runs_talos, scope};
use tokio::time::Instant;

use crate::installation::{self, InstallationFlag};
use crate::output::{Format, OutputFlag, print_json, print_lines};

#[derive(clap::Args)]
pub struct Args {
    /// The Node to explain
    #[arg(value_name = "NODE")]
    node: NodeName,

    /// Use saved `talosctl get -o yaml` output and no cluster; may be repeated
    #[arg(long, value_name = "FILE")]
    facts: Vec<PathBuf>,

    /// With --facts, the kubelet's addresses, separated by commas [default: from the facts]
    #[arg(long, value_name = "LIST", value_delimiter = ',', requires = "facts")]
    node_ip: Vec<IpAddr>,

    /// Explain what `reconcile --prune` would do
    #[arg(long)]
    prune: bool,

    /// The limit for reading the Node and its machine
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    timeout: Duration,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    installation: InstallationFlag,

    #[command(flatten)]
    reconciler: ReconcilerFlags,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let explanation = if args.facts.is_empty() {
        let deadline = Instant::now() + args.timeout;
        let (mut context, lookup) = args.installation.follow(&args.reconciler, deadline).await;
        lookup.check()?;
        context.settings.prune = args.prune;
        // Whichever controllers run, what is explained is the work of this one.
        context.settings.controllers = "cloud-node".parse()?;
        let context = context.dry_run();
        explain_node(Pass::new(&context, context.clients().await?, deadline), args.node.as_str())
            .await
    } else {
        let context =
            installation::context(&args.reconciler, args.reconciler.settings(Settings::default()));
        saved::explain(&*context.inputs.config().await?, &args.node, &args.facts, &args.node_ip)?
    };
    match args.output.format {
        Format::Table => print_lines(text::explanation(&explanation))?,
        Format::Json => print_json(&explanation)?,
    }
    Ok(explanation.error.is_none())
}

async fn explain_node(pass: Pass<'_>, name: &str) -> Explanation {
    let node = match pass.node(name).await.and_then(|node| node.ok_or_else(|| no_such_node(name))) {
        Ok(node) => node,
        Err(failure) => {
            return Explanation {
                node: name.into(),
                error: Some(failure),
                ..Explanation::default()
            };
        }
    };
    let config = pass.config();
    let explanation = if runs_talos(&node) {
        let plan = cloud_node::plan(&pass, &node).await.map(|(plan, _)| plan);
        let machine = match pass.machine(&node).await {
            Ok(machine) => Some(machine),
            // What did answer shows what is wrong, also if it is another machine.
            Err(_) => pass.locate(&node, Identity::None).await.ok().map(|(machine, _)| machine),
        };
        explain(config, &node, machine.as_deref(), plan)
    } else {
        let failure =
            Failure::permanent(Step::ReadMachine, "it does not run Talos", "explain another Node");
        explain(config, &node, None, Err(failure))
    };
    match scope(config, &node) {
        Scope::Ours => explanation,
        Scope::Skip(reason) | Scope::OnlyRanges(reason) => explanation.skip(reason),
    }
}
