//! What a reconciler is asked to do: a hint from an event, or a caller's request.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{NodeName, Selector};

/// An object that may need work. An event can be late, duplicated or forged, so a hint only says
/// where to look.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Hint {
    /// A Node that may be new, and its certificate requests.
    Node(NodeName),
    /// Like [`Hint::Node`], for a Node that needed work when it was seen. The work may be done by
    /// now.
    UnsettledNode(NodeName),
    /// A Node that changed in some way, most likely by a heartbeat.
    ChangedNode(NodeName),
    /// An object that is about to be stored.
    Admitted(AdmittedObject),
    /// A certificate request. Its name is a `NodeName` because the names that kubelets generate
    /// follow the same rules.
    Csr(NodeName),
    /// This node has made a certificate request. Audit events do not give the request's name.
    CsrOf(NodeName),
    /// Somebody has made a certificate request.
    SomeCsr,
    /// It is time for a sweep.
    Sweep,
}

/// An object that is being admitted. It cannot be read yet, and may still be refused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum AdmittedObject {
    /// An older Node may still have the same name, so only the uid tells them apart.
    Node { name: NodeName, uid: String },
    #[serde(rename = "CertificateSigningRequest")]
    Csr { name: NodeName, uid: String },
}

/// A run that somebody asked for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub target: Target,
    /// Plan, and write nothing: no Event either.
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// These Nodes, which must exist, and their certificate requests.
    Named(BTreeSet<NodeName>),
    /// Every Node that the selector selects, and every pending certificate request.
    Sweep(Selector),
}
