//! The least RBAC permissions for a set of controllers. `setup`, `doctor`, the chart and the tests
//! all follow this module.

use std::collections::{BTreeMap, BTreeSet};

use crate::keys::{DELETIONS_LEASE, NODE_LEASE_NAMESPACE, STATUS_NAMESPACE};
use crate::{Controller, Controllers, Csr};

/// The kind of role in which a permission is granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum RoleScope {
    Cluster,
    /// A Role in `default`, where Events about Nodes and certificate requests go.
    Events,
    /// A Role in `--claim-namespace`.
    Claims,
    /// A Role in `kube-node-lease`.
    NodeLeases,
    /// A Role in `kube-system`, for the Lease in which deleted Nodes are counted.
    Deletions,
    /// A Role in `kube-system`, for status Leases.
    Status,
}

impl RoleScope {
    /// The end of the Role's name. The ClusterRole has none.
    pub fn suffix(self) -> Option<&'static str> {
        (self != Self::Cluster).then(|| self.into())
    }

    /// The namespace of the Role. `claims` is the value of `--claim-namespace`.
    pub fn namespace(self, claims: &str) -> Option<&str> {
        match self {
            Self::Cluster => None,
            Self::Events => Some("default"),
            Self::Claims => Some(claims),
            Self::NodeLeases => Some(NODE_LEASE_NAMESPACE),
            Self::Deletions | Self::Status => Some(STATUS_NAMESPACE),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource<'a> {
    pub scope: RoleScope,
    /// The API group, empty for the core one.
    pub group: &'static str,
    /// The resource, or `resource/subresource`.
    pub resource: &'static str,
    /// The one object that the permission is limited to.
    pub name: Option<&'a str>,
}

/// Verbs by resource: one RBAC rule for each entry.
pub type Rules<'a> = BTreeMap<Resource<'a>, BTreeSet<&'static str>>;
type Rule<'a> = (Resource<'a>, &'static [&'static str]);

const fn resource(
    scope: RoleScope,
    group: &'static str,
    resource: &'static str,
) -> Resource<'static> {
    Resource { scope, group, resource, name: None }
}

const NODES: Resource = resource(RoleScope::Cluster, "", "nodes");
const EVENTS: Resource = resource(RoleScope::Events, "", "events");
const CSRS: Resource =
    resource(RoleScope::Cluster, "certificates.k8s.io", "certificatesigningrequests");
const LEASES: Resource = resource(RoleScope::Status, "coordination.k8s.io", "leases");

fn rules_of(controller: Controller) -> &'static [Rule<'static>] {
    match controller {
        Controller::CloudNode => &[
            (NODES, &["get", "list", "patch", "watch"]),
            (Resource { resource: "nodes/status", ..NODES }, &["patch"]),
        ],
        Controller::CsrApproval => &[
            (NODES, &["get"]),
            (CSRS, &["get", "list"]),
            (Resource { resource: "certificatesigningrequests/approval", ..CSRS }, &["patch"]),
            (Resource { resource: "signers", name: Some(Csr::SIGNER), ..CSRS }, &["approve"]),
        ],
        Controller::Ipam => &[
            (NODES, &["get", "list", "patch", "watch"]),
            (
                Resource { scope: RoleScope::Claims, ..LEASES },
                &["create", "delete", "list", "watch"],
            ),
        ],
        Controller::Lifecycle => &[
            (NODES, &["delete", "get", "list"]),
            (Resource { scope: RoleScope::NodeLeases, ..LEASES }, &["get"]),
            (
                Resource { scope: RoleScope::Deletions, name: Some(DELETIONS_LEASE), ..LEASES },
                &["create", "get", "patch"],
            ),
        ],
    }
}

pub fn to_reconcile(controllers: &Controllers) -> Rules<'static> {
    let own = controllers.iter().flat_map(rules_of).copied();
    collect(own.chain([(EVENTS, &["create", "get", "patch"][..])]))
}

/// What a relay needs in order to watch for the work of `controllers`.
pub fn to_watch(controllers: &Controllers) -> Rules<'static> {
    let watched = |controller| if controller == Controller::CsrApproval { CSRS } else { NODES };
    collect(controllers.iter().map(|controller| (watched(controller), &["list", "watch"][..])))
}

/// What a relay needs if it also reconciles, instead of forwarding events.
pub fn to_watch_and_reconcile(controllers: &Controllers) -> Rules<'static> {
    merged([to_watch(controllers), to_reconcile(controllers)])
}

/// What a command needs in order to follow the installed reconciler.
pub fn to_find_installations() -> Rules<'static> {
    collect([(LEASES, &["list"][..])])
}

/// What an installation needs in order to renew its status Lease.
pub fn to_report(lease: &str) -> Rules<'_> {
    collect([(Resource { name: Some(lease), ..LEASES }, &["create", "patch"][..])])
}

pub fn merged<'a>(parts: impl IntoIterator<Item = Rules<'a>>) -> Rules<'a> {
    let mut rules = Rules::new();
    for (resource, verbs) in parts.into_iter().flatten() {
        rules.entry(resource).or_default().extend(verbs);
    }
    rules
}

fn collect<'a>(rules: impl IntoIterator<Item = Rule<'a>>) -> Rules<'a> {
    let single = |(resource, verbs): Rule<'a>| [(resource, verbs.iter().copied().collect())].into();
    merged(rules.into_iter().map(single))
}
