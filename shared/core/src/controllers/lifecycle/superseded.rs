//! The reason `superseded`: the Node's machine now runs under another name.

use std::sync::Arc;

use reconciler_model::{Failure, FactSet, Node, NodeIdentity, Step};
use reconciler_plan::lifecycle::{Silence, claimants, confirm};
use reconciler_plan::machine_addresses;

use super::Evidence;
use crate::attempt::{Attempt, out_of_time};

pub(super) async fn evidence(
    attempt: &Attempt<'_>,
    node: &Node,
    silence: Silence,
) -> Result<Evidence, Failure> {
    // A host name can change back, for example once DHCP answers again.
    // And only the Lease shows that the two kubelets never ran at the same time.
    if !silence.is_long() || !silence.is_exact() {
        return Ok(Evidence::None);
    }
    let nodes = identities(attempt).await?;
    let Some(old) = nodes.iter().find(|it| it.node.metadata.uid == node.metadata.uid) else {
        return Ok(Evidence::None);
    };
    let mut evidence = Evidence::None;
    for new in claimants(old, silence.since(), &nodes) {
        let name = new.node.name();
        let doubt = match ask_machine(attempt, old, new, &nodes).await {
            Ok(Some(identifiers)) => {
                return Ok(Evidence::Renamed(format!(
                    "it is superseded by the Node {name}, which is Ready on a machine with the same {}",
                    identifiers.join(" and ")
                )));
            }
            Ok(None) => "its machine does not confirm that".into(),
            // Any kubelet can claim this machine, so a failed check must not fail this Node.
            Err(failure) => failure.cause,
        };
        evidence = Evidence::Inconclusive(format!("the Node {name} claims its machine ({doubt})"));
    }
    Ok(evidence)
}

/// All Nodes. The passes that run at the same time share one list.
async fn identities(attempt: &Attempt<'_>) -> Result<Arc<[NodeIdentity]>, Failure> {
    let list = async { Ok(attempt.lister().node_identities().await?.into()) };
    let shared = &attempt.pass.context.node_identities;
    let result = shared.get((attempt.since, attempt.pass.deadline), |_| true, list).await;
    result.unwrap_or_else(|| Err(out_of_time(Step::List)))
}

/// The identifiers by which the machine of `new` confirms that it was the machine of `old`.
async fn ask_machine(
    attempt: &Attempt<'_>,
    old: &NodeIdentity,
    new: &NodeIdentity,
    nodes: &[NodeIdentity],
) -> Result<Option<Vec<&'static str>>, Failure> {
    let (talos, deadline) = (attempt.clients.talos()?, attempt.pass.deadline);
    let needs = FactSet { nodename: true, system: true, ..FactSet::default() };
    let mut result = Ok(None);
    for address in machine_addresses(attempt.config(), &new.node)? {
        let read = async {
            tokio::try_join!(
                talos.read(address, needs, deadline),
                talos.machine_id(address, deadline)
            )
        };
        match attempt.within_talos_limit(read).await? {
            Ok((machine, id)) => {
                return Ok(confirm(old, new, nodes, &machine, &id.unwrap_or_default()));
            }
            Err(error) => result = Err(error.at(address)),
        }
    }
    result
}
