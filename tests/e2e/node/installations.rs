//! What a command says and records when it follows an installation, or cannot choose one.

use anyhow::Result;
use test_bed::{Cluster, Options, Product};

use crate::world::{World, assert_mentions};

/// A command with an administrator's rights, after each of `installations` has swept once.
async fn beside(world: &World<'_>, installations: &[&str], controllers: &str) -> Result<Product> {
    let kubeconfig = std::fs::read_to_string(world.cluster.admin_kubeconfig()?)?;
    let product = Product::new(&kubeconfig, &world.talos.talosconfig())?;
    for name in installations {
        let sweep = ["reconcile", "--all", "--status-lease", name, "--controllers", controllers];
        product.run(&sweep).await?.exited(0)?;
    }
    Ok(product)
}

#[tokio::test]
async fn deletion_reasons_count_for_the_installations_lifecycle_controller() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let command = beside(&world, &["ours"], "*,cloud-node-lifecycle").await?;
    let args = ["reconcile", "--all", "--node-deletion-reasons=superseded"];
    let following = command.run(&args).await?.exited(0)?;
    assert!(!following.stderr.contains("does nothing"), "{following:?}");
    let alone = command.run(&[&args[..], &["--installation=none"]].concat()).await?;
    assert_mentions(alone.exited(0)?.stderr, &["does nothing"]);
    Ok(())
}

#[tokio::test]
async fn a_command_that_may_write_nothing_records_no_event() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let command = beside(&world, &["first", "second"], "*").await?;
    let member = world.join().await?;
    let output = command.run(&["reconcile", &member.name]).await?.exited(1)?;
    assert_mentions(output.stdout, &["first, second", "--installation"]);
    assert_eq!(world.api.warnings(&member.name).await?.len(), 0);
    Ok(())
}
