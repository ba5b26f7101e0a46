//! The taints of a running Node: those that must stay away, those that must stay, and drift.

use anyhow::{Context, Result};
use serde_json::json;
use talos_sim::Machine;
use test_bed::{Cluster, Options, Product};

use super::optional_facts::{GPU_TAINT, gpus};
use super::recipes::recipe;
use crate::cli::doctor::doctor;
use crate::world::{Member, World, assert_mentions};

/// The GPU recipe, which enforces taints. Version 0.1 reads PCI devices only with `version: 2`.
fn gpu_recipe() -> Result<String> {
    Ok(recipe("NVIDIA GPUs by PCI ID")?.replace("reconciler:\n", "reconciler:\n  version: 2\n"))
}

async fn remove_taint(world: &World<'_>, member: &Member, key: &str) -> Result<()> {
    let mut taints = world.node(member).await?.0["spec"]["taints"].take();
    taints.as_array_mut().context("no taints")?.retain(|taint| taint["key"] != key);
    world.patch(member, json!({"spec": {"taints": taints}})).await.map(drop)
}

async fn assert_set_once(section: &str, key: &str) -> Result<()> {
    let mut world = World::new().await?;
    let rule = format!("  - {section}: {{{key}: 'true:NoExecute'}}\n");
    world.product.configure(&(gpu_recipe()? + &rule))?;
    let member = world.join_as(gpus).await?;
    world.expect(&member, "initialized").await?;
    assert!(world.node(&member).await?.taints().contains(&format!("{key}=true:NoExecute")));
    world.expect(&member, "unchanged").await?;

    remove_taint(&world, &member, key).await?;
    assert_eq!(world.expect(&member, "unchanged").await?["drift"].get(0), None);
    assert!(world.node(&member).await?.taints().contains(&GPU_TAINT.into()));
    Ok(())
}

#[tokio::test]
async fn ciliums_taint_stays_away_although_taints_are_enforced() -> Result<()> {
    assert_set_once("taints", "node.cilium.io/agent-not-ready").await
}

#[tokio::test]
async fn a_startup_taint_stays_away_although_taints_are_enforced() -> Result<()> {
    assert_set_once("startupTaints", "example.com/disks-not-ready").await
}

#[tokio::test]
async fn an_empty_pci_list_removes_nothing_and_a_list_without_the_gpu_does() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(&gpu_recipe()?)?;
    let member = world.join_as(gpus).await?;
    world.expect(&member, "initialized").await?;

    let bare = Machine::metal(&member.name, &[&format!("{}/16", member.ip)]);
    world.talos.add(&member.ip, bare.clone());
    world.expect(&member, "unchanged").await?;
    assert!(world.node(&member).await?.taints().contains(&GPU_TAINT.into()));

    world.talos.add(&member.ip, bare.pci(0x8086, 0x347a, 0x0604));
    world.expect(&member, "updated").await?;
    assert!(!world.node(&member).await?.taints().contains(&GPU_TAINT.into()));
    Ok(())
}

#[tokio::test]
async fn drift_shows_in_events_in_the_status_lease_and_in_doctor() -> Result<()> {
    const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/ours";
    const RULE: &str =
        "transformations: [{taints: {example.com/db: NoSchedule}, platformMetadata: {zone: a}}]";
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let kubeconfig = std::fs::read_to_string(cluster.admin_kubeconfig()?)?;
    let mut pod = Product::new(&kubeconfig, &world.talos.talosconfig())?;
    let sweep = ["reconcile", "--all", "--status-lease=ours"];
    pod.configure(RULE)?;
    let untainted = world.join().await?;
    let moved = world.join().await?;
    pod.run(&sweep).await?.exited(0)?;
    remove_taint(&world, &untainted, "example.com/db").await?;
    let zone = json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "b"}}});
    world.patch(&moved, zone).await?;

    pod.run(&sweep).await?.exited(0)?;
    let checks = doctor(&pod, "").await?;
    let findings = checks.all("drift", "warning");
    let expected = [(&untainted, "TaintDrift", "example.com/db"), (&moved, "LabelDrift", "zone")];
    assert_eq!(findings.len(), expected.len());
    for ((member, reason, key), finding) in expected.into_iter().zip(findings) {
        let events = world.api.warnings(&member.name).await?;
        assert_eq!(events.len(), 1);
        assert_mentions(&events[0], &[reason, key, "reconciler.enforce"]);
        assert_eq!(finding["objects"], json!([member.name]));
    }
    let lease = world.api.get(LEASE).await?;
    assert_eq!(lease["spec"]["holderIdentity"], "talos-reconciler/taint-drift");
    let status = lease["metadata"]["annotations"]["talos-reconciler/status"].as_str();
    assert_mentions(status.unwrap_or_default(), &[r#""drifting":2"#, r#""taintDrift":1"#]);

    pod.configure(&format!("{RULE}\nreconciler: {{enforce: [taints]}}"))?;
    pod.run(&sweep).await?.exited(0)?;
    assert_eq!(world.api.get(LEASE).await?["spec"]["holderIdentity"], "talos-reconciler");
    Ok(())
}
