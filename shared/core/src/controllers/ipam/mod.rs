//! `node-ipam-controller`: a Node's pod CIDRs.

mod allocator;

use futures::FutureExt;
use futures::future::BoxFuture;
use reconciler_config::Config;
use reconciler_model::{Failure, Finding, Kind, FactSet, Network, Node, NodeAddress, Step};
use reconciler_plan::ipam::{Allocator as AllocatorType, Pool, Settings, capacity_warning, pools};
use reconciler_plan::{Plan, Scope, overlapping_pod_cidrs, runs_talos};

use self::allocator::Allocator;
use crate::attempt::Attempt;
use crate::controller::{Action, Controller, NodeController, machine_of};
use crate::inspection::{Inspection, WHY_STUCK};
use crate::options::Options;
use crate::warning::Warning;

pub(super) struct Ipam {
    settings: Settings,
    allocator: Allocator,
}

impl Ipam {
    pub(super) fn new(options: &Options) -> Self {
        Self { settings: options.ipam.clone(), allocator: Allocator::default() }
    }

    /// Where the ranges of `node` may come from, once it has `addresses`.
    async fn pools(
        &self,
        attempt: &Attempt<'_>,
        node: &Node,
        addresses: &[NodeAddress],
    ) -> Result<Vec<Pool>, Failure> {
        let flags = &self.settings;
        let machine = match flags.allocator {
            AllocatorType::Cloud if runs_talos(node) => Some(machine_of(attempt, node).await?),
            _ => None,
        };
        let talos = if flags.needs_talos() { attempt.network().await? } else { Network::default() };
        let (settings, network) = flags.complete(&talos)?;
        let machine = machine.as_deref().map(|machine| (machine, addresses));
        pools(attempt.config(), &settings, &network, machine)
    }
}

/// The kubelet's `maxPods`. It is only for a warning, so a failure to read it is ignored.
async fn max_pods(attempt: &Attempt<'_>, node: &Node) -> Option<u64> {
    attempt.reader(Step::ReadNode).await.ok()?.max_pods(node.name()).await.ok()?
}

impl Controller for Ipam {
    fn needs(&self, config: &Config) -> Option<FactSet> {
        match self.settings.allocator {
            AllocatorType::Cloud => Some(config.needs()),
            AllocatorType::Range => self.settings.needs_talos().then(FactSet::default),
        }
    }

    fn check_options(&self) -> Result<(), Failure> {
        self.settings.check()
    }
}

impl NodeController for Ipam {
    /// This also covers Nodes that do not run Talos: with kube-controller-manager's allocator off,
    /// nothing else would give them a range.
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
            let addresses = plan.edit.addresses.as_deref().unwrap_or(&node.status.addresses);
            let pools = self.pools(attempt, node, addresses).await?;
            let (ranges, max_pods) = tokio::join!(
                self.allocator.allocate(attempt, node, &pools),
                max_pods(attempt, node)
            );
            let ranges = ranges?;
            if let Some(warning) = max_pods.and_then(|max| capacity_warning(&ranges, max)) {
                plan.warn(warning);
            }
            plan.edit.pod_cidrs = Some(ranges);
            Ok(Action::Patch)
        }
        .boxed()
    }

    fn diagnose(&self, nodes: &Inspection<'_>) -> Vec<Finding> {
        let detail = format!("no pod CIDR, and older than {}", nodes.max_wait.text());
        let is_stuck = |node: &Node| node.spec.pod_cidrs.is_empty() && nodes.is_old(node);
        Vec::from_iter(nodes.about(Finding::failed("pod-cidrs", detail, WHY_STUCK), is_stuck))
    }

    /// Nodes that the config leaves out count too: another allocator may serve them.
    fn conflicts(&self, _: &Config, nodes: &[Node]) -> Vec<Warning> {
        let remedy = "drain and delete all but one of these Nodes, and restart their kubelets; \
                      check that no other allocator is running";
        let warnings =
            overlapping_pod_cidrs(&Vec::from_iter(nodes)).into_iter().filter_map(|conflict| {
                let detail = format!("pod CIDRs overlap in {}", conflict.shared);
                let finding = Finding::warning("pod-cidrs", detail, remedy);
                Warning::about("CIDROverlap", finding, conflict.nodes)
            });
        warnings.collect()
    }

    fn cleans_up(&self) -> Option<Kind> {
        Some(Kind::LeaseList)
    }

    /// Frees the claims that crashes, races and deleted Nodes have left.
    fn clean_up<'a>(&'a self, attempt: &'a Attempt<'a>) -> BoxFuture<'a, Result<(), Failure>> {
        self.allocator.release_stale_claims(attempt).boxed()
    }
}
