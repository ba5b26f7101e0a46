//! `talos-reconciler wake`: scales the reconciler up from zero.
//!
//! It runs in a DaemonSet's pod on each Node that is new or has just booted. The pod is deleted
//! once its Node is reconciled. So for as long as this runs, there is work to do.

use std::time::Duration;

use reconciler_cluster::Cluster;
use reconciler_core::queue::Backoff;
use reconciler_host::KubeconfigFlag;
use reconciler_host::args::object_name;
use tokio::time::{Instant, sleep};

use crate::signal;

/// The first and the longest pause between wake-ups. A wake-up is lost if it comes just as the
/// Deployment scales down, so the first pause is short. The pauses then grow, because a Node that
/// is still waiting needs an operator, and the sweep keeps retrying it anyway.
const REPEAT_PAUSES: (Duration, Duration) = (Duration::from_secs(2), Duration::from_hours(24));
/// The first and the longest pause before a failed wake-up is retried.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(10));
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The Deployment to scale up, in the namespace of this pod or of the kubeconfig's context
    #[arg(value_name = "DEPLOYMENT", value_parser = object_name)]
    deployment: String,

    /// How many replicas to ask for
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    replicas: u16,

    #[command(flatten)]
    kubeconfig: KubeconfigFlag,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let _logs = reconciler_host::NonBlockingLogs::start()?;
    let stop = signal::stop()?;
    let cluster = args.kubeconfig.find().open().await?;
    let repeat = async {
        let mut backoff = Backoff::new(REPEAT_PAUSES.0, REPEAT_PAUSES.1);
        loop {
            scale_up(&cluster, &args.deployment, args.replicas).await;
            sleep(backoff.pause()).await;
        }
    };
    tokio::select! {
        () = repeat => {}
        () = stop => {}
    }
    Ok(true)
}

async fn scale_up(cluster: &Cluster, deployment: &str, replicas: u16) {
    let mut backoff = Backoff::new(RETRY_PAUSES.0, RETRY_PAUSES.1);
    let attempt = || cluster.api(Instant::now() + ATTEMPT_TIMEOUT).scale(deployment, replicas);
    while let Err(failure) = attempt().await {
        tracing::warn!(deployment, "cannot scale up, and will try again: {}", failure.cause);
        sleep(backoff.pause()).await;
    }
    tracing::info!(deployment, replicas, "scaled up");
}
