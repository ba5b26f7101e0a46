//! Keeping Nodes true to the rules: what is removed, what never is, and what only drifts.

use anyhow::Result;
use serde_json::{Value, json};
use test_bed::Node;

use crate::world::{Member, World, assert_mentions, aws, outcomes};

const RECORD: &str = "talos-reconciler/owned";
const DIGEST: &str = "node-restriction.kubernetes.io/talos-reconciler-owned";
const ONE: &str = "transformations:\n- labels: {example.com/a: x}\n";
const TWO: &str = "transformations:\n- labels: {example.com/a: x}\n\
                   - {labels: {example.com/b: x}, annotations: {example.com/b: x}}\n";

/// A Node that was initialised under `config`, and then given a label by hand.
async fn under(config: &str) -> Result<(World<'static>, Member)> {
    let mut world = World::new().await?;
    world.product.configure(config)?;
    let member = world.join().await?;
    world.expect(&member, "initialized").await?;
    world.patch(&member, json!({"metadata": {"labels": {"example.com/hand": "x"}}})).await?;
    Ok((world, member))
}

async fn sweep(world: &World<'_>, flags: &[&str]) -> Result<Value> {
    world.reconcile(&[&["-l", &world.selector()], flags].concat()).await?.exited(0)?.json()
}

fn has(node: &Node) -> [bool; 3] {
    ["a", "b", "hand"].map(|name| node.label(&format!("example.com/{name}")).is_some())
}

#[tokio::test]
async fn a_removed_rule_takes_its_own_keys_and_no_others() -> Result<()> {
    let (mut world, member) = under(TWO).await?;
    world.product.configure(ONE)?;
    assert_eq!(outcomes(&sweep(&world, &[]).await?), ["updated"]);
    let node = world.node(&member).await?;
    assert_eq!((has(&node), node.annotation("example.com/b")), ([true, false, true], None));

    let writes = world.writes()?;
    assert_eq!(outcomes(&sweep(&world, &[]).await?), ["unchanged"]);
    assert_eq!(world.writes()?, writes);
    Ok(())
}

#[tokio::test]
async fn a_record_that_the_kubelet_forged_removes_nothing() -> Result<()> {
    let (mut world, member) = under(TWO).await?;
    let (kubelet, path) = (&member.kubelet.api, member.path());
    let forged = r#"{"version":1,"labels":["example.com/hand"]}"#;
    kubelet.patch(&path, &json!({"metadata": {"annotations": {RECORD: forged}}})).await?;
    let refusal = kubelet.patch(&path, &json!({"metadata": {"labels": {DIGEST: "x"}}})).await;
    assert_mentions(refusal.unwrap_err(), &["403"]);

    world.product.configure(ONE)?;
    assert_mentions(&world.expect(&member, "updated").await?["reason"], &["digest"]);
    world.expect(&member, "unchanged").await?;
    let node = world.node(&member).await?;
    assert_eq!(has(&node), [true; 3]);
    assert_eq!(node.annotation(RECORD), Some(r#"{"version":1,"labels":["example.com/a"]}"#));
    Ok(())
}

#[tokio::test]
async fn a_run_without_the_config_removes_nothing_unless_it_prunes() -> Result<()> {
    let (mut world, member) = under(TWO).await?;
    world.product.env.remove("TALOS_RECONCILER_CLOUD_CONFIG");
    assert_eq!(outcomes(&sweep(&world, &[]).await?), ["unchanged"]);
    sweep(&world, &["--prune"]).await?;
    let node = world.node(&member).await?;
    assert_eq!(has(&node), [false, false, true]);
    assert_eq!((node.annotation(RECORD), node.label(DIGEST)), (None, None));
    Ok(())
}

#[tokio::test]
async fn taints_and_topology_drift_until_they_are_enforced() -> Result<()> {
    let rule = |name| {
        format!(
            "transformations: [{{taints: {{{name}: NoSchedule}}, platformMetadata: {{zone: {name}}}}}]"
        )
    };
    let (mut world, member) = under(&rule("old")).await?;
    world.product.configure(&rule("new"))?;
    let drift = world.expect(&member, "unchanged").await?["drift"].take();
    assert_mentions(drift, &["taints[old:NoSchedule]", "taints[new:NoSchedule]", "/zone]"]);

    world.product.configure(&(rule("new") + "\nreconciler: {enforce: [taints, topology]}"))?;
    assert_eq!(world.expect(&member, "updated").await?["drift"], json!([]));
    let node = world.node(&member).await?;
    assert_eq!(node.taints(), ["node.kubernetes.io/not-ready=:NoSchedule", "new=:NoSchedule"]);
    assert_eq!(node.label("topology.kubernetes.io/zone"), Some("new"));
    Ok(())
}

#[tokio::test]
async fn a_node_that_upstream_initialised_is_adopted_as_it_is() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(include_str!("../../data/upstream-config.yaml"))?;
    let member = world.join_as(aws).await?;
    let left = include_str!("../../data/upstream-node.json").replace("NAME", &member.name);
    let left: Value = serde_json::from_str(&left.replace("10.0.0.1", &member.ip))?;
    world.api.patch(&format!("{}/status", member.path()), &left).await?;
    world.patch(&member, left).await?;

    let result = world.expect(&member, "updated").await?;
    let fields: Vec<_> =
        result["changes"].as_array().unwrap().iter().map(|it| &it["field"]).collect();
    assert_eq!(
        json!(fields),
        json!([format!("metadata.labels[{DIGEST}]"), format!("metadata.annotations[{RECORD}]")])
    );
    assert_eq!(result["drift"], json!([]));

    world.product.configure("{transformations: [], reconciler: {enforce: [taints]}}")?;
    world.expect(&member, "updated").await?;
    let node = world.node(&member).await?;
    assert_eq!((node.label("node-role.kubernetes.io/web"), node.taints().len()), (None, 1));
    Ok(())
}

#[tokio::test]
async fn a_label_of_the_kubelet_is_warned_of_and_never_removed() -> Result<()> {
    let (mut world, member) =
        under("transformations: [labels: {kubernetes.io/hostname: ruled}]").await?;
    let check = world.product.run(&["check", "--strict"]).await?.exited(2)?;
    assert_mentions(check.stdout, &["kubernetes.io/hostname", "kubelet"]);

    world.product.configure(ONE)?;
    world.expect(&member, "updated").await?;
    assert_eq!(world.node(&member).await?.label("kubernetes.io/hostname"), Some("ruled"));
    Ok(())
}
