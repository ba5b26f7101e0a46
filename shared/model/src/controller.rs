//! Which controllers there are, and which of them run. The names are upstream's.
//!
//! A controller's permissions are in [`crate::rbac`], and what it does is in `reconciler-core`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use strum::{Display, IntoStaticStr, VariantArray};

use crate::names::quoted;

/// Names that upstream accepts and never implemented.
pub const UNIMPLEMENTED_CONTROLLERS: [&str; 4] =
    ["route", "node-route-controller", "service", "service-lb-controller"];

/// In the order in which they are listed to users.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr, VariantArray,
)]
pub enum Controller {
    /// Initialises Nodes and keeps them up to date.
    #[strum(serialize = "cloud-node")]
    CloudNode,
    /// Approves kubelets' serving certificates.
    #[strum(serialize = "node-csr-approval")]
    CsrApproval,
    /// Gives Nodes their pod CIDRs.
    #[strum(serialize = "node-ipam-controller")]
    Ipam,
    /// Reports Nodes that look gone, and deletes those for which it has proof.
    #[strum(serialize = "cloud-node-lifecycle")]
    Lifecycle,
}

impl Controller {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// All names, as a list for a message.
    pub fn names() -> String {
        Vec::from_iter(Self::ALL.iter().map(|controller| controller.name())).join(", ")
    }

    /// Upstream's other names for it.
    pub fn aliases(self) -> &'static [&'static str] {
        match self {
            Self::CloudNode => &["cloud-node-controller"],
            Self::CsrApproval => &["certificatesigningrequest-approving-controller"],
            Self::Ipam => &["nodeipam"],
            Self::Lifecycle => &["cloud-node-lifecycle-controller", "node-lifecycle-controller"],
        }
    }
}

/// The value of `--controllers`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controllers {
    enabled: BTreeSet<Controller>,
    /// Names in the list that do nothing, for the caller to warn about.
    pub ignored: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ControllersError {
    #[error("there is no controller {}; use {}", quoted(.0), Controller::names())]
    Unknown(String),
    #[error("the list turns no controller on; it replaces the default, so name one, or add '*'")]
    Empty,
}

impl Controllers {
    pub fn has(&self, controller: Controller) -> bool {
        self.enabled.contains(&controller)
    }

    pub fn work_on_nodes(&self) -> bool {
        self.iter().any(|controller| controller != Controller::CsrApproval)
    }

    pub fn iter(&self) -> impl Iterator<Item = Controller> {
        self.enabled.iter().copied()
    }

    pub fn remove(&mut self, controller: Controller) {
        self.enabled.remove(&controller);
    }
}

impl Default for Controllers {
    fn default() -> Self {
        Self { enabled: [Controller::CloudNode].into(), ignored: Vec::new() }
    }
}

/// Formats the list as a value for `--controllers`.
impl fmt::Display for Controllers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.iter().map(Controller::name)).join(","))
    }
}

impl FromStr for Controllers {
    type Err = ControllersError;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let mut on = BTreeSet::new();
        let mut off = BTreeSet::new();
        let mut ignored = Vec::new();
        for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let name = item.strip_prefix('-').unwrap_or(item);
            let is_wanted = name == item;
            // Unlike upstream's, `*` turns on nothing that deletes or approves.
            let name = if item == "*" { Controller::CloudNode.name() } else { name };
            let is_named =
                |known: &&Controller| known.name() == name || known.aliases().contains(&name);
            match Controller::ALL.iter().find(is_named) {
                Some(found) if is_wanted => _ = on.insert(*found),
                Some(found) => _ = off.insert(*found),
                None if UNIMPLEMENTED_CONTROLLERS.contains(&name) => {
                    ignored.extend(is_wanted.then(|| name.into()))
                }
                None => return Err(ControllersError::Unknown(name.into())),
            }
        }
        let enabled = &on - &off;
        if enabled.is_empty() {
            Err(ControllersError::Empty)
        } else {
            Ok(Self { enabled, ignored })
        }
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
        assert!(
            "cloudnode".parse::<Controllers>().unwrap_err().to_string().contains("\"cloudnode\"")
        );
        assert!(
            "*,-cloud-node"
                .parse::<Controllers>()
                .unwrap_err()
                .to_string()
                .contains("no controller on")
        );
    }
}
