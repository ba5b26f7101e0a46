//! All that is taken from an event.

use std::collections::BTreeSet;

use crate::NodeName;

/// What may need work. An event can be late, doubled or forged, so it only says where to look.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// Nodes that may be new.
    pub nodes: BTreeSet<NodeName>,
    /// A certificate request may be pending. Audit events do not name it, so no hint does.
    pub csrs: bool,
    /// It is time for a sweep.
    pub sweep: bool,
}

impl Hints {
    /// Whether there is nothing to look at.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && !self.csrs && !self.sweep
    }
}
