//! A pass over one Node. Every controller plans its changes before the first write.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use reconciler_cluster::Subject;
use reconciler_model::{
    Change, Edit, Failure, Kind, Metadata, Node, Outcome, Retry, Step, ObjectResult, keys,
};
use reconciler_plan::{Plan, Scope, may_need_work, scope};

use super::attempts::Attempts;
use super::job::{self, Job};
use super::output::Output;
use crate::attempt::{Attempt, Pass};
use crate::controller::Action;
use crate::controllers::Registry;
use crate::reporting::warn_waiting_nodes;
use crate::warning::Warning;

pub(super) async fn run(pass: &Pass<'_>, controllers: &Registry, name: &str) -> Output {
    let mut job = NodeJob { name, node: None, written: Vec::new(), warning: None };
    let mut output = job::run(pass, controllers, &mut job).await;
    if let (Output::ObjectResult(result), None, false) = (&output, job.metadata(), pass.dry_run)
        && let Some(failure) = &result.error
    {
        Box::pin(warn_waiting_nodes(pass.context, Some(name), failure, pass.deadline)).await;
    }
    // Report warnings even after a failure. When two Nodes share a providerID, one of them often
    // fails because its machine is gone.
    if let (Output::ObjectResult(result), Some(metadata)) = (&mut output, job.metadata()) {
        for warning in pass.item.conflicts.iter().map(Arc::as_ref).chain(job.warning.as_deref()) {
            report(pass, metadata, warning, result).await;
        }
    }
    output
}

async fn report(pass: &Pass<'_>, metadata: &Metadata, warning: &Warning, result: &mut ObjectResult) {
    let message = warning.to_string();
    tracing::warn!(target: keys::REPORT_LOG, "{message}");
    if let Ok(attempt) = Attempts::new(pass).begin().await {
        attempt.warn(Subject { kind: Kind::Node, metadata }, warning.reason, &message).await;
    }
    let earlier = result.reason.take().map(|earlier| earlier + "; ").unwrap_or_default();
    result.reason = Some(earlier + &message);
}

struct NodeJob<'a> {
    name: &'a str,
    node: Option<Arc<Node>>,
    /// What this attempt and earlier ones have written.
    written: Vec<Change>,
    /// What a controller has asked to report in the last attempt.
    warning: Option<Box<Warning>>,
}

impl Job for NodeJob<'_> {
    const KIND: Kind = Kind::Node;

    async fn read(&mut self, attempt: &Attempt<'_>) -> Result<(), Failure> {
        self.node = match &attempt.pass.item.listed {
            Some(listed) if attempt.retry.is_none() => Some(listed.clone()),
            _ => attempt.node(self.name).await?.map(Arc::new),
        };
        Ok(())
    }

    fn metadata(&self) -> Option<&Metadata> {
        self.node.as_ref().map(|node| &node.metadata)
    }

    async fn reconcile(
        &mut self,
        attempt: &Attempt<'_>,
        controllers: &Registry,
    ) -> Result<Output, Failure> {
        let item = attempt.pass.item;
        let shows_work = |node| may_need_work(&attempt.options().controllers, node);
        if item.only_if_unsettled
            && self.written.is_empty()
            && !self.node.as_deref().is_some_and(shows_work)
        {
            return Ok(Output::Settled);
        }
        match self.node.clone() {
            Some(node) => match self.run_controllers(attempt, controllers, &node).await {
                Err(failure) if is_excused(attempt, &node, &failure).await => {
                    Ok(self.unreachable(attempt, &node, failure).await.into())
                }
                result => Ok(result?.into()),
            },
            None if item.must_exist => Err(no_such_node(self.name)),
            None => Ok(self.result(Outcome::Skipped).because("it does not exist").into()),
        }
    }

    fn give_up(&mut self, failure: Failure) -> ObjectResult {
        let changes = std::mem::take(&mut self.written);
        ObjectResult { changes, ..ObjectResult::failed(Kind::Node, self.name, failure) }
    }
}

impl NodeJob<'_> {
    fn result(&mut self, outcome: Outcome) -> ObjectResult {
        let changes = std::mem::take(&mut self.written);
        ObjectResult { changes, ..ObjectResult::new(Kind::Node, self.name, outcome) }
    }

    /// Skips a Node whose machine is unreachable. It gets a Warning Event, but is not retried.
    async fn unreachable(
        &mut self,
        attempt: &Attempt<'_>,
        node: &Node,
        failure: Failure,
    ) -> ObjectResult {
        let subject = Subject { kind: Kind::Node, metadata: &node.metadata };
        attempt.warn(subject, failure.step.event_reason(), &failure.to_string()).await;
        ObjectResult { outcome: Outcome::Skipped, ..self.give_up(failure) }
    }

    async fn run_controllers(
        &mut self,
        attempt: &Attempt<'_>,
        controllers: &Registry,
        node: &Node,
    ) -> Result<ObjectResult, Failure> {
        let (scope, mut plan) = (scope(attempt.config(), node), Plan::default());
        self.warning = None;
        for controller in &controllers.nodes {
            if !controller.covers(&scope) {
                continue;
            }
            match controller.plan(attempt, node, &mut plan).await? {
                Action::Patch => {}
                Action::Warn(warning) => self.warning = Some(warning),
                Action::Delete(reason) => return self.delete(attempt, node, &reason).await,
            }
        }
        plan.warning
            .iter()
            .for_each(|warning| tracing::warn!(target: keys::REPORT_LOG, "{warning}"));
        let is_released = releases(node, &plan.edit);
        self.patch(attempt, node, plan.edit).await?;
        if is_released && !attempt.pass.dry_run {
            attempt.pass.context.metrics.released(node);
        }
        let outcome = match scope {
            _ if is_released => Outcome::Initialized,
            _ if !self.written.is_empty() => Outcome::Updated,
            Scope::Ours => Outcome::Unchanged,
            Scope::OnlyRanges(reason) | Scope::Skip(reason) => {
                return Ok(self.result(Outcome::Skipped).because(reason));
            }
        };
        Ok(ObjectResult { drift: plan.drift, reason: plan.warning, ..self.result(outcome) })
    }

    async fn patch(
        &mut self,
        attempt: &Attempt<'_>,
        node: &Node,
        edit: Edit,
    ) -> Result<(), Failure> {
        let writes = edit.into_writes();
        if writes.is_empty() || attempt.pass.dry_run {
            self.written.extend(writes.iter().flat_map(|write| write.changes(node)));
            return Ok(());
        }
        // One permit for all, so that a Node does not wait again when it is half written.
        let api = attempt.writer(Step::WriteSpec).await?;
        let mut version = node.metadata.resource_version.clone();
        for write in writes {
            // Each write is conditional on the version that the one before it left.
            version = api.write_node(node.name(), &version, &write).await?;
            self.written.extend(write.changes(node));
        }
        Ok(())
    }

    async fn delete(
        &mut self,
        attempt: &Attempt<'_>,
        node: &Node,
        reason: &str,
    ) -> Result<ObjectResult, Failure> {
        let (deletions, max) = (&attempt.pass.item.deletions, attempt.options().max_node_deletions);
        if deletions
            .fetch_update(Relaxed, Relaxed, |count| (count < max).then(|| count + 1))
            .is_err()
        {
            let reason = format!(
                "it is due for deletion, but a run deletes {max} at most (--max-node-deletions)"
            );
            return Ok(self.result(Outcome::Skipped).because(reason));
        }
        if !attempt.pass.dry_run {
            let deleted = attempt.writer(Step::Delete).await?.delete_node(node).await;
            // After any failure other than a conflict, the Node may have been deleted anyway. So
            // the attempt still counts towards the limit.
            if deleted.as_ref().is_err_and(|failure| failure.retry == Retry::Conflict) {
                deletions.fetch_sub(1, Relaxed);
            }
            deleted?;
        }
        let subject = Subject { kind: Kind::Node, metadata: &node.metadata };
        attempt.announce(subject, "DeletingNode", &format!("deleted: {reason}")).await;
        Ok(self.result(Outcome::Deleted).because(reason))
    }
}

/// Whether `failure` only shows that the machine of an initialised Node is off.
async fn is_excused(attempt: &Attempt<'_>, node: &Node, failure: &Failure) -> bool {
    attempt.pass.context.reporting.allows_unreachable
        && !node.is_uninitialized()
        && attempt.is_machine_unreachable(failure).await
}

/// Whether `edit` takes the `uninitialized` taint off `node`.
fn releases(node: &Node, edit: &Edit) -> bool {
    let taints = edit.taints.as_ref().filter(|_| node.is_uninitialized());
    taints.is_some_and(|taints| taints.iter().all(|taint| taint.key != keys::UNINITIALIZED))
}

pub(crate) fn no_such_node(name: &str) -> Failure {
    let cause = format!("the Node {name} does not exist");
    Failure::permanent(Step::ReadNode, cause, "check the name with `kubectl get nodes`")
}
