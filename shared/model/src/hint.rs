//! Hints: the only information that is taken from an event.

use std::collections::BTreeSet;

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

/// A set of [`Hint`]s, without the names of certificate requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hints {
    /// Nodes that may be new.
    pub nodes: BTreeSet<NodeName>,
    /// Nodes that changed in some way, most likely by a heartbeat.
    pub changed: BTreeSet<NodeName>,
    /// Objects that are about to be stored.
    pub arrivals: BTreeSet<AdmittedObject>,
    /// A certificate request may be pending.
    pub csrs: bool,
    /// It is time for a sweep.
    pub sweep: bool,
}

/// An object that is being admitted. It cannot be read yet, and may still be refused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum AdmittedObject {
    Node {
        /// Its name, which an older Node may still have.
        name: NodeName,
        /// Its uid, which distinguishes it from an older Node.
        uid: String,
    },
    #[serde(rename = "CertificateSigningRequest")]
    Csr {
        /// Its name. The names that kubelets generate follow the rules for a Node's name.
        name: NodeName,
        uid: String,
    },
}

impl Hints {
    /// How many objects are named.
    pub fn named(&self) -> usize {
        self.nodes.len() + self.changed.len() + self.arrivals.len()
    }

    /// Whether there is nothing to look at.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The hints one by one.
    pub fn to_set(&self) -> BTreeSet<Hint> {
        let nodes = self.nodes.iter().cloned().map(Hint::Node);
        let changed = self.changed.iter().cloned().map(Hint::ChangedNode);
        let arrivals = self.arrivals.iter().cloned().map(Hint::Admitted);
        let rest = [self.csrs.then_some(Hint::SomeCsr), self.sweep.then_some(Hint::Sweep)];
        nodes.chain(changed).chain(arrivals).chain(rest.into_iter().flatten()).collect()
    }
}

impl FromIterator<Hint> for Hints {
    fn from_iter<T: IntoIterator<Item = Hint>>(hints: T) -> Self {
        let mut all = Self::default();
        for hint in hints {
            match hint {
                Hint::Node(name) | Hint::UnsettledNode(name) => _ = all.nodes.insert(name),
                Hint::ChangedNode(name) => _ = all.changed.insert(name),
                Hint::Admitted(arrival) => _ = all.arrivals.insert(arrival),
                Hint::Csr(_) | Hint::CsrOf(_) | Hint::SomeCsr => all.csrs = true,
                Hint::Sweep => all.sweep = true,
            }
        }
        all
    }
}

impl From<AdmittedObject> for Hints {
    fn from(arrival: AdmittedObject) -> Self {
        Self { arrivals: [arrival].into(), ..Self::default() }
    }
}
