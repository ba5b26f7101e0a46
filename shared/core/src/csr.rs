//! The work on one certificate request.

use jiff::{SignedDuration, Timestamp};
use reconciler_cluster::Decision;
use reconciler_config::Identity;
use reconciler_model::names::quoted;
use reconciler_model::{
    Csr, Failure, Kind, Machine, Metadata, Needs, Network, Node, NodeName, Outcome, Retry, Step,
    Verdict,
};
use reconciler_plan::csr::{Evidence, Names, inspect};
use reconciler_plan::{Scope, check_identity, machine_addresses, runs_talos, scope};

use crate::inputs::Current;
use crate::job::Job;
use crate::run::Run;
use crate::slots::Slot;
use crate::{CsrVerify, Target};

/// A request this much older than any Node of its name is left over from one that was deleted, and
/// no trigger should be asked to come back for it.
const EARLY: SignedDuration = SignedDuration::from_mins(1);

/// One request, as it was last read.
pub(crate) struct CsrJob {
    csr: Csr,
    is_stale: bool,
}

impl CsrJob {
    pub(crate) fn listed(csr: Csr) -> Self {
        Self { csr, is_stale: false }
    }

    fn verdict(&self, outcome: Outcome, reason: impl Into<String>) -> Verdict {
        Verdict::new(Kind::Csr, self.name(), outcome).because(reason)
    }

    async fn decide(
        &self,
        run: &Run<'_>,
        inputs: &Current,
        decision: Decision,
        reason: String,
    ) -> Result<Verdict, Failure> {
        if !run.request.dry_run {
            inputs.cluster.until(run.deadline).decide(&self.csr, decision, &reason).await?;
        }
        Ok(self.verdict(
            if decision == Decision::Approved { Outcome::Approved } else { Outcome::Denied },
            reason,
        ))
    }
}

impl Job for CsrJob {
    const KIND: Kind = Kind::Csr;

    fn name(&self) -> &str {
        &self.csr.metadata.name
    }

    fn metadata(&self) -> Option<&Metadata> {
        Some(&self.csr.metadata)
    }

    async fn attempt(
        &mut self,
        run: &Run<'_>,
        inputs: &Current,
        slot: &mut Slot<'_>,
    ) -> Result<Verdict, Failure> {
        let api = inputs.cluster.until(run.deadline);
        if std::mem::replace(&mut self.is_stale, true) {
            match api.csr(self.name()).await?.filter(Csr::is_pending) {
                Some(csr) => self.csr = csr,
                None => return Ok(self.verdict(Outcome::Skipped, "it is no longer pending")),
            }
        }
        let Some(requester) = self.csr.requester().and_then(|name| name.parse::<NodeName>().ok())
        else {
            let reason =
                format!("its requester, {}, is not a node", quoted(&self.csr.spec.username));
            return Ok(self.verdict(Outcome::Skipped, reason));
        };
        let node = inputs.connect_during(api.node(requester.as_str())).await?;
        if let Some(reason) = node.as_ref().and_then(|node| why_not_ours(run, inputs, node)) {
            return Ok(self.verdict(
                Outcome::Skipped,
                format!("it is from the Node {requester}, and {reason}"),
            ));
        }
        let names = match inspect(&self.csr.spec, requester.as_str()) {
            Ok(names) => names,
            Err(reason) => return self.decide(run, inputs, Decision::Denied, reason).await,
        };
        let node = node.ok_or_else(|| {
            let cause = format!("its requester, the Node {requester}, does not exist");
            let created = self.csr.metadata.creation_timestamp;
            let is_early =
                created.is_some_and(|created| Timestamp::now().duration_since(created) < EARLY);
            Failure::passing(Step::Verify, cause, "restart its kubelet, or delete the request")
                .retried(if is_early { Retry::Later } else { Retry::Never })
        })?;
        let witness = verify(run, inputs, slot, &node, &names).await?;
        let reason = format!("{witness} confirms that its names are those of {requester}");
        self.decide(run, inputs, Decision::Approved, reason).await
    }

    fn give_up(&mut self, failure: Failure) -> Verdict {
        // Only a call that Kubernetes will go on refusing, or a lost write, is our own failure.
        let is_ours = match failure.step {
            Step::WriteDecision => true,
            Step::ReadRequest | Step::ReadNode => !failure.is_retryable(),
            _ => false,
        };
        let outcome = if is_ours { Outcome::Failed } else { Outcome::Pending };
        Verdict { outcome, ..Verdict::failed(Kind::Csr, self.name(), failure) }
    }
}

fn why_not_ours(run: &Run<'_>, inputs: &Current, node: &Node) -> Option<String> {
    match (scope(&inputs.config, node), &run.request.target) {
        (_, Target::Sweep(selector)) if !selector.matches(&node.metadata.labels) => {
            Some(format!("the selector ({selector}) does not select it"))
        }
        (Scope::Skip(reason), _) => Some(reason),
        (Scope::OnlyRanges(reason), _)
            if !runs_talos(node) && run.options.csr_verify == CsrVerify::Talos =>
        {
            Some(reason)
        }
        _ => None,
    }
}

/// Checks `names`, and says whose word was taken.
async fn verify(
    run: &Run<'_>,
    inputs: &Current,
    slot: &mut Slot<'_>,
    node: &Node,
    names: &Names,
) -> Result<&'static str, Failure> {
    let (machine, network, witness) = match run.options.csr_verify {
        CsrVerify::Node => (None, Network::default(), "the Node"),
        CsrVerify::Talos => {
            // The Node only says where to ask. `reconciler.identity` has no say: its other proofs
            // are a kubelet's to forge.
            let addresses = machine_addresses(&inputs.config, node)
                .map_err(|it| Failure { step: Step::Verify, ..it })?;
            let needs = Needs { nodename: true, own_names: true, system: false };
            let accept = |machine: &Machine| {
                let remedy = "distrust this node, unless its kubelet has a hostname override; that needs --csr-verify=node";
                check_identity(Identity::Name, node, machine)
                    .map_err(|it| Failure { remedy: remedy.into(), ..it })
            };
            let machine = inputs.talos()?.find(&addresses, needs, accept, run.deadline);
            let (machine, network) =
                slot.wait(async { tokio::join!(machine, run.network(inputs)) }).await;
            (Some(machine?), network?, "Talos")
        }
    };
    let mut network = run.options.ipam.over(network);
    network.endpoint_hosts.extend(inputs.cluster.url().host().map(str::to_owned));
    Evidence { node, machine: machine.as_ref(), network: &network }.check(names).map(|()| witness)
}
