//! A sweep: list everything, add it to the queue in order, and say how it went.

pub(crate) mod status;

use std::collections::HashMap;
use std::sync::Arc;

use reconciler_model::{Controller, Csr, Failure, Kind, Node, Report, Selector, Step, Warning};
use reconciler_plan::SweepOrder;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::Context;
use crate::controllers::conflicts;
use crate::pass::{retrying, working_deadline};
use crate::queue::{Priority, Ticket, WorkQueue};
use crate::work::{Key, NodeWork, PassResult, Work, report_all};

/// Reconciles every Node that `selector` selects, and every pending certificate request.
pub(crate) async fn run(
    queue: &WorkQueue<Context>,
    order: &Mutex<SweepOrder>,
    selector: &Selector,
    base: Work,
) -> Report {
    let context = queue.worker();
    let base = Work { selector: Some(Arc::new(selector.clone())), ..base };
    let sweep = async {
        let Ok(mut order) = timeout_at(base.deadline, order.lock()).await else {
            let busy =
                Failure::transient(Step::List, "another sweep is still running", "try again later");
            return context.failed_list(Kind::NodeList, busy);
        };
        let (nodes, csrs) =
            tokio::join!(list_nodes(context, selector, &base), list_csrs(context, &base));
        let has_listed_nodes = nodes.is_ok();
        let mut report = Report::default();
        let mut fail =
            |kind, failure| report.results.extend(context.failed_list(kind, failure).results);
        let (mut nodes, conflicts) =
            nodes.map_err(|failure| fail(Kind::NodeList, failure)).unwrap_or_default();
        let csrs = csrs.map_err(|failure| fail(Kind::CsrList, failure)).unwrap_or_default();

        order.sort(&mut nodes, &csrs.iter().filter_map(|csr| csr.requester()).collect());
        let tickets = enqueue(queue, nodes, &csrs, conflicts, &base);
        report = report.and(report_all(tickets, &context.settings, base.deadline).await);
        order.served(&report);
        if has_listed_nodes {
            report.and(release_stale_claims(context, &base).await)
        } else {
            report
        }
    };
    status::report(context, base.deadline, sweep).await
}

async fn list_nodes<'a>(
    context: &'a Context,
    selector: &'a Selector,
    base: &Work,
) -> Result<(Vec<Node>, Vec<Warning>), Failure> {
    if !context.settings.controllers.work_on_nodes() {
        return Ok(Default::default());
    }
    retrying(context, base, |pass| {
        Box::pin(async move {
            let nodes = pass.clients.connect_during(pass.lister().nodes(selector)).await?;
            let conflicts = conflicts(pass.settings(), pass.config(), &nodes);
            Ok((nodes, conflicts))
        })
    })
    .await
}

async fn list_csrs(context: &Context, base: &Work) -> Result<Arc<[Arc<Csr>]>, Failure> {
    if !context.settings.runs(Controller::CsrApproval) {
        return Ok(Arc::default());
    }
    retrying(context, base, |pass| Box::pin(pass.pending_csrs())).await
}

/// Adds the work for each Node, and then for the requesters that are not among them.
fn enqueue(
    queue: &WorkQueue<Context>,
    nodes: Vec<Node>,
    csrs: &[Arc<Csr>],
    conflicts: Vec<Warning>,
    base: &Work,
) -> Vec<Ticket<Arc<PassResult>>> {
    let base = Work { priority: Priority::Sweep, ..base.clone() };
    // Its order is random, so the same stuck requests do not use up the time in every sweep.
    let mut others = HashMap::new();
    for csr in csrs {
        let work = others.entry(Key::of_requester(csr)).or_insert_with(|| base.clone());
        work.requests.insert(csr.metadata.name.clone(), csr.clone());
    }
    for conflict in conflicts.into_iter().map(Arc::new) {
        for name in &conflict.nodes {
            let work = others.entry(Key::Node(name.clone())).or_insert_with(|| base.clone());
            work.conflicts.push(conflict.clone());
        }
    }
    // `collect` would keep the Nodes' much larger allocation for the tickets.
    let mut tickets = Vec::with_capacity(nodes.len());
    for node in nodes {
        let key = Key::Node(node.name().into());
        let work = others.remove(&key).unwrap_or_else(|| base.clone());
        let work = Work { node: NodeWork::Always, listed: Some(Arc::new(node)), ..work };
        tickets.push(queue.add(key, work));
    }
    tickets.extend(others.into_iter().map(|(key, work)| queue.add(key, work)));
    tickets
}

/// Frees the claims on pod CIDRs that crashes, races and deleted Nodes have left, if there is time.
async fn release_stale_claims(context: &Context, base: &Work) -> Report {
    if !context.settings.runs(Controller::Ipam) || context.dry_run {
        return Report::default();
    }
    let allocator = &context.caches.pod_cidrs;
    match retrying(context, base, |pass| Box::pin(allocator.release_stale_claims(pass))).await {
        Err(failure) if Instant::now() < working_deadline(base) => {
            context.failed_list(Kind::LeaseList, failure)
        }
        _ => Report::default(),
    }
}
