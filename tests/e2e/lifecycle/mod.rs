//! `cloud-node-lifecycle`: what it reports, what it deletes, and above all what it keeps.

pub mod budget;
mod disposable;
mod kept;
mod preempted;
mod report;
mod superseded;
mod terminated;

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use talos_sim::{Fault, Machine};
use test_bed::{ApiProxy, Cluster};

use self::budget::forward_later;
use crate::world::{Member, World, aws};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const REASONS: &str = "TALOS_RECONCILER_NODE_DELETION_REASONS";
const MAX_DELETIONS: &str = "TALOS_RECONCILER_MAX_NODE_DELETIONS";
/// How far the API server's clock seems to be ahead. A Node's age cannot be set in any other way.
const LATER: Duration = Duration::from_mins(10);

/// What tells one machine from another, besides its address.
#[derive(Clone, Copy)]
struct Identifiers {
    uuid: &'static str,
    /// The node identity that Talos has, and the machine ID that it makes of it.
    identity: (&'static str, &'static str),
}

const FIRST: Identifiers = Identifiers {
    uuid: "4c4c4544-0042-3510-8052-000000000001",
    identity: ("dA6rXYwoRUod4czsfpDIxjFFwbXzJqUOxUvZfPnLQjb", "6e340b9cffb37a989ca544e6bb780a2c"),
};
const SECOND: Identifiers = Identifiers {
    uuid: "4c4c4544-0042-3510-8052-000000000002",
    identity: ("aWUh3xj4Mf6SLc4YsWBwie43KNj76i37UMVFRzLSUflA", "4bf5122f344554c53bde2ebb8cd2b7e3"),
};

impl Identifiers {
    fn give_to(self, machine: Machine) -> Machine {
        let machine = machine.system(|it| it.uuid = self.uuid.into());
        Machine { node_identity: Some(self.identity.0.into()), ..machine }
    }

    /// Has the member's kubelet register with these identifiers, whether or not they are true.
    fn claim(self, member: &mut Member) {
        let info = &mut member.kubelet.manifest["status"]["nodeInfo"];
        (info["systemUUID"], info["machineID"]) = (self.uuid.into(), self.identity.1.into());
    }
}

/// A world in which the product sees everything as it will be ten minutes later.
struct Later<'a> {
    world: World<'a>,
    _proxy: ApiProxy,
}

impl<'a> Later<'a> {
    async fn new(reasons: &str) -> Result<Self> {
        Self::on(Cluster::shared().await?, reasons).await
    }

    async fn on(cluster: &'a Cluster, reasons: &str) -> Result<Self> {
        let mut world = World::running(cluster, "cloud-node,cloud-node-lifecycle").await?;
        world.product.set(REASONS, reasons);
        // The budget is the cluster's, which other tests share.
        world.product.set(MAX_DELETIONS, "1000");
        world.product.set("TALOS_RECONCILER_ALLOW_UNREACHABLE", "true");
        world
            .product
            .configure(&format!("reconciler: {{nodeSelector: '{}'}}", world.selector()))?;
        let later = |request, backend| forward_later(request, backend, LATER);
        let proxy = ApiProxy::start(cluster, later).await?;
        world.connect_through(&proxy)?;
        Ok(Self { world, _proxy: proxy })
    }
}

/// Registers and initialises the Node of a machine with `identifiers`.
async fn join_metal(world: &World<'_>, identifiers: Identifiers) -> Result<Member> {
    let mut member = world.boot(|machine| identifiers.give_to(machine))?;
    identifiers.claim(&mut member);
    member.kubelet.register().await?;
    world.expect(&member, "initialized").await?;
    Ok(member)
}

/// The same for the EC2 instance `id`.
async fn join_ec2(world: &World<'_>, id: &str) -> Result<Member> {
    let machine = |machine| aws(machine).platform(|it| it.provider_id = provider_id(id));
    let member = world.join_as(machine).await?;
    world.expect(&member, "initialized").await?;
    Ok(member)
}

fn provider_id(instance: &str) -> String {
    format!("aws:///eu-west-1a/{instance}")
}

/// Does what Kubernetes does to a Node whose kubelet is no longer heard from.
async fn taint_unreachable(world: &World<'_>, member: &Member) -> Result<()> {
    let taint = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"});
    world.patch(member, json!({"spec": {"taints": [taint]}})).await.map(drop)
}

async fn switch_off(world: &World<'_>, member: &Member) -> Result<()> {
    world.talos.set(&member.ip, Fault::Down);
    taint_unreachable(world, member).await
}

/// Registers the member's Node as Ready, and as created after all Nodes so far.
async fn register_ready(member: &mut Member) -> Result<()> {
    // The time of creation has whole seconds.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    member.kubelet.manifest["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
    member.kubelet.register().await.map(drop)
}

/// Gives the member a Lease that the product sees as `age` old.
async fn heartbeat(world: &World<'_>, member: &Member, age: Duration) -> Result<()> {
    let spec = json!({"renewTime": format!("{:.6}", Timestamp::now() + LATER - age)});
    let lease = json!({"metadata": {"name": member.name}, "spec": spec});
    world.api.create(LEASES, &lease).await.map(drop)
}

async fn sweep(world: &World<'_>, flags: &[&str]) -> Result<Value> {
    world.reconcile(&[&["-l", &world.selector()], flags].concat()).await?.json()
}

async fn exists(world: &World<'_>, member: &Member) -> Result<bool> {
    let path = format!("/api/v1/nodes?fieldSelector=metadata.name={}", member.name);
    Ok(!world.api.list(&path).await?.is_empty())
}

/// The messages of the member's Events with this reason.
async fn events(world: &World<'_>, member: &Member, reason: &str) -> Result<Vec<String>> {
    let path =
        format!("/api/v1/events?fieldSelector=reason={reason},involvedObject.name={}", member.name);
    Ok(world.api.list(&path).await?.iter().map(|event| event["message"].to_string()).collect())
}
