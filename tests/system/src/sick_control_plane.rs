//! New Nodes are released, and sweeps run, although a control plane is in trouble.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use test_bed::eventually;

use crate::assets::PAUSE_IMAGE;
use crate::machine::Port;
use crate::site::{JOBS, PODS, Site};

async fn releases_and_sweeps(site: &mut Site, trouble: &str) -> Result<()> {
    let wait = site.wake_by(Port::KubePrism).await?;
    println!("{trouble}: a new Node waited {wait:.1?}");
    ensure!(wait < Duration::from_mins(1), "that is over a minute");
    site.sweep().await
}

async fn cordon(site: &Site, name: &str, is_cordoned: bool) -> Result<()> {
    site.patch_node(name, json!({"spec": {"unschedulable": is_cordoned}})).await
}

pub async fn the_only_one_is_cordoned(site: &mut Site) -> Result<()> {
    cordon(site, "cp-1", true).await?;
    releases_and_sweeps(site, "the only control plane is cordoned").await?;
    cordon(site, "cp-1", false).await
}

pub async fn its_address_has_changed(site: &mut Site) -> Result<()> {
    let addresses = site.api.node("cp-1").await?.addresses();
    let stale = json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.5.0.99"}]}});
    site.api.patch("/api/v1/nodes/cp-1/status", &stale).await?;
    site.sweep().await?;
    ensure!(site.api.node("cp-1").await?.addresses() == addresses);
    Ok(())
}

pub async fn its_talos_api_is_down(site: &mut Site) -> Result<()> {
    let (machine, endpoint) = (&mut site.control_planes[0], site.talos.endpoint());
    machine.close(Port::Talos).await;
    machine.open(Port::TalosService, endpoint)?;
    site.sweep().await?;
    site.control_planes[0].close(Port::TalosService).await;
    site.control_planes[0].open(Port::Talos, endpoint)
}

pub async fn a_second_is_cordoned_or_lacks_its_api_server_or_its_runtime(
    site: &mut Site,
) -> Result<()> {
    // The first is ready and busy, so the scheduler prefers the second.
    site.control_planes[0].install_cni()?;
    let container =
        json!({"name": "busy", "image": PAUSE_IMAGE, "resources": {"requests": {"cpu": "1500m"}}});
    let spec = json!({"nodeName": "cp-1", "hostNetwork": true, "containers": [container]});
    site.api.create(PODS, &json!({"metadata": {"name": "busy"}, "spec": spec})).await?;
    site.add_control_plane().await?;
    site.api.released("cp-2").await?;

    cordon(site, "cp-2", true).await?;
    releases_and_sweeps(site, "the second is cordoned").await?;
    cordon(site, "cp-2", false).await?;

    // With neither's own port open, no pod can succeed by landing on the other.
    for machine in &mut site.control_planes {
        machine.close(Port::ApiServer).await;
    }
    releases_and_sweeps(site, "its API server is down").await?;
    site.control_planes[0].open(Port::ApiServer, site.cluster.address())?;

    site.control_planes[1].stop_runtime()?;
    let stuck = site.start_sweep().await?;
    let bound = eventually("the sweep to be bound", async || {
        Ok(site.pods("sweep").await?.iter().find_map(|pod| {
            let is_it = pod["metadata"]["labels"]["job-name"] == *stuck;
            pod.pointer("/spec/nodeName").filter(|_| is_it).cloned()
        }))
    });
    ensure!(bound.await? == "cp-2", "the scheduler was to prefer the sick one");
    releases_and_sweeps(site, "its runtime is down").await?;

    site.api.delete(&format!("{JOBS}/{stuck}?propagationPolicy=Background")).await?;
    site.control_planes.pop();
    site.api.delete("/api/v1/nodes/cp-2").await.map(drop)
}
