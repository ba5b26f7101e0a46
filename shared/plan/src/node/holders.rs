//! The other Nodes that have a providerID, and whether one of them is a new Node's own past.

use std::net::IpAddr;

use reconciler_model::{Machine, Node, StringMap, keys};

use crate::identity::{compare_uuids, is_real_uuid};
use crate::scope::provided_ips;

/// A Node without its labels, and without the annotations that say nothing of its providerID.
pub struct Holder(Box<Node>);

impl From<Node> for Holder {
    fn from(mut node: Node) -> Self {
        node.metadata.labels = StringMap::new();
        let annotations = &mut node.metadata.annotations;
        annotations
            .retain(|key, _| [keys::PROVIDED_NODE_IP, keys::PROVIDER_ID_CLAIM].contains(&&**key));
        Self(Box::new(node))
    }
}

impl Holder {
    pub fn node(&self) -> &Node {
        &self.0
    }
}

/// The providerID that `node` holds, or else the one that it claims.
pub fn id_of(node: &Node) -> Option<&str> {
    let held = Some(&node.spec.provider_id).filter(|id| !id.is_empty());
    held.or_else(|| node.metadata.annotations.get(keys::PROVIDER_ID_CLAIM)).map(String::as_str)
}

/// Whether `other` has a form of the `plain` fallback, or has no ID yet and the same address.
pub fn shares_fallback(other: &Node, plain: &str) -> bool {
    let is_end = |rest: &str| rest.is_empty() || rest.starts_with('/');
    let is_its_address = |ip: &str| plain.rsplit('/').next() == Some(ip.trim());
    match id_of(other) {
        Some(id) => id.strip_prefix(plain).is_some_and(is_end),
        None => other.provided_ips().is_some_and(|ips| ips.split(',').any(is_its_address)),
    }
}

/// The fallback for a Node whose `plain` fallback is taken.
pub fn unique_form(plain: &str, node: &Node, others: &[Node]) -> String {
    let by_name = format!("{plain}/{}", node.name());
    // A renamed machine keeps the form with its old name, which another Node may have by now.
    if others.iter().any(|other| other.spec.provider_id == by_name) {
        return format!("{plain}/{}", node.metadata.uid);
    }
    by_name
}

/// Whether `other` appears to be the Node that `machine` had before it became `node`. The best
/// identifier that both have decides. Clones share even those, so this is no proof.
pub fn looks_like_same_machine(other: &Node, node: &Node, machine: &Machine) -> bool {
    let theirs = &other.status.node_info;
    let ours = &node.status.node_info;
    let uuid = Some(&machine.system.uuid).filter(|uuid| is_real_uuid(uuid));
    let has_machine_ids = !theirs.machine_id.is_empty() && !ours.machine_id.is_empty();
    compare_uuids(&theirs.system_uuid, uuid.unwrap_or(&ours.system_uuid))
        .or(has_machine_ids.then(|| theirs.machine_id == ours.machine_id))
        .unwrap_or_else(|| {
            provided_ips(other).is_ok_and(|ips| ips.iter().any(|ip| has(machine, ip)))
        })
}

/// The node IPs of `other` that `machine` does not have.
pub fn addresses_apart_from(other: &Node, machine: &Machine) -> Vec<IpAddr> {
    provided_ips(other).into_iter().flatten().filter(|ip| !has(machine, ip)).collect()
}

fn has(machine: &Machine, ip: &IpAddr) -> bool {
    machine.addresses.iter().any(|address| address.ip() == *ip)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{machine, node};

    const UUID: &str = "4c4c4544-0042-3510-8052-b4c04f4e3732";
    const OTHER_UUID: &str = "4c4c4544-0042-3510-8052-b4c04f4e3733";

    fn reporting(uuid: &str, machine_id: &str, ip: &str) -> Node {
        let mut node = node(ip);
        node.status.node_info.system_uuid = uuid.into();
        node.status.node_info.machine_id = machine_id.into();
        node
    }

    #[test]
    fn the_uuid_decides_and_then_the_machine_id_and_then_the_address() {
        let new = reporting(UUID, "a", "10.0.0.1");
        let machine = machine("metal", &["eth0 10.0.0.1/24"]);
        for (case, uuid, machine_id, ip, expected) in [
            ("reinstalled at a new address", UUID, "b", "10.0.0.2", true),
            ("a cloned disk at the same address", OTHER_UUID, "a", "10.0.0.1", false),
            ("renamed, without a UUID", "", "a", "10.0.0.2", true),
            ("the last holder of the address", "", "b", "10.0.0.1", false),
            ("nothing but the same address", "", "", "10.0.0.1", true),
            ("nothing but another address", "", "", "10.0.0.2", false),
        ] {
            let old = reporting(uuid, machine_id, ip);
            assert_eq!(looks_like_same_machine(&old, &new, &machine), expected, "{case}");
        }
    }

    #[test]
    fn boards_that_only_a_meta_key_tells_apart_are_two_machines() {
        let mut machine = machine("metal", &["eth0 10.0.0.1/24"]);
        machine.system.uuid = OTHER_UUID.into();
        let [old, new] = ["a", "b"].map(|machine_id| reporting(UUID, machine_id, "10.0.0.1"));
        assert!(!looks_like_same_machine(&old, &new, &machine));
    }

    fn holding(id: &str) -> Node {
        let mut node = node("10.0.0.1");
        node.spec.provider_id = id.into();
        node
    }

    #[test]
    fn a_fallback_is_shared_by_its_forms_and_by_new_nodes_at_its_address() {
        let plain = "talos://metal/10.0.0.1";
        for (other, expected) in [
            (holding(plain), true),
            (holding("talos://metal/10.0.0.1/a"), true),
            (holding("talos://metal/10.0.0.12"), false),
            (node("fd00::1, 10.0.0.1"), true),
            (node("110.0.0.1"), false),
        ] {
            assert_eq!(shares_fallback(&other, plain), expected, "{other:?}");
        }
    }

    #[test]
    fn the_unique_form_avoids_one_that_a_renamed_machine_kept() {
        assert_eq!(unique_form("x", &node(""), &[holding("x")]), "x/node-1");
        assert_eq!(unique_form("x", &node(""), &[holding("x/node-1")]), "x/uid-1");
    }
}
