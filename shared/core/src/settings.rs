//! What the flags say.

use std::sync::Arc;

use reconciler_model::{
    Controller, Controllers, DeletionReason, DeletionReasons, Failure, Node, keys,
};
use reconciler_plan::{ipam, wake};
use serde::{Deserialize, Serialize};
use strum::{EnumString, VariantNames};

use crate::Counts;

/// The fields that are serialised go into the status Lease, under the names of their flags. A
/// command that is run by hand needs them, or it could allocate pod CIDRs of the wrong size.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    #[serde(skip)]
    pub controllers: Controllers,
    pub csr_verify: CsrVerify,
    #[serde(flatten)]
    pub ipam: ipam::Settings,
    /// How many Nodes may be deleted from the cluster in any five minutes.
    pub max_node_deletions: u32,
    #[serde(default = "DeletionReasons::when_not_stored")]
    pub node_deletion_reasons: DeletionReasons,

    /// How many writes to Kubernetes are made at once.
    #[serde(skip)]
    pub concurrency: u16,
    /// Whether an initialised Node whose machine does not answer is skipped, instead of failed.
    #[serde(skip)]
    pub allow_unreachable: bool,
    /// Whether to end the wake pods of the Nodes that cannot be reconciled.
    #[serde(skip)]
    pub label_skipped: bool,
    /// Whether to remove what rules once set even if there is no config.
    #[serde(skip)]
    pub prune: bool,
    /// Why nothing may be written. A dry run still works.
    #[serde(skip)]
    pub write_ban: Option<Failure>,
    /// The Lease that successful sweeps renew. Only an installation has one.
    #[serde(skip)]
    pub status_lease: Option<String>,
    /// The `NAMESPACE/NAME` from which the config is mounted.
    #[serde(skip)]
    pub config_map: Option<String>,
    /// Called while a request runs, with how many of its Nodes are done and how many there are.
    #[serde(skip)]
    pub on_progress: Option<Arc<dyn Fn(usize, usize) + Send + Sync>>,
    /// Called after each successful sweep.
    #[serde(skip)]
    pub on_sweep: Option<Arc<dyn Fn(Counts) + Send + Sync>>,
}

/// What the names in a certificate request are checked against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CsrVerify {
    Talos,
    /// The Node, which its kubelet can rewrite.
    Node,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            controllers: Controllers::default(),
            csr_verify: CsrVerify::Talos,
            ipam: ipam::Settings { namespace: keys::CLAIM_NAMESPACE.into(), ..Default::default() },
            max_node_deletions: 5,
            node_deletion_reasons: DeletionReasons::default(),
            concurrency: 64,
            allow_unreachable: false,
            label_skipped: false,
            prune: false,
            write_ban: None,
            status_lease: None,
            config_map: None,
            on_progress: None,
            on_sweep: None,
        }
    }
}

impl Settings {
    pub fn runs(&self, controller: Controller) -> bool {
        self.controllers.has(controller)
    }

    /// The reasons for which a Node may be deleted. Without `cloud-node-lifecycle` there are none.
    pub fn deletion_reasons(&self) -> impl Iterator<Item = DeletionReason> {
        self.node_deletion_reasons.iter().filter(|_| self.runs(Controller::Lifecycle))
    }

    pub fn deletes(&self, reason: DeletionReason) -> bool {
        self.deletion_reasons().any(|enabled| enabled == reason)
    }

    pub fn needs_talos(&self) -> bool {
        self.controllers.iter().any(|controller| match controller {
            Controller::CloudNode | Controller::Lifecycle => true,
            Controller::CsrApproval => self.csr_verify == CsrVerify::Talos,
            Controller::Ipam => {
                self.ipam.allocator == ipam::Allocator::CloudAllocator || self.ipam.needs_talos()
            }
        })
    }

    /// Whether `node` shows, by itself, that there is work. Most changes that a watch sees are
    /// heartbeats, which need none. Drift is left to the sweep.
    pub fn may_need_work(&self, node: &Node) -> bool {
        let lacks_id = node.spec.provider_id.is_empty() && node.provided_ips().is_some();
        let wakes = if self.label_skipped { wake::has_pod } else { wake::is_requested };
        let has_work = |controller| match controller {
            Controller::CloudNode => node.is_uninitialized() || lacks_id || wakes(node),
            Controller::CsrApproval => false,
            Controller::Ipam => node.spec.pod_cidrs.is_empty(),
            Controller::Lifecycle => self.deletion_reasons().any(|reason| reason.applies_to(node)),
        };
        node.metadata.deletion_timestamp.is_none() && self.controllers.iter().any(has_work)
    }

    /// Refuses flags that contradict each other.
    pub fn check(&self) -> Result<(), Failure> {
        if self.runs(Controller::Ipam) { self.ipam.check() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_released_node_is_work_only_for_a_controller_that_it_still_waits_for() {
        let needs = |list: &str, node: &Node| {
            let controllers = list.parse().unwrap();
            Settings { controllers, ..Settings::default() }.may_need_work(node)
        };
        let mut node: Node = serde_json::from_value(json!({
            "metadata": {"annotations": {keys::PROVIDED_NODE_IP: "10.0.0.1"}},
            "spec": {"taints": [{"key": keys::UNINITIALIZED}]},
        }))
        .unwrap();
        assert!(needs("*", &node));
        node.spec.taints.clear();
        assert!(needs("*", &node));
        node.spec.provider_id = "talos://metal/10.0.0.1".into();
        assert!(!needs("*,node-csr-approval,cloud-node-lifecycle", &node));
        assert!(needs("*,node-ipam-controller", &node));
    }
}
