//! From the cluster's changes to hints.

use std::time::Duration;

use reconciler_cluster::{Collection, WatchEvent, Watch};
use reconciler_core::Reconciler;
use reconciler_core::retry::Backoff;
use reconciler_model::{Controllers, Csr, Hint, Node};
use reconciler_plan::may_need_work;
use tokio::time::sleep;

/// What a change means for an object.
pub enum Change {
    MayNeedWork(Hint),
    /// The object needs no work, or is gone. The hint identifies the queued work to drop.
    Settled(Hint),
}

/// Watches what `controllers` work on, without end.
pub async fn watch(reconciler: &Reconciler, controllers: &Controllers, on_change: impl Fn(Change)) {
    let on_node = |seen: WatchEvent<Node>| {
        let (is_wanted, node) = match seen {
            WatchEvent::Present(node) => (may_need_work(controllers, &node), node),
            WatchEvent::Gone(node) => (false, node),
        };
        match node.metadata.name.try_into().map(Hint::UnsettledNode) {
            Ok(hint) if is_wanted => on_change(Change::MayNeedWork(hint)),
            Ok(hint) => on_change(Change::Settled(hint)),
            Err(problem) => tracing::warn!("{problem}"),
        }
    };
    let on_csr = |seen: WatchEvent<Csr>| {
        let (is_wanted, csr) = match seen {
            WatchEvent::Present(csr) => (csr.is_pending(), csr),
            WatchEvent::Gone(csr) => (false, csr),
        };
        // A request may have any name, but a hint can carry only a DNS subdomain.
        match csr.metadata.name.try_into().map(Hint::Csr) {
            hint if is_wanted => on_change(Change::MayNeedWork(hint.unwrap_or(Hint::SomeCsr))),
            Ok(hint) => on_change(Change::Settled(hint)),
            Err(_) => {}
        }
    };
    tokio::join!(
        follow(reconciler, controllers.work_on_nodes(), on_node),
        follow(reconciler, controllers.work_on_csrs(), on_csr),
    );
}

async fn follow<T: Collection + Default>(
    reconciler: &Reconciler,
    is_enabled: bool,
    seen: impl Fn(WatchEvent<T>),
) {
    if !is_enabled {
        return;
    }
    let fresh = || Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    let mut watch = Watch::default();
    let mut backoff = fresh();
    loop {
        match async { watch.next(&*reconciler.cluster().await?, &seen).await }.await {
            Ok(()) => backoff = fresh(),
            Err(failure) => {
                tracing::warn!(path = T::PATH, "cannot watch, and will try again: {failure}");
                sleep(backoff.pause()).await;
            }
        }
    }
}
