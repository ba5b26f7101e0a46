//! `talos-reconciler relay`: the trigger for a cluster whose API server cannot be changed.
//!
//! ```text
//! list, watch ─► work queue, one key per Node ─► a function, SQS, or the reconciler itself
//! ```
//!
//! The relay stores nothing. After a restart, it lists the cluster and finds the remaining work.

mod client;
mod forward;
mod in_place;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use reconciler_aws::{Aws, Queue};
use reconciler_core::Reconciler;
use reconciler_host::args::{duration, object_name, url};
use reconciler_host::{File, ReconcilerFlags};
use tokio::time::sleep;
use url::Url;

pub use self::client::{Answer, FunctionClient};
use self::forward::Destination;
use crate::{installation, serve, signal};

/// How long a stop waits for the work under way.
const DRAIN_TIME: Duration = Duration::from_secs(5);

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
    #[arg(long, value_name = "DEPLOYMENT", conflicts_with_all = ["to", "to_sqs"], value_parser = object_name)]
    scale_to_zero: Option<String>,

    /// With --scale-to-zero, scale down after this long without new work
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    idle_timeout: Duration,

    #[command(flatten)]
    reconciler: ReconcilerFlags,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let _logs = reconciler_host::NonBlockingLogs::start()?;
    let signal = signal::stop()?;
    let forwards = args.to.is_some() || args.to_sqs.is_some();
    let reconciler = Reconciler::new(if forwards {
        installation::context(&args.reconciler, args.reconciler.settings_for_watching())
    } else {
        installation::own_context(&args.reconciler)
    });
    ensure!(
        reconciler.settings().controllers.iter().next().is_some(),
        "no controller is enabled, so there is nothing to watch; add --allocate-node-cidrs"
    );
    reconciler.context().inputs.cluster().await?;
    let destination = match (args.to, args.to_sqs) {
        (Some(url), _) => {
            let client = FunctionClient::new(
                url,
                args.token_file.map(File::new),
                args.ca_file.map(File::new),
            );
            Some(Destination::Function(Box::new(client.await?)))
        }
        (None, Some(url)) => {
            let queue = Queue::new(Aws::with_default_chain().into(), url).await;
            Some(Destination::Queue(queue.map_err(|error| anyhow!("--to-sqs: {error}"))?))
        }
        (None, None) => {
            installation::start(&reconciler).await?;
            None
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
    let undelivered = match destination {
        Some(destination) => forward::run(&reconciler, destination, stop).await,
        None => {
            in_place::run(&reconciler, args.scale_to_zero.as_deref(), args.idle_timeout, stop).await
        }
    };
    tracing::info!(undelivered, "stopping");
    Ok(true)
}
