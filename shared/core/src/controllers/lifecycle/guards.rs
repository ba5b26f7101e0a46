//! The checks that keep a Node, whatever the reason for deleting it.

use std::time::Duration;

use futures::future::join_all;
use reconciler_config::Identity;
use reconciler_model::{Failure, Node, Step};
use reconciler_plan::lifecycle::{Silence, may_be_its_machine};
use reconciler_plan::machine_addresses;
use tokio::time::{Instant, sleep_until};

use crate::Pass;

/// The time between the two probes of a machine. A kubelet that has just restarted updates its Node
/// within this time, so our delete fails with a conflict. This matters because such a restart is
/// what triggers the audit webhook.
const SECOND_PROBE_DELAY: Duration = Duration::from_secs(2);

/// How long the Node's kubelet has been silent, or `None` if it may be running.
///
/// Asking Talos is not enough, because an endpoint can hang for minutes on its way to a running
/// machine.
pub(super) async fn kubelet_silence(
    pass: &Pass<'_>,
    node: &Node,
) -> Result<Option<Silence>, Failure> {
    let (lease, now) = pass.reader(Step::ReadNode).await?.node_lease(node.name()).await?;
    Ok(Silence::of(node, lease, now))
}

/// Through Omni, a running machine with a broken tunnel looks like a machine that is gone.
pub(super) fn can_probe(pass: &Pass<'_>) -> Result<bool, Failure> {
    let is_omni = pass.clients.talos()?.is_omni();
    if is_omni {
        tracing::warn!(
            "no Node is deleted through Omni; if its machine is gone, delete the Node yourself"
        );
    }
    Ok(!is_omni)
}

/// Whether the Node's machine answers now, or does so within a moment.
///
/// A machine that `is_renamed` keeps its UUID, so it counts only if it answers under the old name.
pub(super) async fn machine_answers(
    pass: &Pass<'_>,
    node: &Node,
    is_renamed: bool,
) -> Result<bool, Failure> {
    let identity = if is_renamed { Identity::Name } else { pass.config().reconciler.identity };
    let again = Instant::now() + SECOND_PROBE_DELAY;
    let has_answered = pass.ask_talos(probe(pass, node, identity)).await??;
    if has_answered || Instant::now() >= again {
        return Ok(has_answered);
    }
    pass.park(sleep_until(again.min(pass.deadline))).await;
    pass.ask_talos(probe(pass, node, identity)).await?
}

/// Whether the Node's machine answers at any of its addresses. It fails if we cannot tell.
async fn probe(pass: &Pass<'_>, node: &Node, identity: Identity) -> Result<bool, Failure> {
    let talos = pass.clients.talos()?;
    let is_its_own = |machine| may_be_its_machine(identity, node, &machine);
    let ask = async |address| {
        Ok(talos.probe_machine(address, pass.deadline).await?.is_some_and(is_its_own))
    };
    let answers: Vec<Result<_, Failure>> =
        join_all(machine_addresses(pass.config(), node)?.into_iter().map(ask)).await;
    if answers.contains(&Ok(true)) {
        return Ok(true);
    }
    answers.into_iter().find(Result::is_err).unwrap_or(Ok(false))
}
