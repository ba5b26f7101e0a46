//! How an installation shows that it works: the status Lease, metrics and Events.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{Cluster, Options, Server, eventually, unique};

use super::{LEASES, RULE, TYPO, lease, sweep_as};
use crate::triggers::fence;
use crate::world::{World, assert_mentions, registrations};

#[tokio::test]
async fn only_a_sweep_that_worked_renews_the_lease() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let (off, drifting) = (world.join().await?, world.join().await?);
    sweep_as(&world, "ours", RULE, &[]).await?.exited(0)?;
    world.talos.set(&off.ip, Fault::Down);
    world.patch(&drifting, json!({"spec": {"taints": []}})).await?;
    world.join_as(|machine| machine.named("other")).await?;

    let (first, _) = lease(&world, "ours").await?;
    let table = sweep_as(&world, "ours", RULE, &[]).await?.exited(1)?.stdout;
    assert_mentions(table, &["1 updated, 1 failed, 1 unreachable, 1 with drift\n"]);
    let (second, status) = lease(&world, "ours").await?;
    assert!(second.as_str() > first.as_str());
    assert_eq!(
        status["counts"],
        json!({"failed": 1, "unreachable": 1, "drifting": 1, "taintDrift": 1, "pending": 0, "remaining": 0})
    );
    assert_eq!(status["version"], 1);
    assert_eq!(status["controllers"], json!(["cloud-node"]));
    assert_eq!(status["talosClusterID"], "simulator");
    assert_eq!(status["config"]["configMap"], "kube-system/ours");
    assert_eq!(
        status["config"]["sha256"],
        "142be8d58300e97086e14ddb7d1f3383898d355d3e218653dc99713ff950b080"
    );

    sweep_as(&world, "ours", RULE, &["--dry-run"]).await?.exited(1)?;
    world.talos.stop().await;
    sweep_as(&world, "ours", RULE, &[]).await?.exited(1)?;
    assert_eq!(lease(&world, "ours").await?.0, second);

    // An installation may be limited to some Nodes.
    world.talos.restart().await;
    sweep_as(&world, "ours", RULE, &["-l", "a=b"]).await?.exited(0)?;
    assert_ne!(lease(&world, "ours").await?.0, second);
    Ok(())
}

#[tokio::test]
async fn without_the_right_to_the_lease_a_sweep_works_as_before() -> Result<()> {
    let (mut world, name) = (World::new().await?, unique("lease"));
    world.product.configure(&fence(&world))?;
    let member = world.join().await?;
    let output = world.reconcile(&["--all", "--status-lease", &name]).await?.exited(0)?;
    assert_mentions(output.stderr, &["was not renewed", "setup rbac"]);
    assert!(world.node(&member).await?.is_released());
    assert!(world.api.get(&format!("{LEASES}/{name}")).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_bad_config_shows_on_the_waiting_nodes_whatever_the_host() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = World::on(&cluster).await?;
    let (done, waiting) = (world.join().await?, world.join().await?);
    world.expect(&done, "initialized").await?;
    world.product.configure(TYPO)?;
    let count = async |world: &World<'_>| {
        let events = world.api.warnings(&waiting.name).await?;
        anyhow::Ok(events.first().map_or(Value::Null, |event| event["count"].clone()))
    };
    world.reconcile(&["--all"]).await?.exited(2)?;
    assert_eq!(
        count(&world).await?,
        Value::Null,
        "an operator's own mistake keeps no Node waiting"
    );

    world.product.set("TALOS_RECONCILER_STATUS_LEASE", "ours");
    world.reconcile(&["--all", "--dry-run"]).await?.exited(2)?;
    for command in [&["reconcile", "--all"][..], &["relay"], &["serve", "--allow-unauthenticated"]]
    {
        world.product.run(command).await?.exited(2)?;
    }
    let lambda = world.product.lambda().await?;
    lambda.failure(&json!({"all": true})).await?;
    lambda.failure(&json!({"nodes": [waiting.name]})).await?;
    assert_eq!(count(&world).await?, 5);
    let event = &world.api.warnings(&waiting.name).await?[0];
    assert_mentions(event, &["InvalidConfig", "line 2", "did you mean Zone?"]);
    assert_eq!(world.api.warnings(&done.name).await?.len(), 0);
    assert!(world.api.get(&format!("{LEASES}/ours")).await.is_err());
    Ok(())
}

#[tokio::test]
async fn on_lambda_each_sweep_prints_its_counts_in_the_embedded_metric_format() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(&fence(&world))?;
    world.product.set("TALOS_RECONCILER_CLOUDWATCH_NAMESPACE", "ours");
    let good = world.join().await?;
    world.join_as(|machine| machine.named("other")).await?;
    let lambda = world.product.lambda().await?;
    lambda.invoke(&json!({"nodes": [good.name]})).await?;
    lambda.failure(&json!({"all": true})).await?;

    let line: Value = serde_json::from_str(&lambda.process.stdout())?;
    let directive = &line["_aws"]["CloudWatchMetrics"][0];
    assert_eq!((&directive["Namespace"], &directive["Dimensions"]), (&json!("ours"), &json!([[]])));
    assert!(line["_aws"]["Timestamp"].as_u64() > Some(1_700_000_000_000));
    let metrics = directive["Metrics"].as_array().context("no metrics")?;
    let names = metrics.iter().filter_map(|metric| metric["Name"].as_str());
    assert_eq!(
        Value::from_iter(names.map(|name| (name, line[name].clone()))),
        json!({"Failed": 1, "Unreachable": 0, "Drifting": 0, "TaintDrift": 0, "Pending": 0, "Remaining": 0})
    );
    Ok(())
}

#[tokio::test]
async fn the_relay_serves_its_health_and_its_metrics_and_nothing_else() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(&fence(&world))?;
    world.run_as(world.cluster.relay_account_for("*").await?)?;
    let relay = world.product.spawn(&["relay", "--metrics-listen=127.0.0.1:0"])?;
    let (mut server, member) = (Server::attach(relay, "", None).await?, world.join().await?);
    let counted = "results_total{kind=\"Node\",outcome=\"initialized\"} 1\n";
    let has_counted =
        async || Ok(server.get("/metrics").await?.body.contains(counted).then_some(()));
    eventually("the release to be counted", has_counted).await?;
    assert_eq!(server.post("/audit", &registrations(&[&member])).await?.status, 404);
    server.stop().await?.exited(0).map(drop)
}
