//! The audit webhook: from the real apiserver, and with batches made to order.

use anyhow::Result;
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{Cluster, Options, Webhook, eventually};

use crate::world::{AWS_ID, PLATFORM, World, assert_mentions, aws, batch, created, registrations};

#[tokio::test]
async fn the_real_webhook_initialises_a_node_in_two_writes_and_repeats_write_nothing() -> Result<()>
{
    let webhook = Webhook::new()?;
    let cluster = Cluster::start(Options { webhook: Some(&webhook), ..Options::default() }).await?;
    let world = World::on(&cluster).await?;
    let mut server = world.product.serve_webhook(&webhook, &[]).await?;

    let member = world.join_as(aws).await?;
    let node = world.api.released(&member.name).await?;
    assert_eq!(node.provider_id(), Some(AWS_ID));
    assert_eq!(node.label(PLATFORM), Some("aws"));
    assert_eq!(node.label("topology.kubernetes.io/zone"), Some("eu-west-1a"));
    let hostname = format!("Hostname={}", member.name);
    let internal = format!("InternalIP={}", member.ip);
    assert_eq!(node.addresses(), [&internal, "ExternalIP=203.0.113.30", &hostname]);

    // A kubelet that restarts tries to register again, and the 409 is audited too.
    let calls = world.talos.calls();
    assert_mentions(member.kubelet.register().await.unwrap_err(), &["409"]);
    eventually("the second event", async || Ok((world.talos.calls() > calls).then_some(())))
        .await?;
    assert_eq!(server.post("/audit", &registrations(&[&member])).await?.status, 200);
    server.stop().await?.exited(0)?;

    assert_eq!(world.writes()?, ["nodes/status", "nodes"]);
    let reads = world.requests()?.iter().filter(|request| !request.is_write()).count();
    assert_eq!(
        reads, 3,
        "one for each registration, and none for the events about its own requests"
    );
    assert_eq!(world.node(&member).await?, node);
    Ok(())
}

#[tokio::test]
async fn a_machine_that_is_down_fails_alone_and_succeeds_once_it_is_back() -> Result<()> {
    let world = World::new().await?;
    let (first, down, last) = (world.join().await?, world.join().await?, world.join().await?);
    let (before, body) = (world.node(&down).await?, registrations(&[&first, &down, &last]));
    let server = world.product.serve(&[]).await?;
    world.talos.set(&down.ip, Fault::Down);

    let reply = server.post("/audit", &body).await?;
    assert_eq!(reply.status, 503);
    assert!(!reply.headers.contains_key("retry-after"));
    assert!(!reply.body.contains(&down.name), "{reply:?}");
    assert_eq!(world.node(&down).await?, before);
    assert!(world.node(&first).await?.is_released() && world.node(&last).await?.is_released());
    assert_mentions(&world.api.warnings(&down.name).await?[0]["message"], &[&down.ip]);

    world.talos.set(&down.ip, Fault::None);
    assert_eq!(server.post("/audit", &body).await?.status, 200);
    assert!(world.node(&down).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn a_machine_that_hangs_does_not_hold_up_its_batch() -> Result<()> {
    let world = World::new().await?;
    let (hung, healthy) = (world.join().await?, world.join().await?);
    let (server, body) = (world.product.serve(&[]).await?, registrations(&[&hung, &healthy]));
    let meanwhile = async { world.api.released(&healthy.name).await.map(drop) };
    assert_eq!(world.interrupt(&hung, server.post("/audit", &body), meanwhile).await?.status, 200);
    Ok(())
}

#[tokio::test]
async fn a_failure_that_a_retry_cannot_mend_is_answered_with_200() -> Result<()> {
    let world = World::new().await?;
    let member = world.join_as(|machine| machine.named("another")).await?;
    let server = world.product.serve(&[]).await?;
    let body = batch([created(&member.name), created("no-such-node")]);
    assert_eq!(server.post("/audit", &body).await?.status, 200);
    assert!(!world.node(&member).await?.is_released());
    Ok(())
}

/// A registration with some fields replaced.
fn altered(name: &str, fields: Value) -> Value {
    let mut event = created(name);
    for (key, value) in fields.as_object().expect("the fields are an object") {
        event[key] = value.clone();
    }
    event
}

#[tokio::test]
async fn a_batch_with_nothing_for_us_costs_no_call() -> Result<()> {
    let world = World::new().await?;
    let (name, server) = (world.join().await?.name, world.product.serve(&[]).await?);
    let events = [
        json!({"requestURI": "/api/v1/nodes?dryRun=All"}),
        json!({"responseStatus": {"code": 403}}),
        json!({"stage": "RequestReceived", "responseStatus": null}),
        json!({"verb": "patch", "responseStatus": {"code": 200}}),
        json!({"verb": "delete", "responseStatus": {"code": 200}}),
        json!({"objectRef": {"resource": "pods", "name": name}}),
        json!({"objectRef": {"apiGroup": "longhorn.io", "resource": "nodes", "name": name}}),
        json!({"objectRef": {"resource": "nodes", "name": "../secrets"}}),
    ];
    for body in [batch([]), batch(events.map(|fields| altered(&name, fields)))] {
        assert_eq!(server.post("/audit", &body).await?.status, 200);
    }
    world.assert_nothing_was_called();
    Ok(())
}

#[tokio::test]
async fn each_way_to_register_counts_and_each_node_is_read_once() -> Result<()> {
    let world = World::new().await?;
    let (restarted, applied) = (world.join_as(aws).await?, world.join_as(aws).await?);
    let again = altered(&restarted.name, json!({"responseStatus": {"code": 409}}));
    let body = batch([again.clone(), altered(&applied.name, json!({"verb": "patch"})), again]);
    assert_eq!(world.product.serve(&[]).await?.post("/audit", &body).await?.status, 200);
    assert!(
        world.node(&restarted).await?.is_released() && world.node(&applied).await?.is_released()
    );
    assert_eq!(world.requests()?.iter().filter(|request| !request.is_write()).count(), 2);
    Ok(())
}

#[tokio::test]
async fn an_odd_item_does_not_spoil_its_batch() -> Result<()> {
    let world = World::new().await?;
    let member = world.join_as(aws).await?;
    let odd = altered("odd", json!({"responseStatus": {"code": "created"}}));
    let body = batch([json!(null), json!(7), odd, created("Not A Name"), created(&member.name)]);
    assert_eq!(world.product.serve(&[]).await?.post("/audit", &body).await?.status, 200);
    assert!(world.node(&member).await?.is_released());
    assert!(world.requests()?.iter().all(|request| request.name == member.name));
    Ok(())
}
