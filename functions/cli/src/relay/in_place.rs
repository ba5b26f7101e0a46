//! A relay that reconciles in its own process. It can run only while there is work, in which case
//! `talos-reconciler wake` scales its Deployment up.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use reconciler_core::Reconciler;
use reconciler_model::Hint;
use tokio::time::{Instant, sleep_until};

use super::DRAIN_TIME;
use super::watch::{Change, watch};

/// An object is retried until it needs no more work. Ten years stands in for no limit.
const RETRY_TIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// The chart gives a scheduled sweep the same time. That sweep finishes whatever this one leaves.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(120);
const SCALE_TIMEOUT: Duration = Duration::from_secs(20);

/// Watches and reconciles until `stop`, and returns how many objects are left.
///
/// With a `deployment`, it also sweeps once, and scales that to zero whenever it has been idle for
/// `idle_timeout`. `stop` then normally comes when the scale-down terminates this pod.
pub async fn run(
    reconciler: &Reconciler,
    deployment: Option<&str>,
    idle_timeout: Duration,
    stop: impl Future<Output = ()>,
) -> usize {
    let retry_until = Instant::now() + RETRY_TIME;
    let idle_at = Cell::new(Instant::now() + idle_timeout);
    // An object that keeps failing is no activity, however often its kubelet writes to it.
    let note_activity = |is_news| {
        if is_news {
            idle_at.set(Instant::now() + idle_timeout);
        }
    };
    let on_node = |Change { object, needs_work, is_news }| {
        note_activity(is_news);
        reconciler.saw_node(object, needs_work, is_news, retry_until);
    };
    let on_csr = |Change { object, needs_work, is_news }| {
        note_activity(is_news);
        reconciler.saw_request(object, needs_work, retry_until);
    };
    let scale_down = async {
        let Some(deployment) = deployment else {
            tracing::info!(to = %"this process", "relaying");
            return pending().await;
        };
        tracing::info!(deployment, "relaying until idle");
        reconciler.handle(&[Hint::Sweep].into(), Instant::now() + SWEEP_TIMEOUT).await;
        // The Deployment may be scaled up again before this pod is stopped, so once is not enough.
        loop {
            while Instant::now() < idle_at.get() {
                sleep_until(idle_at.get()).await;
            }
            tracing::info!(deployment, "idle, and scaling to zero");
            let cluster = reconciler.context().inputs.cluster().await;
            let scale =
                async { cluster?.api(Instant::now() + SCALE_TIMEOUT).scale(deployment, 0).await };
            if let Err(failure) = scale.await {
                tracing::warn!(deployment, "cannot scale, and will try again: {failure}");
            }
            idle_at.set(Instant::now() + idle_timeout);
        }
    };
    tokio::select! {
        () = watch(reconciler, on_node, on_csr) => {}
        () = scale_down => {}
        () = stop => {}
    }
    reconciler.drain(DRAIN_TIME).await
}
