//! What happens to a Node. Everything is planned before the first write.

use std::sync::Arc;

use reconciler_model::Controller::{CloudNode, Ipam, Lifecycle};
use reconciler_model::{
    Change, Edit, Failure, Kind, Node, ObjectResult, Outcome, Report, Step, Warning, keys,
};
use reconciler_plan::{Plan, Scope, scope, wake};

use super::Pass;
use super::worker::NodeRead;
use crate::controllers::{cloud_node, csr_approval, ipam, lifecycle, provider_id};
use crate::work::{NodeWork, Work};

/// What the attempts of one pass have done about a Node.
pub(super) struct NodeProgress<'a> {
    name: &'a str,
    work: &'a Work,
    /// `None` before the first attempt, and for a Node that needs no work and gets no result.
    result: Option<Result<ObjectResult, Failure>>,
    is_open: bool,
    /// What this attempt and earlier ones have written.
    written: Vec<Change>,
    /// Reported even if a later step fails.
    looks_gone: Option<Warning>,
}

impl<'a> NodeProgress<'a> {
    async fn reconcile(
        &mut self,
        pass: &Pass<'_>,
        node: &mut Arc<Node>,
    ) -> Result<ObjectResult, Failure> {
        let scope = scope(pass.config(), node);
        let runs = |controller| pass.settings().runs(controller);
        let is_ours = scope == Scope::Ours;
        let labels_skipped = runs(CloudNode) && pass.settings().label_skipped;

        if runs(Lifecycle) && is_ours {
            match lifecycle::judge(pass, node).await? {
                lifecycle::Judgement::Keep(warning) => self.looks_gone = warning,
                lifecycle::Judgement::Delete(proof) => {
                    return Box::pin(lifecycle::delete(pass, node, proof)).await;
                }
            }
        }

        let mut plan = Plan::default();
        let mut claim = None;
        if runs(CloudNode) && is_ours {
            let planned = cloud_node::plan(pass, node).await;
            // Its wake pod cannot start, and Helm would wait for it.
            if planned.is_err() && labels_skipped && node.is_unreachable() {
                self.write(pass, node, wake::skip(node), None).await?;
            }
            (plan, claim) = planned?;
            wake::finish(node, &mut plan.edit);
        } else if labels_skipped && matches!(scope, Scope::OnlyRanges(_)) {
            plan.edit = wake::skip(node);
        }
        // With kube-controller-manager's allocator off, nothing else would give a range to a Node
        // that does not run Talos.
        if runs(Ipam) && !matches!(scope, Scope::Skip(_)) && node.spec.pod_cidrs.is_empty() {
            Box::pin(ipam::allocate(pass, node, &mut plan)).await?;
        }

        let is_released = plan.edit.releases(node);
        let new_addresses = plan.edit.addresses.clone();
        self.write(pass, node, std::mem::take(&mut plan.edit), claim).await?;
        if let Some(addresses) = new_addresses {
            // Its certificate requests are checked next.
            Arc::make_mut(node).status.addresses = addresses;
        }
        if is_released && !pass.context.dry_run {
            pass.context.metrics.released(node);
        }
        cloud_node::report_drift(pass, node, &plan).await;
        for warning in &plan.warnings {
            tracing::warn!(target: keys::REPORT_LOG, "{warning}");
        }

        let mut reasons = plan.warnings;
        let outcome = match scope {
            _ if is_released => Outcome::Initialized,
            _ if !self.written.is_empty() => Outcome::Updated,
            Scope::Ours => Outcome::Unchanged,
            Scope::OnlyRanges(reason) | Scope::Skip(reason) => {
                reasons.push(reason);
                Outcome::Skipped
            }
        };
        reasons.extend(csr_approval::note_on(pass, node));
        Ok(ObjectResult { drift: plan.drift, reasons, ..self.result(outcome) })
    }

    /// Each write is conditional on the version that the one before it left.
    async fn write(
        &mut self,
        pass: &Pass<'_>,
        node: &Node,
        edit: Edit,
        claim: Option<provider_id::Claim>,
    ) -> Result<(), Failure> {
        if edit.is_empty() || pass.context.dry_run {
            let writes = edit.into_writes();
            self.written.extend(writes.iter().flat_map(|write| write.changes(node)));
            return Ok(());
        }
        let [mut first, mut last] = edit.into_writes();
        let [first_changes, last_changes] = [&first, &last].map(|write| write.changes(node));
        if let Some(claim) = &claim {
            claim.add_to(&mut first, &mut last);
        }
        // One permit for both, so that a Node does not wait again when it is half written.
        let api = pass.writer(Step::WriteSpec).await?;
        let mut version = node.metadata.resource_version.clone();
        if !first.is_empty() {
            version = api.write_node(node.name(), &version, &first).await?;
            self.written.extend(first_changes);
        }
        if let Some(claim) = claim {
            Box::pin(claim.verify(pass, node, &version)).await?;
        }
        if !last.is_empty() {
            api.write_node(node.name(), &version, &last).await?;
            self.written.extend(last_changes);
        }
        Ok(())
    }

    pub(super) fn new(name: &'a str, work: &'a Work) -> Self {
        let is_open = work.node != NodeWork::None;
        Self { name, work, result: None, is_open, written: Vec::new(), looks_gone: None }
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open
    }

    pub(super) fn failure(&self) -> Option<&Failure> {
        self.result.as_ref()?.as_ref().err()
    }

    pub(super) async fn attempt(&mut self, pass: &Pass<'_>, read: &mut NodeRead) {
        let may_skip = self.work.node == NodeWork::IfUnsettled && self.written.is_empty();
        let needs_work = |node: &Arc<Node>| pass.settings().may_need_work(node);
        self.looks_gone = None;
        self.result = match read {
            Err(failure) => Some(Err(failure.clone())),
            Ok(node) if may_skip && !node.as_ref().is_some_and(needs_work) => None,
            Ok(None) if self.work.node == NodeWork::Required => Some(Err(no_such_node(self.name))),
            Ok(None) => Some(Ok(self.result(Outcome::Skipped).because("it does not exist"))),
            Ok(Some(node)) => Some(match self.reconcile(pass, node).await {
                Err(failure) if is_machine_off(pass, node, &failure).await => {
                    let failed = ObjectResult::failed(Kind::Node, self.name, failure);
                    Ok(ObjectResult { outcome: Outcome::Skipped, ..failed })
                }
                result => result,
            }),
        };
        self.is_open = self.failure().is_some();
    }

    /// Records the Events, and gives the Node's result.
    pub(super) async fn finish(
        self,
        pass: &Pass<'_>,
        node: Option<&Node>,
        is_late: bool,
    ) -> Report {
        let mut result = match self.result {
            None => return Report::default(),
            Some(Ok(result)) => result,
            Some(Err(_)) if is_late => return Report { results: Vec::new(), remaining: 1 },
            Some(Err(failure)) => ObjectResult::failed(Kind::Node, self.name, failure),
        };
        result.changes = self.written;
        let Some(node) = node else { return result.into() };
        if let Some(failure) = &result.error {
            pass.warn_of(node, failure).await;
        }
        // When two Nodes share a providerID, one of them often fails because its machine is gone.
        for warning in self.work.conflicts.iter().map(Arc::as_ref).chain(&self.looks_gone) {
            let message = warning.to_string();
            tracing::warn!(target: keys::REPORT_LOG, "{message}");
            pass.warn(node, warning.reason, &message).await;
            result.reasons.push(message);
        }
        pass.announce_result(node, &result).await;
        result.into()
    }

    fn result(&self, outcome: Outcome) -> ObjectResult {
        ObjectResult::new(Kind::Node, self.name, outcome)
    }
}

/// Whether `failure` only shows that the machine of an initialised Node is off. Such a Node is
/// skipped with an Event, and not retried.
async fn is_machine_off(pass: &Pass<'_>, node: &Node, failure: &Failure) -> bool {
    pass.settings().allow_unreachable
        && !node.is_uninitialized()
        && pass.is_machine_unreachable(failure).await
}

pub fn no_such_node(name: &str) -> Failure {
    let cause = format!("the Node {name} does not exist");
    Failure::permanent(Step::ReadNode, cause, "check the name with `kubectl get nodes`")
}
