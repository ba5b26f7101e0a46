//! `node-csr-approval` approves kubelets' serving certificates.

use super::declaration::{Declaration, Watches};
use crate::Csr;
use crate::rbac::{CSRS, NODES, Resource};

const APPROVAL: Resource = Resource { resource: "certificatesigningrequests/approval", ..CSRS };
const SIGNER: Resource = Resource { resource: "signers", name: Some(Csr::SIGNER), ..CSRS };

pub(super) const DECLARATION: Declaration = Declaration {
    name: "node-csr-approval",
    aliases: &["certificatesigningrequest-approving-controller"],
    watches: Watches::Csrs,
    rights: &[
        (NODES, &["get"]),
        (CSRS, &["get", "list"]),
        (APPROVAL, &["patch"]),
        (SIGNER, &["approve"]),
    ],
    optional_rights: &[],
};
