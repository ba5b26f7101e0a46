//! A run that somebody asked for: find its keys, add them to the queue, and report by the deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use reconciler_model::{Csr, Failure, Kind, Node, NodeName, Report, Selector, Step};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::attempt::Attempt;
use crate::engine::{Engine, report_of, retrying};
use crate::item::{Item, Key};
use crate::queue::{WorkQueue, Worker};
use crate::request::{Csrs, Progress, Request, Target};
use crate::sweep_order::SweepOrder;
use crate::warning::Warning;

/// A run uses at most half of the queue, so that hints still have room when its machines hang.
const MAX_UNFINISHED: usize = Engine::MAX_ACTIVE / 2;

pub(crate) struct Run<'a> {
    queue: &'a WorkQueue<Engine>,
    engine: &'a Engine,
    progress: &'a dyn Progress,
    /// What the items of all its keys have in common.
    item: Item,
}

impl<'a> Run<'a> {
    pub(crate) fn new(
        queue: &'a WorkQueue<Engine>,
        request: &Request,
        progress: &'a dyn Progress,
    ) -> Self {
        let mut item = Item { prune: request.prune, ..Item::until(request.deadline) };
        match &request.target {
            Target::Named(_) => item.must_exist = true,
            Target::Sweep(selector) => item.selector = Some(Arc::new(selector.clone())),
            Target::Hinted { .. } => {}
        }
        Self { queue, engine: queue.worker(), progress, item }
    }

    /// Reconciles the Nodes in `names`, their certificate requests, and the requests in `others`.
    pub(crate) async fn some(&self, names: &BTreeSet<NodeName>, others: &Csrs) -> Report {
        // A Node that somebody named gets a result even if only its certificate requests are ours.
        let does_nodes = self.item.must_exist || !self.engine.controllers.nodes.is_empty();
        let nodes = names.iter().filter(|_| does_nodes);
        let nodes = nodes.map(|name| (Key::Node(name.to_string()), self.item.clone())).collect();
        let is_wanted = |csr: &&Csr| {
            let requester = csr.requester().and_then(|name| name.parse().ok());
            others.contains(&csr.metadata.name) || requester.is_some_and(|it| names.contains(&it))
        };
        let csrs = async {
            if names.is_empty() && others.is_empty() {
                return Report::default();
            }
            let (csrs, unlisted) = self.pending_csrs().await;
            let keys = csrs.iter().filter(is_wanted).map(|csr| self.csr(csr)).collect();
            unlisted.and(self.each(keys).await)
        };
        let (nodes, csrs) = tokio::join!(self.each(nodes), csrs);
        nodes.and(csrs)
    }

    /// Reconciles every Node that `selector` selects, and every pending certificate request.
    pub(crate) async fn sweep(
        &self,
        selector: &Selector,
        order: &tokio::sync::Mutex<SweepOrder>,
    ) -> Report {
        let Ok(mut order) = timeout_at(self.item.deadline, order.lock()).await else {
            let cause = "another sweep is still running";
            return self
                .engine
                .unlisted(Kind::NodeList, Failure::transient(Step::List, cause, "try again later"));
        };
        let (((mut nodes, conflicts), unlisted_nodes), (csrs, unlisted_csrs)) =
            tokio::join!(self.nodes(selector), self.pending_csrs());
        let requesters = csrs.iter().filter_map(Csr::requester).collect();
        order.sort(&mut nodes, &requesters);
        let report = self.each(self.in_order(nodes, &csrs, conflicts)).await;
        order.served(&report);
        let report =
            if unlisted_nodes.is_success() { report.and(self.clean_up().await) } else { report };
        report.and(unlisted_nodes).and(unlisted_csrs)
    }

    /// Orders the keys so that a Node's certificate requests follow it, and share its read of the
    /// machine.
    fn in_order(
        &self,
        nodes: Vec<Node>,
        csrs: &[Csr],
        conflicts: Vec<Warning>,
    ) -> Vec<(Key, Item)> {
        let mut by_requester = BTreeMap::<_, Vec<_>>::new();
        for csr in csrs {
            by_requester
                .entry(csr.requester().unwrap_or_default())
                .or_default()
                .push(self.csr(csr));
        }
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for conflict in conflicts.into_iter().map(Arc::new) {
            for name in &conflict.finding.objects {
                by_node.entry(name.clone()).or_default().push(conflict.clone());
            }
        }
        let mut keys = Vec::new();
        for node in nodes {
            let csrs = by_requester.remove(node.name()).unwrap_or_default();
            let (key, shares_machine) = (Key::Node(node.name().to_owned()), !csrs.is_empty());
            let conflicts = by_node.remove(node.name()).unwrap_or_default();
            let listed = Some(Arc::new(node));
            keys.push((key, Item { listed, conflicts, shares_machine, ..self.item.clone() }));
            keys.extend(csrs);
        }
        // Shuffle the rest, so that the same stuck requests do not use up the time in every sweep.
        let mut rest = Vec::from_iter(by_requester.into_values().flatten());
        fastrand::shuffle(&mut rest);
        keys.extend(rest);
        keys
    }

    fn csr(&self, csr: &Csr) -> (Key, Item) {
        (Key::Csr(csr.metadata.name.clone()), self.item.clone())
    }

    /// Adds `keys` in order, as fast as the limits let them through, and waits for them.
    async fn each(&self, keys: Vec<(Key, Item)>) -> Report {
        self.progress.found(keys.len());
        let (mut keys, mut unfinished) = (keys.into_iter(), FuturesUnordered::new());
        let mut out_of_time = pin!(sleep_until(self.engine.pass(&self.item).deadline));
        let mut room = Box::pin(self.room(false));
        let mut report = Report::default();
        while keys.len() > 0 || !unfinished.is_empty() {
            let may_add = keys.len() > 0 && unfinished.len() < MAX_UNFINISHED;
            tokio::select! {
                biased;
                Some(finished) = unfinished.next() => {
                    self.progress.finished();
                    report = report.and(finished);
                }
                () = &mut out_of_time, if keys.len() > 0 => report.remaining += keys.by_ref().count(),
                () = &mut room, if may_add => {
                    let ticket = keys.next().map(|(key, item)| self.queue.add(key, item));
                    unfinished.extend(ticket.map(|it| report_of(it, self.item.deadline)));
                    room.set(self.room(true));
                }
            }
        }
        report
    }

    /// Waits until the passes that were added so far have their permits.
    async fn room(&self, has_added: bool) {
        if has_added {
            // Let the newest pass start waiting for its permit first.
            tokio::task::yield_now().await;
            self.engine.context.limits.caught_up().await;
        }
    }

    /// Lists the Nodes to sweep and the conflicts between them. If the list fails, the report says
    /// why.
    async fn nodes(&self, selector: &Selector) -> ((Vec<Node>, Vec<Warning>), Report) {
        if self.engine.controllers.nodes.is_empty() {
            return Default::default();
        }
        let list = |attempt: Attempt<'_>| {
            let (clients, deadline) = (attempt.clients, attempt.pass.deadline);
            async move {
                let nodes = clients.cluster.api(deadline).nodes(selector);
                let nodes = clients.connect_during(nodes).await?;
                let conflicts = self.engine.controllers.conflicts(&clients.config, &nodes);
                Ok((nodes, conflicts))
            }
        };
        match retrying(&self.engine.pass(&self.item), list).await {
            Ok(nodes) => (nodes, Report::default()),
            Err(failure) => (Default::default(), self.engine.unlisted(Kind::NodeList, failure)),
        }
    }

    /// Lists the pending certificate requests. If the list fails, the report says why.
    async fn pending_csrs(&self) -> (Arc<[Csr]>, Report) {
        if self.engine.controllers.csrs.is_none() {
            return Default::default();
        }
        let pass = self.engine.pass(&self.item);
        match retrying(&pass, |attempt| async move { attempt.pending_csrs().await }).await {
            Ok(csrs) => (csrs, Report::default()),
            Err(failure) => (Arc::default(), self.engine.unlisted(Kind::CsrList, failure)),
        }
    }

    /// Lets each controller clean up, if there is time.
    async fn clean_up(&self) -> Report {
        let (pass, mut report) = (self.engine.pass(&self.item), Report::default());
        for controller in &self.engine.controllers.nodes {
            let Some(kind) = controller.cleans_up().filter(|_| !pass.dry_run) else { continue };
            let result = retrying(&pass, |it| async move { controller.clean_up(&it).await }).await;
            if let Some(failure) = result.err().filter(|_| Instant::now() < pass.deadline) {
                report = report.and(self.engine.unlisted(kind, failure));
            }
        }
        report
    }
}
