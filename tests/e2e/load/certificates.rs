//! Certificate requests are worked on one by one, although audit events do not name them.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use talos_sim::Fault;
use test_bed::{Cluster, Options, batch, requested};

use super::{APPROVER, ask_all, join_many};
use crate::triggers::payloads::{cloud_event, post_event};
use crate::world::World;

#[tokio::test]
async fn an_honest_request_costs_at_most_3_writes_and_no_503_while_50_are_stuck() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::running(&cluster, APPROVER).await?;
    let stuck = join_many(&world, 50, Fault::Down).await?;
    ask_all(&stuck).await?;
    let (honest, server) = (world.join().await?, world.product.serve(&[]).await?);

    let request = honest.kubelet.ask_for(&[&honest.ip]).await?;
    let reply = server.post("/audit", &batch([requested(&honest.name)])).await?;
    world.api.approved(&request).await?;
    let calls: u64 = stuck.iter().map(|member| world.talos.calls_for(&member.ip)).sum();
    let writes = world.writes()?.len();
    println!("status {}, {writes} writes, {calls} calls to other machines", reply.status);
    assert!(reply.status == 200 && writes <= 3 && calls == 0);

    // An older relay names neither the request nor its Node.
    let nameless = cloud_event("talos-reconciler.hint.v1", &json!({"nodes": [], "csrs": true}));
    let request = honest.kubelet.ask_for(&[&honest.ip]).await?;
    assert_eq!(post_event(&server, &nameless).await?.status, 200);
    world.api.approved(&request).await?;

    // The stuck requests have just been tried, so they are not due.
    let before = world.writes()?.len();
    let request = honest.kubelet.ask_for(&[&honest.ip]).await?;
    assert_eq!(post_event(&server, &nameless).await?.status, 200);
    world.api.approved(&request).await?;
    let writes = &world.writes()?[before..];
    assert!(writes.len() <= 3, "{writes:?}");
    Ok(())
}

#[tokio::test]
async fn a_burst_of_100_requests_is_approved_with_100_writes() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::running(&cluster, APPROVER).await?;
    let members = join_many(&world, 100, Fault::None).await?;
    let (requests, server) = (ask_all(&members).await?, world.product.serve(&[]).await?);

    let batches = Vec::from_iter(members.iter().map(|member| batch([requested(&member.name)])));
    try_join_all(batches.iter().map(|batch| server.post("/audit", batch))).await?;
    for request in requests {
        world.api.approved(&request).await?;
    }
    assert_eq!(world.writes()?.len(), 100);
    Ok(())
}
