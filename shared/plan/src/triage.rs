//! Whether a change to a Node is worth a reconcile. Watches see every heartbeat, and most are not.

use reconciler_model::{Controller, Controllers, Node};

use crate::lifecycle;

/// Whether `node` shows, by itself, that one of `controllers` has work. Drift is left to the sweep.
pub fn may_need_work(controllers: &Controllers, node: &Node) -> bool {
    let lacks_id = node.spec.provider_id.is_empty() && node.provided_ips().is_some();
    node.metadata.deletion_timestamp.is_none()
        && controllers.iter().any(|controller| match controller {
            Controller::CloudNode => node.is_uninitialized() || lacks_id,
            Controller::Ipam => node.spec.pod_cidrs.is_empty(),
            Controller::Lifecycle => lifecycle::is_lost_spot(node),
            Controller::CsrApproval => false,
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::node;

    #[test]
    fn a_released_node_is_work_only_for_a_controller_that_it_still_waits_for() {
        let needs = |list: &str, node: &Node| may_need_work(&list.parse().unwrap(), node);
        let mut node = node("10.0.0.1");
        assert!(needs("*", &node));
        node.spec.taints.clear();
        assert!(needs("*", &node));
        node.spec.provider_id = "talos://metal/10.0.0.1".into();
        assert!(!needs("*,node-csr-approval,cloud-node-lifecycle", &node));
        assert!(needs("*,node-ipam-controller", &node));
    }
}
