//! Finds the changes that matter among all that a watch sees.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use reconciler_cluster::{Collection, Watch, WatchEvent};
use reconciler_core::Reconciler;
use reconciler_core::queue::Backoff;
use reconciler_model::{Controller, Csr, Node};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// For how long at most the list of requests waits for the first Nodes. It is the quicker list, so
/// a backlog of requests would otherwise begin before any new Node is known.
const HEAD_START: Duration = Duration::from_secs(5);

/// A change to an object that needs work, or that needed it until now.
pub struct Change<T> {
    pub object: T,
    pub needs_work: bool,
    /// Whether `needs_work` is what changed.
    pub is_news: bool,
}

/// Watches what the controllers work on, without end.
pub async fn watch(
    reconciler: &Reconciler,
    on_node: impl Fn(Change<Node>),
    on_csr: impl Fn(Change<Csr>),
) {
    let settings = reconciler.settings();
    let on_node = changes(|node| settings.may_need_work(node), on_node);
    let on_csr = changes(Csr::is_pending, on_csr);
    let watches_nodes = settings.controllers.work_on_nodes();
    let has_nodes = Notify::new();
    let nodes = follow(reconciler, watches_nodes, |event| {
        on_node(event);
        has_nodes.notify_one();
    });
    let requests = async {
        if watches_nodes {
            _ = timeout(HEAD_START, has_nodes.notified()).await;
        }
        follow(reconciler, settings.runs(Controller::CsrApproval), on_csr).await;
    };
    tokio::join!(nodes, requests);
}

fn changes<T: Collection>(
    needs_work: impl Fn(&T) -> bool,
    on_change: impl Fn(Change<T>),
) -> impl Fn(WatchEvent<T>) {
    let unsettled = Mutex::new(HashSet::new());
    move |event| {
        let (needs_work, object) = match event {
            WatchEvent::Present(object) => (needs_work(&object), object),
            WatchEvent::Gone(object) => (false, object),
        };
        let name = &object.metadata().name;
        let is_news = match needs_work {
            true => unsettled.lock().insert(name.clone()),
            false => unsettled.lock().remove(name),
        };
        if needs_work || is_news {
            on_change(Change { object, needs_work, is_news });
        }
    }
}

async fn follow<T: Collection>(
    reconciler: &Reconciler,
    is_enabled: bool,
    seen: impl Fn(WatchEvent<T>),
) {
    if !is_enabled {
        return;
    }
    let fresh = || Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    let mut watch = None;
    let mut backoff = fresh();
    loop {
        let next = async {
            let cluster = reconciler.context().inputs.cluster().await?;
            Watch::next(watch.take(), &cluster, &seen).await
        };
        match next.await {
            Ok(running) => {
                watch = Some(running);
                backoff = fresh();
            }
            Err(failure) => {
                tracing::warn!(path = T::PATH, "cannot watch, and will try again: {failure}");
                sleep(backoff.pause()).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_and_finished_work_is_news_and_a_heartbeat_is_not() {
        let seen = Mutex::new(Vec::new());
        let note = |change: Change<Node>| seen.lock().push((change.needs_work, change.is_news));
        let on_node = changes(|node: &Node| node.spec.provider_id.is_empty(), note);
        for provider_id in ["old", "", "", "new", "new"] {
            let mut node = Node::default();
            node.spec.provider_id = provider_id.into();
            on_node(WatchEvent::Present(node));
        }
        assert_eq!(*seen.lock(), [(true, true), (true, false), (false, true)]);
    }
}
