//! A relay that runs only while there is work. `talos-reconciler wake` scales its Deployment up.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use reconciler_core::Reconciler;
use reconciler_model::{DeletionReasons, Failure, Hint};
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
    let activity = Mutex::new(Activity::new());
    let on_change = |change: Change| {
        activity.lock().note(&change);
        enqueue(reconciler, change);
    };
    let scale_down = async {
        reconciler.handle(&[Hint::Sweep].into(), Instant::now() + SWEEP_TIMEOUT).await;
        // The Deployment may be scaled up again before this pod is stopped, so once is not enough.
        loop {
            until_idle(&activity, idle_timeout).await;
            tracing::info!(deployment, "idle, and scaling to zero");
            if let Err(failure) = scale_to_zero(reconciler, deployment).await {
                tracing::warn!(deployment, "cannot scale, and will try again: {failure}");
            }
            activity.lock().last = Instant::now();
        }
    };
    // Deleting is left to the sweep, which is one run and so is held to `--max-node-deletions`.
    let watched =
        reconciler.options().controllers.clone().with_deletion_reasons(DeletionReasons::NONE);
    tokio::select! {
        () = watch(reconciler, &watched, on_change) => {}
        () = scale_down => {}
        () = stop => {}
    }
    reconciler.drain(DRAIN_TIME).await
}

async fn scale_to_zero(reconciler: &Reconciler, deployment: &str) -> Result<(), Failure> {
    reconciler.cluster().await?.api(Instant::now() + SCALE_TIMEOUT).scale(deployment, 0).await
}

async fn until_idle(activity: &Mutex<Activity>, timeout: Duration) {
    let idle_at = || activity.lock().last + timeout;
    while Instant::now() < idle_at() {
        sleep_until(idle_at()).await;
    }
}

/// Tracks when any object last started or stopped needing work. An object that keeps failing does
/// not count as activity, however often its kubelet writes to it.
struct Activity {
    unsettled: HashSet<Hint>,
    last: Instant,
}

impl Activity {
    fn new() -> Self {
        Self { unsettled: HashSet::new(), last: Instant::now() }
    }

    fn note(&mut self, change: &Change) {
        let is_news = match change {
            Change::MayNeedWork(hint) => self.unsettled.insert(hint.clone()),
            Change::Settled(hint) => self.unsettled.remove(hint),
        };
        if is_news {
            self.last = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    /// After how many seconds it is idle, with one of `changes` every 10 s.
    async fn idle_after(changes: Vec<Change>) -> u64 {
        let activity = Mutex::new(Activity::new());
        let started = Instant::now();
        let idle = async {
            until_idle(&activity, Duration::from_secs(25)).await;
            started.elapsed().as_secs()
        };
        let happen = async {
            for change in changes {
                sleep(Duration::from_secs(10)).await;
                activity.lock().note(&change);
            }
        };
        tokio::join!(idle, happen).0
    }

    #[tokio::test(start_paused = true)]
    async fn new_and_finished_work_count_and_heartbeats_do_not() {
        let node = |name: &str| Hint::UnsettledNode(name.parse().unwrap());
        let needs = |name| Change::MayNeedWork(node(name));
        let settled = |name| Change::Settled(node(name));
        assert_eq!(idle_after(vec![settled("old"), settled("old")]).await, 25);
        assert_eq!(idle_after(vec![needs("new"), settled("new"), settled("new")]).await, 45);
        assert_eq!(idle_after(Vec::from_iter((0..9).map(|_| needs("failing")))).await, 35);
    }
}
