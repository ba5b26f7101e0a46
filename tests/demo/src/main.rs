//! `cargo demo`: Nodes register with a real kube-apiserver, whose audit webhook has the real binary
//! initialise them.

mod examples;
mod screen;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use talos_sim::Simulator;
use test_bed::programs::{self, KUBECTL};
use test_bed::{Cluster, Options, Product, Server, Webhook, binary};
use tokio::signal::unix::{SignalKind, signal};

use examples::Example;

const PRODUCT: &str = "talos-reconciler";
/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Shows talos-reconciler at work, on a real Kubernetes control plane and a simulated Talos.
#[derive(Parser)]
#[command(name = "cargo demo", bin_name = "cargo demo")]
struct Args {
    /// Leave everything running until Ctrl-C, and print how to reach it
    #[arg(long)]
    keep: bool,
}

/// All that runs. Dropping it stops the programs and removes their files.
struct Stage {
    server: Server,
    product: Product,
    cluster: Cluster,
    talos: Simulator,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    // Before we catch Ctrl-C: the build blocks, and there is nothing to clean up yet.
    screen::step("Building", PRODUCT)?;
    binary(PRODUCT)?;

    let mut interrupt = signal(SignalKind::interrupt())?;
    let code = tokio::select! {
        outcome = run(&args) => outcome.map(|()| ExitCode::SUCCESS)?,
        _ = interrupt.recv() => ExitCode::from(INTERRUPTED),
    };
    screen::paragraph("Everything is stopped, and its files are removed.")?;
    Ok(code)
}

async fn run(args: &Args) -> Result<()> {
    let stage = Stage::start().await?;
    for example in examples::all() {
        let log = || format!("{PRODUCT} said:\n{}", stage.server.process.stderr());
        stage.show(example).await.with_context(log)?;
    }
    if args.keep {
        screen::paragraph(&stage.instructions().await?)?;
        std::future::pending::<()>().await;
    }
    Ok(())
}

impl Stage {
    async fn start() -> Result<Self> {
        screen::step("Starting", "a simulated Talos API")?;
        let talos = Simulator::start().await?;

        screen::step("Starting", "etcd and kube-apiserver (a first run may download them)")?;
        let webhook = Webhook::new()?;
        let options = Options { webhook: Some(&webhook), ..Options::default() };
        let cluster = Cluster::start(options).await?;

        screen::step("Starting", &format!("{PRODUCT} serve, as the apiserver's audit webhook"))?;
        let account = cluster.account_for("cloud-node").await?;
        let product = Product::new(&account.kubeconfig, &talos.talosconfig())?;
        let server = product.serve_webhook(&webhook, &[]).await?;
        Ok(Self { server, product, cluster, talos })
    }

    async fn show(&self, Example { story, ips, machine }: Example) -> Result<()> {
        let name = machine.nodename.clone();
        self.talos.add(ips, machine);
        let kubelet = self.cluster.kubelet(&name, ips)?;
        self.product.home.write(&format!("{name}.json"), kubelet.manifest.to_string())?;

        let before = kubelet.register().await?;
        let registered = Instant::now();
        let after = kubelet.api.released(&name).await?;
        Ok(screen::node(story, &before, &after, registered.elapsed())?)
    }

    async fn instructions(&self) -> Result<String> {
        let kubectl = programs::find(&KUBECTL).await?;
        let directories = [binary(PRODUCT)?, kubectl].map(|program| program.with_file_name(""));
        let [product, kubectl] = directories.each_ref().map(|directory| directory.display());
        let (kubeconfig, home) = (self.cluster.admin_kubeconfig()?, &self.product.home);
        let (talosconfig, name) = (home.join("talosconfig"), examples::METAL);
        let manifest = home.join(&format!("{name}.json"));
        Ok(format!(
            "\
Still running, until Ctrl-C. In another terminal:

  export KUBECONFIG='{kubeconfig}'
  export TALOSCONFIG='{talosconfig}'
  export PATH='{product}':\"$PATH\":'{kubectl}'

  kubectl get nodes --output wide --show-labels
  {PRODUCT} reconcile --all --dry-run

To register a Node afresh, so that the webhook fires again:

  kubectl replace --force --filename '{manifest}'"
        ))
    }
}
