//! What every part of the product must know about a controller without running it.

use crate::Node;
use crate::rbac::{OptionalRight, Rule};

/// A controller's names, the kind that it watches, and its rights.
#[derive(Debug)]
pub struct Declaration {
    /// The name that the docs use.
    pub name: &'static str,
    /// Upstream's other names for it.
    pub(crate) aliases: &'static [&'static str],
    pub(crate) watches: Watches,
    pub(crate) rights: &'static [Rule],
    pub(crate) optional_rights: &'static [OptionalRight],
}

#[derive(Debug)]
pub(crate) enum Watches {
    /// Nodes, with the test for whether one shows work by itself.
    Nodes(fn(&Node) -> bool),
    /// Pending certificate requests.
    Csrs,
}

impl Declaration {
    /// Whether `node` shows, by itself, that this controller has work on it.
    pub fn has_work(&self, node: &Node) -> bool {
        matches!(self.watches, Watches::Nodes(has_work) if has_work(node))
    }
}
