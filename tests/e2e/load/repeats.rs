//! What is said twice, or comes back to us, costs next to nothing.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use talos_sim::Fault;
use test_bed::{Cluster, Server};

use crate::triggers::admission;
use crate::triggers::payloads::{change, post_event, review, review_of};
use crate::world::{Member, World};

#[tokio::test]
async fn a_repeated_event_costs_one_write() -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    world.talos.set(&member.ip, Fault::Down);
    for _ in 0..2 {
        world.expect_failure(&member).await?;
    }
    assert_eq!(world.writes()?, ["events"; 2]);
    assert_eq!(world.api.warnings(&member.name).await?[0]["count"], 2);
    Ok(())
}

#[tokio::test]
async fn our_own_writes_come_back_as_events_and_cost_no_talos_call() -> Result<()> {
    let world = World::new().await?;
    let (recorder, mut server) = (world.api.record_nodes().await?, world.product.serve(&[]).await?);
    let member = world.join().await?;
    post_event(&server, &change("resource.add", &world.node(&member).await?.0)).await?;
    world.api.released(&member.name).await?;
    let (calls, versions) = (world.talos.calls(), recorder.versions(&member.name).await?);
    assert!(!versions[1].is_released(), "the first write leaves the taint");

    for version in &versions[1..] {
        assert_eq!(post_event(&server, &change("resource.update", &version.0)).await?.status, 200);
    }
    // A stop waits for the work that goes on after an answer.
    server.stop().await?.exited(0)?;
    assert_eq!(world.talos.calls(), calls);
    Ok(())
}

#[tokio::test]
async fn a_machine_is_read_once_for_its_node_and_its_requests() -> Result<()> {
    let world = World::running(Cluster::shared().await?, "cloud-node,node-csr-approval").await?;
    let calls_with = async |requests: usize| {
        let member = world.join().await?;
        let ask = async |_| member.kubelet.ask_for(&[&member.ip]).await;
        let names: Vec<_> = stream::iter(0..requests).then(ask).try_collect().await?;
        world.expect(&member, "initialized").await?;
        for name in names {
            world.api.approved(&name).await?;
        }
        anyhow::Ok(world.talos.calls_for(&member.ip))
    };
    let (alone, with_requests) = (calls_with(0).await?, calls_with(3).await?);
    // A request needs a few resources that a Node does not.
    assert!(with_requests < 2 * alone, "{with_requests} calls, and {alone} for a Node alone");
    Ok(())
}

/// A `serve` with admission, and a Node that needs no work.
async fn settled() -> Result<(World<'static>, Server, Member)> {
    let mut world = World::new().await?;
    admission::open(&mut world)?;
    let (member, server) = (world.join().await?, world.product.serve(&[]).await?);
    world.expect(&member, "initialized").await?;
    Ok((world, server, member))
}

#[tokio::test]
async fn the_refused_create_of_a_restarted_kubelet_is_not_polled_for() -> Result<()> {
    let (world, mut server, member) = settled().await?;
    let before = world.requests()?.len();
    server.post(admission::PATH, &review(&member.name)).await?;
    server.stop().await?.exited(0)?;
    let requests = world.requests()?.len() - before;
    assert!((1..=5).contains(&requests), "{requests} requests");
    Ok(())
}

#[tokio::test]
async fn a_new_node_is_admitted_after_1100_reviews_of_one_name() -> Result<()> {
    let (world, server, restarting) = settled().await?;
    let new = world.join().await?;
    let restart = async |attempt: u32| {
        let mut review = review(&restarting.name);
        review["request"]["object"]["metadata"]["uid"] = attempt.to_string().into();
        server.post(admission::PATH, &review).await.map(drop)
    };
    stream::iter(0..1100).map(restart).buffer_unordered(16).try_collect::<()>().await?;
    server.post(admission::PATH, &review_of(&world.node(&new).await?.0)).await?;
    assert_eq!(server.process.stderr().matches("left to the sweep").count(), 0);
    world.api.released(&new.name).await.map(drop)
}
