//! The work on one Node.

use reconciler_model::{
    Change, Controller, Edit, Failure, Kind, Machine, Metadata, Node, NodeName, Outcome, Retry,
    Step, Verdict,
};
use reconciler_plan::ipam::{Allocator, Start};
use reconciler_plan::{
    Plan, PlanOptions, Scope, check_identity, machine_addresses, runs_talos, scope,
};

use crate::Target;
use crate::inputs::Current;
use crate::job::Job;
use crate::run::Run;
use crate::slots::Slot;

/// One Node, and what earlier attempts learned and did.
#[derive(Default)]
pub(crate) struct NodeJob {
    name: String,
    /// The Node from a sweep's list, which saves the first attempt its read.
    listed: Option<Node>,
    /// The Node as the last attempt found it.
    last: Option<Node>,
    /// The machine of `last`, kept when all that went wrong was a conflict.
    machine: Option<Machine>,
    /// Having to allocate a second time is the sign of other copies at work.
    start: Start,
    written: Vec<Change>,
}

impl NodeJob {
    pub(crate) fn named(name: NodeName) -> Self {
        Self { name: name.to_string(), ..Self::default() }
    }

    pub(crate) fn listed(node: Node) -> Self {
        Self { name: node.name().to_owned(), listed: Some(node), ..Self::default() }
    }

    fn verdict(&mut self, outcome: Outcome) -> Verdict {
        Verdict {
            changes: std::mem::take(&mut self.written),
            ..Verdict::new(Kind::Node, &self.name, outcome)
        }
    }

    /// Runs each controller that is on. Everything is planned and claimed before the first write.
    async fn reconcile(
        &mut self,
        run: &Run<'_>,
        inputs: &Current,
        slot: &mut Slot<'_>,
        node: &Node,
    ) -> Result<Verdict, Failure> {
        let is_on = |controller| run.options.controllers.has(controller);
        let not_talos = match scope(&inputs.config, node) {
            Scope::Ours => None,
            // With the controller manager's allocator turned off, nobody else gives it a range.
            Scope::OnlyRanges(reason) if is_on(Controller::Ipam) => Some(reason),
            Scope::OnlyRanges(reason) | Scope::Skip(reason) => {
                return Ok(self.verdict(Outcome::Skipped).because(reason));
            }
        };
        let is_talos = not_talos.is_none();
        if is_talos
            && is_on(Controller::Lifecycle)
            && let Some(verdict) = run.retire(inputs, slot, node).await?
        {
            return Ok(verdict);
        }

        let mut plan = Plan::default();
        let initializes = is_talos && is_on(Controller::CloudNode);
        if initializes {
            let options = PlanOptions {
                cluster_name: inputs.talos()?.cluster_name(),
                prune: run.request.prune,
            };
            let machine = self.machine(run, inputs, slot, node).await?;
            let planning = || reconciler_plan::plan(&inputs.config, node, machine, options);
            plan = run.reconciler.metrics.transforming(planning)?;
            plan.warning.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        if is_on(Controller::Ipam) && node.spec.pod_cidrs.is_empty() {
            let start = self.start;
            let machine = match run.options.ipam.allocator {
                Allocator::Cloud if runs_talos(node) => {
                    Some(self.machine(run, inputs, slot, node).await?)
                }
                _ => None,
            };
            let addresses = plan.edit.addresses.as_deref().unwrap_or(&node.status.addresses);
            let ranges = run.allocate(inputs, node, machine.map(|it| (it, addresses)), start).await;
            self.start = Start::Scattered;
            plan.edit.pod_cidrs = Some(ranges?);
        }
        self.write(run, inputs, node, plan.edit).await?;

        let outcome = match not_talos {
            _ if initializes && node.is_uninitialized() => Outcome::Initialized,
            _ if !self.written.is_empty() => Outcome::Updated,
            Some(reason) => return Ok(self.verdict(Outcome::Skipped).because(reason)),
            None => Outcome::Unchanged,
        };
        if outcome == Outcome::Initialized && !run.request.dry_run {
            run.reconciler.metrics.released(node);
        }
        Ok(Verdict { drift: plan.drift, reason: plan.warning, ..self.verdict(outcome) })
    }

    /// The machine of `node`, read unless it is at hand.
    async fn machine(
        &mut self,
        run: &Run<'_>,
        inputs: &Current,
        slot: &mut Slot<'_>,
        node: &Node,
    ) -> Result<&Machine, Failure> {
        let config = &inputs.config;
        let machine = match self.machine.take() {
            Some(machine) => machine,
            None => {
                let addresses = machine_addresses(config, node)?;
                let accept =
                    |machine: &Machine| check_identity(config.reconciler.identity, node, machine);
                slot.wait(inputs.talos()?.find(&addresses, config.needs(), accept, run.deadline))
                    .await?
            }
        };
        Ok(self.machine.insert(machine))
    }

    async fn write(
        &mut self,
        run: &Run<'_>,
        inputs: &Current,
        node: &Node,
        edit: Edit,
    ) -> Result<(), Failure> {
        // Each write is conditional on the version that the one before it left.
        let mut latest = None;
        for write in edit.into_writes() {
            if !run.request.dry_run {
                let base = latest.as_ref().unwrap_or(node);
                latest = Some(inputs.cluster.until(run.deadline).patch_node(base, &write).await?);
            }
            self.written.extend(write.changes(node));
        }
        Ok(())
    }
}

impl Job for NodeJob {
    const KIND: Kind = Kind::Node;

    fn name(&self) -> &str {
        &self.name
    }

    fn metadata(&self) -> Option<&Metadata> {
        self.last.as_ref().map(|node| &node.metadata)
    }

    async fn attempt(
        &mut self,
        run: &Run<'_>,
        inputs: &Current,
        slot: &mut Slot<'_>,
    ) -> Result<Verdict, Failure> {
        let node = match self.listed.take() {
            Some(node) => Some(node),
            None => {
                inputs.connect_during(inputs.cluster.until(run.deadline).node(&self.name)).await?
            }
        };
        let last = self.last.take();
        let Some(node) = node else {
            if matches!(run.request.target, Target::Named(_)) {
                return Err(no_such_node(&self.name));
            }
            return Ok(self.verdict(Outcome::Skipped).because("it does not exist"));
        };
        if !last.is_some_and(|last| has_same_machine(&last, &node)) {
            self.machine = None;
        }
        let result = self.reconcile(run, inputs, slot, &node).await;
        if result.as_ref().is_err_and(|failure| failure.retry != Retry::Conflict) {
            self.machine = None;
        }
        self.last = Some(node);
        result
    }

    fn give_up(&mut self, failure: Failure) -> Verdict {
        Verdict {
            changes: std::mem::take(&mut self.written),
            ..Verdict::failed(Kind::Node, &self.name, failure)
        }
    }
}

pub(crate) fn no_such_node(name: &str) -> Failure {
    let cause = format!("the Node {name} does not exist");
    Failure::lasting(Step::ReadNode, cause, "check the name with `kubectl get nodes`")
}

/// Whether nothing has changed that the machine was found or recognised by.
fn has_same_machine(a: &Node, b: &Node) -> bool {
    a.metadata.uid == b.metadata.uid
        && a.provided_ips() == b.provided_ips()
        && a.status.node_info.system_uuid == b.status.node_info.system_uuid
}
