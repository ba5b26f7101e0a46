//! Deletes a Node, within the cluster's budget. All processes count in one Lease, and a deletion is
//! counted before it is made.

use reconciler_model::{Failure, Kind, Node, ObjectResult, Outcome, Retry, Step, keys};
use reconciler_plan::lifecycle::{DELETION_TIME, RecentDeletions};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::Pass;
use crate::queue::Retries;

/// Lets one pass of this process count at a time. A dry run keeps what it would have written here.
#[derive(Default)]
pub(crate) struct DeletionBudget(Mutex<Option<RecentDeletions>>);

pub(crate) async fn delete(
    pass: &Pass<'_>,
    node: &Node,
    proof: String,
) -> Result<ObjectResult, Failure> {
    let result = |outcome| ObjectResult::new(Kind::Node, node.name(), outcome);
    let budget = pass.context.caches.deletions.0.lock();
    let mut planned = pass.wait_for_turn(Step::Delete, pass.deadline, budget).await?;
    let permit = match pass.context.dry_run {
        true => None,
        false => Some(pass.writer(Step::Delete).await?),
    };
    let Some(delete_by) = count(pass, node, &mut planned).await.map_err(cannot_count)? else {
        let max = pass.settings().max_node_deletions;
        return Ok(result(Outcome::Skipped).because(format!(
            "it is due for deletion, but at most {max} Nodes are deleted in five minutes \
             (--max-node-deletions)"
        )));
    };
    drop(planned);
    if !pass.context.dry_run {
        pass.clients.cluster.api(delete_by.min(pass.deadline)).delete_node(node).await?;
    }
    drop(permit);
    pass.announce(node, "DeletingNode", &format!("deleted: {proof}")).await;
    Ok(result(Outcome::Deleted).because(proof))
}

/// Counts the deletion of `node` if there is room, and returns the time by which it must be made.
async fn count(
    pass: &Pass<'_>,
    node: &Node,
    planned: &mut Option<RecentDeletions>,
) -> Result<Option<Instant>, Failure> {
    let api = pass.lister();
    let mut retries = Retries::new(pass.deadline);
    loop {
        let delete_by = Instant::now() + DELETION_TIME;
        let lease = api.deletions_lease().await?;
        let mut recent = match planned.take() {
            Some(planned) => planned,
            None => RecentDeletions::parse(lease.deletions.as_deref())?,
        };
        let has_room = recent.add(node, lease.now, pass.settings().max_node_deletions);
        if pass.context.dry_run {
            *planned = Some(recent);
        } else if has_room {
            match api.write_deletions_lease(&lease, &recent.to_string()).await {
                // Retried here, because the pass would probe the machine again.
                Err(failure) if failure.retry == Retry::Conflict => {
                    sleep(retries.after(&failure).ok_or(failure)?).await;
                    continue;
                }
                written => written?,
            }
        }
        return Ok(has_room.then_some(delete_by));
    }
}

fn cannot_count(failure: Failure) -> Failure {
    let cause = format!(
        "it is due for deletion, but deletions cannot be counted in the Lease {}/{}: {}",
        keys::STATUS_NAMESPACE,
        keys::DELETIONS_LEASE,
        failure.cause
    );
    Failure { step: Step::Delete, cause, ..failure }
}
