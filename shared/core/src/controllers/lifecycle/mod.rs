//! `cloud-node-lifecycle` reports Nodes that look gone, and deletes those for which it has proof.
//!
//! ```text
//! the kubelet is silent ─► a reason finds proof ─► the machine is silent ─► the kubelet still is
//! ```
//!
//! A reason only supplies [`Evidence`]. The guards before and after it, and the budget, are the same
//! for all reasons.

mod budget;
mod guards;
mod superseded;
mod terminated;

use reconciler_model::{DeletionReason, Failure, Node, Step, Warning, keys};
use reconciler_plan::lifecycle::{Evidence, Silence, disposable, may_be_gone};

pub(crate) use self::budget::{DeletionBudget, delete};
pub(crate) use self::terminated::silent_nodes_of;
pub use self::terminated::{ec2_state, other_instance};
use crate::{Pass, Settings};

pub(crate) enum Judgement {
    Keep(Option<Warning>),
    /// With the proof.
    Delete(String),
}

async fn evidence(
    reason: DeletionReason,
    pass: &Pass<'_>,
    node: &Node,
    silence: Silence,
) -> Result<Evidence, Failure> {
    match reason {
        // A preemption leaves no record that we can read, so only the guards decide.
        DeletionReason::Preempted => Ok(Evidence::Gone(
            "its GCP spot machine no longer answers, and will register afresh if it returns".into(),
        )),
        DeletionReason::Superseded => superseded::evidence(pass, node, silence).await,
        DeletionReason::Terminated => terminated::evidence(pass, node).await,
        DeletionReason::Disposable => Ok(disposable::evidence(node, silence)),
    }
}

pub(crate) async fn judge(pass: &Pass<'_>, node: &Node) -> Result<Judgement, Failure> {
    if may_be_gone(node) || !reasons_for(pass, node).is_empty() {
        // Boxed, so that a healthy Node does not pay for the size of this future.
        let judgement = Box::pin(judge_suspect(pass, node)).await?;
        if !matches!(judgement, Judgement::Keep(None)) {
            return Ok(judgement);
        }
    }
    Ok(Judgement::Keep(invalid_label(pass.settings(), node)))
}

async fn judge_suspect(pass: &Pass<'_>, node: &Node) -> Result<Judgement, Failure> {
    let Some(silence) = guards::kubelet_silence(pass, node).await? else {
        return Ok(Judgement::Keep(None));
    };
    let mut notes = Vec::new();
    let mut failure = None;
    for reason in reasons_for(pass, node) {
        if !guards::can_probe(pass)? {
            break;
        }
        let (proof, is_renamed) = match evidence(reason, pass, node, silence).await {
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
        let is_unbroken = |later: Silence| later.since() == silence.since();
        let is_left_over = !guards::machine_answers(pass, node, is_renamed).await?
            && guards::kubelet_silence(pass, node).await?.is_some_and(is_unbroken);
        return Ok(if is_left_over { Judgement::Delete(proof) } else { Judgement::Keep(None) });
    }
    match failure {
        Some(failure) => Err(failure),
        None => Ok(Judgement::Keep(warning(pass, node, silence, notes).await)),
    }
}

/// The warning for `node` if it looks gone, with all the evidence, for `doctor`. It is given even if
/// the controller is off.
pub async fn looks_gone(pass: &Pass<'_>, node: &Node) -> Result<Option<Warning>, Failure> {
    let Some(silence) = guards::kubelet_silence(pass, node).await? else { return Ok(None) };
    let mut notes = Vec::new();
    let is_direct = pass.clients.talos().is_ok_and(|talos| !talos.is_omni());
    for reason in reasons_for(pass, node).into_iter().filter(|_| is_direct) {
        notes.extend(match evidence(reason, pass, node, silence).await {
            Ok(Evidence::None) => None,
            Ok(Evidence::Inconclusive(note) | Evidence::Gone(note) | Evidence::Renamed(note)) => {
                Some(note)
            }
            Err(failure) => Some(failure.cause),
        });
    }
    Ok(warning(pass, node, silence, notes).await)
}

/// A healthy Node gets this warning too, so that the label is corrected before it is needed.
pub fn invalid_label(settings: &Settings, node: &Node) -> Option<Warning> {
    settings.deletes(DeletionReason::Disposable).then(|| disposable::invalid_label(node))?
}

/// The reasons that are turned on and could apply to `node`.
fn reasons_for(pass: &Pass<'_>, node: &Node) -> Vec<DeletionReason> {
    pass.settings().deletion_reasons().filter(|reason| reason.applies_to(node)).collect()
}

/// The warning for `node`, if its kubelet has been silent for long and its machine is not found.
/// `notes` are what the reasons for deletion have found out.
async fn warning(
    pass: &Pass<'_>,
    node: &Node,
    silence: Silence,
    notes: Vec<String>,
) -> Option<Warning> {
    if !may_be_gone(node) || !silence.is_long() {
        return None;
    }
    // `cloud-node` shares this read, so a silent machine is waited for only once.
    let failure = pass.locate(node, pass.config().reconciler.identity).await.err()?;
    let is_another_machine = failure.step == Step::CheckIdentity && !failure.is_retryable();
    if !is_another_machine && !pass.is_machine_unreachable(&failure).await {
        return None;
    }
    let kubelet = format!("its kubelet has been silent since {:.0}", silence.since());
    let evidence = [vec![kubelet, failure.cause], notes].concat().join("; ");
    let first = if node.is_control_plane() { "remove its etcd member and " } else { "" };
    Some(Warning {
        reason: "NodeLooksGone",
        check: "gone-nodes",
        detail: format!("the Node looks gone: {evidence}"),
        nodes: vec![node.name().into()],
        remedy: format!(
            "if the machine is gone for good, {first}delete the Node; if it will return, the \
             annotation {} ends this warning",
            keys::KEEP
        ),
    })
}
