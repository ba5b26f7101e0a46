//! What the engine asks of a controller. The controllers themselves are in [`crate::controllers`].

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use reconciler_cluster::Decision;
use reconciler_config::Config;
use reconciler_model::{Csr, Failure, Finding, Kind, Machine, FactSet, Node};
use reconciler_plan::{Plan, Scope, check_identity, is_real_uuid, machine_addresses};

use crate::attempt::Attempt;
use crate::inspection::Inspection;
use crate::machines::Found;
use crate::warning::Warning;

/// What every controller implements, in addition to its
/// [`Declaration`](reconciler_model::Declaration).
pub(crate) trait Controller: Send + Sync {
    /// The facts that it reads of a machine. `None` if it never asks Talos anything.
    fn needs(&self, config: &Config) -> Option<FactSet>;

    /// Refuses flags that cannot work.
    fn check_options(&self) -> Result<(), Failure> {
        Ok(())
    }
}

/// A controller that contributes to the one edit that a Node gets in a pass.
pub(crate) trait NodeController: Controller {
    /// Whether it works on a Node with this scope.
    fn covers(&self, scope: &Scope) -> bool {
        *scope == Scope::Ours
    }

    /// Adds this controller's changes to `plan`, which has the changes of the controllers before
    /// it. It must not write to the Node.
    fn plan<'a>(
        &'a self,
        attempt: &'a Attempt<'a>,
        node: &'a Node,
        plan: &'a mut Plan,
    ) -> BoxFuture<'a, Result<Action, Failure>>;

    /// What `doctor` should say about the Nodes.
    fn diagnose(&self, _nodes: &Inspection<'_>) -> Vec<Finding> {
        Vec::new()
    }

    /// The findings for `doctor` that require reading the Nodes' machines.
    fn diagnose_machines<'a>(
        &'a self,
        _attempt: &'a Attempt<'a>,
        _nodes: &'a Inspection<'a>,
    ) -> BoxFuture<'a, Vec<Finding>> {
        ready(Vec::new()).boxed()
    }

    /// Conflicts between Nodes, such as a shared providerID. Only a sweep and `doctor` call this,
    /// because only they see all Nodes.
    fn conflicts(&self, _config: &Config, _nodes: &[Node]) -> Vec<Warning> {
        Vec::new()
    }

    /// If the controller cleans up at the end of a sweep, the kind under which a failure to do so
    /// is reported.
    fn cleans_up(&self) -> Option<Kind> {
        None
    }

    fn clean_up<'a>(&'a self, _attempt: &'a Attempt<'a>) -> BoxFuture<'a, Result<(), Failure>> {
        ready(Ok(())).boxed()
    }
}

/// What is to become of a Node.
pub(crate) enum Action {
    /// It goes on to the next controller, and is then patched.
    Patch,
    /// As [`Action::Patch`], with a warning that is reported even if a later step fails.
    Warn(Box<Warning>),
    /// It is deleted, for this reason.
    Delete(String),
}

/// A controller that decides certificate requests.
pub(crate) trait CsrController: Controller {
    /// The decision on `csr` and the reason for it. No decision means that it is not ours.
    fn decide<'a>(
        &'a self,
        attempt: &'a Attempt<'a>,
        csr: &'a Csr,
    ) -> BoxFuture<'a, Result<(Option<Decision>, String), Failure>>;
}

/// Reads the machine of `node`, and checks its identity as the config says. All Node controllers
/// share one read.
pub(crate) async fn machine_of(
    attempt: &Attempt<'_>,
    node: &Node,
) -> Result<Arc<Machine>, Failure> {
    Ok(find_machine(attempt, node).await?.machine)
}

/// As [`machine_of`], and also returns the route to the machine.
pub(crate) async fn find_machine(attempt: &Attempt<'_>, node: &Node) -> Result<Found, Failure> {
    let config = attempt.config();
    let accept = |machine: &Machine| check_identity(config.reconciler.identity, node, machine);
    let mut needs = config.needs();
    needs.system |= is_real_uuid(&node.status.node_info.system_uuid);
    attempt.find(node, &machine_addresses(config, node)?, needs, accept).await
}
