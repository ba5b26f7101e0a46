//! `cloud-node`: a Node's addresses, labels and providerID, and its release.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use reconciler_cluster::Subject;
use reconciler_config::Config;
use reconciler_model::names::quoted;
use reconciler_model::{Failure, Finding, Kind, FactSet, Node, Retry};
use reconciler_plan::{
    Plan, PlanOptions, Scope, duplicate_provider_ids, plan_with, runs_talos, scope, uuids_agree,
};

use crate::attempt::Attempt;
use crate::controller::{Action, Controller, NodeController, find_machine};
use crate::inspection::{Inspection, WHY_STUCK, selected};
use crate::installation::OTHER_UUID;
use crate::warning::Warning;

const REREGISTER: &str =
    "a providerID cannot be changed, so drain and delete the Node, and restart its kubelet";
/// This only bounds memory. The limit on Talos reads sets the pace.
const MAX_COMPARISONS: usize = 512;

pub(super) struct CloudNode;

impl Controller for CloudNode {
    fn needs(&self, config: &Config) -> Option<FactSet> {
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
            // It is the first controller to edit, so the plan is still empty.
            *plan = plan_for(attempt, node).await?;
            if let Some((held, new)) = plan.replaced_provider_id()
                && attempt.retry != Some(Retry::Conflict)
            {
                let (held, new) = (quoted(held), quoted(new));
                let message =
                    format!("its providerID is {held}, and its machine's is {new}: {REREGISTER}");
                let subject = Subject { kind: Kind::Node, metadata: &node.metadata };
                attempt.warn(subject, "ProviderIDMismatch", &message).await;
            }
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

    fn diagnose_machines<'a>(
        &'a self,
        attempt: &'a Attempt<'a>,
        nodes: &'a Inspection<'a>,
    ) -> BoxFuture<'a, Vec<Finding>> {
        let has_id = |node: &&Node| {
            !node.spec.provider_id.is_empty() && scope(nodes.config, node) == Scope::Ours
        };
        let compare = |node: &'a Node| async move {
            let plan = plan_for(attempt, node).await;
            (node.name(), plan.ok().map(|plan| plan.replaced_provider_id().is_some()))
        };
        let comparisons =
            Vec::from_iter(nodes.selected.iter().copied().filter(has_id).map(compare));
        async move {
            let is_replaced: BTreeMap<_, _> =
                stream::iter(comparisons).buffer_unordered(MAX_COMPARISONS).collect().await;
            let about = |finding: Finding, result| {
                finding.about(is_replaced.iter().filter(|it| *it.1 == result).map(|it| *it.0))
            };
            let replaced = "the providerID is that of an earlier machine with this name";
            let unknown =
                "not compared with the machine's; `talos-reconciler explain NODE` says why";
            let replaced = about(Finding::warning("provider-id", replaced, REREGISTER), Some(true));
            replaced
                .into_iter()
                .chain(about(Finding::skipped("provider-id", unknown), None))
                .collect()
        }
        .boxed()
    }

    fn conflicts(&self, config: &Config, nodes: &[Node]) -> Vec<Warning> {
        let remedy = "delete the Node that is left over; if all are in use, correct the rule or \
                      the metadata that gives the ID, and register them again";
        let warnings =
            duplicate_provider_ids(&selected(config, nodes)).into_iter().filter_map(|conflict| {
                let detail =
                    format!("several Nodes have the providerID {}", quoted(conflict.shared));
                let finding = Finding::warning("provider-id", detail, remedy);
                Warning::about("DuplicateProviderID", finding, conflict.nodes)
            });
        warnings.collect()
    }
}

async fn plan_for(attempt: &Attempt<'_>, node: &Node) -> Result<Plan, Failure> {
    let found = find_machine(attempt, node).await?;
    let (machine, optional) = (&found.machine, attempt.optional_facts(node, &found).await?);
    if attempt.pass.context.lookup.compares_uuids && uuids_agree(node, machine) == Some(false) {
        tracing::warn!(node = node.name(), "{OTHER_UUID}");
    }
    let cluster_name = attempt.clients.talos()?.cluster_name();
    let options = PlanOptions { cluster_name, prune: attempt.pass.item.prune };
    let planning = || plan_with(attempt.config(), node, machine, &optional, options);
    attempt.pass.context.metrics.transforming(planning)
}
