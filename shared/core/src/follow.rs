//! From hints to runs. Some hints need a look at the cluster before they are worth a run.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use reconciler_cluster::{Api, Cluster};
use reconciler_model::{Arrival, Controller, Failure, Hints, NodeName, Report, Retry, Selector};
use reconciler_plan::may_need_work;
use tokio::time::{Instant, sleep, timeout_at};

use crate::retry::Backoff;
use crate::{Csrs, Reconciler, Request, Target};

/// An object is stored when the slowest admission webhook has answered: by default within 10 s.
const ARRIVAL_TIME: Duration = Duration::from_secs(12);

impl Reconciler {
    /// Does whatever `hints` turn out to ask for.
    pub async fn follow(&self, hints: &Hints, deadline: Instant) -> Report {
        let run = |target| async move { self.run(&Request::new(target, deadline), &()).await };
        let sweep =
            OptionFuture::from(hints.sweep.then(|| run(Target::Sweep(Selector::default()))));
        let hinted = async { run(self.target(hints, deadline).await).await };
        let (swept, hinted) = tokio::join!(sweep, hinted);
        hinted.and(swept.unwrap_or_default())
    }

    /// The cluster alone, for a caller that has no credentials for Talos.
    pub async fn cluster(&self) -> Result<Arc<Cluster>, Failure> {
        self.inputs.cluster().await
    }

    async fn target(&self, hints: &Hints, deadline: Instant) -> Target {
        let now = Instant::now();
        // The other half of the time is for the work.
        let until = now + ARRIVAL_TIME.min(deadline.saturating_duration_since(now) / 2);
        let changed = hints.changed.difference(&hints.nodes);
        let (changed, _) = tokio::join!(
            join_all(changed.map(|name| self.unless_settled(name, until))),
            join_all(hints.arrivals.iter().map(|arrival| self.wait_for(arrival, until))),
        );
        let (mut nodes, mut csrs) = (hints.nodes.clone(), BTreeSet::new());
        nodes.extend(changed.into_iter().flatten().cloned());
        // Also those that never came: a restarted kubelet's create is refused, but its Node is there.
        for arrival in &hints.arrivals {
            match arrival {
                Arrival::Node { name, .. } => nodes.insert(name.clone()),
                Arrival::Csr { name, .. } => csrs.insert(name.clone()),
            };
        }
        Target::Hinted { nodes, csrs: if hints.csrs { Csrs::All } else { Csrs::Named(csrs) } }
    }

    /// `name`, unless its Node shows that there is no work. Talos is not asked.
    async fn unless_settled<'a>(&self, name: &'a NodeName, until: Instant) -> Option<&'a NodeName> {
        match self.look(until, async |api| api.node(name.as_str()).await).await {
            Some(node) => may_need_work(&self.options.controllers, &node?).then_some(name),
            // The run will try harder, and report what is wrong.
            None => Some(name),
        }
    }

    async fn wait_for(&self, arrival: &Arrival, until: Instant) {
        let is_there = async |api: Api<'_>| {
            let (found, uid) = match arrival {
                Arrival::Node { name, uid } => {
                    (api.node(name.as_str()).await?.map(|it| it.metadata), uid)
                }
                Arrival::Csr { name, uid } => {
                    (api.csr(name.as_str()).await?.map(|it| it.metadata), uid)
                }
            };
            Ok(found.is_some_and(|found| found.uid == *uid))
        };
        let is_ours = matches!(arrival, Arrival::Node { .. })
            || self.options.controllers.has(Controller::CsrApproval);
        let mut backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
        while is_ours && self.look(until, is_there).await != Some(true) {
            let pause = backoff.pause();
            if Instant::now() + pause >= until {
                return;
            }
            sleep(pause).await;
        }
    }

    /// One read, within the bound on concurrent work. `None` if it failed.
    async fn look<T>(
        &self,
        until: Instant,
        read: impl AsyncFnOnce(Api<'_>) -> Result<T, Failure>,
    ) -> Option<T> {
        let look = async {
            let _slot = self.slots.take().await;
            read(self.cluster().await?.until(until)).await
        };
        let result = timeout_at(until, look).await.ok()?;
        if result.as_ref().is_err_and(|failure| failure.retry == Retry::Afresh) {
            self.inputs.doubt();
        }
        result.ok()
    }
}
