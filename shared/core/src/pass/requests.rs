//! What happens to a Node's certificate requests, and how a request finds its Node.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use reconciler_cluster::Decision;
use reconciler_model::{Csr, Failure, Kind, ObjectResult, Outcome, Report, Retry, Step};
use tokio::time::Instant;

use super::Pass;
use super::worker::{NodeRead, arrival_deadline, when_stored};
use crate::Context;
use crate::controllers::csr_approval;
use crate::queue::WorkQueue;
use crate::work::{Key, PassResult, Receipt, Stuck, Work};

/// A kubelet that gets no answer asks again every 15 minutes, and waits only for its newest request.
/// So only this many of a Node's requests get an Event in one pass.
const MAX_EVENTS: usize = 5;
/// For how long a hint that names no request skips one that is stuck.
const FIRST_SKIP: Duration = Duration::from_secs(10);
const LONGEST_SKIP: Duration = Duration::from_mins(5);

/// What the attempts of one pass have done about a Node's requests.
pub(super) struct RequestsProgress<'a> {
    requester: &'a str,
    work: &'a Work,
    must_list: bool,
    list_failure: Option<Failure>,
    requests: Vec<Request>,
}

struct Request {
    csr: Arc<Csr>,
    /// `None` before the first attempt. `Ok(None)` if somebody else has decided or deleted it.
    result: Option<Result<Option<ObjectResult>, Failure>>,
}

impl<'a> RequestsProgress<'a> {
    pub(super) fn new(requester: &'a str, work: &'a Work) -> Self {
        let requests = work.requests.values().map(Request::new).collect();
        Self { requester, work, must_list: work.lists_requests, list_failure: None, requests }
    }

    pub(super) async fn find(&mut self, pass: &Pass<'_>) {
        if !self.must_list {
            return;
        }
        // A slow list of requests must not keep other Nodes from being released.
        match pass.park(pass.pending_csrs()).await {
            Ok(pending) => {
                let is_new = |csr: &&Arc<Csr>| {
                    csr.requester() == Some(self.requester)
                        && !self.work.requests.contains_key(&csr.metadata.name)
                };
                self.requests.extend(pending.iter().filter(is_new).map(Request::new));
                self.must_list = false;
                self.list_failure = None;
            }
            Err(failure) => self.list_failure = Some(failure),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.requests.iter().any(Request::is_open)
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.requests.iter().filter_map(Request::failure).chain(&self.list_failure)
    }

    pub(super) async fn attempt(&mut self, pass: &Pass<'_>, node: &NodeRead) {
        let work = self.work;
        let open = self.requests.iter_mut().filter(|request| request.is_open());
        let attempts = Vec::from_iter(open.map(|request| async move {
            request.result = Some(request.attempt(pass, node, work).await);
        }));
        join_all(attempts).await;
    }

    /// Records the Events, and gives the results, newest first.
    pub(super) async fn finish(mut self, pass: &Pass<'_>, is_late: bool) -> Report {
        for Request { csr, result } in &self.requests {
            if let Some(Ok(Some(result))) = result {
                pass.announce_result(&**csr, result).await;
            }
        }
        if is_late {
            let remaining = self.failures().count();
            let results = self.requests.into_iter().filter_map(|request| request.result?.ok()?);
            return Report { results: results.collect(), remaining };
        }
        // Creation times are whole seconds, so break ties by `resourceVersion`. A pending request
        // still has the version that it was created with.
        self.requests.sort_by_key(|Request { csr, .. }| {
            Reverse((csr.metadata.creation_timestamp, csr.metadata.version()))
        });
        // A request that is known to be stuck has its Event, which the sweep keeps from expiring.
        let stuck = &pass.context.caches.stuck_requests;
        let news = self.requests.iter().filter(|request| pass.is_sweep || !stuck.has(&request.csr));
        let events =
            news.filter_map(|request| Some(pass.warn_of(&*request.csr, request.failure()?)));
        join_all(Vec::from_iter(events.take(MAX_EVENTS))).await;

        let results = self.requests.into_iter().filter_map(|Request { csr, result }| {
            let result =
                result?.unwrap_or_else(|failure| Some(given_up(&csr.metadata.name, failure)))?;
            if is_stuck(&result) {
                stuck.note(&csr);
            }
            Some(result)
        });
        let list =
            self.list_failure.map(|failure| ObjectResult::failed(Kind::CsrList, "", failure));
        Report { results: results.chain(list).collect(), remaining: 0 }
    }
}

impl Request {
    fn new(csr: &Arc<Csr>) -> Self {
        Self { csr: csr.clone(), result: None }
    }

    fn is_open(&self) -> bool {
        !matches!(self.result, Some(Ok(_)))
    }

    fn failure(&self) -> Option<&Failure> {
        self.result.as_ref()?.as_ref().err()
    }

    async fn attempt(
        &mut self,
        pass: &Pass<'_>,
        node: &NodeRead,
        work: &Work,
    ) -> Result<Option<ObjectResult>, Failure> {
        let name = self.csr.metadata.name.clone();
        let result = |outcome, reason| ObjectResult::new(Kind::Csr, &name, outcome).because(reason);
        // A decision is conditional on the version that was checked, so a stale request is safe.
        if self
            .failure()
            .is_some_and(|last| matches!(last.step, Step::WriteDecision | Step::ReadRequest))
        {
            let current = pass.reader(Step::ReadRequest).await?.csr(&name).await?;
            match current.filter(|csr| csr.is_pending() && csr.requester() == self.csr.requester())
            {
                Some(csr) => self.csr = Arc::new(csr),
                None if work.retry_until.is_some() => return Ok(None),
                None => {
                    return Ok(Some(result(Outcome::Skipped, "it is no longer pending".into())));
                }
            }
        }
        let node = node.as_ref().map_err(Failure::clone)?.as_deref();
        let selector = work.selector.as_deref();
        let (decision, reason) = csr_approval::decide(pass, &self.csr, node, selector).await?;
        if let Some(decision) = decision.filter(|_| !pass.context.dry_run) {
            pass.writer(Step::WriteDecision).await?.decide(&self.csr, decision, &reason).await?;
        }
        let outcome = match decision {
            Some(Decision::Approved) => Outcome::Approved,
            Some(Decision::Denied) => Outcome::Denied,
            None => Outcome::Skipped,
        };
        Ok(Some(result(outcome, reason)))
    }
}

/// A request counts as failed only if loading or the write failed, or if Kubernetes refuses a read
/// permanently. Otherwise it is pending.
fn given_up(name: &str, failure: Failure) -> ObjectResult {
    let is_ours = match failure.step {
        Step::WriteDecision | Step::Load => true,
        Step::ReadRequest | Step::ReadNode => !failure.is_retryable(),
        _ => false,
    };
    let outcome = if is_ours { Outcome::Failed } else { Outcome::Pending };
    ObjectResult { outcome, ..ObjectResult::failed(Kind::Csr, name, failure) }
}

/// Whether a request stays pending because of its own node, and not because of our failure.
pub(crate) fn is_stuck(result: &ObjectResult) -> bool {
    result.error.as_ref().filter(|_| result.kind == Kind::Csr).is_some_and(|failure| {
        matches!(failure.step, Step::ReadMachine | Step::CheckIdentity | Step::Verify)
            && failure.retry != Retry::ReloadCredentials
    })
}

/// Reads the requests that `key` stands for, and adds each to the work for its Node.
pub(super) async fn hand_to_nodes(
    pass: &mut Pass<'_>,
    queue: &WorkQueue<Context>,
    key: &Key,
    work: &Work,
) -> PassResult {
    let arrives_by = arrival_deadline(pass);
    let found = loop {
        let found = match key {
            Key::Request(name) => {
                let read = || async { pass.reader(Step::ReadRequest).await?.csr(name).await };
                let csr = when_stored(pass, work, arrives_by, read).await;
                csr.map(|csr| Vec::from_iter(csr.filter(Csr::is_pending).map(Arc::new)))
            }
            _ => pass.pending_csrs().await.map(|all| pass.context.caches.stuck_requests.due(&all)),
        };
        match (found, key) {
            (Ok(found), _) => break found,
            (Err(failure), _) if pass.may_retry(&failure).await => {}
            (Err(failure), Key::Request(name)) => {
                return Report::from(given_up(name, failure)).into();
            }
            (Err(failure), _) => {
                return Report::from(ObjectResult::failed(Kind::CsrList, "", failure)).into();
            }
        }
    };
    let wants_stuck =
        if let Key::Request(name) = key { Stuck::Named(name.clone()) } else { Stuck::None };
    let base = Work { lists_requests: false, ..work.clone() };
    let hand_on = |csr: Arc<Csr>| {
        let ticket = queue.add(Key::of_requester(&csr), base.for_request(csr));
        Receipt { ticket, wants_node: false, wants_stuck: wants_stuck.clone() }
    };
    PassResult { report: Report::default(), handed_on: found.into_iter().map(hand_on).collect() }
}

/// When each stuck request was first and last tried, by uid.
#[derive(Default)]
pub(crate) struct StuckRequests(Mutex<HashMap<String, [Instant; 2]>>);

impl StuckRequests {
    fn has(&self, csr: &Csr) -> bool {
        self.0.lock().contains_key(&csr.metadata.uid)
    }

    fn note(&self, csr: &Csr) {
        let mut stuck = self.0.lock();
        if stuck.len() == stuck.capacity() {
            stuck.retain(|_, [_, last]| last.elapsed() < 2 * LONGEST_SKIP);
        }
        let now = Instant::now();
        stuck.entry(csr.metadata.uid.clone()).or_insert([now; 2])[1] = now;
    }

    /// Those of `pending` that are new, or have been skipped for as long as they had been stuck.
    fn due(&self, pending: &[Arc<Csr>]) -> Vec<Arc<Csr>> {
        let stuck = self.0.lock();
        let has_waited = |[first, last]: &[Instant; 2]| {
            last.elapsed() >= (*last - *first).clamp(FIRST_SKIP, LONGEST_SKIP)
        };
        let is_due = |csr: &&Arc<Csr>| stuck.get(&csr.metadata.uid).is_none_or(has_waited);
        pending.iter().filter(is_due).cloned().collect()
    }
}
