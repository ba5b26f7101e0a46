//! Whether another Node now runs on the machine of a silent one.
//!
//! A machine has three identifiers, and none is enough alone. Cheap boards share a UUID, a cloned
//! disk shares its machine ID, and DHCP gives an address to another machine. So two of the three
//! must match. A rename keeps the UUID and the machine ID, and a reinstall keeps the UUID and
//! usually the address.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use reconciler_model::{LinkAddress, Machine, Node};

use crate::identity::compare_uuids;
use crate::scope::provided_ips;

/// How far the old kubelet's last heartbeat may be after the new one's start. The two times can
/// come from different clocks.
const MAX_OVERLAP: SignedDuration = SignedDuration::from_secs(10);

const MACHINE_ID: &str = "machine ID";
const ADDRESS: &str = "address";

/// The Nodes that claim to run on the machine of `old`. `last_heard` is the time of the last
/// heartbeat of `old`.
///
/// A claim only says which machine to ask. It becomes proof through [`confirm`].
pub fn claimants<'a>(old: &Node, last_heard: Timestamp, nodes: &'a [Node]) -> Vec<&'a Node> {
    let claims = |new: &Node| {
        let uuid = &new.status.node_info.system_uuid;
        let addresses = provided_ips(new).unwrap_or_default();
        matches(old, nodes, uuid, &new.status.node_info.machine_id, &addresses)
            .is_some_and(|equal| took_over(old, last_heard, new, &equal))
    };
    let is_in_use = |new: &Node| {
        new.status.is_ready && !new.is_unreachable() && new.metadata.deletion_timestamp.is_none()
    };
    nodes.iter().filter(|new| is_in_use(new) && claims(new)).collect()
}

/// The identifiers by which `machine` shows that it was the machine of `old`, and now is that of
/// `new`. Both `machine` and its `machine_id` must come from Talos.
pub fn confirm(
    old: &Node,
    last_heard: Timestamp,
    new: &Node,
    nodes: &[Node],
    machine: &Machine,
    machine_id: &str,
) -> Option<Vec<&'static str>> {
    let addresses = Vec::from_iter(machine.addresses.iter().map(LinkAddress::ip));
    let is_renamed = machine.nodename == new.name() && machine.nodename != old.name();
    matches(old, nodes, &machine.system.uuid, machine_id, &addresses)
        .filter(|equal| is_renamed && took_over(old, last_heard, new, equal))
}

/// Whether the kubelet of `new` started only when that of `old` had stopped. Two kubelets that ran
/// at the same time are on two machines, whatever identifiers are `equal`.
fn took_over(old: &Node, last_heard: Timestamp, new: &Node, equal: &[&str]) -> bool {
    let is_afterwards = |time: Option<Timestamp>| {
        time > old.metadata.creation_timestamp
            && time.is_some_and(|time| last_heard.duration_since(time) <= MAX_OVERLAP)
    };
    // A machine that returns to an earlier name makes that Node Ready again. So does any reboot, so
    // this proves less than a new Node does. A clone that ran beside `old` had another address, and
    // a board that inherits the address has another machine ID.
    let has_returned = is_afterwards(new.status.last_transition)
        && equal.contains(&MACHINE_ID)
        && equal.contains(&ADDRESS);
    is_afterwards(new.metadata.creation_timestamp) || has_returned
}

/// The names of the identifiers that equal those of `old`, if they are enough.
fn matches(
    old: &Node,
    nodes: &[Node],
    uuid: &str,
    machine_id: &str,
    addresses: &[IpAddr],
) -> Option<Vec<&'static str>> {
    let same_uuid = compare_uuids(&old.status.node_info.system_uuid, uuid);
    let old_addresses = provided_ips(old).unwrap_or_default();
    let identifiers = [
        ("UUID", same_uuid == Some(true) && !is_shared(uuid, nodes)),
        (MACHINE_ID, !machine_id.is_empty() && machine_id == old.status.node_info.machine_id),
        (ADDRESS, old_addresses.iter().any(|address| addresses.contains(address))),
    ];
    let equal = Vec::from_iter(
        identifiers.into_iter().filter_map(|(name, is_equal)| is_equal.then_some(name)),
    );
    (equal.len() >= 2 && same_uuid != Some(false)).then_some(equal)
}

/// Whether more than one machine is known to have `uuid`.
fn is_shared(uuid: &str, nodes: &[Node]) -> bool {
    let equals = |other: &str| compare_uuids(uuid, other) == Some(true);
    let holders = nodes
        .iter()
        .filter(|node| node.status.is_ready && equals(&node.status.node_info.system_uuid));
    holders.count() > 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::node;

    const UUID: &str = "4c4c4544-0042-3510-8052-b4c04f4e3732";
    const DEFAULT_UUID: &str = "03000200-0400-0500-0006-000700080009";
    const OTHER_UUID: &str = "4c4c4544-0042-3510-8052-000000000001";

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn identity(created: i64, uuid: &str, machine_id: &str, ip: &str) -> Node {
        let mut identity = node(ip);
        identity.status.node_info.machine_id = machine_id.into();
        identity.status.is_ready = true;
        identity.metadata.creation_timestamp = Some(at(created));
        identity.status.node_info.system_uuid = uuid.into();
        identity
    }

    #[test]
    fn two_identifiers_must_match_and_the_uuid_must_not_differ() {
        let old = identity(0, UUID, "a", "10.0.0.1");
        for (case, uuid, machine_id, ip, expected) in [
            ("renamed, at a new address", UUID, "a", "10.0.0.2", true),
            ("reinstalled", UUID, "b", "10.0.0.1", true),
            ("renamed, on a board without a UUID", "", "a", "10.0.0.1", true),
            ("a board with the same UUID", UUID, "b", "10.0.0.2", false),
            ("a cloned disk, on a board without a UUID", "", "a", "10.0.0.2", false),
            ("a cloned disk at the same address", OTHER_UUID, "a", "10.0.0.1", false),
            ("the next holder of the address", "", "b", "10.0.0.1", false),
        ] {
            let nodes = [identity(200, uuid, machine_id, ip)];
            assert_eq!(claimants(&old, at(100), &nodes).len(), usize::from(expected), "{case}");
        }
    }

    #[test]
    fn a_uuid_that_other_boards_have_too_is_no_identifier() {
        let neighbour = identity(0, UUID, "c", "10.0.0.3");
        for uuid in [UUID, DEFAULT_UUID] {
            let old = identity(0, uuid, "a", "10.0.0.1");
            for (machine_id, expected) in [("b", 0), ("a", 1)] {
                let nodes = [identity(200, uuid, machine_id, "10.0.0.1"), neighbour.clone()];
                assert_eq!(claimants(&old, at(100), &nodes).len(), expected, "{uuid} {machine_id}");
            }
        }
    }

    #[test]
    fn a_node_that_is_ready_again_needs_the_machine_id_and_the_address() {
        let second = identity(50, UUID, "a", "10.0.0.1");
        for (case, ready_since, uuid, machine_id, ip, expected) in [
            ("renamed back", 130, UUID, "a", "10.0.0.1", true),
            ("renamed back, on a board without a UUID", 130, "", "a", "10.0.0.1", true),
            ("Ready while the other ran", 89, UUID, "a", "10.0.0.1", false),
            ("a clone that has rebooted", 130, UUID, "a", "10.0.0.2", false),
            ("a board with the same UUID that got the address", 130, UUID, "b", "10.0.0.1", false),
            ("a cloned disk that got the address", 130, OTHER_UUID, "a", "10.0.0.1", false),
        ] {
            let mut first = identity(0, uuid, machine_id, ip);
            first.status.last_transition = Some(at(ready_since));
            assert_eq!(
                claimants(&second, at(100), &[first]).len(),
                usize::from(expected),
                "{case}"
            );
        }
    }

    #[test]
    fn a_node_that_ran_at_the_same_time_is_on_another_machine() {
        let old = identity(50, UUID, "a", "10.0.0.1");
        for (created, expected) in [(0, 0), (50, 0), (89, 0), (90, 1)] {
            let nodes = [identity(created, UUID, "a", "10.0.0.1")];
            assert_eq!(claimants(&old, at(100), &nodes).len(), expected, "{created}");
        }
    }
}
