//! `node-ipam-controller` gives Nodes their pod CIDRs.

use super::declaration::{Declaration, Watches};
use crate::rbac::{CLAIMS, NODES, OptionalRight};

pub(super) const DECLARATION: Declaration = Declaration {
    name: "node-ipam-controller",
    aliases: &["nodeipam"],
    watches: Watches::Nodes(|node| node.spec.pod_cidrs.is_empty()),
    rights: &[(NODES, &["get", "list", "patch"]), (CLAIMS, &["create", "delete", "list"])],
    optional_rights: &[OptionalRight {
        resource: NODES,
        verb: "watch",
        without: "every batch of pod CIDRs costs a list of all Nodes",
    }],
};
