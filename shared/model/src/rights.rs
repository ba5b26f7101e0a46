//! The least RBAC that each controller needs. Docs, `setup`, `doctor`, the chart and the tests all
//! follow this one table.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Controller, Controllers, Csr};

/// Where a right is granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// In a ClusterRole.
    Cluster,
    /// In a Role in `default`, where Events about Nodes and certificate requests go.
    Events,
    /// In a Role in `--claim-namespace`.
    Claims,
}

impl Place {
    /// The namespace of its Role, given that of the claims.
    pub fn namespace(self, claims: &str) -> Option<&str> {
        match self {
            Self::Cluster => None,
            Self::Events => Some("default"),
            Self::Claims => Some(claims),
        }
    }
}

/// What a right is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    /// Where to grant it.
    pub place: Place,
    /// The API group, empty for the core one.
    pub group: &'static str,
    /// The resource, or `resource/subresource`.
    pub resource: &'static str,
    /// The one object that the right is limited to.
    pub name: Option<&'static str>,
}

/// Verbs by resource: one RBAC rule for each entry.
pub type Rights = BTreeMap<Resource, BTreeSet<&'static str>>;

const fn resource(place: Place, group: &'static str, resource: &'static str) -> Resource {
    Resource { place, group, resource, name: None }
}

const NODES: Resource = resource(Place::Cluster, "", "nodes");
const NODE_STATUS: Resource = resource(Place::Cluster, "", "nodes/status");
const EVENTS: Resource = resource(Place::Events, "", "events");
const LEASES: Resource = resource(Place::Claims, "coordination.k8s.io", "leases");
const CSRS: Resource =
    resource(Place::Cluster, "certificates.k8s.io", "certificatesigningrequests");
const APPROVAL: Resource = Resource { resource: "certificatesigningrequests/approval", ..CSRS };
const SIGNER: Resource = Resource { resource: "signers", name: Some(Csr::SIGNER), ..CSRS };

type Rule = (Resource, &'static [&'static str]);

/// What reconciling with `controllers` needs.
pub fn to_reconcile(controllers: &Controllers) -> Rights {
    let rules = |controller| -> &[Rule] {
        match controller {
            Controller::CloudNode => {
                &[(NODES, &["get", "list", "patch"]), (NODE_STATUS, &["patch"])]
            }
            Controller::CsrApproval => &[
                (NODES, &["get"]),
                (CSRS, &["get", "list"]),
                (APPROVAL, &["patch"]),
                (SIGNER, &["approve"]),
            ],
            Controller::Ipam => {
                &[(NODES, &["get", "list", "patch"]), (LEASES, &["create", "delete", "list"])]
            }
            Controller::Lifecycle => &[(NODES, &["delete", "get", "list"])],
        }
    };
    let events: Rule = (EVENTS, &["create", "patch"]);
    merged(controllers.iter().flat_map(rules).copied().chain([events]))
}

/// What a relay needs in order to watch for the work of `controllers`.
pub fn to_watch(controllers: &Controllers) -> Rights {
    merged(controllers.iter().map(|controller| -> Rule {
        (if controller == Controller::CsrApproval { CSRS } else { NODES }, &["list", "watch"])
    }))
}

/// What a relay needs that reconciles by itself.
pub fn to_watch_and_reconcile(controllers: &Controllers) -> Rights {
    let mut rights = to_reconcile(controllers);
    for (resource, verbs) in to_watch(controllers) {
        rights.entry(resource).or_default().extend(verbs);
    }
    rights
}

fn merged(rules: impl Iterator<Item = Rule>) -> Rights {
    let mut rights = Rights::new();
    rules.for_each(|(resource, verbs)| rights.entry(resource).or_default().extend(verbs));
    rights
}
