//! Which controllers run, in upstream's words.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use crate::names::quoted;

/// A job that can be turned on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Controller {
    /// Initialises Nodes and keeps them true.
    CloudNode,
    /// Approves kubelets' serving certificates.
    CsrApproval,
    /// Gives Nodes their pod CIDRs.
    Ipam,
    /// Deletes the Nodes of preempted GCP spot machines.
    Lifecycle,
}

impl Controller {
    /// Every controller.
    pub const ALL: [Self; 4] = [Self::CloudNode, Self::CsrApproval, Self::Ipam, Self::Lifecycle];

    /// The name that the docs use, then upstream's other names for it.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::CloudNode => &["cloud-node", "cloud-node-controller"],
            Self::CsrApproval => {
                &["node-csr-approval", "certificatesigningrequest-approving-controller"]
            }
            Self::Ipam => &["node-ipam-controller", "nodeipam"],
            Self::Lifecycle => &[
                "cloud-node-lifecycle",
                "cloud-node-lifecycle-controller",
                "node-lifecycle-controller",
            ],
        }
    }

    /// The name that the docs use.
    pub fn name(self) -> &'static str {
        self.names()[0]
    }
}

/// Names that upstream accepts and never implemented.
const UNIMPLEMENTED: [&str; 4] =
    ["route", "node-route-controller", "service", "service-lb-controller"];

/// The value of `--controllers`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controllers {
    enabled: BTreeSet<Controller>,
    /// Names in the list that do nothing, for the caller to warn about.
    pub ignored: Vec<String>,
}

impl Controllers {
    /// Whether `controller` runs.
    pub fn has(&self, controller: Controller) -> bool {
        self.enabled.contains(&controller)
    }

    /// Whether any controller runs that works on Nodes.
    pub fn work_on_nodes(&self) -> bool {
        self.iter().any(|controller| controller != Controller::CsrApproval)
    }

    /// The controllers that run.
    pub fn iter(&self) -> impl Iterator<Item = Controller> {
        self.enabled.iter().copied()
    }

    /// Turns `controller` off.
    pub fn remove(&mut self, controller: Controller) {
        self.enabled.remove(&controller);
    }
}

/// As the flag takes it.
impl fmt::Display for Controllers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Controller::name).collect::<Vec<_>>().join(","))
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
            match Controller::ALL.into_iter().find(|c| c.names().contains(&name)) {
                Some(controller) => _ = if wanted { &mut on } else { &mut off }.insert(controller),
                None if UNIMPLEMENTED.contains(&name) => {
                    ignored.extend(wanted.then(|| name.into()))
                }
                None => {
                    let known = Controller::ALL.map(Controller::name).join(", ");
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
        Ok(Self { enabled, ignored })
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
