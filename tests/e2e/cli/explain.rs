//! `explain`, against a cluster and from saved facts.

use anyhow::Result;
use serde_json::{Value, json};
use talos_sim::{Fault, Machine};
use test_bed::{Output, Product};

use crate::harness::simulator::talosctl_at;
use crate::world::{Member, World, assert_mentions, aws};

const FACTS: &str = include_str!("../../data/facts.yaml");
const CONFIG: &str = "
transformations:
  - name: cloud
    nodeSelector: [matchExpressions: [{key: platform, operator: In, values: [aws]}]]
    labels: {model: '{{ .ProductName }}'}
  - name: edge
    nodeSelector: [matchExpressions: [{key: zone, operator: Regexp, values: [^edge]}]]
    platformMetadata: {providerID: 'pve://{{ getValue .SerialNumber \"i\" }}'}
";

async fn cloud_node(model: &str) -> Result<(World<'static>, Member)> {
    let mut world = World::new().await?;
    world.product.configure(CONFIG)?;
    let machine =
        |it: Machine| aws(it).vip("eth0", "192.0.2.5").system(|it| it.product_name = model.into());
    let member = world.join_as(machine).await?;
    Ok((world, member))
}

async fn live(world: &World<'_>, member: &Member, code: i32) -> Result<Value> {
    world.product.run(&["explain", "-o=json", &member.name]).await?.exited(code)?.json()
}

/// Runs `explain` with no credentials at all.
pub async fn offline(config: &str, facts: &str, args: &[&str]) -> Result<Output> {
    let mut product = Product::new("", "")?;
    product.env.clear();
    product.configure(config)?;
    product
        .run(&[&["explain", "--facts", &product.home.write("facts.yaml", facts)?], args].concat())
        .await
}

fn sorted(changes: &Value) -> Vec<String> {
    let mut changes: Vec<_> =
        changes.as_array().into_iter().flatten().map(Value::to_string).collect();
    changes.sort();
    changes
}

#[tokio::test]
async fn it_writes_nothing_and_foretells_what_reconcile_writes() -> Result<()> {
    let (world, member) = cloud_node("m7g").await?;
    let story = live(&world, &member, 0).await?;
    assert!(world.writes()?.is_empty());
    assert_eq!(story["rules"][0]["sets"], json!({"label model": "m7g"}));
    assert_eq!(
        story["rules"][1]["terms"][0]["tests"],
        json!([{"test": "zone Regexp `^edge`", "fact": "eu-west-1a", "passed": false}])
    );
    assert_eq!(
        sorted(&story["changes"]),
        sorted(&world.expect(&member, "initialized").await?["changes"])
    );
    Ok(())
}

#[tokio::test]
async fn a_node_that_would_fail_is_explained_as_far_as_it_goes() -> Result<()> {
    let (world, member) = cloud_node("Not Specified").await?;
    let story = live(&world, &member, 1).await?;
    assert_mentions(&story["rules"][0]["error"], &["Not Specified"]);
    assert_mentions(&story["addresses"], &["VIP", "ExternalIP"]);

    world.talos.add(&member.ip, Machine::metal("stranger", &[]));
    let story = live(&world, &member, 1).await?;
    assert_eq!([&story["facts"]["Platform"], &story["error"]["step"]], ["metal", "check-identity"]);

    world.talos.set(&member.ip, Fault::Down);
    assert_eq!(live(&world, &member, 1).await?["error"]["step"], "read-machine");
    assert!(world.writes()?.is_empty());
    world.api.delete(&member.path()).await?;
    assert_eq!(live(&world, &member, 1).await?["error"]["step"], "read-node");
    Ok(())
}

#[tokio::test]
async fn a_node_that_is_not_ours_has_a_reason_and_no_changes() -> Result<()> {
    let (mut world, member) = cloud_node("m7g").await?;
    world.product.configure("reconciler: {nodeSelector: pool}")?;
    let story = live(&world, &member, 0).await?;
    assert_mentions(&story["skipped"], &["nodeSelector"]);
    assert_eq!(story["changes"], json!([]));
    Ok(())
}

#[tokio::test]
async fn what_talosctl_prints_explains_the_same_as_the_cluster() -> Result<()> {
    let (world, member) = cloud_node("007").await?;
    let expected = live(&world, &member, 0).await?;
    for format in ["yaml", "json"] {
        let mut facts = String::new();
        for resource in [
            "platformmetadata",
            "systeminformation",
            "addressstatuses",
            "addressspecs",
            "nodeipconfig",
            "nodename",
        ] {
            let (talosconfig, args) = (world.talos.talosconfig(), ["get", resource, "-o", format]);
            facts += &talosctl_at(&member.ip, &talosconfig, &args).await?.exited(0)?.stdout;
        }
        let story = offline(CONFIG, &facts, &[&member.name, "-o=json"]).await?.exited(0)?.json()?;
        for part in ["facts", "rules", "addresses", "changes"] {
            assert_eq!(story[part], expected[part], "{format}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_text_has_a_reason_for_each_rule_and_address() -> Result<()> {
    let lines = [
        r#".SerialNumber    "h=web-1;i=4101""#,
        r#"rule 1 "cloud" (line 3) does not match"#,
        r#"no   platform In ["aws"]: the fact is "nocloud""#,
        r#"sets platformMetadata ProviderID to "pve://4101""#,
        "kept     198.51.100.11/24 on eth1  it is the ExternalIP",
        "dropped  198.51.100.5/32 on eth1   it is a VIP",
        r#"+ spec.providerID: "pve://4101""#,
    ];
    assert_mentions(offline(CONFIG, FACTS, &["web-1"]).await?.exited(0)?.stdout, &lines);
    Ok(())
}

#[tokio::test]
async fn the_node_ip_comes_from_the_best_source_which_is_named() -> Result<()> {
    let bare = FACTS.replace("NodeIPs.", "Others.");
    for (facts, args, note) in [
        (FACTS, &["web-1", "--node-ip=fd00::1,10.0.0.9"][..], "fd00::1,10.0.0.9, from --node-ip"),
        (FACTS, &["web-1"], "10.0.0.11, from the saved nodeips"),
        (&bare, &["web-1"], "10.0.0.11, from the `node:` field"),
        (
            &bare.replace("node: 10.0.0.11", "node: 127.0.0.2"),
            &["web-1"],
            "10.0.0.11, from the saved addresses",
        ),
    ] {
        assert_mentions(offline("", facts, args).await?.exited(0)?.stdout, &[note]);
    }
    Ok(())
}

#[tokio::test]
async fn facts_that_cannot_be_used_are_refused_with_the_remedy() -> Result<()> {
    let no_address = "metadata: {type: PlatformMetadatas.talos.dev}\nspec: {platform: metal}";
    for (facts, words) in [
        ("", "talosctl get platformmetadata"),
        ("a: b", "facts.yaml: line 1"),
        (no_address, "--node-ip"),
    ] {
        assert_mentions(offline("", facts, &["web-1"]).await?.exited(2)?.stderr, &[words]);
    }
    Ok(())
}

#[tokio::test]
async fn a_node_fails_as_in_a_real_run_if_the_clusters_ranges_cannot_be_read() -> Result<()> {
    let world = World::new().await?;
    // Only the control plane can say whether the public address really is in a pod range.
    world.talos.set_ranges("203.0.113.0/24", "172.20.0.0/16");
    world.talos.set_control_plane_fault(Fault::Down);
    let member = world.join_as(aws).await?;
    assert_mentions(world.expect_failure(&member).await?, &["pod and service ranges"]);
    let explained = world.product.run(&["explain", &member.name]).await?.exited(1)?;
    assert_mentions(explained.stdout, &[".Platform", "pod and service ranges"]);
    Ok(())
}
