//! `talos-reconciler explain`: why a Node gets what it gets.

mod text;

use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use reconciler_core::{Saved, explain_saved};
use reconciler_host::ReconcilerFlags;
use reconciler_host::args::duration;
use reconciler_model::{LinkAddress, NodeName};
use reconciler_plan::{AddressExplanation, Explanation};
use tokio::time::Instant;

use crate::installation::InstallationFlag;
use crate::output::{Format, OutputFlag, print_json, print_lines};

/// Room for the addresses of a machine that has thousands of Services.
const MAX_BYTES: u64 = 16 << 20;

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
        let reconciler = args.installation.reconciler(&args.reconciler, deadline).await;
        reconciler.explain(&args.node, args.prune, deadline).await?
    } else {
        let mut saved = Saved::default();
        for path in &args.facts {
            let name = format!("facts {}", path.display());
            saved.add(&name, &read(path).context(name.clone())?).map_err(|cause| {
                anyhow::anyhow!("{cause}; save what `talosctl get RESOURCE -o yaml` prints")
            })?;
        }
        let config = args.reconciler.sources().config;
        let mut explanation = explain_saved(config, &args.node, &saved, &args.node_ip).await?;
        let mut peers = saved.machine(args.node.as_str())?.possible_peers;
        peers.retain(|peer| !args.node_ip.contains(&peer.ip()));
        add_peers(&mut explanation, peers);
        explanation
    };
    match args.output.format {
        Format::Table => print_lines(text::explanation(&explanation))?,
        Format::Json => print_json(&explanation)?,
    }
    Ok(explanation.error.is_none())
}

/// Lists the saved addresses that were left out as possible peers, and says how to include them.
fn add_peers(explanation: &mut Explanation, peers: Vec<LinkAddress>) {
    if !peers.is_empty() {
        let note = "talosctl does not print a machine's own end of a point-to-point link; to have \
                    a possible peer's link count, add `local: ADDRESS` to its saved spec";
        explanation.notes.push(note.into());
    }
    explanation.addresses.extend(peers.into_iter().map(|peer| AddressExplanation {
        link: peer.link,
        address: peer.prefix,
        kept: false,
        reason: "Talos did not configure it, so it may be the peer of a point-to-point link",
    }));
}

fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let length = std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= MAX_BYTES, "it is larger than the limit of 16 MiB");
    reconciler_model::text::decode(&bytes).map_err(anyhow::Error::msg)
}
