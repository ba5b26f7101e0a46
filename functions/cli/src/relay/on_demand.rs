//! A relay that runs only while there is work. `talos-reconciler wake` scales its Deployment up.

use std::time::Duration;

use parking_lot::Mutex;
use reconciler_core::Reconciler;
use reconciler_model::{Failure, Hint};
use tokio::time::{Instant, sleep_until};

use super::watch::{Change, watch};
use super::{DRAIN_TIME, enqueue};

/// The chart gives a scheduled sweep the same time. That sweep finishes whatever this one leaves.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(120);
const SCALE_TIMEOUT: Duration = Duration::from_secs(20);

/// Sweeps once, then watches and reconciles in this process. It scales `deployment` to zero
/// whenever it has been idle for `idle_timeout`. It runs until `stop`, which normally comes when
/// the scale-down terminates this pod, and returns how many objects are left.
pub async fn run(
    reconciler: &Reconciler,
    deployment: &str,
    idle_timeout: Duration,
    stop: impl Future<Output = ()>,
) -> usize {
    tracing::info!(deployment, "relaying until idle");
    // An object that keeps failing is no activity, however often its kubelet writes to it.
    let last_activity = Mutex::new(Instant::now());
    let on_change = |change: Change| {
        if change.is_news {
            *last_activity.lock() = Instant::now();
        }
        enqueue(reconciler, change);
    };
    let scale_down = async {
        reconciler.handle(&[Hint::Sweep].into(), Instant::now() + SWEEP_TIMEOUT).await;
        // The Deployment may be scaled up again before this pod is stopped, so once is not enough.
        loop {
            let idle_at = || *last_activity.lock() + idle_timeout;
            while Instant::now() < idle_at() {
                sleep_until(idle_at()).await;
            }
            tracing::info!(deployment, "idle, and scaling to zero");
            if let Err(failure) = scale_to_zero(reconciler, deployment).await {
                tracing::warn!(deployment, "cannot scale, and will try again: {failure}");
            }
            *last_activity.lock() = Instant::now();
        }
    };
    tokio::select! {
        () = watch(reconciler, on_change) => {}
        () = scale_down => {}
        () = stop => {}
    }
    reconciler.drain(DRAIN_TIME).await
}

async fn scale_to_zero(reconciler: &Reconciler, deployment: &str) -> Result<(), Failure> {
    reconciler
        .context()
        .inputs
        .cluster()
        .await?
        .api(Instant::now() + SCALE_TIMEOUT)
        .scale(deployment, 0)
        .await
}
