//! The static description of a controller, from which flags, RBAC and watches are derived.

use crate::Node;
use crate::rbac::{OptionalRight, Rule};

/// A controller's names, the kind that it watches, and its rights.
#[derive(Debug)]
pub struct Declaration {
    /// The name that the docs use.
    pub name: &'static str,
    /// Upstream's other names for it.
    pub aliases: &'static [&'static str],
    pub(crate) watches: Watches,
    pub(crate) rights: &'static [Rule],
    pub(crate) optional_rights: &'static [OptionalRight],
}

#[derive(Debug)]
pub(crate) enum Watches {
    /// Nodes. The function says whether a Node needs work, judging by the Node object alone.
    Nodes(fn(&Node) -> bool),
    /// Pending certificate requests.
    Csrs,
}

impl Declaration {
    /// Whether this controller has work on `node`, judging by the Node object alone.
    pub fn has_work(&self, node: &Node) -> bool {
        matches!(self.watches, Watches::Nodes(has_work) if has_work(node))
    }
}
