//! `node-ipam-controller`. It reads every Node, so each test has a cluster to itself.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use ipnet::IpNet;
use reconciler_model::Claim;
use serde_json::{Value, json};
use talos_sim::ArgEncoding;
use test_bed::{Api, ApiProxy, Backend, CLAIM_NAMESPACE, Cluster, Node, Options, eventually};

use crate::world::{World, assert_mentions, outcomes};

pub async fn allocator<'a>(cluster: &'a Cluster, controllers: &str) -> Result<World<'a>> {
    let mut world = World::running(cluster, controllers).await?;
    world.product.set("TALOS_RECONCILER_ALLOCATE_NODE_CIDRS", "true");
    Ok(world)
}

fn leases() -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{CLAIM_NAMESPACE}/leases")
}

fn claim_for(range: IpNet, node_uid: &Value) -> Value {
    let labels = json!({"talos-reconciler/claim": "1", "talos-reconciler/node-uid": node_uid});
    json!({"metadata": {"name": Claim::name(range), "labels": labels}})
}

/// Each claim's range, with the name of the Node that owns it.
async fn claims(api: &Api) -> Result<BTreeSet<(IpNet, String)>> {
    let claim = |lease: &Value| {
        let owner = lease["metadata"]["ownerReferences"][0]["name"].as_str()?;
        Some((Claim::range(lease["metadata"]["name"].as_str()?)?, owner.to_owned()))
    };
    api.list(&leases()).await?.iter().map(|it| claim(it).context("not a claim")).collect()
}

/// Asserts that every Node has `families` ranges, that none overlap, and that the claims are those.
pub async fn assert_settled(api: &Api, families: usize) -> Result<()> {
    let mut held = BTreeSet::new();
    for node in api.list("/api/v1/nodes").await?.into_iter().map(Node) {
        assert_eq!(node.pod_cidrs().len(), families, "{}", node.name());
        for range in node.pod_cidrs() {
            held.insert((range.parse::<IpNet>()?, node.name().to_owned()));
        }
    }
    for (a, b) in held.iter().zip(held.iter().skip(1)) {
        assert!(!a.0.contains(&b.0.network()), "{a:?} overlaps {b:?}");
    }
    assert_eq!(claims(api).await?, held);
    Ok(())
}

#[tokio::test]
async fn both_families_come_with_the_release_and_avoid_what_is_taken() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = allocator(&cluster, "cloud-node,node-ipam-controller").await?;
    world.talos.set_ranges("10.244.0.0/16,fd00:10::/64", "10.244.0.0/23,fd00:20::/108");
    let older = world.join().await?;
    world
        .patch(
            &older,
            json!({"spec": {"podCIDRs": ["10.244.2.128/25"], "podCIDR": "10.244.2.128/25"}}),
        )
        .await?;
    let recorder = world.api.record_nodes().await?;
    let (member, other) = (world.join().await?, world.join().await?);

    let rehearsal = world.reconcile(&[&member.name, &other.name, "--dry-run"]).await?.exited(0)?;
    assert_mentions(rehearsal.stdout, &["10.244.3.0/24, fd00:10::/80", "10.244.4.0/24"]);
    assert_eq!(world.writes()?, [""; 0]);

    world.expect(&member, "initialized").await?;
    assert_eq!(world.writes()?, ["leases", "leases", "nodes/status", "nodes"]);
    for version in recorder.versions(&member.name).await? {
        let expected: &[_] =
            if version.is_released() { &["10.244.3.0/24", "fd00:10::/80"] } else { &[] };
        assert_eq!(version.pod_cidrs(), expected);
    }

    // The cloud allocator takes the machine's own subnet, and the cluster's if there is none.
    let public = world.join_as(|machine| machine.address("eth0", "2001:db8:0:7::1/64")).await?;
    world
        .reconcile(&[&public.name, &other.name, "--cidr-allocator-type=CloudAllocator"])
        .await?
        .exited(0)?;
    assert_eq!(world.node(&public).await?.pod_cidrs()[1], "2001:db8:0:7:1::/80");
    assert_eq!(world.node(&other).await?.pod_cidrs()[1], "fd00:10:0:0:1::/80");
    Ok(())
}

#[tokio::test]
async fn the_cloud_allocator_needs_the_clusters_ipv6_range_only_as_a_placeholder() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = allocator(&cluster, "cloud-node,node-ipam-controller").await?;
    world.product.set("TALOS_RECONCILER_CIDR_ALLOCATOR_TYPE", "CloudAllocator");
    world.talos.set_ranges("10.244.0.0/16,fd00:10::/96", "10.96.0.0/12");
    let renumbered = |machine: talos_sim::Machine| {
        let deprecated = 0xa0;
        machine.address_with_flags("eth0", "2001:db8:0:9::1/64", deprecated)
    };
    let public = world.join_as(|it| renumbered(it).address("eth0", "2001:db8:0:7::1/64")).await?;
    world.expect(&public, "initialized").await?;
    assert_eq!(world.node(&public).await?.pod_cidrs(), ["10.244.0.0/24", "2001:db8:0:7:1::/80"]);

    let error = world.expect_failure(&world.join_as(renumbered).await?).await?;
    assert_mentions(&error["cause"], &["no public IPv6 subnet", "fd00:10::/96"]);
    Ok(())
}

#[tokio::test]
async fn sizes_come_from_talos_without_a_flag_and_one_that_is_too_small_is_warned_of() -> Result<()>
{
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = allocator(&cluster, "cloud-node,node-ipam-controller").await?;
    world.talos.set_ranges("10.244.0.0/16,fd00:10::/56", "10.96.0.0/12");
    world.talos.set_mask_sizes(25, 64);
    let member = world.join().await?;
    assert_eq!(world.expect(&member, "initialized").await?["reason"], json!(null));
    assert_eq!(world.node(&member).await?.pod_cidrs(), ["10.244.0.0/25", "fd00:10::/64"]);

    world.product.set("TALOS_RECONCILER_NODE_CIDR_MASK_SIZE_IPV4", "24");
    let mut dense = world.boot(|it| it)?;
    dense.kubelet.manifest["status"]["capacity"]["pods"] = "1k".into();
    dense.kubelet.register().await?;
    let reason = world.expect(&dense, "initialized").await?["reason"].take();
    assert_mentions(reason, &["10.244.1.0/24", "253 pods", "1000"]);
    assert_eq!(world.node(&dense).await?.pod_cidrs(), ["10.244.1.0/24", "fd00:10:0:1::/64"]);
    Ok(())
}

/// The ranges that a new Node gets in an empty pool.
async fn first_ranges(world: &World<'_>) -> Result<Vec<String>> {
    let member = world.join().await?;
    world.reconcile(&[&member.name]).await?.exited(0)?;
    let ranges = world.node(&member).await?.pod_cidrs().into_iter().map(String::from).collect();
    world.api.delete(&member.path()).await?;
    Ok(ranges)
}

#[tokio::test]
async fn the_extra_args_of_kube_controller_manager_count_in_every_version() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = allocator(&cluster, "node-ipam-controller").await?;
    for encoding in [ArgEncoding::Talos1_12, ArgEncoding::Talos1_13Beta, ArgEncoding::Talos1_13] {
        world.talos.set_extra_args(encoding, &[("node-cidr-mask-size", "22")]);
        assert_eq!(first_ranges(&world).await?, ["10.244.0.0/22"], "{encoding:?}");
    }

    world.talos.set_mask_sizes(24, 64);
    let dual_stack = [
        ("cluster-cidr", "10.8.0.0/16,fd00:8::/56"),
        ("service-cluster-ip-range", "10.8.0.0/23"),
        ("node_cidr_mask_size_ipv4", "23"),
    ];
    world.talos.set_extra_args(ArgEncoding::Talos1_13, &dual_stack);
    assert_eq!(first_ranges(&world).await?, ["10.8.2.0/23", "fd00:8::/64"]);

    // Flags for the ranges are no reason to guess the size.
    world.product.set("TALOS_RECONCILER_CLUSTER_CIDR", "10.9.0.0/16");
    world.product.set("TALOS_RECONCILER_SERVICE_CLUSTER_IP_RANGE", "10.96.0.0/12");
    assert_eq!(first_ranges(&world).await?, ["10.9.0.0/23"]);

    world.talos.set_extra_args(ArgEncoding::Talos1_13, &[("node-cidr-mask-size", "/22")]);
    let error = world.expect_failure(&world.join().await?).await?;
    assert_mentions(&error["cause"], &["node-cidr-mask-size", "extraArgs", "/22"]);
    Ok(())
}

#[tokio::test]
async fn a_full_pool_fails_clearly_until_a_deleted_nodes_range_comes_free() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = allocator(&cluster, "node-ipam-controller").await?;
    world.product.set("TALOS_RECONCILER_CLUSTER_CIDR", "10.244.0.0/24");
    world.product.set("TALOS_RECONCILER_SERVICE_CLUSTER_IP_RANGE", "10.96.0.0/12");
    world.product.set("TALOS_RECONCILER_NODE_CIDR_MASK_SIZE", "25");
    let (first, mut foreign, third) =
        (world.join().await?, world.boot(|it| it)?, world.join().await?);
    foreign.kubelet.manifest["status"]["nodeInfo"]["osImage"] = "Debian GNU/Linux 12".into();
    foreign.kubelet.register().await?;
    world.expect(&first, "updated").await?;
    world.expect(&foreign, "updated").await?;
    assert!(!world.node(&first).await?.is_released());

    let error = world.expect_failure(&third).await?;
    assert_mentions(&error["cause"], &["10.244.0.0/24", "full"]);
    assert_eq!(world.api.warnings(&third.name).await?[0]["reason"], "CIDRNotAvailable");

    world.api.delete(&first.path()).await?;
    world.expect(&third, "updated").await?;
    assert_eq!(world.node(&third).await?.pod_cidrs(), ["10.244.0.0/25"]);
    assert_eq!(world.talos.connections(), 0);

    // The garbage collector frees a range without us.
    let _collector = cluster.start_controller_manager(&["garbagecollector"]).await?;
    world.api.delete(&third.path()).await?;
    eventually("the claim to go", async || Ok((claims(&world.api).await?.len() == 1).then_some(())))
        .await
}

#[tokio::test]
async fn a_claim_that_a_crash_left_is_adopted() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = allocator(&cluster, "*,nodeipam").await?;
    let member = world.join().await?;
    let uid = world.node(&member).await?.0["metadata"]["uid"].as_str().unwrap().to_owned();
    let stored = include_str!("../../data/claim-v1.json")
        .replace("f57b6d05-aec9-4888-bde5-45a6f9eff102", &uid);
    world
        .api
        .create(&leases(), &serde_json::from_str(&stored.replace("worker-1", &member.name))?)
        .await?;

    let missing =
        world.reconcile(&[&member.name, "--claim-namespace=elsewhere"]).await?.exited(1)?;
    assert_mentions(missing.stdout, &["elsewhere"]);
    world.expect(&member, "initialized").await?;
    assert_eq!(world.node(&member).await?.pod_cidrs(), ["10.244.1.0/24"]);
    assert_settled(&world.api, 1).await
}

#[tokio::test]
async fn a_claim_is_adopted_even_if_it_has_filled_the_quota() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = allocator(&cluster, "node-ipam-controller").await?;
    let member = world.join().await?;
    let uid = world.node(&member).await?.0["metadata"]["uid"].take();
    world.api.create(&leases(), &claim_for("10.244.7.0/24".parse()?, &uid)).await?;
    let quotas = format!("/api/v1/namespaces/{CLAIM_NAMESPACE}/resourcequotas");
    let one = json!({"count/leases.coordination.k8s.io": "1"});
    let quota = json!({"metadata": {"name": "claims"}, "spec": {"hard": one}});
    world.api.create(&quotas, &quota).await?;
    let _controller = cluster.start_controller_manager(&["resourcequota"]).await?;
    eventually("the quota to be in force", async || {
        let probe = json!({"metadata": {"name": "probe"}});
        let refusal = world.api.create(&format!("{}?dryRun=All", leases()), &probe).await.err();
        Ok(refusal.filter(|refusal| format!("{refusal:#}").contains("exceeded quota")))
    })
    .await?;

    world.expect(&member, "updated").await?;
    assert_eq!(world.node(&member).await?.pod_cidrs(), ["10.244.7.0/24"]);
    let error = world.expect_failure(&world.join().await?).await?;
    assert_mentions(&error["cause"], &["exceeded quota"]);
    Ok(())
}

#[tokio::test]
async fn a_stale_wider_claim_does_not_cost_a_node_the_range_that_it_has_claimed() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = allocator(&cluster, "node-ipam-controller").await?;
    let member = world.join().await?;
    let uid = world.node(&member).await?.0["metadata"]["uid"].take();
    world.api.create(&leases(), &claim_for("10.244.6.0/23".parse()?, &json!("gone"))).await?;
    world.api.create(&leases(), &claim_for("10.244.7.0/24".parse()?, &uid)).await?;

    world.expect(&member, "updated").await?;
    assert_eq!(world.node(&member).await?.pod_cidrs(), ["10.244.7.0/24"]);
    assert_eq!(world.api.list(&leases()).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_wider_claim_that_came_just_before_ours_wins_also_without_a_watch() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = allocator(&cluster, "node-ipam-controller").await?;
    let rival = world.join().await?;
    let uid = world.node(&rival).await?.0["metadata"]["uid"].take();
    for (may_watch, pool, wider) in
        [(true, "10.1.0.0/16", "10.1.0.0/17"), (false, "10.2.0.0/16", "10.2.0.0/17")]
    {
        let wider: IpNet = wider.parse()?;
        let claim = claim_for(wider, &uid);
        let api = world.api.clone();
        let proxy = ApiProxy::start(&cluster, move |request, backend: Backend| {
            let api = api.clone();
            let claim = claim.clone();
            async move {
                let is_for_claims = request.uri().path() == leases();
                let is_watch = request.uri().query().is_some_and(|it| it.contains("watch=true"));
                if is_for_claims && is_watch && !may_watch {
                    let refusal = http::Response::builder().status(StatusCode::FORBIDDEN);
                    return Ok(refusal.body("".into())?);
                }
                if is_for_claims && request.method() == Method::POST {
                    // From the second attempt on, it exists already.
                    _ = api.create(&leases(), &claim).await;
                }
                backend.forward(request).await
            }
        })
        .await?;
        world.connect_through(&proxy)?;
        world.talos.set_ranges(pool, "10.96.0.0/12");

        let member = world.join().await?;
        world.expect(&member, "updated").await?;
        let range: IpNet = world.node(&member).await?.pod_cidrs()[0].parse()?;
        assert!(pool.parse::<IpNet>()?.contains(&range) && !wider.contains(&range), "{range}");
    }
    Ok(())
}

#[tokio::test]
async fn eight_processes_of_which_some_are_killed_give_200_nodes_distinct_ranges() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = allocator(&cluster, "cloud-node,node-ipam-controller").await?;
    world.talos.set_ranges("10.244.0.0/16,fd00:10::/64", "10.96.0.0/12");
    stream::iter(0..200).map(|_| world.join()).buffer_unordered(16).try_collect::<Vec<_>>().await?;

    let sweep = ["reconcile", "--all", "--concurrency=16"];
    let mut copies = (0..8).map(|_| world.product.spawn(&sweep)).collect::<Result<Vec<_>>>()?;
    for (killed, mut copy) in copies.drain(..4).enumerate() {
        while claims(&world.api).await?.len() < 40 * (killed + 1) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        copy.kill();
    }
    for mut copy in copies {
        copy.wait().await?;
    }
    let report = world.reconcile(&["--all"]).await?.exited(0)?.json()?;
    assert_eq!(outcomes(&report).len(), 200);
    assert_settled(&world.api, 2).await
}

#[tokio::test]
async fn contradictory_flags_stop_the_command_and_half_of_them_do_nothing() -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    let flags =
        [&*member.name, "--controllers=*,node-ipam-controller", "--cluster-cidr=10.0.0.0/25"];
    let refused =
        world.reconcile(&[&flags[..], &["--allocate-node-cidrs"]].concat()).await?.exited(2)?;
    assert_mentions(refused.stderr, &["10.0.0.0/25", "/24"]);
    world.assert_nothing_was_called();

    assert_mentions(world.reconcile(&flags).await?.exited(0)?.stderr, &["--allocate-node-cidrs"]);
    assert_eq!(world.node(&member).await?.pod_cidrs(), [""; 0]);
    Ok(())
}
