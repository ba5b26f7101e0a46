//! No two running machines get one providerID.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;
use talos_sim::{Fault, Machine};
use test_bed::{ApiProxy, PROVIDED_IP, unique};
use tokio::sync::Barrier;

use crate::world::{Member, World, assert_mentions, aws, outcomes};

const CLAIM: &str = "talos-reconciler/provider-id-claim.v1";
const AMI_UUID: &str = "03000200-0400-0500-0006-000700080009";
const BY_UUID: &str = "transformations: [platformMetadata: {providerID: 'sidero://{{ .UUID }}'}]";

fn next_number() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

/// An address that no other Node in the shared cluster has.
pub fn new_address() -> String {
    Ipv4Addr::from_bits(Ipv4Addr::new(172, 20, 0, 0).to_bits() + next_number()).to_string()
}

pub fn new_uuid() -> String {
    format!("42000000-cccc-4ddd-8eee-{:012}", next_number())
}

pub fn metal(name: &str, ip: &str, uuid: &str) -> Machine {
    Machine::metal(name, &[&format!("{ip}/16")]).system(|system| system.uuid = uuid.into())
}

/// Boots a machine at `ip`, in place of any that was there. Its kubelet reports `uuid` too.
pub fn boot_at(world: &World<'_>, ip: &str, uuid: &str) -> Result<Member> {
    let mut member = world.boot(|machine| machine)?;
    world.talos.remove(&member.ip);
    world.talos.add(ip, metal(&member.name, ip, uuid));
    member.ip = ip.into();
    member.kubelet.manifest["metadata"]["annotations"][PROVIDED_IP] = ip.into();
    member.kubelet.manifest["status"]["nodeInfo"]["systemUUID"] = uuid.into();
    Ok(member)
}

pub async fn join_at(world: &World<'_>, ip: &str, uuid: &str) -> Result<Member> {
    let member = boot_at(world, ip, uuid)?;
    member.kubelet.register().await?;
    Ok(member)
}

/// Releases the Node of `member`, and gives its providerID.
async fn release(world: &World<'_>, member: &Member) -> Result<String> {
    world.expect(member, "initialized").await?;
    let node = world.node(member).await?;
    assert_eq!(node.annotation(CLAIM), None);
    Ok(node.provider_id().unwrap_or_default().into())
}

/// Two machines with one UUID, under a rule that makes the providerID from it.
async fn clones() -> Result<(World<'static>, [Member; 2])> {
    let mut world = World::new().await?;
    world.product.configure(BY_UUID)?;
    let uuid = new_uuid();
    let first = join_at(&world, &new_address(), &uuid).await?;
    let second = join_at(&world, &new_address(), &uuid).await?;
    Ok((world, [first, second]))
}

/// How many of `members` have a providerID. The others must still be tainted.
async fn count_with_id(world: &World<'_>, members: &[Member]) -> Result<usize> {
    let mut count = 0;
    for member in members {
        let node = world.node(member).await?;
        assert_eq!(node.is_released(), node.provider_id().is_some());
        count += usize::from(node.is_released());
    }
    Ok(count)
}

#[tokio::test]
async fn an_address_that_dhcp_gives_to_another_machine_makes_another_id() -> Result<()> {
    let world = World::new().await?;
    for fault in [Fault::None, Fault::Down] {
        let old_uuid = new_uuid();
        let old = join_at(&world, &new_address(), &old_uuid).await?;
        let plain = format!("talos://metal/{}", old.ip);
        assert_eq!(release(&world, &old).await?, plain);
        let moved = new_address();
        world.talos.add(&moved, metal(&old.name, &moved, &old_uuid));
        world.talos.set(&moved, fault);
        world.patch(&old, json!({"metadata": {"annotations": {PROVIDED_IP: moved}}})).await?;

        let uuid = new_uuid();
        let new = join_at(&world, &old.ip, &uuid).await?;
        let own = format!("{plain}/{}", new.name);
        assert_eq!(release(&world, &new).await?, own);
        let renamed = join_at(&world, &old.ip, &uuid).await?;
        assert_eq!(release(&world, &renamed).await?, own);
    }
    Ok(())
}

#[tokio::test]
async fn a_renamed_machine_keeps_its_id_and_its_successor_gets_another() -> Result<()> {
    let world = World::new().await?;
    let ip = new_address();
    let uuid = new_uuid();
    let id = release(&world, &join_at(&world, &ip, &uuid).await?).await?;
    assert_eq!(release(&world, &join_at(&world, &ip, &uuid).await?).await?, id);
    assert_ne!(release(&world, &join_at(&world, &ip, &new_uuid()).await?).await?, id);
    Ok(())
}

#[tokio::test]
async fn machines_that_join_together_with_one_private_address_get_different_ids() -> Result<()> {
    let world = World::new().await?;
    let shared = new_address();
    let mut members = Vec::new();
    for _ in 0..2 {
        let mut member = boot_at(&world, &new_address(), &new_uuid())?;
        let ips = format!("{shared},{}", member.ip);
        member.kubelet.manifest["metadata"]["annotations"][PROVIDED_IP] = ips.into();
        member.kubelet.register().await?;
        members.push(member);
    }
    world.reconcile(&["-l", &world.selector()]).await?.exited(0)?;
    for member in &members {
        let expected = format!("talos://metal/{shared}/{}", member.name);
        assert_eq!(world.node(member).await?.provider_id(), Some(&*expected));
    }
    Ok(())
}

#[tokio::test]
async fn a_rules_id_waits_with_an_event_while_another_live_machine_has_it() -> Result<()> {
    let (world, [first, second]) = clones().await?;
    let preview = world.reconcile(&["-l", &world.selector(), "--dry-run"]).await?.json()?;
    let mut planned = outcomes(&preview);
    planned.sort();
    assert_eq!(planned, ["failed", "initialized"]);
    assert_eq!(world.writes()?, [""; 0]);

    let id = release(&world, &first).await?;
    assert_eq!(world.expect_failure(&second).await?["retryable"], true);
    let events = world.api.warnings(&second.name).await?;
    assert_mentions(&events[0], &["PlanFailed", &id, &first.name]);

    world.talos.remove(&first.ip);
    assert_eq!(release(&world, &second).await?, id);
    Ok(())
}

#[tokio::test]
async fn of_two_new_nodes_in_one_process_that_want_one_id_one_gets_it() -> Result<()> {
    let (world, members) = clones().await?;
    world.reconcile(&["-l", &world.selector()]).await?;
    assert!(count_with_id(&world, &members).await? <= 1);
    for member in &members {
        world.reconcile(&[&member.name]).await?;
    }
    assert_eq!(count_with_id(&world, &members).await?, 1);
    Ok(())
}

#[tokio::test]
async fn two_processes_that_both_found_an_id_free_do_not_both_write_it() -> Result<()> {
    let (world, members) = clones().await?;
    let first_writes = Arc::new((AtomicU32::new(0), Barrier::new(2)));
    let proxy = ApiProxy::start(world.cluster, move |request, backend| {
        let first_writes = first_writes.clone();
        async move {
            let (count, both) = &*first_writes;
            if request.method() == Method::PATCH && count.fetch_add(1, Relaxed) < 2 {
                both.wait().await;
            }
            backend.forward(request).await
        }
    })
    .await?;
    world.connect_through(&proxy)?;
    let reconcile = async |member: &Member| world.reconcile(&[&member.name]).await;
    tokio::try_join!(reconcile(&members[0]), reconcile(&members[1]))?;
    assert!(count_with_id(&world, &members).await? <= 1);
    for member in &members {
        reconcile(member).await?;
    }
    assert_eq!(count_with_id(&world, &members).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_claim_outlasts_a_pass_that_ends_between_the_two_writes() -> Result<()> {
    let (world, [first, second]) = clones().await?;
    let is_cut = Arc::new(AtomicBool::new(true));
    let proxy = ApiProxy::start(world.cluster, {
        let is_cut = is_cut.clone();
        let path = first.path();
        move |request, backend| {
            let is_last_write = request.method() == Method::PATCH && request.uri().path() == path;
            let is_lost = is_last_write && is_cut.load(Relaxed);
            async move {
                ensure!(!is_lost, "the last write is lost");
                backend.forward(request).await
            }
        }
    })
    .await?;
    world.connect_through(&proxy)?;
    world.expect(&first, "failed").await?;
    let half_written = world.node(&first).await?;
    assert!(!half_written.is_released());

    is_cut.store(false, Relaxed);
    world.expect_failure(&second).await?;
    assert_eq!(half_written.annotation(CLAIM), Some(&*release(&world, &first).await?));
    Ok(())
}

#[tokio::test]
async fn a_burst_shares_one_list_of_nodes_and_a_clouds_id_costs_none() -> Result<()> {
    for (is_cloud, expected) in [(true, 0), (false, 1)] {
        let world = World::new().await?;
        let mut names = Vec::new();
        for _ in 0..10 {
            let member = join_at(&world, &new_address(), "").await?;
            if is_cloud {
                let id = format!("aws:///eu-west-1a/{}", unique("i"));
                let machine = aws(metal(&member.name, &member.ip, ""));
                world.talos.add(&member.ip, machine.platform(|platform| platform.provider_id = id));
            }
            names.push(member.name);
        }
        let server = world.product.serve(&[]).await?;
        let report = server.post("/reconcile", &json!({"nodes": names})).await?.json()?;
        assert_eq!(outcomes(&report), ["initialized"; 10]);
        let mut requests = world.requests()?;
        requests.retain(|request| request.resource == "nodes" && request.verb == "list");
        // The shared cluster may have more Nodes than fit on one page.
        requests.retain(|request| !request.uri.contains("continue="));
        assert_eq!(requests.len(), expected, "{requests:?}");
    }
    Ok(())
}

#[tokio::test]
async fn amis_default_uuid_makes_no_id() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(BY_UUID)?;
    let member = join_at(&world, &new_address(), AMI_UUID).await?;
    assert_mentions(world.expect_failure(&member).await?, &[AMI_UUID, "incomplete"]);
    Ok(())
}

#[tokio::test]
async fn amis_default_uuid_proves_no_identity() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure("reconciler: {identity: name-or-uuid}")?;
    let member = join_at(&world, &new_address(), AMI_UUID).await?;
    world.talos.add(&member.ip, metal("other", &member.ip, AMI_UUID));
    assert_mentions(world.expect_failure(&member).await?, &["nodename", "other"]);
    Ok(())
}
