//! The settings under `global` and `reconciler`, and which Nodes are ours.

use anyhow::Result;
use serde_json::json;
use talos_sim::{Credentials, Machine};
use test_bed::PROVIDED_IP;

use crate::world::{World, assert_mentions};

fn early_hcloud(machine: Machine) -> Machine {
    machine.platform(|platform| platform.platform = "hcloud".into())
}

#[tokio::test]
async fn a_cloud_id_that_is_late_is_waited_for() -> Result<()> {
    let world = World::new().await?;
    let member = world.join_as(early_hcloud).await?;
    assert_eq!(world.expect_failure(&member).await?["retryable"], true);

    let loaded = early_hcloud(Machine::metal(&member.name, &[]));
    world
        .talos
        .add(&member.ip, loaded.platform(|platform| platform.provider_id = "hcloud://7".into()));
    world.expect(&member, "initialized").await?;
    assert_eq!(world.node(&member).await?.provider_id(), Some("hcloud://7"));
    Ok(())
}

#[tokio::test]
async fn without_wait_for_metadata_a_late_cloud_id_gives_the_fallback() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure("reconciler: {waitForMetadata: false}")?;
    let member = world.join_as(early_hcloud).await?;
    world.expect(&member, "initialized").await?;
    assert_eq!(
        world.node(&member).await?.provider_id(),
        Some(&*format!("talos://hcloud/{}", member.ip))
    );
    Ok(())
}

#[tokio::test]
async fn node_selector_leaves_other_nodes_alone() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure("reconciler: {nodeSelector: 'pool in (ours)'}")?;
    let member = world.join().await?;
    assert_mentions(&world.expect(&member, "skipped").await?["reason"], &["nodeSelector"]);
    assert_eq!((world.writes()?.len(), world.talos.calls()), (0, 0));

    world.patch(&member, json!({"metadata": {"labels": {"pool": "ours"}}})).await?;
    world.expect(&member, "initialized").await.map(drop)
}

#[tokio::test]
async fn a_node_of_another_system_is_skipped_with_the_reason() -> Result<()> {
    let world = World::new().await?;
    let mut member = world.boot(|machine| machine)?;
    member.kubelet.manifest["status"]["nodeInfo"]["osImage"] = "Debian GNU/Linux 12".into();
    member.kubelet.register().await?;
    assert_mentions(&world.expect(&member, "skipped").await?["reason"], &["Debian"]);
    assert_eq!((world.writes()?.len(), world.talos.calls()), (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_node_without_addresses_fails_while_tainted_and_is_skipped_otherwise() -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    world.patch(&member, json!({"metadata": {"annotations": null}})).await?;
    assert_mentions(world.expect_failure(&member).await?, &[PROVIDED_IP]);
    world.patch(&member, json!({"spec": {"taints": null}})).await?;
    assert_mentions(&world.expect(&member, "skipped").await?["reason"], &[PROVIDED_IP]);
    Ok(())
}

#[tokio::test]
async fn the_cluster_name_comes_from_the_config_or_else_the_talosconfig() -> Result<()> {
    let mut world = World::new().await?;
    world.issue_talosconfig(Credentials {
        cluster: Some("from-talos".into()),
        ..Credentials::default()
    })?;
    for (config, name) in
        [("", "from-talos"), ("global: {clusterName: from-config}", "from-config")]
    {
        world.product.configure(config)?;
        let member = world.join().await?;
        world.expect(&member, "initialized").await?;
        assert_eq!(
            world.node(&member).await?.label("node.cloudprovider.kubernetes.io/clustername"),
            Some(name)
        );
    }
    Ok(())
}

#[tokio::test]
async fn external_ip_settings_choose_among_the_addresses() -> Result<()> {
    let mut world = World::new().await?;
    let links = |machine: Machine| {
        machine
            .address("a0", "100.64.0.9/10")
            .address("b0", "198.51.100.9/24")
            .address("c0", "203.0.113.9/24")
    };
    for (setting, address) in [
        ("{}", "198.51.100.9"),
        ("{excludeLinks: [b0]}", "203.0.113.9"),
        ("{excludeCIDRs: [198.51.100.0/24]}", "203.0.113.9"),
        ("{includeCIDRs: [100.64.0.0/10]}", "100.64.0.9"),
    ] {
        world.product.configure(&format!("reconciler: {{externalIP: {setting}}}"))?;
        let member = world.join_as(links).await?;
        world.expect(&member, "initialized").await?;
        assert_eq!(
            world.node(&member).await?.addresses()[1],
            format!("ExternalIP={address}"),
            "{setting}"
        );
    }
    Ok(())
}
