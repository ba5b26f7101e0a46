//! `node-csr-approval`: a kubelet gets a serving certificate for its machine's own names.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use reconciler_cluster::Decision;
use reconciler_config::{Config, Identity};
use reconciler_model::names::quoted;
use reconciler_model::{
    Controller, Csr, Failure, FailureKind, Machine, Network, Node, NodeName, Retry, Selector, Step,
};
use reconciler_plan::csr::{Evidence, Names, inspect};
use reconciler_plan::{Scope, runs_talos, scope};

use crate::{CsrVerify, Pass, Settings};

/// If a request is this old and its Node does not exist, the Node was deleted and is not about to
/// register. The request is then not retried.
const MAX_AGE_WITHOUT_NODE: SignedDuration = SignedDuration::from_mins(1);
/// A request that is not ours gets an Event once it is this old. Until then, another installation
/// or approver may be about to decide it.
const OTHER_APPROVER_TIME: SignedDuration = SignedDuration::from_mins(1);

const VERIFY_AGAINST_NODE: &str = "if all nodes are equally trusted, use --csr-verify=node (the \
    chart's csrVerify: node); otherwise run another approver for this Node, or approve each request \
    with `kubectl certificate approve`";
const SELECT_NODE: &str = "add the Node to reconciler.nodeSelector, run another approver for it, or \
    approve each request with `kubectl certificate approve`";

/// Why no request of `node` can be approved, if that is so.
pub fn obstacle(settings: &Settings, config: &Config, node: &Node) -> Option<Failure> {
    let (reason, remedy) = match scope(config, node) {
        Scope::Skip(_) if node.metadata.deletion_timestamp.is_some() => return None,
        Scope::Skip(reason) => (reason, SELECT_NODE),
        Scope::OnlyRanges(reason)
            if !runs_talos(node) && settings.csr_verify == CsrVerify::Talos =>
        {
            (reason, VERIFY_AGAINST_NODE)
        }
        _ => return None,
    };
    Some(Failure::permanent(Step::Verify, reason, remedy))
}

/// Says in the result of a Node that does not run Talos what will happen when it next needs a
/// certificate, so that a preview shows it.
pub(crate) fn note_on(pass: &Pass<'_>, node: &Node) -> Option<String> {
    let applies = pass.settings().runs(Controller::CsrApproval)
        && !runs_talos(node)
        && !matches!(scope(pass.config(), node), Scope::Skip(_));
    let failure = applies.then(|| obstacle(pass.settings(), pass.config(), node))??;
    Some(format!("its certificate requests will not be approved: {}", failure.remedy))
}

/// The decision on `csr` and the reason for it. No decision means that it is not ours. `node` is
/// its requester, if that exists.
pub(crate) async fn decide(
    pass: &Pass<'_>,
    csr: &Csr,
    node: Option<&Node>,
    selector: Option<&Selector>,
) -> Result<(Option<Decision>, String), Failure> {
    let Some(requester) = csr.requester().and_then(|name| name.parse::<NodeName>().ok()) else {
        return Ok((None, format!("its requester, {}, is not a node", quoted(&csr.spec.username))));
    };
    let from = |reason: &str| format!("it is from the Node {requester}, and {reason}");
    if let Some(node) = node {
        if let Some(selector) = selector.filter(|selector| !selector.matches(&node.metadata.labels))
        {
            return Ok((None, from(&format!("the selector ({selector}) does not select it"))));
        }
        let obstacle = obstacle(pass.settings(), pass.config(), node);
        match (scope(pass.config(), node), obstacle) {
            (Scope::Skip(reason), None) => return Ok((None, from(&reason))),
            (Scope::Skip(reason), _) if is_younger(csr, OTHER_APPROVER_TIME) => {
                return Ok((None, from(&reason)));
            }
            (_, Some(failure)) => return Err(Failure { cause: from(&failure.cause), ..failure }),
            (_, None) => {}
        }
    }
    let names = match inspect(&csr.spec, requester.as_str()) {
        Ok(names) => names,
        Err(denial) => return Ok((Some(Decision::Denied), denial)),
    };
    let node = node.ok_or_else(|| {
        let cause = format!("its requester, the Node {requester}, does not exist");
        let retry = if is_younger(csr, MAX_AGE_WITHOUT_NODE) { Retry::Later } else { Retry::Never };
        Failure::transient(Step::Verify, cause, "restart its kubelet, or delete the request")
            .retried(retry)
    })?;
    let (decision, reason) = verify(pass, node, &names).await?;
    Ok((Some(decision), reason))
}

async fn verify(
    pass: &Pass<'_>,
    node: &Node,
    names: &Names,
) -> Result<(Decision, String), Failure> {
    let (machine, network, witness) = match pass.settings().csr_verify {
        CsrVerify::Node => (None, Network::default(), "the Node"),
        CsrVerify::Talos => {
            let (machine, network) = tokio::join!(machine_of(pass, node), pass.network());
            (Some(machine?), network?, "Talos")
        }
    };
    let mut network = pass.settings().ipam.over(network);
    network.endpoint_hosts.extend(pass.clients.cluster.url().host().map(str::to_owned));
    let mut evidence = Evidence {
        node,
        machine: machine.as_deref(),
        network: &network,
        include_cidrs: &pass.config().reconciler.external_ip.include_cidrs,
        is_control_plane: false,
    };
    if let Some(ip) = evidence.former_address(names) {
        let reason = format!("neither the machine nor the Node has the address {ip} now");
        return Ok((Decision::Denied, reason));
    }
    if evidence.asks_for_endpoint(names) {
        let ask = pass.clients.talos()?.is_control_plane(node.name(), pass.deadline);
        evidence.is_control_plane = pass.ask_talos(Box::pin(ask)).await??;
    }
    evidence.check(names)?;
    Ok((
        Decision::Approved,
        format!("{witness} confirms that its names are those of {}", node.name()),
    ))
}

/// The Node supplies only the machine's addresses. The nodename is always compared, whatever
/// `reconciler.identity` says, because a kubelet can forge the other proofs.
async fn machine_of(pass: &Pass<'_>, node: &Node) -> Result<Arc<Machine>, Failure> {
    // `identity: none` is also the way out for a machine whose UUID is not its kubelet's.
    let mut without_uuid;
    let mut node = node;
    if pass.config().reconciler.identity == Identity::None {
        without_uuid = node.clone();
        without_uuid.status.node_info.system_uuid.clear();
        node = &without_uuid;
    }
    match pass.locate(node, Identity::Name).await {
        Ok((machine, _)) => Ok(machine),
        Err(failure) if failure.kind == FailureKind::OtherUuid => Err(failure),
        Err(failure) if failure.step == Step::CheckIdentity && !failure.is_retryable() => {
            let remedy = "if its kubelet has a hostname override, use --csr-verify=node; otherwise \
                          the node may be compromised";
            Err(Failure { remedy: remedy.into(), ..failure })
        }
        Err(failure) if failure.step == Step::ReadNode => {
            Err(Failure { step: Step::Verify, ..failure })
        }
        Err(failure) => Err(failure),
    }
}

fn is_younger(csr: &Csr, age: SignedDuration) -> bool {
    let created = csr.metadata.creation_timestamp;
    created.is_some_and(|created| Timestamp::now().duration_since(created) < age)
}
