//! Which Nodes and certificate requests show that something is wrong.

use futures::future::OptionFuture;
use reconciler_config::Config;
use reconciler_model::{Csr, Finding, Health, Node, keys};
use reconciler_plan::{Scope, scope};

use crate::attempt::Attempt;
use crate::controllers::{Registry, diagnose_gone_nodes};
use crate::inspection::{Inspection, MaxWait, selected};

/// One finding for each kind of problem that any Node has, or a single `ok` finding.
pub(super) async fn nodes(
    controllers: &Registry,
    attempt: Option<&Attempt<'_>>,
    config: &Config,
    nodes: &[Node],
    max_wait: MaxWait,
) -> Vec<Finding> {
    let inspection = Inspection { config, selected: selected(config, nodes), max_wait };
    let each_controller = async {
        let mut findings = Vec::new();
        for controller in &controllers.nodes {
            findings.extend(controller.diagnose(&inspection));
            if let Some(attempt) = attempt {
                findings.extend(controller.diagnose_machines(attempt, &inspection).await);
            }
        }
        findings
    };
    // Both wait for the same silent machines, so they run together.
    let gone = OptionFuture::from(attempt.map(|it| diagnose_gone_nodes(it, &inspection)));
    let (mut findings, gone) = tokio::join!(each_controller, gone);
    findings.extend(gone.into_iter().flatten());
    findings
        .extend(controllers.conflicts(config, nodes).into_iter().map(|warning| warning.finding));
    if findings.iter().all(|finding| finding.status < Health::Warning) {
        let (selected, all) = (inspection.selected.len(), nodes.len());
        let detail = format!("{selected} of {all} selected, and none is stuck");
        findings.insert(0, Finding::ok("nodes", detail));
    }
    findings
}

/// The healthiest Node. If a dry run fails on it, the fault is probably the reconciler's.
pub(super) fn sample(config: &Config, nodes: &[Node]) -> Option<String> {
    let ours = nodes.iter().filter(|node| is_ours(config, node));
    ours.min_by_key(|node| (is_down(node), node.is_uninitialized())).map(|it| it.name().to_owned())
}

/// Whether the Node is tainted as not ready or unreachable.
pub(super) fn is_down(node: &Node) -> bool {
    node.spec.taints.iter().any(|taint| keys::LOST.contains(&&*taint.key))
}

fn is_ours(config: &Config, node: &Node) -> bool {
    scope(config, node) == Scope::Ours
}

/// Only a warning: a kubelet whose addresses change leaves its old request pending for a day.
pub(super) fn requests(pending: &[Csr], max_wait: MaxWait) -> Finding {
    let old =
        pending.iter().filter(|it| it.requester().is_some() && max_wait.is_over_for(&it.metadata));
    let detail = format!("pending for more than {}", max_wait.text());
    let remedy = "run `kubectl describe csr NAME` to see why; if it has no Event, neither a trigger \
                  nor the sweep is starting the reconciler";
    let finding = Finding::warning("csrs", &detail, remedy);
    let finding = finding.about(old.map(|csr| csr.metadata.name.as_str()));
    finding.unwrap_or_else(|| Finding::ok("csrs", format!("none is {detail}")))
}
