//! `cloud-node`: a Node's addresses, labels and providerID, and its release.

use reconciler_model::names::quoted;
use reconciler_model::{Change, Failure, Node};
use reconciler_plan::{Plan, PlanOptions};

use super::provider_id::{self, Claim};
use crate::Pass;

pub const REREGISTER: &str =
    "a providerID cannot be changed, so drain and delete the Node, and restart its kubelet";
pub const ENFORCE_TAINTS: &str = "change them with `kubectl taint`, or add `taints` to \
    reconciler.enforce; a taint that another controller removes belongs under startupTaints";
pub const RESOLVE_LABELS: &str = "set each label in one place only; to have a region, zone or \
    instance type overwritten, add `topology` to reconciler.enforce";

/// The plan for `node`, and the claim that must be made before its providerID is written.
pub async fn plan(pass: &Pass<'_>, node: &Node) -> Result<(Plan, Option<Claim>), Failure> {
    let machine = pass.machine(node).await?;
    let cluster_name = pass.clients.talos()?.cluster_name();
    let options = PlanOptions { cluster_name, prune: pass.settings().prune };
    let planning = || reconciler_plan::plan(pass.config(), node, &machine, options);
    let mut plan = pass.context.metrics.transforming(planning)?;
    let claim = provider_id::make_unique(pass, node, &machine, &mut plan).await?;
    Ok((plan, claim))
}

/// Records an Event for each kind of difference that `plan` does not write.
pub(crate) async fn report_drift(pass: &Pass<'_>, node: &Node, plan: &Plan) {
    if let Some(new) = &plan.replaced_provider_id {
        let held = quoted(&node.spec.provider_id);
        let new = quoted(new);
        let message = format!("its providerID is {held}, and its machine's is {new}: {REREGISTER}");
        pass.warn(node, "ProviderIDMismatch", &message).await;
    }
    for (reason, is_kind, remedy) in [
        ("TaintDrift", Change::is_taint as fn(&Change) -> bool, ENFORCE_TAINTS),
        ("LabelDrift", Change::is_label, RESOLVE_LABELS),
    ] {
        let drift = plan.drift.iter().filter(|change| is_kind(change));
        let drift = Vec::from_iter(drift.map(Change::to_string)).join(", ");
        if !drift.is_empty() {
            pass.warn(node, reason, &format!("not written: {drift}; {remedy}")).await;
        }
    }
}
