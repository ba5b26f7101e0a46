//! `cloud-node`: a Node's addresses, labels and providerID, and its release.

use futures::FutureExt;
use futures::future::BoxFuture;
use reconciler_config::Config;
use reconciler_model::{Failure, Finding, Needs, Node};
use reconciler_plan::{Plan, PlanOptions, Scope, runs_talos, scope};

use crate::attempt::Attempt;
use crate::controller::{Action, Controller, NodeController, machine_of};
use crate::inspection::{Inspection, WHY_STUCK};

pub(super) struct CloudNode;

impl Controller for CloudNode {
    fn needs(&self, config: &Config) -> Option<Needs> {
        Some(config.needs())
    }
}

impl NodeController for CloudNode {
    fn plan<'a>(
        &'a self,
        attempt: &'a Attempt<'a>,
        node: &'a Node,
        plan: &'a mut Plan,
    ) -> BoxFuture<'a, Result<Action, Failure>> {
        async move {
            let machine = machine_of(attempt, node).await?;
            let options = PlanOptions {
                cluster_name: attempt.clients.talos()?.cluster_name(),
                prune: attempt.pass.item.prune,
            };
            let planning = || reconciler_plan::plan(attempt.config(), node, &machine, options);
            // It is the first controller to edit, so the plan is still empty.
            *plan = attempt.pass.context.metrics.transforming(planning)?;
            plan.warning.iter().for_each(|warning| tracing::warn!("{warning}"));
            Ok(Action::Patch)
        }
        .boxed()
    }

    fn diagnose(&self, nodes: &Inspection<'_>) -> Vec<Finding> {
        let is_stuck = |node: &Node| node.is_uninitialized() && nodes.is_old(node);
        let detail = format!("still uninitialized, and older than {}", nodes.max_wait.text());
        let stuck = Finding::failed("stuck-nodes", &detail, WHY_STUCK);

        let remedy = "run a cloud controller manager for them, or their kubelets without \
                      --cloud-provider=external";
        let foreign = Finding::warning("stuck-nodes", format!("not Talos, {detail}"), remedy);

        let remedy = "`talos-reconciler reconcile --all` fills it in, or says why it cannot";
        let no_id = Finding::warning("provider-id", "no providerID", remedy);
        let lacks_id = |node: &Node| {
            node.spec.provider_id.is_empty()
                && !node.is_uninitialized()
                && scope(nodes.config, node) == Scope::Ours
        };

        let detail = "the kubelet runs without --cloud-provider=external";
        let remedy = "give these machines the patch of `talos-reconciler setup talos`";
        let no_provider = Finding::warning("external-provider", detail, remedy);

        let findings = [
            nodes.about(stuck, |node| is_stuck(node) && runs_talos(node)),
            nodes.about(foreign, |node| is_stuck(node) && !runs_talos(node)),
            nodes.about(no_id, lacks_id),
            nodes.about(no_provider, |node| node.provided_ips().is_none() && runs_talos(node)),
        ];
        findings.into_iter().flatten().collect()
    }
}
