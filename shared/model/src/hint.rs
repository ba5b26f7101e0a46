//! Hints: the only information that is taken from an event.

use serde::{Deserialize, Serialize};

use crate::NodeName;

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
