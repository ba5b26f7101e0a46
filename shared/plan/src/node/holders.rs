//! The other Nodes that have a providerID, and whether one of them is a new Node's own past.

use std::net::IpAddr;

use reconciler_model::{Machine, Node, keys};

use crate::identity::{compare_uuids, is_real_uuid};
use crate::scope::provided_ips;

/// A Node that holds or claims a providerID, without its labels and other annotations. Any other
/// Node takes no memory.
pub struct Holder(Option<Box<Node>>);

impl From<Node> for Holder {
    fn from(mut node: Node) -> Self {
        node.metadata.labels.clear();
        let annotations = &mut node.metadata.annotations;
        annotations
            .retain(|key, _| [keys::PROVIDED_NODE_IP, keys::PROVIDER_ID_CLAIM].contains(&&**key));
        Self(id_of(&node).is_some().then(|| Box::new(node)))
    }
}

impl Holder {
    pub fn claiming(node: &Node, id: &str) -> Self {
        let mut node = node.clone();
        node.metadata.annotations.insert(keys::PROVIDER_ID_CLAIM.into(), id.into());
        node.into()
    }

    /// The holder's Node, if it is not `node` and its ID `matches`.
    pub fn other_than(&self, node: &Node, matches: impl Fn(&str) -> bool) -> Option<Node> {
        let other = self.0.as_deref()?;
        (matches(id_of(other)?) && other.metadata.uid != node.metadata.uid).then(|| other.clone())
    }
}

fn id_of(node: &Node) -> Option<&String> {
    let held = Some(&node.spec.provider_id).filter(|id| !id.is_empty());
    held.or(node.metadata.annotations.get(keys::PROVIDER_ID_CLAIM))
}

/// The fallback for a Node whose `plain` fallback is taken. No two Nodes have one name.
pub fn unique_form(plain: &str, node: &Node) -> String {
    format!("{plain}/{}", node.name())
}

/// Whether `id` is the `plain` fallback, or a [`unique_form`] of it.
pub fn is_form_of(id: &str, plain: &str) -> bool {
    id.strip_prefix(plain).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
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
    fn a_longer_address_is_no_form_of_a_shorter_one() {
        let plain = "talos://metal/10.0.0.1";
        assert!(is_form_of(plain, plain) && is_form_of(&unique_form(plain, &node("")), plain));
        assert!(!is_form_of("talos://metal/10.0.0.12", plain));
    }
}
