//! The reason `terminated`: EC2 says that the Node's instance is terminated.

use std::fmt::Display;

use reconciler_model::{DeletionReason, Ec2Instance, Failure, Finding, Node, Step};
use reconciler_plan::machine_addresses;
use tokio::time::timeout_at;

use super::Evidence;
use crate::attempt::Attempt;

const CREDENTIALS: &str = "give talos-reconciler AWS credentials that are allowed \
    ec2:DescribeInstances and ec2:DescribeNetworkInterfaces";
const NETWORK: &str = "check that EC2's API can be reached; in a private subnet that needs a NAT \
    gateway or a VPC endpoint";

pub(super) async fn evidence(attempt: &Attempt<'_>, node: &Node) -> Result<Evidence, Failure> {
    let Some(instance) = Ec2Instance::of(node) else { return Ok(Evidence::None) };
    let id = instance.id();
    Ok(match state(attempt, instance).await?.as_deref() {
        Some("terminated") => match other_instance(attempt, node, instance).await? {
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
async fn other_instance(
    attempt: &Attempt<'_>,
    node: &Node,
    instance: Ec2Instance<'_>,
) -> Result<Option<String>, Failure> {
    for address in machine_addresses(attempt.config(), node)? {
        let call = attempt.pass.context.ec2.instances_at(address, instance.region());
        let holders = ask(attempt, instance, call).await?;
        if let Some(other) = holders.into_iter().find(|holder| holder != instance.id()) {
            return Ok(Some(other));
        }
    }
    Ok(None)
}

/// Asks EC2 about one Node, so that `doctor` shows a missing right before it matters.
pub(super) async fn diagnose(attempt: &Attempt<'_>, nodes: &[&Node]) -> Option<Finding> {
    const CHECK: &str = "ec2";
    attempt
        .options()
        .controllers
        .deletion_reasons()
        .find(|reason| *reason == DeletionReason::Terminated)?;
    let instances = nodes.iter().filter_map(|node| Some((node, Ec2Instance::of(node)?)));
    let Some((node, instance)) = instances.min_by_key(|(node, _)| node.is_unreachable()) else {
        return Some(Finding::skipped(CHECK, "no Node's providerID names an EC2 instance"));
    };
    let id = instance.id();
    let both_calls = async {
        let state = state(attempt, instance).await?;
        other_instance(attempt, node, instance).await.map(|_| state)
    };
    // These are only warnings, because the installation may have other credentials than `doctor`.
    Some(match both_calls.await {
        Ok(Some(state)) => Finding::ok(CHECK, format!("EC2 says that {id} is {state}")),
        Ok(None) => Finding::warning(
            CHECK,
            format!("EC2 does not know {id}"),
            "use credentials of the AWS account that has the instances",
        ),
        Err(failure) => Finding::warning(CHECK, failure.cause, failure.remedy),
    })
}

async fn state(
    attempt: &Attempt<'_>,
    instance: Ec2Instance<'_>,
) -> Result<Option<String>, Failure> {
    ask(attempt, instance, attempt.pass.context.ec2.state(instance)).await
}

/// Makes a `call` about `instance`, within the limit and the deadline.
async fn ask<T>(
    attempt: &Attempt<'_>,
    instance: Ec2Instance<'_>,
    call: impl Future<Output = Result<T, reconciler_aws::Error>>,
) -> Result<T, Failure> {
    let limited = async {
        let _permit = attempt.pass.context.limits.ec2.acquire().await;
        call.await
    };
    let cause =
        |problem: &dyn Display| format!("cannot ask EC2 about {}: {problem}", instance.id());
    match timeout_at(attempt.pass.deadline, limited).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error)) if error.is_transient() => {
            Err(Failure::transient(Step::ReadMachine, cause(&error), NETWORK))
        }
        Ok(Err(error)) => Err(Failure::permanent(Step::ReadMachine, cause(&error), CREDENTIALS)),
        Err(_) => Err(Failure::transient(Step::ReadMachine, cause(&"no answer in time"), NETWORK)),
    }
}
