//! How a Node is written: never half done, and never over somebody else's change.

use anyhow::Result;
use futures::future::try_join_all;
use reconciler_model::rbac;
use serde_json::json;
use talos_sim::{Fault, Machine};
use test_bed::UNINITIALIZED;

use crate::world::{AWS_ID, PLATFORM, World, assert_mentions, aws};

const ZONE: &str = "topology.kubernetes.io/zone";

#[tokio::test]
async fn a_watch_never_sees_a_node_released_with_anything_missing() -> Result<()> {
    let world = World::new().await?;
    let recorder = world.api.record_nodes().await?;
    let member = world.join_as(aws).await?;
    world.expect(&member, "initialized").await?;

    let versions = recorder.versions(&member.name).await?;
    assert_eq!(
        versions.iter().map(|node| node.is_released()).collect::<Vec<_>>(),
        [false, false, true]
    );
    let released = &versions[2];
    assert_eq!(released.provider_id(), Some(AWS_ID));
    assert_eq!((released.label(PLATFORM), released.label(ZONE)), (Some("aws"), Some("eu-west-1a")));
    assert_eq!(released.addresses().len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_taint_that_another_client_adds_meanwhile_survives() -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    let rival = async {
        let taints = json!([
            {"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"},
            {"key": "example.com/rival", "value": "yes", "effect": "NoExecute"},
        ]);
        world.patch(&member, json!({"spec": {"taints": taints}})).await.map(drop)
    };
    world.interrupt(&member, world.expect(&member, "initialized"), rival).await?;
    assert_eq!(world.node(&member).await?.taints(), ["example.com/rival=yes:NoExecute"]);
    Ok(())
}

#[tokio::test]
async fn a_node_registered_anew_meanwhile_gets_the_facts_of_its_new_machine() -> Result<()> {
    let world = World::new().await?;
    let old = world.join_as(aws).await?;
    let replacement = async {
        world.talos.add("10.9.0.1", Machine::metal(&old.name, &["10.9.0.1/24"]));
        world.api.delete(&old.path()).await?;
        world.cluster.kubelet(&old.name, "10.9.0.1")?.register().await.map(drop)
    };
    world.interrupt(&old, world.expect(&old, "initialized"), replacement).await?;
    let node = world.node(&old).await?;
    assert_eq!((node.provider_id(), node.label(ZONE)), (Some("talos://metal/10.9.0.1"), None));
    Ok(())
}

#[tokio::test]
async fn copies_that_run_at_once_all_succeed_and_change_the_node_twice() -> Result<()> {
    let world = World::new().await?;
    let recorder = world.api.record_nodes().await?;
    let member = world.join().await?;
    let args = [member.name.as_str()];
    let copies = try_join_all((0..4).map(|_| world.reconcile(&args)));
    for output in world.interrupt(&member, copies, async { Ok(()) }).await? {
        output.exited(0)?;
    }
    assert_eq!(recorder.versions(&member.name).await?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_node_whose_addresses_are_right_takes_one_write() -> Result<()> {
    let world = World::new().await?;
    let mut member = world.boot(aws)?;
    member.kubelet.manifest["status"]["addresses"] = json!([
        {"type": "InternalIP", "address": member.ip},
        {"type": "ExternalIP", "address": "203.0.113.30"},
        {"type": "Hostname", "address": member.name},
    ]);
    member.kubelet.register().await?;
    world.expect(&member, "initialized").await?;
    assert_eq!(world.writes()?, ["nodes"]);
    assert_eq!(world.node(&member).await?.label(ZONE), Some("eu-west-1a"));
    Ok(())
}

#[tokio::test]
async fn a_node_stays_tainted_when_its_addresses_cannot_be_written() -> Result<()> {
    let world = World::new().await?;
    let mut rights = rbac::to_reconcile(&"cloud-node".parse().unwrap());
    rights.retain(|on, _| on.resource == "nodes");
    let lacking = world.cluster.account(&rights).await?;
    world.product.home.write("kubeconfig", lacking.kubeconfig)?;
    assert_mentions(world.expect_failure(&world.join().await?).await?, &["nodes/status"]);
    Ok(())
}

#[tokio::test]
async fn a_provider_id_that_the_node_brings_is_kept() -> Result<()> {
    let world = World::new().await?;
    let member = world.join_as(aws).await?;
    world.patch(&member, json!({"spec": {"providerID": "own://7"}})).await?;
    world.expect(&member, "initialized").await?;
    assert_eq!(world.node(&member).await?.provider_id(), Some("own://7"));
    Ok(())
}

#[tokio::test]
async fn an_empty_provider_id_is_filled_on_a_node_that_is_not_tainted() -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    world.patch(&member, json!({"spec": {"taints": null}})).await?;
    world.expect(&member, "updated").await?;
    assert_eq!(world.node(&member).await?.provider_id(), Some(&*member.metal_id()));
    Ok(())
}

#[tokio::test]
async fn a_later_pass_keeps_addresses_true_and_only_reports_a_changed_zone() -> Result<()> {
    let world = World::new().await?;
    let member = world.join_as(aws).await?;
    world.expect(&member, "initialized").await?;
    world.expect(&member, "unchanged").await?;

    let mut moved =
        aws(Machine::metal(&member.name, &[])).platform(|it| it.zone = "eu-west-1b".into());
    moved.addresses.clear();
    world.talos.add(&member.ip, moved.address("external", "203.0.113.31/32"));
    assert_mentions(&world.expect(&member, "updated").await?["drift"], &[ZONE, "eu-west-1b"]);
    let node = world.node(&member).await?;
    assert_eq!(
        (&*node.addresses()[1], node.label(ZONE)),
        ("ExternalIP=203.0.113.31", Some("eu-west-1a"))
    );
    Ok(())
}

#[tokio::test]
async fn a_repeated_failure_is_one_warning_event_with_a_count() -> Result<()> {
    let world = World::new().await?;
    let member = world.join_as(|machine| machine.named("another")).await?;
    world.expect_failure(&member).await?;
    world.expect_failure(&member).await?;
    let warnings = world.api.warnings(&member.name).await?;
    assert_eq!(warnings.iter().map(|event| &event["count"]).collect::<Vec<_>>(), [2]);
    assert_eq!(warnings[0]["involvedObject"]["kind"], "Node");
    Ok(())
}

#[tokio::test]
async fn a_machine_without_platform_metadata_is_waited_for() -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    world.talos.set(&member.ip, Fault::Missing("PlatformMetadatas.talos.dev"));
    assert_eq!(world.expect_failure(&member).await?["retryable"], true);
    Ok(())
}

#[tokio::test]
async fn a_dual_stack_machine_is_reached_at_its_second_address() -> Result<()> {
    let world = World::new().await?;
    let member = world.boot(|machine| machine)?;
    world.talos.add("fd00::9", Machine::metal(&member.name, &["10.9.9.9/24", "fd00::9/64"]));
    world.cluster.kubelet(&member.name, "10.9.9.9,fd00::9")?.register().await?;
    world.expect(&member, "initialized").await?;
    assert_eq!(world.node(&member).await?.provider_id(), Some("talos://metal/10.9.9.9"));
    Ok(())
}
