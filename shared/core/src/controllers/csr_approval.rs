//! `node-csr-approval`: a kubelet gets a serving certificate for its machine's own names.

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use reconciler_cluster::Decision;
use reconciler_config::{Config, Identity};
use reconciler_model::names::quoted;
use reconciler_model::{Csr, Failure, Machine, FactSet, Network, Node, NodeName, Retry, Step};
use reconciler_plan::csr::{Evidence, Exemptions, Names, inspect};
use reconciler_plan::{Scope, check_identity, machine_addresses, runs_talos, scope};

use crate::attempt::Attempt;
use crate::controller::{Controller, CsrController};
use crate::options::CsrVerify;

const NEEDS: FactSet = FactSet { nodename: true, own_names: true, system: false };
/// If a request is this old and its Node does not exist, the Node was deleted and is not about to
/// register. The request is then not retried.
const MAX_AGE_WITHOUT_NODE: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct CsrApproval(pub(super) CsrVerify);

impl Controller for CsrApproval {
    fn needs(&self, _: &Config) -> Option<FactSet> {
        (self.0 == CsrVerify::Talos).then_some(NEEDS)
    }
}

impl CsrController for CsrApproval {
    fn decide<'a>(
        &'a self,
        attempt: &'a Attempt<'a>,
        csr: &'a Csr,
    ) -> BoxFuture<'a, Result<(Option<Decision>, String), Failure>> {
        async move {
            let Some(requester) = csr.requester().and_then(|it| it.parse::<NodeName>().ok()) else {
                let user = quoted(&csr.spec.username);
                return Ok((None, format!("its requester, {user}, is not a node")));
            };
            let node = attempt.node(requester.as_str()).await?;
            if let Some(reason) = node.as_ref().and_then(|node| self.why_not_ours(attempt, node)) {
                return Ok((None, format!("it is from the Node {requester}, and {reason}")));
            }
            let names = match inspect(&csr.spec, requester.as_str()) {
                Ok(names) => names,
                Err(reason) => return Ok((Some(Decision::Denied), reason)),
            };
            let node = node.ok_or_else(|| no_requester(csr, &requester))?;
            let witness = self.verify(attempt, &node, &names).await?;
            let reason = format!("{witness} confirms that its names are those of {requester}");
            Ok((Some(Decision::Approved), reason))
        }
        .boxed()
    }
}

impl CsrApproval {
    fn why_not_ours(&self, attempt: &Attempt<'_>, node: &Node) -> Option<String> {
        match (scope(attempt.config(), node), &attempt.pass.item.selector) {
            (_, Some(selector)) if !selector.matches(&node.metadata.labels) => {
                Some(format!("the selector ({selector}) does not select it"))
            }
            (Scope::Skip(reason), _) => Some(reason),
            (Scope::OnlyRanges(reason), _) if !runs_talos(node) && self.0 == CsrVerify::Talos => {
                Some(reason)
            }
            _ => None,
        }
    }

    /// Checks `names`, and returns the source that confirmed them: Talos or the Node.
    async fn verify(
        &self,
        attempt: &Attempt<'_>,
        node: &Node,
        names: &Names,
    ) -> Result<&'static str, Failure> {
        let (machine, network, witness) = match self.0 {
            CsrVerify::Node => (None, Network::default(), "the Node"),
            CsrVerify::Talos => {
                // The Node supplies only the machine's addresses. Talos confirms the names.
                let addresses = machine_addresses(attempt.config(), node)
                    .map_err(|it| Failure { step: Step::Verify, ..it })?;
                let accept = |machine: &Machine| has_the_name_of(node, machine);
                let machine = attempt.machine(node, &addresses, NEEDS, accept);
                let (machine, network) = tokio::join!(machine, attempt.network());
                (Some(machine?), network?, "Talos")
            }
        };
        let mut network = attempt.options().ipam.over(network);
        network.endpoint_hosts.extend(attempt.clients.cluster.url().host().map(str::to_owned));
        let evidence = Evidence { node, machine: machine.as_deref(), network: &network };
        let is_control_plane =
            evidence.asks_for_endpoint(names) && is_control_plane(attempt, node).await?;
        let exemptions = Exemptions::new(attempt.config()).for_control_plane(is_control_plane);
        evidence.check_with(names, &exemptions).map(|()| witness)
    }
}

async fn is_control_plane(attempt: &Attempt<'_>, node: &Node) -> Result<bool, Failure> {
    let ask = attempt.clients.talos()?.is_control_plane(node.name(), attempt.pass.deadline);
    let answer = attempt.within_talos_limit(ask).await?;
    answer.map_err(|error| error.reading("whether it is a control plane"))
}

/// Always compares the nodename, whatever `reconciler.identity` says. A kubelet can forge the other
/// proofs.
fn has_the_name_of(node: &Node, machine: &Machine) -> Result<(), Failure> {
    let remedy = "if its kubelet has a hostname override, use --csr-verify=node; otherwise the \
                  node may be compromised";
    check_identity(Identity::Name, node, machine)
        .map_err(|failure| Failure { remedy: remedy.into(), ..failure })
}

fn no_requester(csr: &Csr, requester: &NodeName) -> Failure {
    let cause = format!("its requester, the Node {requester}, does not exist");
    let age =
        csr.metadata.creation_timestamp.map(|created| Timestamp::now().duration_since(created));
    let is_early = age.is_some_and(|age| age < MAX_AGE_WITHOUT_NODE);
    Failure::transient(Step::Verify, cause, "restart its kubelet, or delete the request")
        .retried(if is_early { Retry::Later } else { Retry::Never })
}
