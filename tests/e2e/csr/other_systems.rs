//! A worker that does not run Talos, so that its machine cannot vouch for its request.

use anyhow::Result;
use test_bed::Cluster;

use super::expect;
use crate::cli::doctor::doctor;
use crate::triggers::fence;
use crate::world::{Member, World, assert_mentions, result_for};

const REMEDY: &str = "--csr-verify=node";

async fn ubuntu() -> Result<(World<'static>, Member)> {
    let mut world =
        World::running(Cluster::shared().await?, "cloud-node,node-csr-approval").await?;
    world.product.configure(&fence(&world))?;
    let mut member = world.boot(|machine| machine)?;
    world.talos.remove(&member.ip);
    member.kubelet.manifest["status"]["nodeInfo"]["osImage"] = "Ubuntu 24.04.1 LTS".into();
    member.kubelet.register().await?;
    Ok((world, member))
}

#[tokio::test]
async fn its_request_gets_an_event_with_a_remedy_that_works() -> Result<()> {
    let (mut world, member) = ubuntu().await?;
    let csr = member.kubelet.ask_for(&[&member.name, &member.ip]).await?;
    expect(&world, &member, &csr, "pending").await?;
    assert_mentions(&world.api.warnings(&csr).await?[0], &["NotVerified", "Ubuntu", REMEDY]);

    world.product.set("TALOS_RECONCILER_CSR_VERIFY", "node");
    expect(&world, &member, &csr, "approved").await.map(drop)
}

#[tokio::test]
async fn doctor_gives_the_same_remedy() -> Result<()> {
    let (world, member) = ubuntu().await?;
    let csr = member.kubelet.ask_for(&[&member.name, &member.ip]).await?;
    let checks = doctor(&world.product, "--stuck-after=1ms").await?;
    let mut findings = checks.all("csrs", "warning");
    findings.retain(|finding| finding["objects"].to_string().contains(&csr));
    assert_mentions(findings[0], &["Ubuntu", REMEDY]);
    Ok(())
}

#[tokio::test]
async fn the_preview_shows_it_before_any_request_is_pending() -> Result<()> {
    let (world, member) = ubuntu().await?;
    let preview = world.reconcile(&["--all", "--dry-run"]).await?.json()?;
    assert_mentions(&result_for(&preview, &member.name)?["reason"], &["not be approved", REMEDY]);
    let table = world.product.run(&["reconcile", "--all", "--dry-run"]).await?.stdout;
    assert_mentions(table, &[&member.name, REMEDY]);
    Ok(())
}
