//! Watches a cluster from outside, and passes on what may need work. Start at [`run`].
//!
//! ```text
//! list, watch ─► backlog, one entry per object ─► a function, a queue, or the reconciler itself
//! ```
//!
//! Nothing is stored. The cluster is the record: a new relay lists it and finds what is still to do.

mod backlog;
mod destination;
mod function;

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use reconciler_cluster::{Collection, Seen, Watch};
use reconciler_core::Reconciler;
use reconciler_core::retry::Backoff;
use reconciler_model::{Controller, Controllers, Csr, Node};
use reconciler_plan::may_need_work;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub use destination::Destination;
pub use function::{Answer, Function};

use crate::backlog::{Backlog, Subject};

/// How long a stop waits for the deliveries under way.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// Between the starts of two watches, so that a server which ends each at once is not flooded.
const WATCH_GAP: Duration = Duration::from_secs(1);

struct Relay<'a> {
    reconciler: &'a Reconciler,
    controllers: &'a Controllers,
    backlog: Mutex<Backlog>,
    news: Notify,
}

/// Relays until `stop`. Failures are logged and tried again, without end.
pub async fn run(reconciler: &Reconciler, to: &Destination, stop: impl Future<Output = ()>) {
    let controllers = &reconciler.options().controllers;
    let relay = Relay { reconciler, controllers, backlog: Mutex::default(), news: Notify::new() };
    tracing::info!(%to, "relaying");
    let (mut watches, mut stop) = (pin!(relay.watch()), pin!(stop));
    let mut deliveries = FuturesUnordered::new();
    loop {
        let due = relay.backlog.lock().take(Instant::now());
        deliveries.extend(due.into_iter().map(|subject| relay.deliver(to, subject)));
        let next = relay.backlog.lock().next_due();
        tokio::select! {
            () = &mut stop => break,
            () = &mut watches => break,
            () = relay.news.notified() => {}
            Some(()) = deliveries.next() => {}
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
        }
    }
    _ = timeout(DRAIN_TIME, deliveries.count()).await;
    tracing::info!(undelivered = relay.backlog.lock().len(), "stopping");
}

impl Relay<'_> {
    /// Watches what the controllers work on. It never ends.
    async fn watch(&self) {
        let nodes = async {
            if self.controllers.work_on_nodes() {
                self.follow(|seen| self.saw_node(seen)).await;
            }
        };
        let csrs = async {
            if self.controllers.has(Controller::CsrApproval) {
                self.follow(|seen| self.saw_csr(&seen)).await;
            }
        };
        tokio::join!(nodes, csrs);
    }

    async fn follow<T: Collection + Default>(&self, seen: impl Fn(Seen<T>)) {
        let fresh = || Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        let (mut watch, mut backoff) = (Watch::default(), fresh());
        loop {
            let started = Instant::now();
            match async { watch.next(&*self.reconciler.cluster().await?, &seen).await }.await {
                Ok(()) => {
                    backoff = fresh();
                    sleep_until(started + WATCH_GAP).await;
                }
                Err(failure) => {
                    tracing::warn!(path = T::PATH, "cannot watch, and will try again: {failure}");
                    sleep(backoff.pause()).await;
                }
            }
        }
    }

    fn saw_node(&self, seen: Seen<Node>) {
        let (is_wanted, node) = match seen {
            Seen::Present(node) => (may_need_work(self.controllers, &node), node),
            Seen::Gone(node) => (false, node),
        };
        match node.metadata.name.try_into().map(Subject::Node) {
            Ok(subject) if is_wanted => self.want(subject),
            Ok(subject) => self.backlog.lock().settle(&subject),
            Err(problem) => tracing::warn!("{problem}"),
        }
    }

    fn saw_csr(&self, seen: &Seen<Csr>) {
        if matches!(seen, Seen::Present(csr) if csr.is_pending()) {
            self.want(Subject::Csrs);
        }
    }

    fn want(&self, subject: Subject) {
        self.backlog.lock().want(subject, Instant::now());
        self.news.notify_one();
    }

    async fn deliver(&self, to: &Destination, subject: Subject) {
        let result = to.deliver(self.reconciler, &subject).await;
        match &result {
            Ok(()) => tracing::info!(%subject, "delivered"),
            Err(cause) => {
                tracing::warn!(%subject, "not delivered, and will be tried again: {cause}")
            }
        }
        self.backlog.lock().finish(&subject, result.is_ok(), Instant::now());
    }
}
