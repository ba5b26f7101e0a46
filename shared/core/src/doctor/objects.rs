//! Which Nodes and certificate requests show that something is wrong. Every function here is pure.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use reconciler_config::Config;
use reconciler_model::{Controller, Controllers, Csr, Finding, Metadata, Node, keys};
use reconciler_plan::{Scope, runs_talos, scope};

const WHY_NOT: &str = "`talos-reconciler reconcile --dry-run NODE` says why; if that finds nothing \
                       wrong, neither a trigger nor the sweep reaches the function";

/// How long an object may wait for us.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub(super) now: Timestamp,
    pub(super) limit: Duration,
}

impl Patience {
    fn is_over_for(self, object: &Metadata) -> bool {
        let age = object.creation_timestamp.map(|created| self.now.duration_since(created));
        age.is_some_and(|age| age.is_positive() && age.unsigned_abs() > self.limit)
    }

    fn text(self) -> String {
        format!("{:#}", SignedDuration::try_from(self.limit).unwrap_or(SignedDuration::MAX))
    }
}

/// A finding for each kind of trouble that some Node has, or else one for all.
pub(super) fn nodes(
    controllers: &Controllers,
    config: &Config,
    nodes: &[Node],
    patience: Patience,
) -> Vec<Finding> {
    let is_selected = |node: &&Node| {
        node.metadata.deletion_timestamp.is_none()
            && config.reconciler.node_selector.matches(&node.metadata.labels)
    };
    let selected: Vec<_> = nodes.iter().filter(is_selected).collect();
    let those = |finding: Finding, has_it: &dyn Fn(&Node) -> bool| {
        finding.about(selected.iter().filter(|node| has_it(node)).map(|node| node.name()))
    };
    let (is_old, limit) = (|node: &Node| patience.is_over_for(&node.metadata), patience.text());

    let mut findings = Vec::new();
    if controllers.has(Controller::CloudNode) {
        let stuck = format!("still uninitialized, and older than {limit}");
        findings.extend(those(Finding::failed("stuck-nodes", &stuck, WHY_NOT), &|node| {
            node.is_uninitialized() && is_old(node) && runs_talos(node)
        }));
        let remedy = "run a cloud controller manager for them, or their kubelets without \
                      --cloud-provider=external";
        let foreign = Finding::warning("stuck-nodes", format!("not Talos, {stuck}"), remedy);
        findings.extend(those(foreign, &|node| {
            node.is_uninitialized() && is_old(node) && !runs_talos(node)
        }));

        let remedy = "`talos-reconciler reconcile --all` fills it in, or says why it cannot";
        findings.extend(those(Finding::warning("provider-id", "no providerID", remedy), &|node| {
            node.spec.provider_id.is_empty() && !node.is_uninitialized() && is_ours(config, node)
        }));

        let detail = "the kubelet runs without --cloud-provider=external";
        let remedy = "give these machines the patch of `talos-reconciler setup talos`";
        findings.extend(those(Finding::warning("external-provider", detail, remedy), &|node| {
            node.provided_ips().is_none() && runs_talos(node)
        }));
    }
    if controllers.has(Controller::Ipam) {
        let detail = format!("no pod CIDR, and older than {limit}");
        findings.extend(those(Finding::failed("pod-cidrs", detail, WHY_NOT), &|node| {
            node.spec.pod_cidrs.is_empty() && is_old(node)
        }));
    }
    if findings.is_empty() {
        let detail = format!("{} of {} selected, and none is stuck", selected.len(), nodes.len());
        findings.push(Finding::ok("nodes", detail));
    }
    findings
}

/// The Node least likely to fail through a fault of its own.
pub(super) fn sample(config: &Config, nodes: &[Node]) -> Option<String> {
    let is_lost = |node: &Node| node.spec.taints.iter().any(|it| keys::LOST.contains(&&*it.key));
    let ours = nodes.iter().filter(|node| is_ours(config, node));
    ours.min_by_key(|node| (is_lost(node), node.is_uninitialized())).map(|it| it.name().to_owned())
}

fn is_ours(config: &Config, node: &Node) -> bool {
    scope(config, node) == Scope::Ours
}

/// Only a warning: a kubelet whose addresses change leaves its old request pending for a day.
pub(super) fn requests(pending: &[Csr], patience: Patience) -> Finding {
    let old =
        pending.iter().filter(|it| it.requester().is_some() && patience.is_over_for(&it.metadata));
    let detail = format!("pending for more than {}", patience.text());
    let remedy = "`kubectl describe csr NAME` shows why; if it has no Event, neither a trigger nor \
                  the sweep reaches the function";
    let finding = Finding::warning("csrs", &detail, remedy);
    let finding = finding.about(old.map(|csr| csr.metadata.name.as_str()));
    finding.unwrap_or_else(|| Finding::ok("csrs", format!("none is {detail}")))
}
