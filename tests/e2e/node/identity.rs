//! Whether the machine at a Node's address is believed to be that Node's.

use anyhow::Result;
use talos_sim::Fault;

use crate::world::{Member, World, assert_mentions};

const UUID: &str = "42000000-aaaa-4bbb-8ccc-000000000003";

async fn world_with(identity: &str) -> Result<World<'static>> {
    let mut world = World::new().await?;
    world.product.configure(&format!("reconciler: {{identity: {identity}}}"))?;
    Ok(world)
}

/// A Node whose machine has another nodename, as under a hostname override.
async fn renamed(world: &World<'_>, machine_uuid: &str, node_uuid: &str) -> Result<Member> {
    let mut member =
        world.boot(|machine| machine.named("other").system(|it| it.uuid = machine_uuid.into()))?;
    member.kubelet.manifest["status"]["nodeInfo"]["systemUUID"] = node_uuid.into();
    member.kubelet.register().await?;
    Ok(member)
}

#[tokio::test]
async fn by_default_a_machine_with_another_name_is_refused_whatever_its_uuid() -> Result<()> {
    let world = World::new().await?;
    let error = world.expect_failure(&renamed(&world, UUID, UUID).await?).await?;
    assert_mentions(&error["cause"], &["other"]);
    assert_mentions(&error["remedy"], &["name-or-uuid"]);
    Ok(())
}

#[tokio::test]
async fn name_or_uuid_accepts_the_same_uuid_but_no_other_and_no_placeholder() -> Result<()> {
    let world = world_with("name-or-uuid").await?;
    world.expect(&renamed(&world, UUID, &UUID.to_uppercase()).await?, "initialized").await?;
    let zero = "00000000-0000-0000-0000-000000000000";
    for (machine, node) in [(UUID, &*UUID.replace('3', "4")), (zero, zero), ("", "")] {
        world.expect_failure(&renamed(&world, machine, node).await?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn name_or_uuid_needs_no_smbios_when_the_name_is_right() -> Result<()> {
    let world = world_with("name-or-uuid").await?;
    let member = world.join().await?;
    world.talos.set(&member.ip, Fault::Missing("SystemInformations.hardware.talos.dev"));
    world.expect(&member, "initialized").await.map(drop)
}

#[tokio::test]
async fn none_believes_whichever_machine_answers() -> Result<()> {
    let world = world_with("none").await?;
    world.expect(&renamed(&world, "", "").await?, "initialized").await.map(drop)
}

#[tokio::test]
async fn firmware_strings_that_are_not_utf8_keep_no_node_waiting() -> Result<()> {
    let mut world = World::new().await?;
    world
        .product
        .configure("transformations: [labels: {model: '{{ labelValue .ProductName }}'}]")?;
    let mut member = world.boot(|machine| {
        machine.system(|system| {
            system.uuid = UUID.into();
            system.product_name = b"Caf\xe9 9".into();
            system.serial_number = vec![0xff; 8];
        })
    })?;
    member.kubelet.manifest["status"]["nodeInfo"]["systemUUID"] = UUID.into();
    member.kubelet.register().await?;
    world.expect(&member, "initialized").await?;
    assert_eq!(world.node(&member).await?.label("model"), Some("Caf-9"));
    Ok(())
}
