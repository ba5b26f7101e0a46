//! `talos-reconciler relay`: the trigger for a cluster whose API server cannot be changed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use reconciler_aws::{Aws, Queue};
use reconciler_core::File;
use reconciler_host::ReconcilerFlags;
use reconciler_host::args::{duration, url};
use reconciler_model::NodeName;
use reconciler_relay::{Destination, Function, run_on_demand};
use tokio::time::sleep;
use url::Url;

use crate::{installation, serve, signal};

#[derive(clap::Args)]
pub struct Args {
    /// Forward changes as CloudEvents to this URL, instead of reconciling them
    #[arg(long, value_name = "URL", value_parser = url, conflicts_with = "to_sqs")]
    to: Option<Url>,

    /// A file with the bearer token for --to. The first token in it is used
    #[arg(long, value_name = "FILE", requires = "to")]
    token_file: Option<PathBuf>,

    /// A file with the CA certificates to trust for --to, instead of the system's
    #[arg(long, value_name = "FILE", requires = "to")]
    ca_file: Option<PathBuf>,

    /// Forward changes as CloudEvents to this SQS queue. Credentials are found as by the AWS CLI
    #[arg(long, value_name = "URL", value_parser = url)]
    to_sqs: Option<Url>,

    /// Stop after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    time: Option<Duration>,

    /// Serve /metrics and /healthz on this address, written as HOST:PORT or :PORT
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<String>,

    /// Reconcile all Nodes at startup, and scale this Deployment to zero when idle
    #[arg(long, value_name = "DEPLOYMENT", conflicts_with_all = ["to", "to_sqs"])]
    scale_to_zero: Option<NodeName>,

    /// With --scale-to-zero, scale down after this long without new work
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    idle_timeout: Duration,

    #[command(flatten)]
    reconciler: ReconcilerFlags,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let signal = signal::stop()?;
    let forwards = args.to.is_some() || args.to_sqs.is_some();
    let reconciler = if forwards {
        args.reconciler.watcher()
    } else {
        crate::installation::builder(&args.reconciler).build()
    };
    ensure!(
        reconciler.options().controllers.iter().next().is_some(),
        "no controller is enabled, so there is nothing to watch; add --allocate-node-cidrs"
    );
    reconciler.cluster().await?;
    let destination = match (args.to, args.to_sqs) {
        (Some(url), _) => Destination::Function(Box::new(
            Function::new(url, args.token_file.map(File), args.ca_file.map(File)).await?,
        )),
        (None, Some(url)) => {
            let queue = Queue::new(Aws::with_default_chain().into(), url).await;
            Destination::Queue(Box::new(queue.map_err(|cause| anyhow!("--to-sqs: {cause}"))?))
        }
        (None, None) => {
            installation::start(&reconciler).await?;
            Destination::InPlace
        }
    };
    let reconciler = Arc::new(reconciler);
    if let Some(address) = args.metrics_listen {
        tokio::spawn(serve::monitoring(address, reconciler.clone()).await?);
    }
    let stop = async {
        tokio::select! {
            () = signal => {}
            () = sleep(args.time.unwrap_or(Duration::MAX)) => {}
        }
    };
    match &args.scale_to_zero {
        Some(name) => run_on_demand(&reconciler, name.as_str(), args.idle_timeout, stop).await,
        None => reconciler_relay::run(&reconciler, &destination, stop).await,
    }
    Ok(true)
}
