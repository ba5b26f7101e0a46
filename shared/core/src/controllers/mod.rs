//! The controllers. The engine reaches them through [`Registry`], and knows none of them by name.

mod cloud_node;
mod csr_approval;
mod ipam;
mod lifecycle;

use reconciler_config::Config;
use reconciler_model::{Controller as Name, Failure, FactSet, Node};

pub(crate) use self::lifecycle::diagnose_gone_nodes;
use crate::controller::{Controller, CsrController, NodeController};
use crate::machines::union;
use crate::options::Options;
use crate::warning::Warning;

/// The controllers that are turned on.
pub(crate) struct Registry {
    /// In the order in which they see a Node.
    pub(crate) nodes: Vec<Box<dyn NodeController>>,
    pub(crate) csrs: Option<Box<dyn CsrController>>,
}

impl Registry {
    pub(crate) fn new(options: &Options) -> Self {
        let is_on = |name| options.controllers.declarations().any(|it| it.name == name);
        // A Node that is to be deleted needs no plan, and a pod CIDR can depend on new addresses.
        let nodes: [(_, Box<dyn NodeController>); _] = [
            (Name::Lifecycle.name(), Box::new(lifecycle::Lifecycle)),
            (Name::CloudNode.name(), Box::new(cloud_node::CloudNode)),
            (Name::Ipam.name(), Box::new(ipam::Ipam::new(options))),
        ];
        let csrs: Box<dyn CsrController> = Box::new(csr_approval::CsrApproval(options.csr_verify));
        Self {
            nodes: nodes.into_iter().filter_map(|(name, it)| is_on(name).then_some(it)).collect(),
            csrs: is_on(Name::CsrApproval.name()).then_some(csrs),
        }
    }

    /// The facts that any controller reads. `None` if none asks Talos.
    pub(crate) fn needs(&self, config: &Config) -> Option<FactSet> {
        self.all().filter_map(|controller| controller.needs(config)).reduce(union)
    }

    /// The conflicts between `nodes`, such as a shared providerID.
    pub(crate) fn conflicts(&self, config: &Config, nodes: &[Node]) -> Vec<Warning> {
        self.nodes.iter().flat_map(|controller| controller.conflicts(config, nodes)).collect()
    }

    pub(crate) fn check_options(&self) -> Result<(), Failure> {
        self.all().try_for_each(Controller::check_options)
    }

    fn all(&self) -> impl Iterator<Item = &dyn Controller> {
        let nodes = self.nodes.iter().map(|it| &**it as &dyn Controller);
        nodes.chain(self.csrs.iter().map(|it| &**it as &dyn Controller))
    }
}

impl Options {
    /// Whether any controller that runs has to ask Talos.
    pub fn needs_talos(&self) -> bool {
        Registry::new(self).needs(&Config::default()).is_some()
    }
}
