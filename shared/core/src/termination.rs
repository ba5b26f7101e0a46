//! Finds and reconciles the Node of an EC2 instance that an event reports as terminated.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use reconciler_model::{
    DeletionReason, Ec2Instance, Failure, Hint, Kind, Node, NodeLease, Report, Selector,
};
use reconciler_plan::lifecycle::Silence;
use tokio::time::{Instant, sleep, timeout_at};

use crate::attempt::Attempt;
use crate::engine::retrying;
use crate::item::Item;
use crate::reconciler::Reconciler;

/// Kubernetes calls a Node unreachable within 55 s of its last heartbeat.
const MAX_WAIT: Duration = Duration::from_secs(75);
/// The time that is reserved for the pass. Probing a machine that is gone takes over 10 s.
const PASS_TIME: Duration = Duration::from_secs(25);
const POLL_INTERVAL: Duration = Duration::from_secs(2);

impl Reconciler {
    /// Reconciles the Nodes of the EC2 instance `id`, which an event reports as terminated, and
    /// reports by `deadline`. The event is not trusted: the pass asks EC2 itself.
    ///
    /// Unless the deletion reason `terminated` is on, this makes no call.
    pub async fn handle_termination(&self, id: &str, deadline: Instant) -> Report {
        let mut reasons = self.options().controllers.deletion_reasons();
        if !reasons.any(|reason| reason == DeletionReason::Terminated) {
            tracing::warn!(
                "an EC2 event is ignored, because the deletion reason terminated is off"
            );
            return Report::default();
        }
        let engine = self.queue.worker();
        let item = Item::until(deadline);
        let find = |attempt| async move { silent_nodes_of(&attempt, id).await };
        match retrying(&engine.pass(&item), find).await {
            Ok(hints) => self.handle(&hints, deadline).await,
            Err(failure) => engine.unlisted(Kind::NodeList, failure),
        }
    }
}

/// Finds the instance's Nodes, and gives their kubelets time to fall silent.
async fn silent_nodes_of(attempt: &Attempt<'_>, id: &str) -> Result<BTreeSet<Hint>, Failure> {
    let mut nodes = attempt.lister().nodes(&Selector::default()).await?;
    nodes.retain(|node| {
        let is_protected = node.is_control_plane() || node.is_kept();
        !is_protected && Ec2Instance::of(node).is_some_and(|instance| instance.id() == id)
    });
    let time = attempt.pass.deadline.saturating_duration_since(Instant::now());
    let until = Instant::now() + time.saturating_sub(PASS_TIME).min(MAX_WAIT);
    // However the wait ends, the pass checks everything again.
    join_all(nodes.iter().map(|node| timeout_at(until, wait_for_silence(attempt, node)))).await;
    Ok(nodes.iter().filter_map(|node| node.name().parse().ok()).map(Hint::ChangedNode).collect())
}

/// The event often arrives before the kubelet's Lease has run out, and it arrives only once.
async fn wait_for_silence(attempt: &Attempt<'_>, node: &Node) -> Result<(), Failure> {
    let mut first_lease = None;
    while let Some(node) = attempt.node(node.name()).await? {
        let (lease, now) = attempt.lister().node_lease(node.name()).await?;
        let is_renewed = *first_lease.get_or_insert(lease) != lease;
        let is_silent = node.is_unreachable() && Silence::of(&node, lease, now).is_some();
        if is_silent || is_renewed || lease == NodeLease::Forbidden {
            break;
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
