//! Whatever the trigger, the result is the same.

use anyhow::Result;
use serde_json::{Value, json};
use test_bed::{CSRS, Cluster, Node, Options, Webhook};

use super::payloads::{PING, change, cloud_event, event_bridge, post_event, reference, sqs};
use super::{admission, fence, forwarder, relay_in_place};
use crate::node::optional_facts::{GPU_TAINT, gpus};
use crate::world::{Member, World, aws, registrations};

/// All of a Node that does not tell one registration from another.
fn substance(Node(mut node): Node) -> Value {
    for key in ["uid", "resourceVersion", "creationTimestamp", "managedFields"] {
        node["metadata"][key].take();
    }
    node
}

/// Registers `member`, fires `trigger`, and takes the released Node away again.
async fn outcome<T>(
    world: &World<'_>,
    member: &Member,
    trigger: impl Future<Output = Result<T>>,
) -> Result<Value> {
    member.kubelet.register().await?;
    let running = trigger.await?;
    let node = world.api.released(&member.name).await?;
    drop(running);
    world.api.delete(&member.path()).await?;
    Ok(substance(node))
}

#[tokio::test]
async fn every_trigger_gives_the_same_node() -> Result<()> {
    let mut world = World::new().await?;
    let rest = "global: {clusterName: alike}
transformations:
  - nodeSelector: [matchExpressions: [{key: pciDevices.10de, operator: Exists}]]
    taints: {nvidia.com/gpu: 'present:NoSchedule'}";
    world.product.configure(&(fence(&world).replacen('{', "{version: 2, ", 1) + rest))?;
    admission::open(&mut world)?;
    let (member, server) = (world.boot(|it| gpus(aws(it)))?, world.product.serve(&[]).await?);
    let (lambda, call) = (world.product.lambda().await?, json!({"nodes": [member.name]}));
    let expected = outcome(&world, &member, world.expect(&member, "initialized")).await?;
    assert_eq!(
        expected["metadata"]["labels"]["node.cloudprovider.kubernetes.io/clustername"],
        "alike"
    );
    assert!(Node(expected.clone()).taints().contains(&GPU_TAINT.into()));

    let audit = registrations(&[&member]);
    assert_eq!(outcome(&world, &member, server.post("/audit", &audit)).await?, expected);
    for event in [change("ref.add", &reference(&member.name)), cloud_event(PING, &json!({}))] {
        assert_eq!(outcome(&world, &member, post_event(&server, &event)).await?, expected);
    }
    for payload in [sqs(&[&call]), event_bridge("Scheduled Event"), call] {
        assert_eq!(outcome(&world, &member, lambda.invoke(&payload)).await?, expected);
    }
    assert_eq!(outcome(&world, &member, relay_in_place(&world, "*")).await?, expected);
    let (outside, token) =
        (forwarder(world.cluster, "*").await?, world.product.home.join("tokens"));
    let relay = async { outside.spawn(&["relay", "--to", &server.url, "--token-file", &token]) };
    assert_eq!(outcome(&world, &member, relay).await?, expected);

    drop(server);
    let webhook = Webhook::new()?;
    let _server = world.product.serve_webhook(&webhook, &[]).await?;
    admission::install(&world, &webhook, true).await?;
    assert_eq!(outcome(&world, &member, async { Ok(()) }).await?, expected);
    Ok(())
}

#[tokio::test]
async fn every_trigger_passes_on_a_certificate_request() -> Result<()> {
    const APPROVER: &str = "node-csr-approval";
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = World::running(&cluster, APPROVER).await?;
    admission::open(&mut world)?;
    let (member, server) = (world.join().await?, world.product.serve(&[]).await?);
    let ask = async || member.kubelet.ask_for(&[&member.name, &member.ip]).await;

    let csr = ask().await?;
    post_event(&server, &change("resource.add", &world.api.get(&format!("{CSRS}/{csr}")).await?))
        .await?;
    world.api.approved(&csr).await?;

    let (outside, token) =
        (forwarder(&cluster, APPROVER).await?, world.product.home.join("tokens"));
    let relay = outside.spawn(&["relay", "--to", &server.url, "--token-file", &token])?;
    for _ in 0..2 {
        world.api.approved(&ask().await?).await?;
    }
    drop((relay, server));
    let relay = relay_in_place(&world, APPROVER).await?;
    world.api.approved(&ask().await?).await?;
    drop(relay);

    let webhook = Webhook::new()?;
    let _server = world.product.serve_webhook(&webhook, &[]).await?;
    admission::install(&world, &webhook, false).await?;
    world.api.approved(&ask().await?).await
}
