//! One attempt at an object. It gives access to Kubernetes and Talos, within the limits and the
//! deadline.

mod events;
mod talos;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reconciler_cluster::Api;
use reconciler_config::Config;
use reconciler_model::{Csr, Failure, FactSet, Node, Retry, Step};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

pub(crate) use self::talos::CLUSTER_RANGES;
use crate::context::Context;
use crate::inputs::Clients;
use crate::item::Item;
use crate::options::Options;

/// The most time that is reserved before the deadline, to record an Event about a timeout.
const MAX_RESERVE: Duration = Duration::from_secs(1);

/// What the attempts at one key share.
pub(crate) struct Pass<'a> {
    pub(crate) context: &'a Context,
    pub(crate) item: &'a Item,
    pub(crate) dry_run: bool,
    /// When reads and writes must end.
    pub(crate) deadline: Instant,
    /// When the pass began, plus the time that it has waited for the limits.
    began: Mutex<Instant>,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(context: &'a Context, item: &'a Item, dry_run: bool) -> Self {
        let time = item.deadline.saturating_duration_since(item.asked_at);
        let deadline = item.deadline - MAX_RESERVE.min(time / 10);
        Self { context, item, dry_run, deadline, began: Instant::now().into() }
    }

    /// Whether the object ran out of time after spending much of it waiting behind others.
    pub(crate) fn was_crowded_out(&self) -> bool {
        let time = self.item.deadline.saturating_duration_since(self.item.asked_at);
        Instant::now() >= self.deadline && *self.began.lock() > self.item.asked_at + time / 4
    }

    /// Waits for a permit, or fails at `until`.
    async fn wait<T>(
        &self,
        step: Step,
        until: Instant,
        permit: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let started = Instant::now();
        let permit = timeout_at(until, permit).await;
        *self.began.lock() += started.elapsed();
        permit.map_err(|_| out_of_time(step))
    }
}

pub(crate) struct Attempt<'a> {
    pub(crate) pass: &'a Pass<'a>,
    pub(crate) clients: Clients,
    /// A shared read from before this time is too old to use.
    pub(crate) since: Instant,
    /// Why this is a retry, if it is one.
    pub(crate) retry: Option<Retry>,
    /// The facts to read besides those that are asked for, so that one read serves all controllers.
    pub(crate) extra_needs: FactSet,
}

/// The Kubernetes API, and the permit to use it.
pub(crate) struct Permitted<'a> {
    api: Api<'a>,
    _permit: Option<SemaphorePermit<'a>>,
}

impl<'a> Deref for Permitted<'a> {
    type Target = Api<'a>;

    fn deref(&self) -> &Api<'a> {
        &self.api
    }
}

impl Attempt<'_> {
    pub(crate) fn config(&self) -> &Config {
        &self.clients.config
    }

    pub(crate) fn options(&self) -> &Options {
        &self.pass.context.options
    }

    /// The API for lists, which need no permit.
    pub(crate) fn lister(&self) -> Api<'_> {
        self.clients.cluster.api(self.pass.deadline)
    }

    pub(crate) async fn reader(&self, step: Step) -> Result<Permitted<'_>, Failure> {
        self.permitted(&self.pass.context.limits.reads, step, self.pass.deadline).await
    }

    pub(crate) async fn writer(&self, step: Step) -> Result<Permitted<'_>, Failure> {
        self.pass.context.lookup.write_ban.clone().map_or(Ok(()), Err)?;
        self.permitted(&self.pass.context.limits.writes, step, self.pass.deadline).await
    }

    async fn permitted<'a>(
        &'a self,
        limit: &'a Semaphore,
        step: Step,
        until: Instant,
    ) -> Result<Permitted<'a>, Failure> {
        // The semaphores are never closed.
        let permit = self.pass.wait(step, until, limit.acquire()).await?.ok();
        Ok(Permitted { api: self.clients.cluster.api(until), _permit: permit })
    }

    /// The Node `name`, if it exists.
    pub(crate) async fn node(&self, name: &str) -> Result<Option<Node>, Failure> {
        self.clients.connect_during(self.reader(Step::ReadNode).await?.node(name)).await
    }

    pub(crate) async fn pending_csrs(&self) -> Result<Arc<[Csr]>, Failure> {
        let list = async { Ok(self.lister().pending_csrs().await?.into()) };
        let shared = self.pass.context.pending_csrs.get(self.window(), |_| true, list);
        shared.await.unwrap_or_else(|| Err(out_of_time(Step::List)))
    }

    fn window(&self) -> (Instant, Instant) {
        (self.since, self.pass.deadline)
    }
}

pub(crate) fn out_of_time(step: Step) -> Failure {
    Failure::transient(step, "time ran out while it waited behind other objects", "try again")
}
