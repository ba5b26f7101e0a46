//! `node-ipam-controller`: a Node's pod CIDRs.

mod allocator;

use futures::future::BoxFuture;
use futures::FutureExt;
use reconciler_config::Config;
use reconciler_model::{Failure, Finding, Kind, Needs, Network, Node};
use reconciler_plan::ipam::{Allocator as AllocatorType, Settings, pools};
use reconciler_plan::{Plan, Scope, runs_talos};

use self::allocator::Allocator;
use crate::attempt::Attempt;
use crate::controller::{Action, Controller, NodeController, machine_of};
use crate::inspection::{Inspection, WHY_STUCK};
use crate::options::Options;

pub(super) struct Ipam {
    settings: Settings,
    allocator: Allocator,
}

impl Ipam {
    pub(super) fn new(options: &Options) -> Self {
        Self { settings: options.ipam.clone(), allocator: Allocator::default() }
    }
}

impl Controller for Ipam {
    fn needs(&self, config: &Config) -> Option<Needs> {
        match self.settings.allocator {
            AllocatorType::Cloud => Some(config.needs()),
            AllocatorType::Range => self.settings.lacks_ranges().then(Needs::default),
        }
    }

    fn check_options(&self) -> Result<(), Failure> {
        self.settings.check()
    }
}

impl NodeController for Ipam {
    /// With the controller manager's allocator turned off, nobody else gives other Nodes a range.
    fn covers(&self, scope: &Scope) -> bool {
        !matches!(scope, Scope::Skip(_))
    }

    fn plan<'a>(
        &'a self,
        attempt: &'a Attempt<'a>,
        node: &'a Node,
        plan: &'a mut Plan,
    ) -> BoxFuture<'a, Result<Action, Failure>> {
        async move {
            if !node.spec.pod_cidrs.is_empty() {
                return Ok(Action::Patch);
            }
            let settings = &self.settings;
            let machine = match settings.allocator {
                AllocatorType::Cloud if runs_talos(node) => Some(machine_of(attempt, node).await?),
                _ => None,
            };
            let network =
                if settings.lacks_ranges() { attempt.network().await? } else { Network::default() };
            let addresses = plan.edit.addresses.as_deref().unwrap_or(&node.status.addresses);
            let machine = machine.as_deref().map(|machine| (machine, addresses));
            let pools = pools(attempt.config(), settings, &settings.over(network), machine)?;
            plan.edit.pod_cidrs = Some(self.allocator.allocate(attempt, node, &pools).await?);
            Ok(Action::Patch)
        }
        .boxed()
    }

    fn diagnose(&self, nodes: &Inspection<'_>) -> Vec<Finding> {
        let detail = format!("no pod CIDR, and older than {}", nodes.max_wait.text());
        let is_stuck = |node: &Node| node.spec.pod_cidrs.is_empty() && nodes.is_old(node);
        Vec::from_iter(nodes.about(Finding::failed("pod-cidrs", detail, WHY_STUCK), is_stuck))
    }

    fn cleans_up(&self) -> Option<Kind> {
        Some(Kind::LeaseList)
    }

    /// Frees the claims that crashes, races and deleted Nodes have left.
    fn clean_up<'a>(&'a self, attempt: &'a Attempt<'a>) -> BoxFuture<'a, Result<(), Failure>> {
        self.allocator.release_spent_claims(attempt).boxed()
    }
}
