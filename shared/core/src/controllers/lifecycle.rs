//! `cloud-node-lifecycle`: the Node of a preempted spot machine is deleted.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use reconciler_config::Config;
use reconciler_model::{Controller as Name, Failure, Needs, Node, NodeLease, Step};
use reconciler_plan::lifecycle::{is_silent, looks_preempted, may_be_its_machine};
use reconciler_plan::{Plan, machine_addresses};
use tokio::time::{Instant, sleep_until};

use crate::attempt::Attempt;
use crate::controller::{Action, Controller, NodeController};

/// A kubelet that has just restarted writes to its Node within this time, which makes the delete a
/// conflict. It is that very restart that the audit webhook tells us of.
const SECOND_PROBE_DELAY: Duration = Duration::from_secs(2);
const REASON: &str =
    "its GCP spot machine no longer answers, and will register afresh if it returns";

pub(super) struct Lifecycle;

impl Controller for Lifecycle {
    fn needs(&self, config: &Config) -> Option<Needs> {
        Some(config.needs())
    }
}

impl NodeController for Lifecycle {
    fn plan<'a>(
        &'a self,
        attempt: &'a Attempt<'a>,
        node: &'a Node,
        _: &'a mut Plan,
    ) -> BoxFuture<'a, Result<Action, Failure>> {
        async move {
            // The Lease is read again at the end, since the kubelet may return while we probe.
            let is_preempted = Name::Lifecycle.declaration().has_work(node)
                && kubelet_is_gone(attempt, node).await?
                && can_probe(attempt)?
                && !still_answers(attempt, node).await?
                && kubelet_is_gone(attempt, node).await?;
            Ok(if is_preempted { Action::Delete(REASON) } else { Action::Patch })
        }
        .boxed()
    }
}

/// Talos's word is not enough: an endpoint can hang for minutes on its way to a running machine.
async fn kubelet_is_gone(attempt: &Attempt<'_>, node: &Node) -> Result<bool, Failure> {
    let (lease, now) = attempt.reader(Step::ReadNode).await?.node_lease(node.name()).await?;
    if lease == NodeLease::Forbidden {
        tracing::warn!(
            "without the right to get leases, this Node stays until its status is more than five \
             minutes old; apply `talos-reconciler setup rbac` again, or upgrade the chart"
        );
    }
    Ok(looks_preempted(node, now) && is_silent(node, lease, now))
}

/// Through Omni, a running machine whose tunnel is broken looks like one that is gone.
fn can_probe(attempt: &Attempt<'_>) -> Result<bool, Failure> {
    let is_omni = attempt.clients.talos()?.is_omni();
    if is_omni {
        tracing::warn!(
            "no Node is deleted through Omni; if its machine is gone, delete it yourself"
        );
    }
    Ok(!is_omni)
}

/// Whether the Node's machine answers now, or does so within a moment.
async fn still_answers(attempt: &Attempt<'_>, node: &Node) -> Result<bool, Failure> {
    let again = Instant::now() + SECOND_PROBE_DELAY;
    let has_answered = attempt.within_talos_limit(answers(attempt, node)).await??;
    if has_answered || Instant::now() >= again {
        return Ok(has_answered);
    }
    sleep_until(again.min(attempt.pass.deadline)).await;
    attempt.within_talos_limit(answers(attempt, node)).await?
}

/// Whether the Node's machine answers at any of its addresses. Not knowing is a failure.
async fn answers(attempt: &Attempt<'_>, node: &Node) -> Result<bool, Failure> {
    let (config, talos) = (attempt.config(), attempt.clients.talos()?);
    let is_its_own = |machine| may_be_its_machine(config.reconciler.identity, node, &machine);
    let ask = |address| async move {
        let machine = talos.probe_machine(address, config.needs(), attempt.pass.deadline).await;
        Ok(machine.map_err(|error| error.at(address))?.is_some_and(is_its_own))
    };
    let answers: Vec<Result<_, Failure>> =
        join_all(machine_addresses(config, node)?.into_iter().map(ask)).await;
    if answers.contains(&Ok(true)) {
        return Ok(true);
    }
    answers.into_iter().find(Result::is_err).unwrap_or(Ok(false))
}
