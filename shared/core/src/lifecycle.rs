//! Deleting the Node of a preempted spot machine.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use reconciler_cluster::Subject;
use reconciler_model::{Failure, Kind, Node, Outcome, Retry, Verdict};
use reconciler_plan::lifecycle::{looks_preempted, may_be_its_machine};
use reconciler_plan::machine_addresses;
use tokio::time::{Instant, sleep_until};

use crate::inputs::Current;
use crate::run::Run;
use crate::slots::Slot;

/// A kubelet that has just restarted writes to its Node within this time, which makes the delete a
/// conflict. It is that very restart that the audit webhook tells us of.
const SECOND_LOOK: Duration = Duration::from_secs(2);
const REASON: &str =
    "its GCP spot machine no longer answers, and will register afresh if it returns";

impl Run<'_> {
    /// Deletes `node` if its machine was preempted. `None` leaves it to the other controllers.
    pub(crate) async fn retire(
        &self,
        inputs: &Current,
        slot: &mut Slot<'_>,
        node: &Node,
    ) -> Result<Option<Verdict>, Failure> {
        if !looks_preempted(node, Timestamp::now())
            || slot.wait(self.still_answers(inputs, node)).await?
        {
            return Ok(None);
        }
        let verdict = |outcome| Verdict::new(Kind::Node, node.name(), outcome);
        let most = self.options.max_node_deletions;
        if self
            .deletions
            .fetch_update(Relaxed, Relaxed, |count| (count < most).then(|| count + 1))
            .is_err()
        {
            let reason = format!(
                "it is due for deletion, but a run deletes {most} at most (--max-node-deletions)"
            );
            return Ok(Some(verdict(Outcome::Skipped).because(reason)));
        }
        if !self.request.dry_run {
            let api = inputs.cluster.until(self.deadline);
            if let Err(failure) = api.delete_node(node).await {
                // After any failure but a conflict the Node may be gone all the same, so it counts.
                if failure.retry == Retry::Conflict {
                    self.deletions.fetch_sub(1, Relaxed);
                }
                return Err(failure);
            }
            let subject = Subject { kind: Kind::Node, metadata: &node.metadata };
            if let Err(failure) =
                api.announce(subject, "DeletingNode", &format!("deleted: {REASON}")).await
            {
                tracing::warn!("no Event was recorded: {failure}");
            }
        }
        Ok(Some(verdict(Outcome::Deleted).because(REASON)))
    }

    /// Whether the Node's machine answers now, or does so within a moment.
    async fn still_answers(&self, inputs: &Current, node: &Node) -> Result<bool, Failure> {
        let again = Instant::now() + SECOND_LOOK;
        let answers = self.answers(inputs, node).await?;
        if answers || Instant::now() >= again {
            return Ok(answers);
        }
        sleep_until(again.min(self.deadline)).await;
        self.answers(inputs, node).await
    }

    /// Whether the Node's machine answers at any of its addresses. Not knowing is a failure.
    async fn answers(&self, inputs: &Current, node: &Node) -> Result<bool, Failure> {
        let (config, talos) = (&inputs.config, inputs.talos()?);
        let ask = |address| async move {
            let machine = talos
                .look_for(address, config.needs(), self.deadline)
                .await
                .map_err(|it| it.at(address))?;
            Ok(machine.is_some_and(|machine| {
                may_be_its_machine(config.reconciler.identity, node, &machine)
            }))
        };
        let answers: Vec<Result<_, Failure>> =
            join_all(machine_addresses(config, node)?.into_iter().map(ask)).await;
        if answers.contains(&Ok(true)) {
            return Ok(true);
        }
        answers.into_iter().find(Result::is_err).unwrap_or(Ok(false))
    }
}
