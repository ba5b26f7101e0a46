//! The reason `terminated`: EC2 says that the Node's instance is terminated.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use futures::future::join_all;
use reconciler_model::{Ec2Instance, Failure, Hint, Node, Selector, Step};
use reconciler_plan::lifecycle::Silence;
use reconciler_plan::machine_addresses;
use tokio::time::{Instant, sleep, timeout_at};

use super::Evidence;
use crate::Pass;

/// Kubernetes calls a Node unreachable within 55 s of its last heartbeat.
const MAX_WAIT: Duration = Duration::from_secs(75);
/// The time that is reserved for the pass. Probing a machine that is gone takes over 10 s.
const PASS_TIME: Duration = Duration::from_secs(25);
const POLL_INTERVAL: Duration = Duration::from_secs(2);

const CREDENTIALS: &str = "give talos-reconciler AWS credentials that are allowed \
    ec2:DescribeInstances and ec2:DescribeNetworkInterfaces";
const NETWORK: &str = "check that EC2's API can be reached; in a private subnet that needs a NAT \
    gateway or a VPC endpoint";

pub(super) async fn evidence(pass: &Pass<'_>, node: &Node) -> Result<Evidence, Failure> {
    let Some(instance) = Ec2Instance::of(node) else { return Ok(Evidence::None) };
    let id = instance.id();
    Ok(match ec2_state(pass, instance).await?.as_deref() {
        Some("terminated") => match other_instance(pass, node, instance).await? {
            None => Evidence::Gone(format!("EC2 says that {id} is terminated")),
            Some(other) => Evidence::Inconclusive(format!(
                "EC2 says that {id} is terminated, but {other} has the Node's address"
            )),
        },
        Some(state) => Evidence::Inconclusive(format!("EC2 says that {id} is {state}")),
        None => Evidence::Inconclusive(format!(
            "EC2 does not know {id}, which is in another account or was terminated long ago"
        )),
    })
}

/// Another instance that may be the Node's real machine. The providerID does not rule that out: a
/// kubelet can forge it, and a Node keeps it when a new instance boots under the same name.
pub async fn other_instance(
    pass: &Pass<'_>,
    node: &Node,
    instance: Ec2Instance<'_>,
) -> Result<Option<String>, Failure> {
    for address in machine_addresses(pass.config(), node)? {
        let call = pass.context.aws.instances_at(address, instance.region());
        let holders = ask(pass, instance, call).await?;
        if let Some(other) = holders.into_iter().find(|holder| holder != instance.id()) {
            return Ok(Some(other));
        }
    }
    Ok(None)
}

pub async fn ec2_state(
    pass: &Pass<'_>,
    instance: Ec2Instance<'_>,
) -> Result<Option<String>, Failure> {
    ask(pass, instance, pass.context.aws.instance_state(instance)).await
}

/// Makes a `call` about `instance`, within the limit and the deadline.
async fn ask<T>(
    pass: &Pass<'_>,
    instance: Ec2Instance<'_>,
    call: impl Future<Output = Result<T, reconciler_aws::Error>>,
) -> Result<T, Failure> {
    let limited = async {
        let _permit = pass.context.limits.ec2.acquire().await;
        call.await
    };
    let cause =
        |problem: &dyn Display| format!("cannot ask EC2 about {}: {problem}", instance.id());
    match pass.park(timeout_at(pass.deadline, limited)).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error)) if error.is_transient() => {
            Err(Failure::transient(Step::ReadMachine, cause(&error), NETWORK))
        }
        Ok(Err(error)) => Err(Failure::permanent(Step::ReadMachine, cause(&error), CREDENTIALS)),
        Err(_) => Err(Failure::transient(Step::ReadMachine, cause(&"no answer in time"), NETWORK)),
    }
}

/// Finds the Nodes of the instance that an event reports as terminated, and gives their kubelets time to fall silent.
pub(crate) async fn silent_nodes_of(pass: &Pass<'_>, id: &str) -> Result<BTreeSet<Hint>, Failure> {
    let mut nodes = pass.lister().nodes(&Selector::default()).await?;
    nodes.retain(|node| {
        let is_protected = node.is_control_plane() || node.is_kept();
        !is_protected && Ec2Instance::of(node).is_some_and(|instance| instance.id() == id)
    });
    let time = pass.deadline.saturating_duration_since(Instant::now());
    let until = Instant::now() + time.saturating_sub(PASS_TIME).min(MAX_WAIT);
    // However the wait ends, the pass checks everything again.
    join_all(nodes.iter().map(|node| timeout_at(until, wait_for_silence(pass, node)))).await;
    Ok(nodes.iter().filter_map(|node| node.name().parse().ok()).map(Hint::ChangedNode).collect())
}

/// The event often arrives before the kubelet's Lease has run out, and it arrives only once.
async fn wait_for_silence(pass: &Pass<'_>, node: &Node) -> Result<(), Failure> {
    let mut first_lease = None;
    while let Some(node) = pass.node(node.name()).await? {
        let (lease, now) = pass.lister().node_lease(node.name()).await?;
        let is_renewed = *first_lease.get_or_insert(lease) != lease;
        let is_silent = node.is_unreachable() && Silence::of(&node, lease, now).is_some();
        if is_silent || is_renewed {
            break;
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
