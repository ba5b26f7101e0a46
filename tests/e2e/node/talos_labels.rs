//! A label that both a rule and Talos's `machine.nodeLabels` set has one owner.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;

use crate::world::{Member, World, assert_mentions};

const OWNED: &str = "talos.dev/owned-labels";
const RACK: &str = "example.com/rack";

async fn labelling(key: &str) -> Result<(World<'static>, Member)> {
    let mut world = World::new().await?;
    world.product.configure(&format!("transformations: [labels: {{{key}: ours}}]"))?;
    let member = world.join().await?;
    Ok((world, member))
}

/// Does what Talos does for the rack label, with the kubelet's credentials. It sets a label that is
/// absent, adopts one that has its value, and overwrites only one that it lists as its own.
async fn apply_as_talos(member: &Member, value: &str) -> Result<()> {
    let node = member.kubelet.api.node(&member.name).await?;
    let mut owned: BTreeSet<String> = serde_json::from_str(node.annotation(OWNED).unwrap_or("[]"))?;
    if node.label(RACK).is_none_or(|held| held == value) || owned.contains(RACK) {
        owned.insert(RACK.into());
        let annotations = json!({OWNED: json!(owned).to_string()});
        let patch = json!({"metadata": {"labels": {RACK: value}, "annotations": annotations}});
        member.kubelet.api.patch(&member.path(), &patch).await?;
    }
    Ok(())
}

/// Asserts that the label is `expected`, and that neither side writes to the Node any more.
async fn assert_settled(world: &World<'_>, member: &Member, expected: &str) -> Result<()> {
    let before = world.node(member).await?;
    assert_eq!(before.label(RACK), Some(expected));
    apply_as_talos(member, "theirs").await?;
    world.expect(member, "unchanged").await?;
    assert_eq!(world.node(member).await?, before);
    Ok(())
}

#[tokio::test]
async fn a_label_that_talos_set_first_is_left_to_it_and_reported() -> Result<()> {
    let (mut world, member) = labelling(RACK).await?;
    apply_as_talos(&member, "theirs").await?;
    let result = world.expect(&member, "initialized").await?;
    assert_settled(&world, &member, "theirs").await?;
    assert_mentions(&result["reason"], &[RACK, "machine.nodeLabels"]);
    assert_mentions(&world.api.warnings(&member.name).await?[0], &["LabelDrift", RACK]);

    world.product.configure("transformations: []")?;
    world.expect(&member, "updated").await?;
    assert_settled(&world, &member, "theirs").await
}

#[tokio::test]
async fn a_label_that_we_set_first_stays_ours_even_after_talos_adopted_it() -> Result<()> {
    let (world, member) = labelling(RACK).await?;
    world.expect(&member, "initialized").await?;
    assert_settled(&world, &member, "ours").await?;

    apply_as_talos(&member, "ours").await?;
    apply_as_talos(&member, "theirs").await?;
    world.expect(&member, "updated").await?;
    assert_settled(&world, &member, "ours").await
}

#[tokio::test]
async fn a_forged_list_keeps_no_label_that_we_set() -> Result<()> {
    let (mut world, member) = labelling(RACK).await?;
    world.expect(&member, "initialized").await?;
    let list = json!([RACK]).to_string();
    for annotations in [json!({OWNED: list}), json!({OWNED: list, "talos-reconciler/owned": null})]
    {
        let forgery = json!({"metadata": {"labels": {RACK: "theirs"}, "annotations": annotations}});
        member.kubelet.api.patch(&member.path(), &forgery).await?;
        world.expect(&member, "updated").await?;
        assert_settled(&world, &member, "ours").await?;
    }

    apply_as_talos(&member, "ours").await?;
    world.product.configure("transformations: []")?;
    world.expect(&member, "updated").await?;
    assert_eq!(world.node(&member).await?.label(RACK), None);
    Ok(())
}
