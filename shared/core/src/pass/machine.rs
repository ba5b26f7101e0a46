//! What a pass reads from Talos. The controllers, `explain` and `doctor` all read through here.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::OptionFuture;
use reconciler_config::Identity;
use reconciler_model::{Controller, Failure, FailureKind, Machine, Network, Node, Step};
use reconciler_plan::{
    check_identity, machine_addresses, needs_cluster_ranges, use_cluster_ranges,
};
use reconciler_talos::{ReadError, Route};
use tokio::time::timeout;

use super::Pass;

/// The last read of a Node's machine, which all controllers in the pass share.
pub(super) struct MachineRead {
    uid: String,
    addresses: Vec<IpAddr>,
    identity: Identity,
    result: Result<(Arc<Machine>, Route), Failure>,
}

impl Pass<'_> {
    /// The machine of `node`, with all that planning needs.
    pub async fn machine(&self, node: &Node) -> Result<Arc<Machine>, Failure> {
        let config = self.config();
        let (machine, route) = self.locate(node, config.reconciler.identity).await?;
        let mut machine = Arc::unwrap_or_clone(machine);
        let wanted = config.optional_facts();
        // After a conflict they have been read already, unless the config has changed since.
        if self.settings().runs(Controller::CloudNode) && !machine.optional.keys().eq(&wanted) {
            let talos = self.clients.talos()?;
            let read = talos.optional_facts(&wanted, node, (&machine, &route), self.deadline);
            // Boxed, so that this large future costs no memory if no rule names an optional fact.
            machine.optional = self.ask_talos(Box::pin(read)).await??;
            if let Some(MachineRead { result: Ok((kept, _)), .. }) = &mut *self.machine.lock().await
            {
                Arc::make_mut(kept).optional.clone_from(&machine.optional);
            }
        }
        let flags = &self.settings().ipam;
        if needs_cluster_ranges(config, &machine) {
            use_cluster_ranges(&mut machine, &self.network().await?);
        }
        flags.add_ranges_to(&mut machine);
        Ok(Arc::new(machine))
    }

    /// The first machine at the Node's addresses that passes the check for `identity`.
    pub async fn locate(
        &self,
        node: &Node,
        identity: Identity,
    ) -> Result<(Arc<Machine>, Route), Failure> {
        let addresses = machine_addresses(self.config(), node)?;
        let fits = |last: &&MachineRead| {
            last.uid == node.metadata.uid
                && last.addresses == addresses
                && match &last.result {
                    Ok((machine, _)) => check_identity(identity, node, machine).is_ok(),
                    Err(failure) => failure.step == Step::ReadMachine || last.identity == identity,
                }
        };
        let mut last = self.machine.lock().await;
        if let Some(last) = last.as_ref().filter(fits) {
            return last.result.clone();
        }
        let result = self.read_machine(node, &addresses, identity).await;
        let uid = node.metadata.uid.clone();
        last.insert(MachineRead { uid, addresses, identity, result }).result.clone()
    }

    /// As [`Self::locate`], at `addresses`, and with a read that is not shared.
    pub(crate) async fn read_machine(
        &self,
        node: &Node,
        addresses: &[IpAddr],
        identity: Identity,
    ) -> Result<(Arc<Machine>, Route), Failure> {
        let accept = |machine: &Machine| check_identity(identity, node, machine);
        let read = self.clients.talos()?.locate(
            node,
            addresses,
            self.verifies_requests,
            accept,
            self.deadline,
        );
        let (machine, route) = self.ask_talos(Box::pin(read)).await??;
        Ok((Arc::new(machine), route))
    }

    /// Whether `failure` means that the machine does not answer, although a Talos endpoint does.
    pub(crate) async fn is_machine_unreachable(&self, failure: &Failure) -> bool {
        let Ok(talos) = self.clients.talos() else { return false };
        failure.kind == FailureKind::MachineUnreachable && talos.ping(self.deadline).await.is_ok()
    }

    /// What the control plane says of the cluster's network. The read is shared and no machine can
    /// make it hang, so it needs no permit.
    pub(crate) async fn network(&self) -> Result<Network, Failure> {
        let talos = self.clients.talos()?;
        let failure = |error| talos.failure(&error, "the cluster's pod and service ranges");
        let read = async { talos.network(self.deadline).await.map_err(failure) };
        let result = self.context.caches.network.get(self.since, self.deadline, read).await;
        result.unwrap_or_else(|| Err(failure(ReadError::Timeout)))
    }

    /// Runs `read` once it has a permit from the Talos limit. The read's timeout starts only then.
    pub(crate) async fn ask_talos<T>(&self, read: impl Future<Output = T>) -> Result<T, Failure> {
        let talos = self.clients.talos()?;
        let limits = &self.context.limits;
        let permit = async {
            let _turn = OptionFuture::from(self.is_sweep.then(|| limits.sweep_turn.lock())).await;
            limits.talos.acquire(|| async { talos.ping(self.deadline).await.is_ok() }).await
        };
        let permit = self.wait_for_turn(Step::ReadMachine, self.deadline, Box::pin(permit)).await?;
        let mut read = pin!(read);
        // A read that needs no call says nothing about the endpoint.
        if let Some(result) = read.as_mut().now_or_never() {
            return Ok(result);
        }
        // If every read gave up its place, far more passes would begin than can finish.
        let result = match timeout(permit.patience, &mut read).await {
            Ok(result) => result,
            Err(_) => self.park(read).await,
        };
        // A read that timed out without being overtaken counts as a very late answer.
        permit.answered();
        Ok(result)
    }
}
