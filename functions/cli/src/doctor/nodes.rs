//! Which Nodes and certificate requests show that something is wrong.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use reconciler_config::Config;
use reconciler_core::controllers::cloud_node::{self, ENFORCE_TAINTS, REREGISTER, RESOLVE_LABELS};
use reconciler_core::controllers::{conflicts, csr_approval, lifecycle};
use reconciler_core::{Clients, Pass};
use reconciler_model::{
    Change, Controller, Csr, DeletionReason, Ec2Instance, Failure, FailureKind, Metadata, Node,
    keys,
};
use reconciler_plan::lifecycle::may_be_gone;
use reconciler_plan::{Plan, Scope, is_selected, runs_talos, scope, uuids_agree};
use tokio::time::Instant;

use super::checks::Doctor;
use super::finding::{Finding, Health};

const WHY_STUCK: &str = "run `talos-reconciler reconcile --dry-run NODE` to see why; if that finds \
    nothing wrong, neither a trigger nor the sweep is starting the reconciler";
/// This only bounds memory. The limit on Talos reads sets the pace.
const MAX_MACHINES_AT_ONCE: usize = 512;

/// What was learnt by reading one Node's machine.
struct Visit<'a> {
    node: &'a Node,
    /// `None` if `cloud-node` is off, or the Node has no providerID to compare.
    plan: Option<Result<Plan, Failure>>,
    uuids_agree: Option<bool>,
    looks_gone: Option<Finding>,
    is_out_of_time: bool,
}

impl Doctor {
    /// One finding for each kind of problem that any Node has, or a single `ok` finding.
    pub(super) async fn check_nodes(&self, config: &Config, nodes: &[Node]) -> Vec<Finding> {
        let selected = Vec::from_iter(nodes.iter().filter(|node| is_selected(config, node)));
        let mut findings = self.check_objects(config, &selected);
        let mut pairing = None;
        // If this fails, so does the check of the config or of the talosconfig.
        if let Ok(clients) = self.context.clients().await {
            let ours = selected.iter().filter(|node| self.reads_machine_of(config, node));
            let visits = stream::iter(ours).map(|node| self.visit(clients.clone(), node));
            let pass = Pass::new(&self.context, clients.clone(), self.deadline());
            let (mut visits, ec2) = tokio::join!(
                visits.buffer_unordered(MAX_MACHINES_AT_ONCE).collect::<Vec<_>>(),
                check_ec2(&pass, &selected),
            );
            visits.sort_by_key(|visit| visit.node.name());
            pairing = self.check_pairing(&visits);
            findings.extend(check_plans(&visits).into_iter().chain(ec2));
            let unchecked = visits.iter().filter(|visit| visit.is_out_of_time);
            let detail = "time ran out before their machines were checked";
            let late = Finding::failed("nodes", detail, "run this again with a longer --timeout");
            findings.extend(late.about(unchecked.map(|visit| visit.node.name())));
            findings.extend(visits.into_iter().filter_map(|visit| visit.looks_gone));
        }
        let conflicts = conflicts(&self.context.settings, config, nodes);
        findings.extend(conflicts.into_iter().map(Finding::from));
        let is_sound = findings.iter().all(|finding| finding.status < Health::Warning);
        if is_sound && self.works_on_nodes() {
            let detail =
                format!("{} of {} selected, and none is stuck", selected.len(), nodes.len());
            findings.insert(0, Finding::ok("nodes", detail));
        }
        findings.extend(pairing);
        findings
    }

    pub(super) fn works_on_nodes(&self) -> bool {
        self.context.settings.controllers.work_on_nodes()
    }

    /// The approver also serves kubelets that have no external cloud provider.
    fn reads_machine_of(&self, config: &Config, node: &Node) -> bool {
        if self.works_on_nodes() { scope(config, node) == Scope::Ours } else { runs_talos(node) }
    }

    /// What the Nodes show by themselves.
    fn check_objects(&self, config: &Config, nodes: &[&Node]) -> Vec<Finding> {
        let about = |finding: Finding, test: &dyn Fn(&Node) -> bool| {
            finding.about(nodes.iter().filter(|node| test(node)).map(|node| node.name()))
        };
        let mut findings = Vec::new();
        if self.context.settings.runs(Controller::CloudNode) {
            let is_stuck = |node: &Node| node.is_uninitialized() && self.is_old(&node.metadata);
            let detail = format!("still uninitialized, and older than {}", self.max_wait());
            let stuck = Finding::failed("stuck-nodes", &detail, WHY_STUCK);
            findings.extend(about(stuck, &|node| is_stuck(node) && runs_talos(node)));

            let remedy = "run a cloud controller manager for them, or their kubelets without \
                          --cloud-provider=external";
            let foreign = Finding::warning("stuck-nodes", format!("not Talos, {detail}"), remedy);
            findings.extend(about(foreign, &|node| is_stuck(node) && !runs_talos(node)));

            let remedy = "`talos-reconciler reconcile --all` fills it in, or says why it cannot";
            findings.extend(about(
                Finding::warning("provider-id", "no providerID", remedy),
                &|node| {
                    node.spec.provider_id.is_empty()
                        && !node.is_uninitialized()
                        && scope(config, node) == Scope::Ours
                },
            ));

            let detail = "the kubelet runs without --cloud-provider=external";
            let remedy = "give these machines the patch of `talos-reconciler setup talos`";
            let internal = Finding::warning("external-provider", detail, remedy);
            findings
                .extend(about(internal, &|node| node.provided_ips().is_none() && runs_talos(node)));
        }
        if self.context.settings.runs(Controller::Ipam) {
            let detail = format!("no pod CIDR, and older than {}", self.max_wait());
            findings.extend(about(Finding::failed("pod-cidrs", detail, WHY_STUCK), &|node| {
                node.spec.pod_cidrs.is_empty() && self.is_old(&node.metadata)
            }));
        }
        let invalid = |node: &&Node| lifecycle::invalid_label(&self.context.settings, node);
        findings.extend(nodes.iter().filter_map(invalid).map(Finding::from));
        findings
    }

    /// Reads the machine as a pass does, once for all checks.
    async fn visit<'a>(&self, clients: Clients, node: &'a Node) -> Visit<'a> {
        let pass = Pass::new(&self.context, clients, self.deadline());
        let mut visit =
            Visit { node, plan: None, uuids_agree: None, looks_gone: None, is_out_of_time: false };
        if self.works_on_nodes() && may_be_gone(node) {
            visit.looks_gone = match lifecycle::looks_gone(&pass, node).await {
                Ok(warning) => warning.map(Finding::from),
                Err(failure) => Finding::skipped("gone-nodes", failure.cause).about([node.name()]),
            };
        }
        if pass.settings().runs(Controller::CloudNode) && !node.spec.provider_id.is_empty() {
            visit.plan = Some(cloud_node::plan(&pass, node).await.map(|(plan, _)| plan));
        }
        if self.compares_uuids()
            && reconciler_plan::is_real_uuid(&node.status.node_info.system_uuid)
        {
            visit.uuids_agree = match pass.locate(node, pass.config().reconciler.identity).await {
                Ok((machine, _)) => uuids_agree(node, &machine),
                Err(failure) => (failure.kind == FailureKind::OtherUuid).then_some(false),
            };
        }
        visit.is_out_of_time = Instant::now() >= pass.deadline;
        visit
    }

    /// Whether only the machines' UUIDs can show that the talosconfig is this cluster's.
    fn compares_uuids(&self) -> bool {
        self.context.settings.needs_talos()
            && !self.lookup.has_same_talos_cluster
            && self.lookup.start_error.is_none()
    }

    fn check_pairing(&self, visits: &[Visit<'_>]) -> Option<Finding> {
        const CHECK: &str = super::installation::TALOS_CLUSTER;
        self.compares_uuids().then_some(())?;
        let those = |agrees| {
            let visits = visits.iter().filter(move |visit| visit.uuids_agree == Some(agrees));
            visits.map(|visit| visit.node.name())
        };
        let detail = "the machine at the Node's address has another UUID than the Node";
        Some(match those(true).count() {
            0 => {
                let remedy = "the talosconfig is probably another cluster's: choose a matching \
                              pair with --context and --talos-context";
                let unknown =
                    "no status Lease has the Talos cluster's ID, and no UUID could be compared";
                let differing = Finding::failed(CHECK, detail, remedy).about(those(false));
                differing.unwrap_or(Finding::skipped(CHECK, unknown))
            }
            count => {
                let remedy = "delete the Node if its machine was replaced";
                let differing = Finding::warning(CHECK, detail, remedy).about(those(false));
                differing.unwrap_or(Finding::ok(
                    CHECK,
                    format!("{count} machines have their Nodes' UUIDs"),
                ))
            }
        })
    }

    /// Only warnings: a kubelet whose addresses change leaves its old request pending for a day.
    pub(super) fn check_requests(
        &self,
        config: &Config,
        nodes: &[Node],
        pending: &[Csr],
    ) -> Vec<Finding> {
        let by_name: HashMap<_, _> = nodes.iter().map(|node| (node.name(), node)).collect();
        let obstacle = |node| csr_approval::obstacle(&self.context.settings, config, node);
        let detail = format!("pending for more than {}", self.max_wait());
        let mut findings = Vec::<Finding>::new();
        for csr in pending.iter().filter(|csr| self.is_old(&csr.metadata)) {
            let Some(requester) = csr.requester() else { continue };
            let mut finding = match by_name.get(requester).copied().and_then(obstacle) {
                Some(Failure { cause, remedy, .. }) => {
                    let detail = format!("{detail}, from a Node that is not ours: {cause}");
                    Finding::warning("csrs", detail, remedy)
                }
                None => Finding::warning(
                    "csrs",
                    &detail,
                    "run `kubectl describe csr NAME` on a Node's newest request to see why; if it \
                     has no Event, neither a trigger nor the sweep is starting the reconciler",
                ),
            };
            match findings.iter_mut().find(|earlier| earlier.detail == finding.detail) {
                Some(earlier) => earlier.objects.push(csr.metadata.name.clone()),
                None => {
                    finding.objects.push(csr.metadata.name.clone());
                    findings.push(finding);
                }
            }
        }
        if findings.is_empty() {
            findings.push(Finding::ok("csrs", format!("none is {detail}")));
        }
        findings
    }

    fn is_old(&self, object: &Metadata) -> bool {
        object.creation_timestamp.is_some_and(|created| created < self.old_before())
    }
}

/// Where the Nodes differ from what we would write.
fn check_plans(visits: &[Visit<'_>]) -> Vec<Finding> {
    let about = |finding: Finding, test: &dyn Fn(&Result<Plan, Failure>) -> bool| {
        let visits = visits.iter().filter(|visit| visit.plan.as_ref().is_some_and(test));
        finding.about(visits.map(|visit| visit.node.name()))
    };
    let drift = |is_kind: fn(&Change) -> bool| {
        move |plan: &Result<Plan, _>| plan.as_ref().is_ok_and(|plan| plan.drift.iter().any(is_kind))
    };
    let replaced = "the providerID is that of an earlier machine with this name";
    let unknown = "not compared with the machine's; `talos-reconciler explain NODE` says why";
    let taints = "the taints are not those that the rules give";
    let labels = "a label is not the one that the rules or the platform give";
    let findings = [
        about(Finding::warning("provider-id", replaced, REREGISTER), &|plan| {
            plan.as_ref().is_ok_and(|plan| plan.replaced_provider_id.is_some())
        }),
        about(Finding::skipped("provider-id", unknown), &Result::is_err),
        about(Finding::warning("drift", taints, ENFORCE_TAINTS), &drift(Change::is_taint)),
        about(Finding::warning("drift", labels, RESOLVE_LABELS), &drift(Change::is_label)),
    ];
    findings.into_iter().flatten().collect()
}

/// Asks EC2 about one Node, so that a missing permission shows before it matters.
async fn check_ec2(pass: &Pass<'_>, nodes: &[&Node]) -> Option<Finding> {
    const CHECK: &str = "ec2";
    pass.settings().deletes(DeletionReason::Terminated).then_some(())?;
    let instances = nodes.iter().filter_map(|node| Some((node, Ec2Instance::of(node)?)));
    let Some((node, instance)) = instances.min_by_key(|(node, _)| node.is_unreachable()) else {
        return Some(Finding::skipped(CHECK, "no Node's providerID names an EC2 instance"));
    };
    let id = instance.id();
    let answers = tokio::try_join!(
        lifecycle::ec2_state(pass, instance),
        lifecycle::other_instance(pass, node, instance)
    );
    // A refusal is only a warning, because the installation may have other credentials than `doctor`.
    Some(match answers {
        Ok((Some(state), _)) => Finding::ok(CHECK, format!("EC2 says that {id} is {state}")),
        Ok((None, _)) => Finding::warning(
            CHECK,
            format!("EC2 does not know {id}"),
            "use credentials of the AWS account that has the instances",
        ),
        Err(failure) if failure.is_retryable() => Finding::of(CHECK, &failure),
        Err(failure) => Finding::warning(CHECK, failure.cause, failure.remedy),
    })
}

/// The healthiest Node. If a dry run fails on it, the fault is probably the reconciler's.
pub(super) fn sample(config: &Config, nodes: &[Node]) -> Option<String> {
    let is_down =
        |node: &Node| node.spec.taints.iter().any(|taint| keys::LOST.contains(&&*taint.key));
    let ours = nodes.iter().filter(|node| scope(config, node) == Scope::Ours);
    let healthiest = ours.min_by_key(|node| (is_down(node), node.is_uninitialized()));
    healthiest.map(|node| node.name().to_owned())
}
