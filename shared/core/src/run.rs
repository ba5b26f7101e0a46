//! One run: find the objects, hand them out as jobs, and report by the deadline.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use reconciler_model::{
    Controller, Csr, Failure, Kind, Network, NodeName, Report, Selector, Step, Verdict,
};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};

use crate::csr::CsrJob;
use crate::inputs::Current;
use crate::ipam::Surveys;
use crate::node::NodeJob;
use crate::{Csrs, Options, Progress, Reconciler, Request, Target};

/// The most that is kept back from the deadline, for the Events of objects that ran out of time.
const RESERVE: Duration = Duration::from_secs(1);

/// What all objects of one run share.
pub(crate) struct Run<'a> {
    pub(crate) reconciler: &'a Reconciler,
    pub(crate) options: &'a Options,
    pub(crate) request: &'a Request,
    pub(crate) progress: &'a dyn Progress,
    /// When reads and writes must end.
    pub(crate) deadline: Instant,
    /// An object that starts after this and runs out of time never had a fair chance.
    pub(crate) late: Instant,
    pub(crate) surveys: Surveys,
    pub(crate) deletions: AtomicU32,
    network: OnceCell<Network>,
}

impl Reconciler {
    /// Does what `request` asks. A failure is part of the report, and stops no other object.
    pub async fn run(&self, request: &Request, progress: &dyn Progress) -> Report {
        let started = Instant::now();
        let time = request.deadline.saturating_duration_since(started);
        let run = Run {
            reconciler: self,
            options: &self.options,
            request,
            progress,
            deadline: request.deadline - RESERVE.min(time / 10),
            late: started + time / 4,
            surveys: Surveys::default(),
            deletions: AtomicU32::new(0),
            network: OnceCell::new(),
        };
        let mut report = match &request.target {
            Target::Hinted { nodes, csrs } => Box::pin(run.some(nodes, csrs)).await,
            Target::Named(nodes) => Box::pin(run.some(nodes, &Csrs::NONE)).await,
            Target::Sweep(selector) => Box::pin(run.sweep(selector)).await,
        };
        report.results.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        if report.remaining > 0 {
            tracing::warn!(remaining = report.remaining, "time ran out");
        }
        report
    }

    /// Whether a sweep is running. Another would wait for it.
    pub fn is_sweeping(&self) -> bool {
        self.sweeps.try_lock().is_err()
    }
}

impl Run<'_> {
    /// Does the Nodes `names` and their certificate requests, and `others` too.
    async fn some(&self, names: &BTreeSet<NodeName>, others: &Csrs) -> Report {
        let csrs = async {
            let is_named = |csr: &Csr| {
                csr.requester().and_then(|it| it.parse().ok()).is_some_and(|it| names.contains(&it))
            };
            if names.is_empty() && others.is_empty() {
                return Report::default();
            }
            self.csrs(|csr| others.contains(&csr.metadata.name) || is_named(csr)).await
        };
        let (nodes, csrs) = tokio::join!(self.named_nodes(names), csrs);
        nodes.and(csrs)
    }

    async fn sweep(&self, selector: &Selector) -> Report {
        let Ok(mut turns) = timeout_at(self.deadline, self.reconciler.sweeps.lock()).await else {
            let busy =
                Failure::passing(Step::List, "another sweep is still running", "try again later");
            return self.unlisted(Kind::NodeList, busy);
        };
        let list = |inputs: Current| async move {
            Ok((
                inputs.connect_during(inputs.cluster.until(self.deadline).nodes(selector)).await?,
                inputs,
            ))
        };
        let nodes = async {
            if !self.options.controllers.work_on_nodes() {
                return Report::default();
            }
            let (mut nodes, inputs) = match self.retrying(list).await {
                Ok(listed) => listed,
                Err(failure) => return self.unlisted(Kind::NodeList, failure),
            };
            turns.order(&mut nodes);
            let report = self.each(&inputs, nodes.into_iter().map(NodeJob::listed)).await;
            turns.served(&report);
            report.and(self.spent_claims().await)
        };
        let (nodes, csrs) = tokio::join!(nodes, self.csrs(|_| true));
        nodes.and(csrs)
    }

    async fn named_nodes(&self, names: &BTreeSet<NodeName>) -> Report {
        // A Node that somebody named gets a result even if only its certificate requests are ours.
        let is_wanted = self.options.controllers.work_on_nodes()
            || matches!(self.request.target, Target::Named(_));
        if names.is_empty() || !is_wanted {
            return Report::default();
        }
        match self.retrying(|inputs| async { Ok(inputs) }).await {
            Ok(inputs) => self.each(&inputs, names.clone().into_iter().map(NodeJob::named)).await,
            Err(failure) => {
                let fail = |name: &NodeName| {
                    self.noted(Verdict::failed(Kind::Node, name.as_str(), failure.clone()))
                };
                Report { results: names.iter().map(fail).collect(), remaining: 0 }
            }
        }
    }

    /// Does the pending certificate requests that are `wanted`.
    async fn csrs(&self, wanted: impl Fn(&Csr) -> bool) -> Report {
        if !self.options.controllers.has(Controller::CsrApproval) {
            return Report::default();
        }
        let list = |inputs: Current| async move {
            Ok((inputs.cluster.until(self.deadline).pending_csrs().await?, inputs))
        };
        match self.retrying(list).await {
            Ok((mut csrs, inputs)) => {
                csrs.retain(wanted);
                // Requests that stay pending must not always be the ones that use up the time.
                fastrand::shuffle(&mut csrs);
                self.each(&inputs, csrs.into_iter().map(CsrJob::listed)).await
            }
            Err(failure) => self.unlisted(Kind::CsrList, failure),
        }
    }

    /// Frees the claims that crashes, races and deleted Nodes have left, if there is time.
    async fn spent_claims(&self) -> Report {
        if !self.options.controllers.has(Controller::Ipam) || self.request.dry_run {
            return Report::default();
        }
        let now = Some(Instant::now());
        match self
            .retrying(|inputs| async move { self.with_ledger(&inputs, now, |_| ()).await })
            .await
        {
            Err(failure) if Instant::now() < self.deadline => {
                self.unlisted(Kind::LeaseList, failure)
            }
            _ => Report::default(),
        }
    }

    fn unlisted(&self, kind: Kind, failure: Failure) -> Report {
        Report { results: vec![self.noted(Verdict::failed(kind, "", failure))], remaining: 0 }
    }

    /// What the control plane says of the cluster's network. It is asked once a run.
    pub(crate) async fn network(&self, inputs: &Current) -> Result<Network, Failure> {
        let read = || async {
            let network = inputs.talos()?.network(self.deadline).await;
            network.map_err(|error| error.reading("the cluster's pod and service ranges"))
        };
        self.network.get_or_try_init(read).await.cloned()
    }
}
