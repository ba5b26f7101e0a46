//! The report of Nodes that look gone.

use super::*;
use crate::cli::doctor::doctor;
use crate::world::assert_mentions;

#[tokio::test]
async fn the_sweep_and_doctor_report_a_node_that_looks_gone_with_the_evidence() -> Result<()> {
    let Later { world, _proxy } = &Later::new("none").await?;
    let (gone, rebooting) = (world.join().await?, world.join().await?);
    sweep(world, &[]).await?;
    for member in [&gone, &rebooting] {
        switch_off(world, member).await?;
    }
    heartbeat(world, &rebooting, Duration::from_mins(1)).await?;
    let evidence = ["looks gone", "silent since", &gone.ip, "talos-reconciler/keep"];

    // Without the controller, the sweep spends no call on this, and `doctor` still tells.
    sweep(world, &["--controllers=cloud-node"]).await?;
    assert!(world.requests()?.iter().all(|it| it.verb != "get" || it.resource != "leases"));
    let checks = doctor(&world.product, "--controllers=cloud-node").await?;
    assert_eq!(checks.has("gone-nodes", "warning", &evidence)["objects"], json!([gone.name]));
    assert_eq!(events(world, &gone, "NodeLooksGone").await?.len(), 0);

    let table = world.product.run(&["reconcile", "-l", &world.selector()]).await?.exited(0)?;
    assert_mentions(table.stdout, &evidence);
    assert_mentions(events(world, &gone, "NodeLooksGone").await?.concat(), &evidence);
    assert_eq!(events(world, &rebooting, "NodeLooksGone").await?.len(), 0);
    Ok(())
}

#[tokio::test]
async fn no_node_looks_gone_because_talos_is_down() -> Result<()> {
    let Later { world, _proxy } = &Later::new("none").await?;
    let member = world.join().await?;
    sweep(world, &[]).await?;
    switch_off(world, &member).await?;
    world.talos.stop().await;
    world.expect_failure(&member).await?;
    assert_eq!(events(world, &member, "NodeLooksGone").await?.len(), 0);
    Ok(())
}
