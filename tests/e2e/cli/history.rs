//! The Normal Events, which say what was done after the pods and their logs are gone.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use test_bed::{ApiProxy, Backend};

use crate::world::{World, assert_mentions};

/// Each Event as `REASON: MESSAGE`, sorted.
async fn history(world: &World<'_>, name: &str) -> Result<Vec<String>> {
    let events = world.api.events("Normal", name).await?;
    let lines = events.iter().map(|event| {
        ["reason", "message"].map(|key| event[key].as_str().unwrap_or_default()).join(": ")
    });
    let mut lines = Vec::from_iter(lines);
    lines.sort();
    Ok(lines)
}

#[tokio::test]
async fn each_change_and_decision_gets_its_own_event_and_an_idle_sweep_none() -> Result<()> {
    let cluster = test_bed::Cluster::shared().await?;
    let mut world = World::running(cluster, "cloud-node,node-csr-approval").await?;
    let member = world.join().await?;
    let request = member.kubelet.ask_for(&[&member.ip]).await?;
    world.reconcile(&["--dry-run", &member.name]).await?.exited(0)?;
    assert!(history(&world, &member.name).await?.is_empty());

    world.expect(&member, "initialized").await?;
    assert_mentions(json!(history(&world, &request).await?), &["Approved: ", &member.name]);
    for value in ["a", "b"] {
        world.product.configure(&format!("transformations: [labels: {{tier: {value}}}]"))?;
        world.expect(&member, "updated").await?;
    }
    world.expect(&member, "unchanged").await?;

    let events = history(&world, &member.name).await?;
    assert_mentions(&events[0], &["Initialized: ", &member.metal_id(), "- spec.taints"]);
    assert_eq!(
        events[1..],
        [
            r#"Updated: + metadata.labels[tier]: "a"; + the ownership record"#,
            r#"Updated: ~ metadata.labels[tier]: "a" -> "b""#
        ]
    );
    Ok(())
}

#[tokio::test]
async fn events_that_hang_hold_up_no_release() -> Result<()> {
    let world = World::new().await?;
    let proxy = ApiProxy::start(world.cluster, async |request, backend: Backend| {
        if request.uri().path().ends_with("/events") {
            std::future::pending::<()>().await;
        }
        backend.forward(request).await
    })
    .await?;
    world.connect_through(&proxy)?;
    let mut members = Vec::new();
    for _ in 0..40 {
        members.push(world.join().await?);
    }

    // If the Events took both permits, or kept passes from starting, this would take a minute.
    let selector = world.selector();
    let args = ["-l", &selector, "--concurrency=2"];
    let released = async {
        for member in &members {
            world.api.released(&member.name).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        output = world.reconcile(&args) => panic!("the Events did not hang: {output:?}"),
        result = tokio::time::timeout(Duration::from_secs(20), released) => result?,
    }
}
