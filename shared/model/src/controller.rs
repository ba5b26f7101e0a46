//! Which controllers there are, and which of them run. The names are upstream's.
//!
//! Each controller declares itself in one module here. What it does is in the module of the same
//! name in `reconciler-core`.

mod cloud_node;
mod csr_approval;
pub(crate) mod declaration;
mod ipam;
mod lifecycle;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use self::declaration::{Declaration, Watches};
use crate::names::quoted;
use crate::{DeletionReason, DeletionReasons};

/// Every controller, in the order in which they are listed to users.
static DECLARATIONS: &[Declaration] = &[
    cloud_node::DECLARATION,
    csr_approval::DECLARATION,
    ipam::DECLARATION,
    lifecycle::DECLARATION,
];

/// Names that upstream accepts and never implemented.
pub const UNIMPLEMENTED_CONTROLLERS: [&str; 4] =
    ["route", "node-route-controller", "service", "service-lb-controller"];

/// The controllers that upstream has too. This enum cannot grow, so any other is known only by its
/// [`Declaration`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Controller {
    /// Initialises Nodes and keeps them up to date.
    CloudNode,
    /// Approves kubelets' serving certificates.
    CsrApproval,
    /// Gives Nodes their pod CIDRs.
    Ipam,
    /// Reports Nodes that look gone, and deletes those for which it has proof.
    Lifecycle,
}

impl Controller {
    /// Every variant.
    pub const ALL: [Self; 4] = [Self::CloudNode, Self::CsrApproval, Self::Ipam, Self::Lifecycle];

    /// What the controller declares about itself.
    pub fn declaration(self) -> &'static Declaration {
        match self {
            Self::CloudNode => &cloud_node::DECLARATION,
            Self::CsrApproval => &csr_approval::DECLARATION,
            Self::Ipam => &ipam::DECLARATION,
            Self::Lifecycle => &lifecycle::DECLARATION,
        }
    }

    /// The name that the docs use.
    pub fn name(self) -> &'static str {
        self.declaration().name
    }
}

/// The value of `--controllers`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controllers {
    enabled: BTreeSet<&'static str>,
    deletion_reasons: DeletionReasons,
    /// Names in the list that do nothing, for the caller to warn about.
    pub ignored: Vec<String>,
}

impl Controllers {
    /// The declarations of the controllers that run.
    pub fn declarations(&self) -> impl Iterator<Item = &'static Declaration> {
        DECLARATIONS.iter().filter(|declaration| self.enabled.contains(declaration.name))
    }

    /// Whether `controller` runs.
    pub fn has(&self, controller: Controller) -> bool {
        self.enabled.contains(controller.name())
    }

    /// Whether any controller runs that works on Nodes.
    pub fn work_on_nodes(&self) -> bool {
        self.declarations().any(|it| matches!(it.watches, Watches::Nodes(_)))
    }

    /// Whether any controller runs that works on certificate requests.
    pub fn work_on_csrs(&self) -> bool {
        self.declarations().any(|it| matches!(it.watches, Watches::Csrs))
    }

    /// The variants of [`Controller`] that run.
    pub fn iter(&self) -> impl Iterator<Item = Controller> {
        Controller::ALL.into_iter().filter(|controller| self.has(*controller))
    }

    /// The reasons for which a Node may be deleted. Without `cloud-node-lifecycle` there are none.
    pub fn deletion_reasons(&self) -> impl Iterator<Item = DeletionReason> {
        self.deletion_reasons.iter().filter(|_| self.has(Controller::Lifecycle))
    }

    /// The reasons that `cloud-node-lifecycle` has if it runs.
    pub fn configured_deletion_reasons(&self) -> &DeletionReasons {
        &self.deletion_reasons
    }

    /// The same controllers, with other reasons for `cloud-node-lifecycle`.
    #[must_use]
    pub fn with_deletion_reasons(self, deletion_reasons: DeletionReasons) -> Self {
        Self { deletion_reasons, ..self }
    }

    /// Turns `controller` off.
    pub fn remove(&mut self, controller: Controller) {
        self.enabled.remove(controller.name());
    }
}

/// Formats the list as a value for `--controllers`.
impl fmt::Display for Controllers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.declarations().map(|it| it.name)).join(","))
    }
}

impl FromStr for Controllers {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let (mut on, mut off, mut ignored) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let name = item.strip_prefix('-').unwrap_or(item);
            let wanted = name == item;
            // Unlike upstream's, `*` turns on nothing that deletes or approves.
            let name = if item == "*" { Controller::CloudNode.name() } else { name };
            match DECLARATIONS.iter().find(|it| it.name == name || it.aliases.contains(&name)) {
                Some(found) => _ = if wanted { &mut on } else { &mut off }.insert(found.name),
                None if UNIMPLEMENTED_CONTROLLERS.contains(&name) => {
                    ignored.extend(wanted.then(|| name.into()))
                }
                None => {
                    let known = Vec::from_iter(DECLARATIONS.iter().map(|it| it.name)).join(", ");
                    return Err(format!("there is no controller {}; use {known}", quoted(name)));
                }
            }
        }
        let enabled = &on - &off;
        if enabled.is_empty() {
            return Err(
                "the list turns no controller on; it replaces the default, so name one, or add '*'"
                    .into(),
            );
        }
        Ok(Self { enabled, deletion_reasons: DeletionReasons::default(), ignored })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_the_default_means_the_same() {
        for list in ["*", "cloud-node-controller", "*,-route", " cloud-node, "] {
            assert_eq!(list.parse::<Controllers>(), "cloud-node".parse(), "{list}");
        }
    }

    #[test]
    fn only_a_name_turns_on_what_approves_or_deletes() {
        let on = |list: &str| list.parse::<Controllers>().unwrap().iter().collect::<Vec<_>>();
        assert_eq!(on("*"), [Controller::CloudNode]);
        assert_eq!(on("node-csr-approval"), [Controller::CsrApproval]);
        assert_eq!(on("-cloud-node,*,cloud-node-lifecycle-controller"), [Controller::Lifecycle]);
    }

    #[test]
    fn what_upstream_never_implemented_is_kept_for_a_warning() {
        assert_eq!("*,route,service".parse::<Controllers>().unwrap().ignored, ["route", "service"]);
    }

    #[test]
    fn a_typo_and_a_list_that_does_nothing_are_refused() {
        assert!("cloudnode".parse::<Controllers>().unwrap_err().contains("\"cloudnode\""));
        assert!("*,-cloud-node".parse::<Controllers>().unwrap_err().contains("no controller on"));
    }
}
