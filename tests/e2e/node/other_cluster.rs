//! Another cluster's talosconfig, where no installation can say which cluster is ours. Its machines
//! have our names and addresses.

use anyhow::Result;
use reconciler_model::rbac;
use serde_json::{Value, json};
use test_bed::{Cluster, eventually};

use super::unique_ids::{join_at, metal, new_address, new_uuid};
use crate::cli::doctor::doctor;
use crate::triggers::fence;
use crate::world::{Member, World, assert_mentions};

const CONTROLLERS: &str = "cloud-node,node-csr-approval";

/// A new Node with a pending request, and both as they are stored.
struct Waiting {
    world: World<'static>,
    member: Member,
    csr: String,
    before: [Value; 2],
}

impl Waiting {
    async fn new() -> Result<Self> {
        let mut world = World::running(Cluster::shared().await?, CONTROLLERS).await?;
        world.product.configure(&fence(&world))?;
        let member = join_at(&world, &new_address(), &new_uuid()).await?;
        world.talos.add(&member.ip, metal(&member.name, &member.ip, &new_uuid()));
        let csr = member.kubelet.ask_for(&[&member.name, &member.ip]).await?;
        let before = [world.node(&member).await?.0, world.api.csr(&csr).await?];
        Ok(Self { world, member, csr, before })
    }

    /// Waits for an Event on each object, and fails as soon as either is written to.
    async fn assert_refused(&self) -> Result<()> {
        let Self { world, member, csr, before } = self;
        for name in [&member.name, csr] {
            let event = eventually("an Event", async || {
                let event = world.api.warnings(name).await?.pop();
                assert_eq!(&[world.node(member).await?.0, world.api.csr(csr).await?], before);
                Ok(event)
            });
            assert_mentions(event.await?, &["WrongMachine", "another UUID", "talosconfig"]);
        }
        Ok(())
    }
}

#[tokio::test]
async fn the_command_writes_nothing() -> Result<()> {
    let waiting = Waiting::new().await?;
    let output = waiting.world.reconcile(&["--all"]).await?;
    waiting.assert_refused().await?;
    output.exited(1).map(drop)
}

#[tokio::test]
async fn the_server_writes_nothing() -> Result<()> {
    let waiting = Waiting::new().await?;
    let server = waiting.world.product.serve(&[]).await?;
    server.post("/reconcile", &json!({"nodes": [waiting.member.name]})).await?;
    waiting.assert_refused().await
}

#[tokio::test]
async fn the_relay_writes_nothing() -> Result<()> {
    let mut waiting = Waiting::new().await?;
    let account = waiting.world.cluster.relay_account_for(CONTROLLERS).await?;
    waiting.world.run_as(account)?;
    let _relay = waiting.world.product.spawn(&["relay"])?;
    waiting.assert_refused().await
}

#[tokio::test]
async fn lambda_writes_nothing() -> Result<()> {
    let waiting = Waiting::new().await?;
    let lambda = waiting.world.product.lambda().await?;
    lambda.send(&json!({"nodes": [waiting.member.name]}))?;
    waiting.assert_refused().await
}

#[tokio::test]
async fn doctor_sees_it_for_the_approver_alone_even_with_only_its_rights() -> Result<()> {
    let Waiting { mut world, member, .. } = Waiting::new().await?;
    let args = "--controllers=node-csr-approval";
    doctor(&world.product, args).await?.has("talos-cluster", "failed", &[&member.name]);

    let rights = rbac::to_reconcile(&"node-csr-approval".parse().unwrap());
    world.run_as(world.cluster.account(&rights).await?)?;
    let checks = doctor(&world.product, args).await?;
    checks.has("rights", "ok", &[]);
    checks.has("talos-cluster", "failed", &[&member.name]);
    assert!(checks.all("nodes", "failed").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_machine_whose_uuid_was_replaced_needs_identity_none() -> Result<()> {
    let Waiting { mut world, member, csr, .. } = Waiting::new().await?;
    assert_mentions(world.expect_failure(&member).await?, &["META", "identity: none"]);
    world.product.configure("reconciler: {identity: none}")?;
    world.expect(&member, "initialized").await?;
    world.api.approved(&csr).await
}
