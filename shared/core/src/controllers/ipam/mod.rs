//! `node-ipam-controller`: a Node's pod CIDRs.

mod allocator;

use reconciler_model::{Failure, Network, Node};
use reconciler_plan::ipam::{self, capacity_warning, pools};
use reconciler_plan::{Plan, runs_talos};

pub(crate) use self::allocator::Allocator;
use crate::Pass;

/// Claims ranges for `node`, and adds them to `plan`. They can depend on its new addresses.
pub(crate) async fn allocate(pass: &Pass<'_>, node: &Node, plan: &mut Plan) -> Result<(), Failure> {
    let flags = &pass.settings().ipam;
    let machine = match flags.allocator {
        ipam::Allocator::Cloud if runs_talos(node) => Some(pass.machine(node).await?),
        _ => None,
    };
    let talos = if flags.needs_talos() { pass.network().await? } else { Network::default() };
    let (settings, network) = flags.complete(&talos)?;
    let addresses = plan.edit.addresses.as_deref().unwrap_or(&node.status.addresses);
    let machine = machine.as_deref().map(|machine| (machine, addresses));
    let pools = pools(pass.config(), &settings, &network, machine)?;

    let ranges = pass.context.caches.pod_cidrs.allocate(pass, node, &pools).await?;
    plan.warnings.extend(node.status.max_pods.and_then(|max| capacity_warning(&ranges, max)));
    plan.edit.pod_cidrs = Some(ranges);
    Ok(())
}
