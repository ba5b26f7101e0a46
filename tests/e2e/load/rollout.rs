//! During a rollout two configs disagree, and each process sees the other's writes as changes.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use test_bed::Cluster;
use tokio::time::timeout;

use super::trigger::Trigger;
use crate::triggers::fence;
use crate::world::World;

const CONTROLLERS: &str = "cloud-node,cloud-node-lifecycle";

/// With `superseded` on, an unreachable Node needs work after every change.
async fn writes_in_10_seconds(trigger: Trigger) -> Result<(Trigger, usize)> {
    let cluster = Cluster::shared().await?;
    let mut world = World::running(cluster, CONTROLLERS).await?;
    world.run_as(cluster.relay_account_for(CONTROLLERS).await?)?;
    world.product.set("TALOS_RECONCILER_NODE_DELETION_REASONS", "superseded");
    let member = world.join().await?;
    world.expect(&member, "initialized").await?;
    let mut both = Vec::new();
    for version in ["old", "new"] {
        let rule = format!("transformations: [labels: {{example.com/config: {version}}}]");
        let config = world.product.home.write(version, fence(&world) + &rule)?;
        world.product.set("TALOS_RECONCILER_CLOUD_CONFIG", config);
        both.push(trigger.start(&world).await?);
    }

    let mut watch = world.api.watch_nodes(&world.selector()).await?.1;
    let taint = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"});
    world.patch(&member, json!({"spec": {"taints": [taint]}})).await?;
    let mut changes = 0;
    let announce_each = async {
        while let Ok(node) = watch.next().await {
            changes += 1;
            for running in &mut both {
                running.announce(std::slice::from_ref(&node.0)).await?;
            }
        }
        anyhow::Ok(())
    };
    timeout(Duration::from_secs(10), announce_each).await.unwrap_or(Ok(()))?;
    Ok((trigger, changes - 1))
}

#[tokio::test]
async fn two_configs_that_disagree_cause_few_writes() -> Result<()> {
    use Trigger::{ApiServerSource, ForwardingRelay, Lambda, OnDemand, Relay};
    // The other triggers are not told of changes.
    let triggers = [Relay, OnDemand, ForwardingRelay, ApiServerSource, Lambda];
    let writes = try_join_all(triggers.map(writes_in_10_seconds)).await?;
    println!("{writes:?}");
    for (trigger, count) in writes {
        // The shortest cooldowns leave time for eight writes. Each function has two sandboxes.
        let processes = if trigger == Lambda { 4 } else { 2 };
        assert!((2..=8 * processes).contains(&count), "{trigger:?}: {count} writes");
    }
    Ok(())
}
