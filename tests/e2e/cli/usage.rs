//! `reconcile` on the command line: output, dry runs and exit status.

use anyhow::Result;
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::UNINITIALIZED;

use crate::world::{AWS_ID, PLATFORM, World, assert_mentions, aws, outcomes, result_for};

fn keys(object: &Value) -> Vec<&str> {
    let mut keys: Vec<_> =
        object.as_object().expect("a JSON object").keys().map(String::as_str).collect();
    keys.sort_unstable();
    keys
}

#[tokio::test]
async fn the_json_report_always_has_every_key() -> Result<()> {
    let world = World::new().await?;
    let (good, bad) = (world.join().await?, world.join_as(|machine| machine.named("other")).await?);
    let report = world.reconcile(&[&good.name, &bad.name]).await?.exited(1)?.json()?;
    assert_eq!(report["remaining"], 0);
    let (good, bad) = (result_for(&report, &good.name)?, result_for(&report, &bad.name)?);
    for result in [&good, &bad] {
        assert_eq!(
            keys(result),
            ["changes", "drift", "error", "kind", "name", "outcome", "reason"]
        );
        assert_eq!(result["kind"], "Node");
    }
    assert_eq!((&good["error"], &good["drift"]), (&Value::Null, &json!([])));
    assert_eq!(keys(&good["changes"][0]), ["field", "from", "to"]);
    assert_eq!(keys(&bad["error"]), ["cause", "remedy", "retryable", "step"]);
    Ok(())
}

#[tokio::test]
async fn the_table_has_a_row_for_each_node() -> Result<()> {
    let world = World::new().await?;
    let (good, bad) = (world.join().await?, world.join_as(|machine| machine.named("other")).await?);
    let table = world.product.run(&["reconcile", &good.name, &bad.name]).await?.exited(1)?.stdout;
    let row = |name: &str| table.lines().find(|line| line.contains(name)).unwrap_or_default();
    assert_mentions(row(&good.name), &["initialized"]);
    assert_mentions(row(&bad.name), &["failed"]);
    assert!(!table.contains('\x1b'), "no colours without a terminal");
    Ok(())
}

#[tokio::test]
async fn a_dry_run_writes_nothing_and_foretells_the_real_run() -> Result<()> {
    let world = World::new().await?;
    let (good, bad) =
        (world.join_as(aws).await?, world.join_as(|machine| machine.named("other")).await?);
    let dry = world.reconcile(&[&good.name, &bad.name, "--dry-run"]).await?.exited(1)?.json()?;
    let table =
        world.product.run(&["reconcile", &good.name, "--dry-run=true"]).await?.exited(0)?.stdout;
    assert_mentions(table, &["providerID", AWS_ID, PLATFORM, "203.0.113.30", UNINITIALIZED]);
    assert!(world.writes()?.is_empty(), "not even an Event");
    assert_eq!(result_for(&dry, &good.name)?, world.expect(&good, "initialized").await?);
    Ok(())
}

#[tokio::test]
async fn a_flag_can_be_given_as_a_variable() -> Result<()> {
    let mut world = World::new().await?;
    world.product.set("TALOS_RECONCILER_DRY_RUN", "true");
    world.expect(&world.join().await?, "initialized").await?;
    assert!(world.writes()?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_named_node_that_does_not_exist_fails_and_the_others_are_done() -> Result<()> {
    let world = World::new().await?;
    let report =
        world.reconcile(&["absent", &world.join().await?.name]).await?.exited(1)?.json()?;
    assert_eq!(outcomes(&report), ["failed", "initialized"]);
    Ok(())
}

#[tokio::test]
async fn when_time_runs_out_the_rest_is_counted_and_the_status_is_1() -> Result<()> {
    let world = World::new().await?;
    let (first, second) = (world.join().await?, world.join().await?);
    for member in [&first, &second] {
        world.talos.set(&member.ip, Fault::Hung);
    }
    let output =
        world.reconcile(&[&first.name, &second.name, "--timeout=1s", "--concurrency=1"]).await?;
    let report = output.exited(1)?.json()?;
    let outcomes = outcomes(&report);
    assert!(outcomes.iter().all(|&outcome| outcome == "failed"), "{report}");
    assert_eq!(report["remaining"], 2 - outcomes.len());
    Ok(())
}

#[tokio::test]
async fn bad_usage_is_status_2_and_reaches_no_api() -> Result<()> {
    let world = World::new().await?;
    for (args, word) in [
        (&[][..], "--all"),
        (&["a/../b"], "a/../b"),
        (&["a", "--all"], "--all"),
        (&["a", "--timeout", "soon"], "soon"),
        (&["a", "--concurrency", "0"], "concurrency"),
        (&["a", "--controllers", "cloud-nod"], "cloud-nod"),
        (&["-l", "pool in ours"], "pool"),
    ] {
        let output = world.reconcile(args).await?.exited(2)?;
        assert_mentions(&output.stderr, &[word]);
        assert_eq!(output.stdout, "");
    }
    world.assert_nothing_was_called();
    Ok(())
}

#[tokio::test]
async fn a_controller_that_upstream_never_implemented_gives_a_warning() -> Result<()> {
    let world = World::new().await?;
    let output =
        world.reconcile(&[&world.join().await?.name, "--controllers=*,route"]).await?.exited(0)?;
    assert_mentions(&output.stderr, &["warn", "route"]);
    assert_eq!(outcomes(&output.json()?), ["initialized"]);
    Ok(())
}
