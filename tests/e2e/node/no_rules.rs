//! A config without rules, no config, and a config that has been emptied are three things.

use anyhow::Result;

use crate::triggers::fence;
use crate::world::World;

const RULE: &str =
    "transformations: [{labels: {example.com/a: b}, annotations: {example.com/a: b}}]";
const KEY: &str = "example.com/a";

#[tokio::test]
async fn the_last_rules_keys_go_with_it_but_not_with_a_missing_or_empty_config() -> Result<()> {
    let mut world = World::new().await?;
    for no_rules in ["transformations: []", "global: {preferIPv6: false}"] {
        world.product.configure(RULE)?;
        let member = world.join().await?;
        world.expect(&member, "initialized").await?;

        for empty in ["", "# transformations: []\n"] {
            world.product.configure(empty)?;
            world.expect(&member, "unchanged").await?;
        }
        world.product.env.remove("TALOS_RECONCILER_CLOUD_CONFIG");
        world.expect(&member, "unchanged").await?;
        assert_eq!(world.node(&member).await?.label(KEY), Some("b"));

        world.product.configure(no_rules)?;
        world.expect(&member, "updated").await?;
        let node = world.node(&member).await?;
        assert_eq!([node.label(KEY), node.annotation(KEY)], [None; 2]);
    }
    Ok(())
}

#[tokio::test]
async fn a_relay_keeps_its_rules_while_its_config_is_truncated() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(&(fence(&world) + RULE))?;
    world.run_as(world.cluster.relay_account_for("*").await?)?;
    let relay = world.product.spawn(&["relay"])?;
    let label_of_a_new_node = async || {
        let node = world.api.released(&world.join().await?.name).await?;
        anyhow::Ok(node.label(KEY).map(str::to_owned))
    };
    assert_eq!(label_of_a_new_node().await?.as_deref(), Some("b"));

    let path = world.product.home.join("ccm-config.yaml");
    std::fs::write(&path, "")?;
    assert_eq!(label_of_a_new_node().await?.as_deref(), Some("b"));
    assert!(relay.stderr().contains("it has become empty"));

    std::fs::write(&path, fence(&world) + &RULE.replace(": b", ": c"))?;
    assert_eq!(label_of_a_new_node().await?.as_deref(), Some("c"));
    Ok(())
}
