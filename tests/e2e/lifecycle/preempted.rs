//! The reason `preempted`, and the guards that all reasons share.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use jiff::Timestamp;
use reconciler_model::rbac::{self, RoleScope};
use serde_json::json;
use talos_sim::{Fault, Machine};
use test_bed::{ApiProxy, Backend, Cluster, Options};

use super::{LEASES, MAX_DELETIONS};
use crate::cli::doctor::doctor;
use crate::credentials::omni::behind_omni;
use crate::world::{Member, World, assert_mentions, aws, outcomes};

const LIFECYCLE: &str = "cloud-node-lifecycle";

fn gcp(spot: bool) -> impl FnOnce(Machine) -> Machine {
    move |machine| {
        machine.platform(|it| {
            (it.platform, it.provider_id, it.spot) = ("gcp".into(), "gce://a/b/c".into(), spot)
        })
    }
}

/// An initialised Node whose kubelet is no longer heard from, and whose machine is down.
async fn lost(world: &World<'_>, machine: impl FnOnce(Machine) -> Machine) -> Result<Member> {
    let member = world.join_as(machine).await?;
    world.expect(&member, "initialized").await?;
    let taint = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"});
    world.patch(&member, json!({"spec": {"taints": [taint]}})).await?;
    world.talos.set(&member.ip, Fault::Down);
    Ok(member)
}

/// One test, because a Node's age cannot be set and each would wait the same 30 s.
#[tokio::test]
async fn only_a_gcp_spot_node_whose_machine_is_known_to_be_gone_is_deleted() -> Result<()> {
    // The budget is the cluster's.
    let cluster = &Cluster::start(Options::default()).await?;
    let mut world = World::on(cluster).await?;
    let lifecycle = cluster.account_for(LIFECYCLE).await?;
    let (steady, other_cloud) = (lost(&world, gcp(false)).await?, lost(&world, aws).await?);
    let spots = try_join_all((0..6).map(|_| lost(&world, gcp(true)))).await?;
    let [alive, reborn, replaced, rest @ ..] = &spots[..] else { unreachable!() };
    world.product.set("KUBECONFIG", world.product.home.write("lifecycle", &lifecycle.kubeconfig)?);
    world.product.set("TALOS_RECONCILER_CONTROLLERS", "cloud-node-lifecycle");
    world.expect(&lost_just_now(&world).await?, "unchanged").await?;
    let mut omni = World::running(cluster, "cloud-node,cloud-node-lifecycle").await?;
    behind_omni(&mut omni).await?;
    let cut_off = lost(&omni, gcp(true)).await?;
    omni.product.set("TALOS_RECONCILER_CONTROLLERS", LIFECYCLE);
    tokio::time::sleep(Duration::from_secs(31)).await;

    let output = omni.reconcile(&[&cut_off.name]).await?.exited(0)?;
    assert_eq!(outcomes(&output.json()?), ["unchanged"]);
    assert_mentions(output.stderr, &["no Node is deleted through Omni"]);

    for member in [&steady, &other_cloud] {
        world.expect(member, "unchanged").await?;
    }
    world.talos.set(&alive.ip, Fault::None);
    world.expect(alive, "unchanged").await?;

    world.talos.stop().await;
    assert_mentions(&world.expect_failure(reborn).await?["cause"], &["endpoint"]);
    world.talos.restart().await;

    // It registers again while the product waits for its machine: the new Node is not the one to go.
    let again = async {
        world.api.delete(&reborn.path()).await?;
        world.talos.add(&reborn.ip, Machine::metal("somebody-else", &[]));
        reborn.kubelet.register().await.map(drop)
    };
    world.interrupt(reborn, world.expect(reborn, "unchanged"), again).await?;

    world.talos.add(&replaced.ip, Machine::metal("somebody-else", &[]));
    world.expect(replaced, "deleted").await?;
    let events = format!(
        "/api/v1/events?fieldSelector=reason=DeletingNode,involvedObject.name={}",
        replaced.name
    );
    assert_eq!(world.api.list(&events).await?.len(), 1);

    // The two deletions above are counted, also the one that found another Node in its place.
    let names = Vec::from_iter(rest.iter().map(|member| member.name.as_str()));
    for flag in ["--dry-run", "--dry-run=false"] {
        let report = world
            .reconcile(&[&names[..], &[flag, "--max-node-deletions=4"]].concat())
            .await?
            .json()?;
        let mut outcomes = outcomes(&report);
        outcomes.sort_unstable();
        assert_eq!(outcomes, ["deleted", "deleted", "skipped"]);
    }
    let left = world.api.list(&format!("/api/v1/nodes?labelSelector={}", world.selector())).await?;
    assert_eq!(
        left.len(),
        ["steady", "other cloud", "alive", "reborn", "young", "above the cap"].len()
    );
    Ok(())
}

#[tokio::test]
async fn a_kubelets_lease_keeps_its_node_whatever_talos_and_the_clocks_say() -> Result<()> {
    let mut world = World::running(Cluster::shared().await?, LIFECYCLE).await?;
    world.product.set(MAX_DELETIONS, "1000");
    let spots = try_join_all((0..4).map(|_| lost_just_now(&world))).await?;
    let [renewing, slow_clock, expired, no_lease] = &spots[..] else { unreachable!() };
    tokio::time::sleep(Duration::from_secs(32)).await;
    let (now, long_ago) = (Timestamp::now(), Timestamp::now() - Duration::from_mins(2));
    for (member, writer, time) in
        [(renewing, "test", now), (slow_clock, "kubelet", long_ago), (expired, "test", long_ago)]
    {
        let spec = json!({"renewTime": format!("{time:.6}")});
        let lease = json!({"metadata": {"name": member.name}, "spec": spec});
        world.api.create(&format!("{LEASES}?fieldManager={writer}"), &lease).await?;
    }
    world.talos.set(&renewing.ip, Fault::Hung);
    for member in [renewing, slow_clock] {
        world.expect(member, "unchanged").await?;
    }

    // To the product, an API server that is two minutes behind is its own clock running ahead.
    let behind = ApiProxy::start(world.cluster, async |request, backend: Backend| {
        let mut response = backend.forward(request).await?;
        let time = Timestamp::now() - Duration::from_mins(2);
        response
            .headers_mut()
            .insert("date", time.strftime("%a, %d %b %Y %T GMT").to_string().parse()?);
        Ok(response)
    })
    .await?;
    world.connect_through(&behind)?;
    world.expect(expired, "unchanged").await?;
    world.run_as(world.cluster.account_for(LIFECYCLE).await?)?;
    world.expect(expired, "deleted").await?;

    let mut rules = rbac::to_reconcile(&LIFECYCLE.parse()?);
    rules.retain(|resource, _| resource.scope != RoleScope::NodeLeases);
    world.run_as(world.cluster.account(&rules).await?)?;
    assert_mentions(&world.expect_failure(no_lease).await?["cause"], &["leases", "403"]);
    world.product.configure(&format!("reconciler: {{nodeSelector: '{}'}}", world.selector()))?;
    doctor(&world.product, "").await?.has("rights", "failed", &["get leases", "kube-node-lease"]);

    world.run_as(world.cluster.account_for(LIFECYCLE).await?)?;
    world.expect(no_lease, "deleted").await.map(drop)
}

/// A Node that lacks nothing but the age to be deleted.
async fn lost_just_now(world: &World<'_>) -> Result<Member> {
    let member = world.join_as(gcp(true)).await?;
    let labels = json!({crate::world::PLATFORM: "gcp", "node.cloudprovider.kubernetes.io/lifecycle": "spot"});
    let taint = json!({"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"});
    let spec = json!({"providerID": "gce://a/b/c", "taints": [taint]});
    world.patch(&member, json!({"metadata": {"labels": labels}, "spec": spec})).await?;
    world.talos.set(&member.ip, Fault::Down);
    Ok(member)
}
