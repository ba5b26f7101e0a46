//! Unusual facts: what is waited for, what is changed to fit, and what is never published.

use anyhow::Result;
use serde_json::json;
use talos_sim::Machine;

use crate::world::{World, assert_mentions, aws, result_for};

const TEMPORARY: u32 = 0x1;
const DEPRECATED: u32 = 0x20;
const ZONE: &str = "topology.kubernetes.io/zone";

fn on(platform: &str, id: &str) -> impl FnOnce(Machine) -> Machine {
    move |machine| {
        machine.platform(|it| (it.platform, it.provider_id) = (platform.into(), id.into()))
    }
}

fn giving_id(template: &str) -> String {
    format!("transformations: [platformMetadata: {{providerID: '{template}'}}]")
}

#[tokio::test]
async fn a_node_waits_until_its_platform_has_a_whole_id() -> Result<()> {
    let world = World::new().await?;
    for (platform, bad, good) in [
        ("hcloud", "hcloud://", "hcloud://7"),
        ("openstack", "openstack:///", "openstack:///a"),
        ("gcp", "gce:///zone/a", "gce://project/zone/a"),
        ("nocloud", "vm://1\u{1b}[0m", "vm://1"),
    ] {
        let member = world.join_as(on(platform, bad)).await?;
        let error = world.expect_failure(&member).await?;
        assert_eq!(error["retryable"], true, "{error}");
        assert_mentions(&error["cause"], &["providerID"]);

        world.talos.add(&member.ip, on(platform, good)(Machine::metal(&member.name, &[])));
        world.expect(&member, "initialized").await?;
        assert_eq!(world.node(&member).await?.provider_id(), Some(good));
    }
    Ok(())
}

#[tokio::test]
async fn a_rules_id_needs_at_least_one_of_its_facts() -> Result<()> {
    let mut world = World::new().await?;
    let member = world.join_as(|it| it.platform(|it| it.instance_id = "41".into())).await?;
    world.product.configure(&giving_id("vm:///vm-{{ .UUID }}"))?;
    let error = world.expect_failure(&member).await?;
    assert_eq!(error["retryable"], true, "{error}");
    assert_mentions(&error["cause"], &["rule 1", "vm:///vm-"]);

    world.product.configure(&giving_id("openstack://{{ .Region }}/{{ .InstanceID }}"))?;
    assert_mentions(&world.expect(&member, "initialized").await?["reason"], &["rule 1", "empty"]);
    assert_eq!(world.node(&member).await?.provider_id(), Some("openstack:///41"));
    Ok(())
}

#[tokio::test]
async fn a_zone_that_is_no_label_value_stops_a_node_only_if_a_rule_gives_it() -> Result<()> {
    let mut world = World::new().await?;
    let member = world.join_as(|it| it.platform(|it| it.zone = "Zone 1".into())).await?;
    world.product.configure("transformations: [platformMetadata: {zone: '{{ .Zone }}'}]")?;
    assert_eq!(world.expect_failure(&member).await?["retryable"], false);

    world.product.configure("")?;
    assert_mentions(&world.expect(&member, "initialized").await?["reason"], &["Zone 1", ZONE]);
    assert_eq!(world.node(&member).await?.label(ZONE), Some("Zone-1"));
    assert_eq!(world.expect(&member, "unchanged").await?["drift"], json!([]));
    Ok(())
}

#[tokio::test]
async fn only_lasting_addresses_of_the_machine_are_published_and_they_get_a_certificate()
-> Result<()> {
    let world = World::running(test_bed::Cluster::shared().await?, "*,node-csr-approval").await?;
    world.talos.set_ranges("10.244.0.0/16,2001:db8:42::/56", "198.51.100.0/24");
    let member = world
        .join_as(|machine| {
            machine
                .address_with_flags("eth0", "2001:db8:1::1/64", DEPRECATED)
                .address_with_flags("eth0", "2001:db8:2::1/64", TEMPORARY)
                .address_with_flags("eth0", "2001:db8:2::2/64", 0)
                .address("tun0", "2001:db8:42:3::/128")
                .address("tun0", "198.51.100.1/32")
                .platform(|it| it.hostname = "kubernetes.example.com".into())
        })
        .await?;
    assert_mentions(&world.expect(&member, "initialized").await?["reason"], &["InternalDNS"]);
    let names = [&*member.ip, "2001:db8:2::2", &member.name];
    let kinds = ["InternalIP", "ExternalIP", "Hostname"].iter().zip(names);
    let addresses = Vec::from_iter(kinds.map(|(kind, name)| format!("{kind}={name}")));
    assert_eq!(world.node(&member).await?.addresses(), addresses);

    let csr = member.kubelet.ask_for(&names).await?;
    let report = world.reconcile(&[&member.name]).await?.json()?;
    assert_eq!(result_for(&report, &csr)?["outcome"], "approved");
    Ok(())
}

#[tokio::test]
async fn a_pod_range_that_only_a_flag_names_is_not_published_either() -> Result<()> {
    let mut world = World::new().await?;
    world.product.set("TALOS_RECONCILER_CLUSTER_CIDR", "2001:db8:42::/56");
    let member = world.join_as(|it| it.address("tun0", "2001:db8:42:3::/128")).await?;
    let explanation = world.product.run(&["explain", &member.name]).await?.exited(0)?;
    assert_mentions(explanation.stdout, &["in the pod or service ranges"]);
    world.expect(&member, "initialized").await?;
    let addresses = [format!("InternalIP={}", member.ip), format!("Hostname={}", member.name)];
    assert_eq!(world.node(&member).await?.addresses(), addresses);
    Ok(())
}

#[tokio::test]
async fn the_spot_label_goes_when_the_machine_is_no_longer_spot() -> Result<()> {
    let (world, label) = (World::new().await?, "node.cloudprovider.kubernetes.io/lifecycle");
    let member = world.join_as(aws).await?;
    world.expect(&member, "initialized").await?;
    assert_eq!(world.node(&member).await?.label(label), Some("spot"));

    let steady = aws(Machine::metal(&member.name, &[])).platform(|it| it.spot = false);
    world.talos.add(&member.ip, steady);
    world.expect(&member, "updated").await?;
    assert_eq!(world.node(&member).await?.label(label), None);
    Ok(())
}

#[tokio::test]
async fn a_beta_zone_is_copied_to_the_stable_label() -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    let labels = json!({"failure-domain.beta.kubernetes.io/zone": "a"});
    world.patch(&member, json!({"metadata": {"labels": labels}})).await?;
    world.expect(&member, "initialized").await?;
    assert_eq!(world.node(&member).await?.label(ZONE), Some("a"));
    Ok(())
}

#[tokio::test]
async fn a_network_that_is_only_kept_from_the_node_ip_still_gives_the_external_ip() -> Result<()> {
    let world = World::new().await?;
    let kept_out = |it| Machine { not_for_node_ip: vec!["203.0.113.0/24".into()], ..aws(it) };
    let member = world.join_as(kept_out).await?;
    let explanation = world.product.run(&["explain", &member.name]).await?.exited(0)?;
    assert!(!explanation.stdout.contains("pod or service ranges"), "{explanation:?}");
    world.expect(&member, "initialized").await?;
    assert!(world.node(&member).await?.addresses().contains(&"ExternalIP=203.0.113.30".into()));
    Ok(())
}

#[tokio::test]
async fn an_address_that_ends_in_colons_makes_a_whole_id() -> Result<()> {
    let (world, name, ip) = (World::new().await?, test_bed::unique("node"), "2001:db8:1:2::");
    world.talos.add(ip, Machine::metal(&name, &[&format!("{ip}/64")]));
    world.cluster.kubelet(&name, ip)?.register().await?;
    world.reconcile(&[&name]).await?.exited(0)?;
    assert_eq!(world.api.node(&name).await?.provider_id(), Some("talos://metal/2001:db8:1:2::"));
    Ok(())
}
