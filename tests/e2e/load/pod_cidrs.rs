//! A burst of new Nodes shares its lists, each of which costs as much as the cluster is large.

use std::time::Duration;

use anyhow::Result;
use talos_sim::Fault;
use test_bed::{Cluster, Options, Webhook};
use tokio::time::sleep;

use super::join_many;
use crate::ipam::{allocator, assert_settled};
use crate::triggers::admission;
use crate::world::World;

const CONTROLLERS: &str = "cloud-node,node-ipam-controller";

/// Has 30 Nodes join within about two seconds, and gives the number of Node lists so far.
async fn lists_after_30_joins(world: &World<'_>) -> Result<usize> {
    let mut members = Vec::new();
    for _ in 0..30 {
        members.extend(join_many(world, 1, Fault::None).await?);
        sleep(Duration::from_millis(50)).await;
    }
    for member in members {
        world.api.released(&member.name).await?;
    }
    assert_settled(&world.api, 1).await?;
    Ok(world.requests()?.iter().filter(|it| it.verb == "list" && it.resource == "nodes").count())
}

#[tokio::test]
async fn thirty_joins_cost_at_most_8_node_lists_through_the_relay_or_admission() -> Result<()> {
    let (cluster, webhook) = (Cluster::start(Options::default()).await?, Webhook::new()?);
    let mut world = allocator(&cluster, CONTROLLERS).await?;

    world.run_as(cluster.relay_account_for(CONTROLLERS).await?)?;
    let relay = world.product.spawn(&["relay"])?;
    let through_relay = lists_after_30_joins(&world).await?;
    drop(relay);

    world.run_as(cluster.account_for(CONTROLLERS).await?)?;
    admission::open(&mut world)?;
    let _server = world.product.serve_webhook(&webhook, &[]).await?;
    admission::install(&world, &webhook, false).await?;
    let through_admission = lists_after_30_joins(&world).await?;

    println!(
        "Node lists: {through_relay} through the relay, {through_admission} through admission"
    );
    assert!(through_relay <= 8 && through_admission <= 8);
    Ok(())
}

#[tokio::test]
async fn a_sweep_of_300_new_nodes_lists_the_claims_only_a_few_times() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = allocator(&cluster, CONTROLLERS).await?;
    world.talos.set_ranges("10.64.0.0/11", "10.96.0.0/12");
    join_many(&world, 300, Fault::None).await?;

    world.reconcile(&["--all", "--installation=none"]).await?.exited(0)?;
    assert_settled(&world.api, 1).await?;
    let requests = world.requests()?;
    let lists = requests.iter().filter(|it| it.verb == "list" && it.resource == "leases").count();
    println!("{lists} lists of the claims");
    assert!(lists <= 4, "{lists} lists of the claims");
    Ok(())
}
