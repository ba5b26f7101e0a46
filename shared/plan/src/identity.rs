//! Whether the machine that answered is the Node's.
//!
//! Addresses are reused, and a kubelet chooses the address in its annotation. If we trusted the
//! wrong machine, the Node would get that machine's roles, and its providerID permanently.

use std::sync::LazyLock;

use reconciler_config::Identity;
use reconciler_model::names::quoted;
use reconciler_model::{Failure, FailureKind, Machine, Node, Step};

/// What firmware reports when it has no UUID of its own. Many machines share each of these.
const PLACEHOLDER_UUIDS: [&str; 6] = [
    "00000000-0000-0000-0000-000000000000",
    "ffffffff-ffff-ffff-ffff-ffffffffffff",
    "fefefefe-fefe-fefe-fefe-fefefefefefe",
    // The default of AMI's firmware.
    "03000200-0400-0500-0006-000700080009",
    "12345678-1234-5678-90ab-cddeefaabbcc",
    // A Dell without a service tag.
    "4c4c4544-0000-2010-8020-80c04f202020",
];

/// Checks `machine` against `node` with the proof that `identity` asks for.
pub fn check_identity(identity: Identity, node: &Node, machine: &Machine) -> Result<(), Failure> {
    check_name(identity, node, machine)?;
    // Two clusters often have the same names at the same addresses.
    if identity != Identity::None && uuids_agree(node, machine) == Some(false) {
        let reported = &node.status.node_info.system_uuid;
        let read = &machine.system.uuid;
        let failure = Failure::permanent(
            Step::CheckIdentity,
            format!(
                "the machine at the Node's address has another UUID than the Node: {read}, not \
                 {reported}"
            ),
            "check that the talosconfig is this cluster's (--context, --talos-context); delete the \
             Node if its machine was replaced; if a META key replaces the machine's UUID, set \
             reconciler.identity: none",
        );
        return Err(Failure { kind: FailureKind::OtherUuid, ..failure });
    }
    Ok(())
}

/// The part of [`check_identity`] that a machine still passes after it was replaced under its old
/// name.
pub(crate) fn check_name(
    identity: Identity,
    node: &Node,
    machine: &Machine,
) -> Result<(), Failure> {
    let by_name = machine.nodename == node.name();
    let proven = match identity {
        Identity::Name => by_name,
        Identity::NameOrUuid => by_name || uuids_agree(node, machine) == Some(true),
        Identity::None => true,
    };
    if proven {
        Ok(())
    } else if machine.nodename.is_empty() {
        Err(Failure::transient(
            Step::CheckIdentity,
            "the machine has no Talos nodename yet",
            "wait for it to finish booting, and see `talosctl get nodename`",
        ))
    } else {
        Err(Failure::permanent(
            Step::CheckIdentity,
            format!(
                "the machine at the Node's address has the nodename {}, not {}",
                quoted(&machine.nodename),
                quoted(node.name())
            ),
            "delete the Node if its machine is gone; if its kubelet has a hostname override, set \
             reconciler.identity: name-or-uuid",
        ))
    }
}

/// Whether `machine` has the UUID that the kubelet of `node` reports. `None` unless both have a real
/// one.
pub fn uuids_agree(node: &Node, machine: &Machine) -> Option<bool> {
    compare_uuids(&node.status.node_info.system_uuid, &machine.system.uuid)
}

/// Readers of SMBIOS differ in the byte order of the first three groups, so both orders count.
pub(crate) fn compare_uuids(one: &str, other: &str) -> Option<bool> {
    let agree =
        || one.eq_ignore_ascii_case(other) || one.eq_ignore_ascii_case(&byte_swapped(other));
    (is_real_uuid(one) && is_real_uuid(other)).then(agree)
}

/// Whether `text` is a UUID that can tell one machine from another. Without SMBIOS, a kubelet
/// reports its machine ID or a serial number instead.
pub fn is_real_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
        && !has_placeholder_uuid(text)
}

/// Whether a placeholder appears in `text`, in any case or byte order, with or without its dashes.
pub(crate) fn has_placeholder_uuid(text: &str) -> bool {
    static DIGITS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let orders =
            PLACEHOLDER_UUIDS.into_iter().flat_map(|uuid| [uuid.into(), byte_swapped(uuid)]);
        orders.map(|uuid| uuid.replace('-', "")).collect()
    });
    let text = text.to_ascii_lowercase().replace('-', "");
    DIGITS.iter().any(|digits| text.contains(digits))
}

fn byte_swapped(uuid: &str) -> String {
    let swap = |(index, group): (usize, &str)| match index {
        0..3 => Vec::from_iter(group.chars()).rchunks(2).flatten().collect(),
        _ => group.to_owned(),
    };
    Vec::from_iter(uuid.split('-').enumerate().map(swap)).join("-")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{machine, node};

    fn accepts(identity: Identity, nodename: &str, uuid: &str) -> bool {
        let mut node = node("10.0.0.1");
        let mut machine = machine("metal", &[]);
        node.status.node_info.system_uuid = uuid.to_uppercase();
        machine.nodename = nodename.into();
        machine.system.uuid = uuid.into();
        check_identity(identity, &node, &machine).is_ok()
    }

    #[test]
    fn a_uuid_counts_only_where_the_config_says_so() {
        let uuid = "4c4c4544-0042-3510-8052-b4c04f4e3732";
        assert!(accepts(Identity::Name, "node-1", ""));
        assert!(!accepts(Identity::Name, "other", uuid));
        assert!(accepts(Identity::NameOrUuid, "other", uuid));
        assert!(accepts(Identity::None, "other", ""));
    }

    #[test]
    fn uuids_agree_in_either_byte_order_and_a_missing_one_says_nothing() {
        let mut node = node("10.0.0.1");
        let mut machine = machine("metal", &[]);
        node.status.node_info.system_uuid = "42010203-0405-0607-0809-0A0B0C0D0E0F".into();
        for (uuid, expected) in [
            ("42010203-0405-0607-0809-0a0b0c0d0e0f", Some(true)),
            ("03020142-0504-0706-0809-0a0b0c0d0e0f", Some(true)),
            ("42010204-0405-0607-0809-0a0b0c0d0e0f", Some(false)),
            ("", None),
        ] {
            machine.system.uuid = uuid.into();
            assert_eq!(uuids_agree(&node, &machine), expected, "{uuid}");
        }
    }

    #[test]
    fn a_placeholder_uuid_proves_nothing() {
        let others = ["", "Not Settable", "00020003-0004-0005-0006-000700080009"];
        for uuid in PLACEHOLDER_UUIDS.into_iter().chain(others) {
            assert!(!accepts(Identity::NameOrUuid, "other", uuid), "{uuid}");
        }
    }

    #[test]
    fn the_right_name_does_not_make_up_for_another_uuid() {
        let mut node = node("10.0.0.1");
        let mut machine = machine("metal", &[]);
        machine.system.uuid = "4c4c4544-0042-3510-8052-b4c04f4e3732".into();
        for (reported, is_accepted) in [
            ("4c4c4544-0042-3510-8052-b4c04f4e3733", false),
            ("44454C4C-4200-1035-8052-B4C04F4E3732", true),
            ("6e340b9cffb37a989ca544e6bb780a2c", true),
            (PLACEHOLDER_UUIDS[3], true),
        ] {
            node.status.node_info.system_uuid = reported.into();
            for identity in [Identity::Name, Identity::NameOrUuid] {
                assert_eq!(check_identity(identity, &node, &machine).is_ok(), is_accepted);
            }
            assert_eq!(check_identity(Identity::None, &node, &machine), Ok(()));
        }
    }
}
