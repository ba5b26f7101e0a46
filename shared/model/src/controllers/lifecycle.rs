//! `cloud-node-lifecycle` deletes the Nodes of preempted GCP spot machines.

use super::declaration::{Declaration, Watches};
use crate::rbac::{NODE_LEASES, NODES, OptionalRight};
use crate::{Node, keys};

pub(super) const DECLARATION: Declaration = Declaration {
    name: "cloud-node-lifecycle",
    aliases: &["cloud-node-lifecycle-controller", "node-lifecycle-controller"],
    watches: Watches::Nodes(is_lost_spot),
    rights: &[(NODES, &["delete", "get", "list"])],
    optional_rights: &[OptionalRight {
        resource: NODE_LEASES,
        verb: "get",
        without: "a preempted Node stays until its status is more than five minutes old",
    }],
};

/// Whether `node` is an initialised GCP spot Node whose pods are being evicted.
///
/// The labels are ours: NodeRestriction keeps a kubelet from setting them.
fn is_lost_spot(node: &Node) -> bool {
    let has = |key, value| node.metadata.labels.get(key).is_some_and(|held| held == value);
    let mut taints = node.spec.taints.iter();
    has(keys::PLATFORM, "gcp")
        && has(keys::LIFECYCLE, "spot")
        && !node.is_uninitialized()
        && !node.spec.provider_id.is_empty()
        && taints.any(|taint| keys::LOST.contains(&&*taint.key) && taint.effect == "NoExecute")
}
