//! One pass over a key: its clients, its deadline, its limits and its quick retries.

mod events;
mod machine;
mod node;
mod requests;
mod worker;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use reconciler_cluster::Api;
use reconciler_config::Config;
use reconciler_model::{Csr, Failure, Node, Retry, Step};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout_at};

pub(crate) use self::events::warn_waiting_nodes;
use self::machine::MachineRead;
pub use self::node::no_such_node;
pub(crate) use self::requests::{StuckRequests, is_stuck};
use crate::queue::{Priority, Retries, Slot};
use crate::shared_read::SharedRead;
use crate::work::Work;
use crate::{Clients, Context, CsrVerify, Settings};

/// The most time that is reserved before the deadline, to record an Event about a timeout.
const MAX_RESERVE: Duration = Duration::from_secs(1);

pub struct Pass<'a> {
    pub context: &'a Context,
    /// The config and the credentials, as they were when this attempt began.
    pub clients: Clients,
    /// When reads and writes must end.
    pub deadline: Instant,
    /// When the caller stops waiting.
    report_by: Instant,
    /// A shared read from before this time is too old to use.
    pub(crate) since: Instant,
    /// Why this attempt is a retry, if it is one.
    pub(crate) retry: Option<Retry>,
    pub(crate) is_sweep: bool,
    /// Whether the one read of the machine must serve certificate requests too.
    verifies_requests: bool,
    machine: tokio::sync::Mutex<Option<MachineRead>>,
    slot: Option<&'a Slot<'a>>,
    retries: Retries,
    has_refreshed_credentials: bool,
    /// How long the pass has waited behind others, in the queue and for permits.
    waited: Mutex<Duration>,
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

impl<'a> Pass<'a> {
    /// A pass outside the queue, for a command that only looks.
    pub fn new(context: &'a Context, clients: Clients, deadline: Instant) -> Self {
        Self::for_work(context, clients, &Work::until(deadline))
    }

    fn for_work(context: &'a Context, clients: Clients, work: &Work) -> Self {
        let deadline = working_deadline(work);
        Self {
            context,
            clients,
            deadline,
            report_by: work.deadline,
            since: work.asked_at,
            retry: None,
            is_sweep: work.priority == Priority::Sweep,
            verifies_requests: (work.lists_requests || !work.requests.is_empty())
                && context.settings.csr_verify == CsrVerify::Talos,
            machine: None.into(),
            slot: None,
            retries: Retries::new(deadline),
            has_refreshed_credentials: false,
            waited: work.asked_at.elapsed().into(),
        }
    }

    /// Loads the config and the credentials, with retries.
    async fn begin(context: &'a Context, work: &Work) -> Result<Self, Failure> {
        let deadline = working_deadline(work);
        let mut retries = Retries::new(deadline);
        loop {
            let failure = match load(context, deadline).await {
                Ok(clients) => return Ok(Self::for_work(context, clients, work)),
                Err(failure) => failure,
            };
            context.inputs.invalidate();
            sleep(retries.after(&failure).ok_or(failure)?).await;
        }
    }

    /// Waits until the next attempt is due, or says that there is to be none.
    async fn may_retry(&mut self, failure: &Failure) -> bool {
        if failure.retry == Retry::ReloadCredentials {
            self.context.inputs.invalidate();
        }
        match self.retries.after(failure) {
            Some(pause) if failure.retry == Retry::Conflict => sleep(pause).await,
            Some(pause) => {
                tracing::debug!(?pause, "trying again: {failure}");
                self.park(sleep(pause)).await;
            }
            None if may_be_auth_error(failure) && self.has_new_credentials().await => {}
            None => return false,
        }
        if let Ok(clients) = load(self.context, self.deadline).await {
            self.clients = clients;
        }
        // A conflict is about the object, so what Talos said still holds.
        if failure.retry != Retry::Conflict {
            self.since = Instant::now();
            *self.machine.get_mut() = None;
        }
        self.retry = Some(failure.retry);
        true
    }

    /// Fetches the credentials again, once a pass: they may have moved to another account or role.
    async fn has_new_credentials(&mut self) -> bool {
        if std::mem::replace(&mut self.has_refreshed_credentials, true) {
            return false;
        }
        let fresh = async {
            self.context.inputs.refresh(self.settings().needs_talos()).await;
            self.context.clients().await
        };
        let fresh = timeout_at(self.deadline, fresh).await;
        fresh.is_ok_and(|fresh| fresh.is_ok_and(|fresh| !fresh.has_credentials_of(&self.clients)))
    }

    /// Whether time ran out after much of it was spent behind other objects.
    fn timed_out_in_queue(&self, work: &Work) -> bool {
        let time = work.deadline.saturating_duration_since(work.asked_at);
        Instant::now() >= self.deadline && *self.waited.lock() > time / 4
    }

    pub fn config(&self) -> &Config {
        &self.clients.config
    }

    pub fn settings(&self) -> &'a Settings {
        &self.context.settings
    }

    /// The API for lists, which are shared and need no permit.
    pub fn lister(&self) -> Api<'_> {
        self.clients.cluster.api(self.deadline)
    }

    pub(crate) async fn reader(&self, step: Step) -> Result<Permitted<'_>, Failure> {
        self.permitted(&self.context.limits.reads, step, self.deadline).await
    }

    pub(crate) async fn writer(&self, step: Step) -> Result<Permitted<'_>, Failure> {
        self.writer_until(step, self.deadline).await
    }

    /// Every write of a pass goes through here.
    async fn writer_until(&self, step: Step, until: Instant) -> Result<Permitted<'_>, Failure> {
        self.settings().write_ban.clone().map_or(Ok(()), Err)?;
        self.permitted(&self.context.limits.writes, step, until).await
    }

    async fn permitted<'p>(
        &'p self,
        limit: &'p Semaphore,
        step: Step,
        until: Instant,
    ) -> Result<Permitted<'p>, Failure> {
        // The semaphores are never closed.
        let permit = self.wait_for_turn(step, until, limit.acquire()).await?.ok();
        Ok(Permitted { api: self.clients.cluster.api(until), _permit: permit })
    }

    /// Waits for a permit or a lock, or fails at `until`.
    pub(crate) async fn wait_for_turn<T>(
        &self,
        step: Step,
        until: Instant,
        turn: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let started = Instant::now();
        let turn = timeout_at(until, turn).await;
        *self.waited.lock() += started.elapsed();
        turn.map_err(|_| out_of_time(step))
    }

    /// Lets the queue begin another pass meanwhile. Use it for a wait that loads no API server.
    pub(crate) async fn park<T>(&self, wait: impl Future<Output = T>) -> T {
        let _parked = self.slot.map(Slot::park);
        wait.await
    }

    /// The Node `name`, if it exists.
    pub async fn node(&self, name: &str) -> Result<Option<Node>, Failure> {
        self.clients.connect_during(self.reader(Step::ReadNode).await?.node(name)).await
    }

    pub(crate) async fn pending_csrs(&self) -> Result<Arc<[Arc<Csr>]>, Failure> {
        let list =
            async { Ok(self.lister().pending_csrs().await?.into_iter().map(Arc::new).collect()) };
        self.shared_list(&self.context.caches.pending_csrs, list).await
    }

    pub(crate) async fn shared_list<T: Clone>(
        &self,
        shared: &SharedRead<T>,
        list: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let result = shared.get(self.since, self.deadline, list).await;
        result.unwrap_or_else(|| Err(out_of_time(Step::List)))
    }
}

/// Runs `attempt` until it succeeds or the retries are used up.
pub(crate) async fn retrying<'a, T>(
    context: &'a Context,
    work: &Work,
    attempt: impl for<'p> Fn(&'p Pass<'a>) -> BoxFuture<'p, Result<T, Failure>>,
) -> Result<T, Failure> {
    let mut pass = Pass::begin(context, work).await?;
    loop {
        let result = attempt(&pass).await;
        match result {
            Err(failure) if pass.may_retry(&failure).await => {}
            result => return result,
        }
    }
}

pub(crate) fn working_deadline(work: &Work) -> Instant {
    let time = work.deadline.saturating_duration_since(work.asked_at);
    work.deadline - MAX_RESERVE.min(time / 10)
}

async fn load(context: &Context, deadline: Instant) -> Result<Clients, Failure> {
    timeout_at(deadline, context.clients()).await.unwrap_or_else(|_| {
        let cause = "the config and the credentials did not arrive in time";
        Err(Failure::transient(Step::Load, cause, "check that their store can be reached"))
    })
}

/// Whether a server may have refused our credentials. The other steps call no server.
fn may_be_auth_error(failure: &Failure) -> bool {
    use Step::{CheckIdentity, Load, Plan, Transform, Verify};
    failure.retry == Retry::Never
        && !matches!(failure.step, Load | CheckIdentity | Transform | Plan | Verify)
}

fn out_of_time(step: Step) -> Failure {
    Failure::transient(step, "time ran out while it waited behind other objects", "try again")
}
