//! The work on one Node.

use reconciler_model::{
    Change, Failure, Kind, Machine, Metadata, Node, NodeName, Outcome, Retry, Step, Verdict,
};
use reconciler_plan::{PlanOptions, Scope, check_identity, machine_addresses, plan, scope};

use crate::Target;
use crate::inputs::Current;
use crate::run::{Job, Run};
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

    async fn reconcile(
        &mut self,
        run: &Run<'_>,
        inputs: &Current,
        slot: &mut Slot<'_>,
        node: &Node,
    ) -> Result<Verdict, Failure> {
        let Current { config, cluster, talos } = inputs;
        if let Scope::Skip(reason) = scope(config, node) {
            return Ok(self.verdict(Outcome::Skipped).because(reason));
        }
        let machine = match self.machine.take() {
            Some(machine) => machine,
            None => {
                let addresses = machine_addresses(config, node)?;
                let accept =
                    |machine: &Machine| check_identity(config.reconciler.identity, node, machine);
                slot.wait(talos.find(&addresses, config.needs(), accept, run.deadline)).await?
            }
        };
        let options = PlanOptions { cluster_name: talos.cluster_name(), prune: run.request.prune };
        let plan = plan(config, node, self.machine.insert(machine), options)?;

        // Each write is conditional on the version that the one before it left.
        let mut latest = None;
        for write in plan.edit.into_writes() {
            if !run.request.dry_run {
                let base = latest.as_ref().unwrap_or(node);
                latest = Some(cluster.until(run.deadline).patch_node(base, &write).await?);
            }
            self.written.extend(write.changes(node));
        }
        let outcome = match (node.is_uninitialized(), self.written.is_empty()) {
            (true, _) => Outcome::Initialized,
            (false, false) => Outcome::Updated,
            (false, true) => Outcome::Unchanged,
        };
        if outcome == Outcome::Initialized && !run.request.dry_run {
            run.reconciler.metrics.released(node);
        }
        Ok(Verdict { drift: plan.drift, ..self.verdict(outcome) })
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
                inputs
                    .talos
                    .connect_during(inputs.cluster.until(run.deadline).node(&self.name))
                    .await?
            }
        };
        let last = self.last.take();
        let Some(node) = node else {
            if matches!(run.request.target, Target::Named(_)) {
                let cause = format!("the Node {} does not exist", self.name);
                return Err(Failure::lasting(
                    Step::ReadNode,
                    cause,
                    "check the name with `kubectl get nodes`",
                ));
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

/// Whether nothing has changed that the machine was found or recognised by.
fn has_same_machine(a: &Node, b: &Node) -> bool {
    a.metadata.uid == b.metadata.uid
        && a.provided_ips() == b.provided_ips()
        && a.status.node_info.system_uuid == b.status.node_info.system_uuid
}
