//! Fields that cannot be changed, and are wrong: a sweep and `doctor` report them, and write none.

use anyhow::Result;
use serde_json::json;
use talos_sim::{Fault, Machine};
use test_bed::{Cluster, Options};

use crate::cli::doctor::{doctor, world};
use crate::ipam::allocator;
use crate::world::{AWS_ID, Member, World, assert_mentions, aws, result_for};

async fn event_reasons(world: &World<'_>, member: &Member) -> Result<Vec<String>> {
    let events = world.api.warnings(&member.name).await?;
    Ok(events.iter().filter_map(|event| Some(event["reason"].as_str()?.to_owned())).collect())
}

#[tokio::test]
async fn a_machine_that_was_reinstalled_under_its_old_name_is_reported() -> Result<()> {
    const NEW_ID: &str = "aws:///eu-west-1a/i-00000000000000def";
    let world = world().await?;
    let (reinstalled, off) = (world.join_as(aws).await?, world.join().await?);
    let steady = world.join().await?;
    world.reconcile(&["--all"]).await?.exited(0)?;
    let machine = aws(Machine::metal(&reinstalled.name, &[&format!("{}/16", reinstalled.ip)]));
    world.talos.add(&reinstalled.ip, machine.platform(|it| it.provider_id = NEW_ID.into()));
    world.talos.set(&off.ip, Fault::Down);

    let checks = doctor(&world.product, "").await?;
    let finding = checks.has("provider-id", "warning", &["delete the Node"]);
    assert_eq!(finding["objects"], json!([reinstalled.name]));
    assert_eq!(checks.has("provider-id", "skipped", &[])["objects"], json!([off.name]));
    assert!(event_reasons(&world, &reinstalled).await?.is_empty());

    let drift = json!([{"field": "spec.providerID", "from": AWS_ID, "to": NEW_ID}]);
    assert_eq!(world.expect(&reinstalled, "unchanged").await?["drift"], drift);
    assert_eq!(event_reasons(&world, &reinstalled).await?, ["ProviderIDMismatch"]);
    assert_eq!(world.node(&reinstalled).await?.provider_id(), Some(AWS_ID));
    world.expect(&steady, "unchanged").await?;
    assert!(event_reasons(&world, &steady).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn two_nodes_with_one_provider_id_are_reported_even_if_one_has_no_machine() -> Result<()> {
    let world = world().await?;
    let (old, new) = (world.join_as(aws).await?, world.join_as(aws).await?);
    let other = world.join().await?;
    world.reconcile(&["--all"]).await?.exited(0)?;
    let checks = doctor(&world.product, "").await?;
    let finding = checks.has("provider-id", "warning", &[AWS_ID]);
    assert_eq!(finding["objects"], json!([old.name, new.name]));

    world.talos.add(&old.ip, Machine::metal("somebody-else", &[]));
    let report = world.reconcile(&["--all"]).await?.exited(1)?.json()?;
    for member in [&old, &new] {
        let reason = result_for(&report, &member.name)?["reason"].take();
        assert_mentions(reason, &[AWS_ID, &old.name, &new.name]);
        assert!(event_reasons(&world, member).await?.contains(&"DuplicateProviderID".into()));
    }
    assert_eq!(result_for(&report, &other.name)?["reason"], json!(null));
    Ok(())
}

#[tokio::test]
async fn overlapping_pod_cidrs_are_reported() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = allocator(&cluster, "cloud-node,node-ipam-controller").await?;
    let (wide, narrow, apart) = (world.join().await?, world.join().await?, world.join().await?);
    for (member, range) in [(&wide, "10.244.0.0/23"), (&narrow, "10.244.1.0/24")] {
        world.patch(member, json!({"spec": {"podCIDRs": [range]}})).await?;
    }

    let sweep = world.product.run(&["reconcile", "--all"]).await?.exited(0)?;
    assert_mentions(sweep.stdout, &["overlap in 10.244.0.0/23"]);
    assert_eq!(event_reasons(&world, &narrow).await?, ["CIDROverlap"]);
    assert_eq!(world.node(&apart).await?.pod_cidrs(), ["10.244.2.0/24"]);
    let checks = doctor(&world.product, "").await?;
    let finding = checks.has("pod-cidrs", "warning", &["overlap"]);
    assert_eq!(finding["objects"], json!([wide.name, narrow.name]));
    Ok(())
}
