//! `cloud-node-lifecycle` reports Nodes that look gone, and deletes those for which it has proof.
//!
//! ```text
//! the kubelet is silent ─► a reason finds proof ─► the machine is silent ─► the kubelet still is
//! ```
//!
//! A reason only supplies [`Evidence`]. The guards before and after it are the same for all
//! reasons.

mod guards;
mod report;
mod superseded;
mod terminated;

use futures::FutureExt;
use futures::future::BoxFuture;
use reconciler_config::Config;
use reconciler_model::{DeletionReason, Failure, FactSet, Node};
use reconciler_plan::Plan;
use reconciler_plan::lifecycle::{Silence, may_be_gone};

pub(crate) use self::report::diagnose as diagnose_gone_nodes;
use crate::attempt::Attempt;
use crate::controller::{Action, Controller, NodeController};

pub(super) struct Lifecycle;

/// What a reason has found out about a Node.
enum Evidence {
    /// Nothing.
    None,
    /// Something that proves nothing, but helps an operator to decide.
    Inconclusive(String),
    /// The machine is gone.
    Gone(String),
    /// The machine runs under another name.
    Renamed(String),
}

impl Controller for Lifecycle {
    fn needs(&self, config: &Config) -> Option<FactSet> {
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
            if !may_be_gone(node) && reasons_for(attempt, node).is_empty() {
                return Ok(Action::Patch);
            }
            // Boxed, so that a healthy Node does not pay for the size of this future.
            Box::pin(decide(attempt, node)).await
        }
        .boxed()
    }
}

async fn decide(attempt: &Attempt<'_>, node: &Node) -> Result<Action, Failure> {
    let Some(silence) = guards::kubelet_silence(attempt, node).await? else {
        return Ok(Action::Patch);
    };
    let (mut notes, mut failure) = (Vec::new(), None);
    for reason in reasons_for(attempt, node) {
        if !guards::can_probe(attempt)? {
            break;
        }
        let (proof, is_renamed) = match evidence(reason, attempt, node, silence).await {
            Ok(Evidence::Gone(proof)) => (proof, false),
            Ok(Evidence::Renamed(proof)) => (proof, true),
            Ok(Evidence::Inconclusive(note)) => {
                notes.push(note);
                continue;
            }
            Ok(Evidence::None) => continue,
            // Another reason may still have proof.
            Err(error) => {
                failure.get_or_insert(error);
                continue;
            }
        };
        // The Lease is read again, because the kubelet may have returned in the meantime.
        let is_left_over = !guards::machine_answers(attempt, node, is_renamed).await?
            && guards::kubelet_silence(attempt, node).await?.is_some();
        return Ok(if is_left_over { Action::Delete(proof) } else { Action::Patch });
    }
    failure.map_or(Ok(()), Err)?;
    let warning = report::warning(attempt, node, silence, notes).await;
    Ok(warning.map(Box::new).map_or(Action::Patch, Action::Warn))
}

/// The reasons that are turned on and could apply to `node`.
fn reasons_for(attempt: &Attempt<'_>, node: &Node) -> Vec<DeletionReason> {
    attempt.options().controllers.deletion_reasons().filter(|it| it.applies_to(node)).collect()
}

async fn evidence(
    reason: DeletionReason,
    attempt: &Attempt<'_>,
    node: &Node,
    silence: Silence,
) -> Result<Evidence, Failure> {
    match reason {
        // A preemption leaves no record that we can read, so only the guards decide.
        DeletionReason::Preempted => Ok(Evidence::Gone(
            "its GCP spot machine no longer answers, and will register afresh if it returns".into(),
        )),
        DeletionReason::Superseded => superseded::evidence(attempt, node, silence).await,
        DeletionReason::Terminated => terminated::evidence(attempt, node).await,
        _ => Ok(Evidence::None),
    }
}
