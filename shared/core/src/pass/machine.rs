//! What an attempt reads from Talos. Attempts that run at the same time share these reads.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use reconciler_model::{Failure, FailureKind, Machine, FactSet, Network, Node, OptionalFacts, Step};
use reconciler_plan::{machine_addresses, needs_cluster_ranges, use_cluster_ranges};
use reconciler_talos::ReadError;

use super::Attempt;
use crate::machines::{Found, union};

/// What a failed read of the cluster's network is called in messages.
pub(crate) const CLUSTER_RANGES: &str = "the cluster's pod and service ranges";

impl Attempt<'_> {
    /// Reads the machine of `node`: the first machine at one of `addresses` that passes `accept`.
    pub(crate) async fn machine(
        &self,
        node: &Node,
        addresses: &[IpAddr],
        needs: FactSet,
        accept: impl Fn(&Machine) -> Result<(), Failure> + Sync,
    ) -> Result<Arc<Machine>, Failure> {
        Ok(self.find(node, addresses, needs, accept).await?.machine)
    }

    /// As [`Self::machine`], and also returns the route to the machine.
    pub(crate) async fn find(
        &self,
        node: &Node,
        addresses: &[IpAddr],
        needs: FactSet,
        accept: impl Fn(&Machine) -> Result<(), Failure> + Sync,
    ) -> Result<Found, Failure> {
        let talos = self.clients.talos()?;
        let all_needs = union(needs, self.extra_needs);
        let read = async {
            let find = talos.locate(node, addresses, all_needs, &accept, self.pass.deadline);
            let (mut machine, route) = self.within_talos_limit(find).await??;
            self.correct_ranges(&mut machine).await?;
            Ok(Found { machine: Arc::new(machine), route, needs: all_needs })
        };
        // Controllers check identity in different ways, so each checks a shared read itself.
        let fits = |result: &Result<Found, Failure>| match result {
            Ok(found) => union(found.needs, needs) == found.needs && accept(&found.machine).is_ok(),
            Err(failure) => failure.step == Step::ReadMachine,
        };
        let shared = self.pass.context.machines.of(&node.metadata.uid, addresses);
        let result = shared.found.get(self.window(), fits, read).await;
        result.unwrap_or_else(|| Err(talos.machine_failure(&ReadError::Timeout, "its machine")))
    }

    /// The optional facts that the rules name, for the machine that was `found` for `node`.
    pub(crate) async fn optional_facts(
        &self,
        node: &Node,
        found: &Found,
    ) -> Result<Arc<OptionalFacts>, Failure> {
        let talos = self.clients.talos()?;
        let wanted = self.config().optional_facts();
        if wanted.is_empty() {
            return Ok(Arc::default());
        }
        let read = async {
            let machine = (&*found.machine, &found.route);
            let read = talos.optional_facts(&wanted, node, machine, self.pass.deadline);
            // Boxed, so that this large future costs no memory if no rule names an optional fact.
            self.within_talos_limit(Box::pin(read)).await?.map(Arc::new)
        };
        // The config may have changed since the last read.
        let fits = |result: &Result<Arc<OptionalFacts>, Failure>| {
            result.as_ref().is_ok_and(|facts| facts.keys().eq(&wanted))
        };
        let addresses = machine_addresses(self.config(), node)?;
        let shared = self.pass.context.machines.of(&node.metadata.uid, &addresses);
        let result = shared.optional.get(self.window(), fits, read).await;
        result.unwrap_or_else(|| Err(talos.machine_failure(&ReadError::Timeout, "its machine")))
    }

    /// The labels that Talos wants on the Node. Without the role `os:admin` there are none.
    pub(crate) async fn talos_labels(
        &self,
        found: &Found,
    ) -> Result<BTreeMap<String, String>, Failure> {
        let read = self.clients.talos()?.node_labels(&found.route, self.pass.deadline);
        self.within_talos_limit(Box::pin(read)).await?
    }

    /// Whether `failure` means that the machine does not answer, although a Talos endpoint does.
    pub(crate) async fn is_machine_unreachable(&self, failure: &Failure) -> bool {
        let Ok(talos) = self.clients.talos() else { return false };
        failure.kind == FailureKind::MachineUnreachable
            && talos.ping(self.pass.deadline).await.is_ok()
    }

    /// Gives `machine` the true pod and service ranges: the control plane's and the flags'.
    async fn correct_ranges(&self, machine: &mut Machine) -> Result<(), Failure> {
        if needs_cluster_ranges(self.config(), machine) {
            use_cluster_ranges(machine, &self.network().await?);
        }
        self.options().ipam.add_ranges_to(machine);
        Ok(())
    }

    /// What the control plane says of the cluster's network. The read is shared and no machine can
    /// make it hang, so it needs no permit.
    pub(crate) async fn network(&self) -> Result<Network, Failure> {
        let talos = self.clients.talos()?;
        let failure = |error| talos.failure(&error, CLUSTER_RANGES);
        let read = async { talos.network(self.pass.deadline).await.map_err(failure) };
        let result = self.pass.context.network.get(self.window(), |_| true, read).await;
        result.unwrap_or_else(|| Err(failure(ReadError::Timeout)))
    }

    /// Runs `read` once it has a permit from the Talos limit. The read's timeout starts only then.
    pub(crate) async fn within_talos_limit<T>(
        &self,
        read: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let talos = self.clients.talos()?;
        let deadline = self.pass.deadline;
        let ping = || async move { talos.ping(deadline).await.is_ok() };
        let permit = self.pass.context.limits.talos.acquire(ping);
        let permit = self.pass.wait(Step::ReadMachine, deadline, Box::pin(permit)).await?;
        let result = read.await;
        // A read that timed out without being overtaken counts as a very late answer.
        permit.answered();
        Ok(result)
    }
}
