//! `--allow-unreachable`: a machine that is off is no failure of ours.

use anyhow::Result;
use serde_json::json;
use talos_sim::Fault;

use crate::triggers::fence;
use crate::triggers::payloads::sqs;
use crate::world::{Member, World, assert_mentions, registrations, result_for};

/// A world with the switch, and an initialised Node whose machine is off.
async fn world() -> Result<(World<'static>, Member)> {
    let mut world = World::new().await?;
    world.product.configure(&fence(&world))?;
    let off = world.join().await?;
    world.expect(&off, "initialized").await?;
    world.talos.set(&off.ip, Fault::Down);
    world.product.set("TALOS_RECONCILER_ALLOW_UNREACHABLE", "true");
    Ok((world, off))
}

#[tokio::test]
async fn a_machine_that_is_off_is_asked_once_and_reported_and_fails_no_run() -> Result<()> {
    let (world, off) = world().await?;
    let one_read = world.talos.calls_for(&off.ip);
    let result = world.expect(&off, "skipped").await?;
    assert!(world.talos.calls_for(&off.ip) <= 2 * one_read);
    assert_eq!(result["error"]["step"], "read-machine");
    assert_eq!(world.api.warnings(&off.name).await?[0]["reason"], "MachineUnreadable");

    let table = world.product.run(&["reconcile", "-l", &world.selector()]).await?.exited(0)?;
    assert_mentions(table.stdout, &["no route to host", "\n1 unreachable\n"]);
    let released = world.reconcile(&[&off.name, "--allow-unreachable=false"]).await?.exited(1)?;
    assert_eq!(result_for(&released.json()?, &off.name)?["outcome"], "failed");
    Ok(())
}

#[tokio::test]
async fn it_fails_no_request_invocation_or_message() -> Result<()> {
    let (world, off) = world().await?;
    let (server, lambda) = (world.product.serve(&[]).await?, world.product.lambda().await?);
    let call = json!({"nodes": [off.name]});
    assert_eq!(server.post("/audit", &registrations(&[&off])).await?.status, 200);
    assert_eq!(server.post("/reconcile", &call).await?.status, 200);
    let report = lambda.invoke(&json!({"all": true})).await?;
    assert_eq!(result_for(&report, &off.name)?["error"]["step"], "read-machine");
    assert_eq!(lambda.invoke(&sqs(&[call.to_string()])).await?, json!({"batchItemFailures": []}));
    Ok(())
}

#[tokio::test]
async fn a_node_that_waits_and_an_outage_of_talos_still_fail() -> Result<()> {
    let (world, off) = world().await?;
    let waiting = world.join().await?;
    world.talos.set(&waiting.ip, Fault::Down);
    world.expect_failure(&waiting).await?;
    world.talos.stop().await;
    world.expect_failure(&off).await.map(drop)
}

#[tokio::test]
async fn a_machine_that_hangs_is_unreachable_and_an_error_in_the_metrics() -> Result<()> {
    let (world, hung) = world().await?;
    world.talos.set(&hung.ip, Fault::Hung);
    let server = world.product.serve(&[]).await?;
    let report = server.post("/reconcile", &json!({"nodes": [hung.name]})).await?.json()?;
    assert_eq!(result_for(&report, &hung.name)?["outcome"], "skipped");
    let errors = "talosccm_api_request_errors_total{request=\"platformmetadata\"} 1\n";
    assert_mentions(server.get("/metrics").await?.body, &[errors]);
    Ok(())
}
