//! An address that a hosting provider moves between machines, and that each of them holds.

use anyhow::Result;

use crate::world::World;

#[tokio::test]
async fn a_node_gets_its_own_public_address_and_not_the_failover_address() -> Result<()> {
    let world = World::new().await?;
    for (link, failover, own, length) in [
        ("eth1", "198.51.100.9/32", "203.0.113.71", 26),
        ("eth0", "198.51.100.9/32", "203.0.113.72", 26),
        ("eth1", "2001:db8:f::9/128", "2001:db8:1::73", 64),
    ] {
        let cidr = format!("{own}/{length}");
        let member =
            world.join_as(|machine| machine.address(link, failover).address("eth1", &cidr)).await?;
        world.expect(&member, "initialized").await?;
        let mut addresses = world.node(&member).await?.addresses();
        addresses.retain(|address| address.starts_with("ExternalIP"));
        assert_eq!(addresses, [format!("ExternalIP={own}")]);
    }
    Ok(())
}
