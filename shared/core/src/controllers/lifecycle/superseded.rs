//! The reason `superseded`: the Node's machine now runs under another name.

use reconciler_model::{Failure, Node, Selector};
use reconciler_plan::lifecycle::{Silence, claimants, confirm};
use reconciler_plan::machine_addresses;

use super::Evidence;
use crate::Pass;

pub(super) async fn evidence(
    pass: &Pass<'_>,
    node: &Node,
    silence: Silence,
) -> Result<Evidence, Failure> {
    // A host name can change back, for example once DHCP answers again.
    if !silence.is_long() {
        return Ok(Evidence::None);
    }
    let list = async { Ok(pass.lister().nodes(&Selector::default()).await?.into()) };
    let nodes = pass.shared_list(&pass.context.caches.nodes, list).await?;
    let mut evidence = Evidence::None;
    for new in claimants(node, silence.since(), &nodes) {
        let name = new.name();
        let doubt = match ask_machine(pass, node, silence, new, &nodes).await {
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

/// The identifiers by which the machine of `new` confirms that it was the machine of `old`.
async fn ask_machine(
    pass: &Pass<'_>,
    old: &Node,
    silence: Silence,
    new: &Node,
    nodes: &[Node],
) -> Result<Option<Vec<&'static str>>, Failure> {
    let talos = pass.clients.talos()?;
    let mut result = Ok(None);
    for address in machine_addresses(pass.config(), new)? {
        match pass.ask_talos(talos.machine_with_id(address, pass.deadline)).await? {
            Ok((machine, id)) => {
                return Ok(confirm(old, silence.since(), new, nodes, &machine, &id));
            }
            Err(failure) => result = Err(failure),
        }
    }
    result
}
