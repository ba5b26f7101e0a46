//! All that is taken from an event.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::NodeName;

/// What may need work. An event can be late, doubled or forged, so it only says where to look.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hints {
    /// Nodes that may be new.
    pub nodes: BTreeSet<NodeName>,
    /// Nodes that changed in some way, most likely by a heartbeat.
    pub changed: BTreeSet<NodeName>,
    /// Objects that are about to be stored.
    pub arrivals: BTreeSet<Arrival>,
    /// A certificate request may be pending. Audit events do not name it, so no hint does.
    pub csrs: bool,
    /// It is time for a sweep.
    pub sweep: bool,
}

/// An object that is being admitted. It cannot be read yet, and may still be refused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Arrival {
    /// A Node.
    Node {
        /// Its name, which an older Node may still have.
        name: NodeName,
        /// What tells it from that one.
        uid: String,
    },
    /// A certificate request.
    #[serde(rename = "CertificateSigningRequest")]
    Csr {
        /// Its name. A kubelet's is generated, and always has the form of a Node's.
        name: NodeName,
        /// Its uid.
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
}

impl From<Arrival> for Hints {
    fn from(arrival: Arrival) -> Self {
        Self { arrivals: [arrival].into(), ..Self::default() }
    }
}
