//! Rules at work in `reconcile` and `serve`. What each kind of rule gives is in `cases`.

use anyhow::Result;
use talos_sim::Machine;

use crate::world::{World, assert_mentions, outcomes, registrations};

const MODEL: &str = "transformations:\n- name: model\n  labels:\n    model: '{{ .ProductName }}'\n";

fn model(name: &str) -> impl FnOnce(Machine) -> Machine {
    move |machine| machine.system(|system| system.product_name = name.into())
}

#[tokio::test]
async fn a_rule_that_is_wrong_for_one_machine_fails_that_node_alone() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(MODEL)?;
    let bad = world.join_as(model("{{ .Zone }}")).await?;
    let good = world.join_as(model("R640")).await?;
    let report = world.reconcile(&[&bad.name, &good.name]).await?.exited(1)?.json()?;
    assert_eq!(outcomes(&report), ["failed", "initialized"]);
    assert_mentions(
        world.expect_failure(&bad).await?,
        &["rule 1", "model", "line 4", "{{ .Zone }}"],
    );
    assert_eq!(world.api.warnings(&bad.name).await?[0]["reason"], "RuleFailed");
    Ok(())
}

#[tokio::test]
async fn serve_follows_the_file_and_keeps_the_last_good_one() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure("")?;
    let server = world.product.serve(&[]).await?;
    for (config, label) in
        [("", None), (MODEL, Some("R640")), (&MODEL.replace("Name", ""), Some("R640"))]
    {
        world.product.configure(config)?;
        let member = world.join_as(model("R640")).await?;
        server.post("/audit", &registrations(&[&member])).await?;
        assert_eq!(world.api.released(&member.name).await?.label("model"), label);
    }
    assert_mentions(server.process.stderr(), &["keeping the last good one", "line 4", ".Product"]);
    Ok(())
}

#[tokio::test]
async fn rules_are_counted_under_upstreams_names() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(MODEL)?;
    let server = world.product.serve(&[]).await?;
    let bad = world.join_as(model("a b")).await?;
    let good = world.join_as(model("a")).await?;
    server.post("/audit", &registrations(&[&bad, &good])).await?;
    let series = ["errors_total", "duration_seconds_count"];
    let series = series.map(|name| format!("talosccm_transformer_{name}{{type=\"metadata\"}} 1\n"));
    assert_mentions(server.get("/metrics").await?.body, &[&series[0], &series[1]]);
    Ok(())
}
