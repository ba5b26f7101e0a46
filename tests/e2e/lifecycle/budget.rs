//! One budget of deletions for the cluster, whichever triggers and however many processes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use reconciler_model::rbac;
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{ApiProxy, Backend, Cluster, Options, PROVIDED_IP, eventually};
use tokio::time::sleep;

use super::{LATER, MAX_DELETIONS, REASONS};
use crate::load::trigger::{Running, Trigger};
use crate::world::{PLATFORM, World, assert_mentions, outcomes};

const CONTROLLERS: &str = "cloud-node,cloud-node-lifecycle";
const NODES: &str = "/api/v1/nodes";
const LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/talos-reconciler-deletions";
const ANNOTATION: &str = "talos-reconciler/deletions";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

/// A world whose API server's clock can be put forward.
pub(super) struct Site<'a> {
    pub(super) world: World<'a>,
    seconds_ahead: Arc<AtomicU64>,
    /// Each Node that is due for deletion costs one.
    lease_reads: Arc<AtomicUsize>,
    proxy: ApiProxy,
}

impl<'a> Site<'a> {
    pub(super) async fn new(cluster: &'a Cluster, reason: &str) -> Result<Self> {
        let mut world = World::running(cluster, CONTROLLERS).await?;
        world.run_as(cluster.relay_account_for(CONTROLLERS).await?)?;
        world.product.set(REASONS, reason);
        let seconds_ahead = Arc::new(AtomicU64::new(LATER.as_secs()));
        let lease_reads = Arc::<AtomicUsize>::default();
        let ahead = seconds_ahead.clone();
        let reads = lease_reads.clone();
        let proxy = ApiProxy::start(cluster, move |request, backend: Backend| {
            let is_lease_read = request.method() == "GET" && request.uri().path() == LEASE;
            reads.fetch_add(is_lease_read.into(), Relaxed);
            let ahead = Duration::from_secs(ahead.load(Relaxed));
            async move { forward_later(request, backend, ahead).await }
        })
        .await?;
        world.connect_through(&proxy)?;
        Ok(Self { world, seconds_ahead, lease_reads, proxy })
    }

    /// Has the API server's clock show `time` now, which must not be in the past.
    pub(super) fn set_clock(&self, time: Timestamp) {
        let ahead = time.duration_since(Timestamp::now()).unsigned_abs();
        self.seconds_ahead.store(ahead.as_secs(), Relaxed);
    }

    pub(super) fn advance(&self, time: Duration) {
        self.seconds_ahead.fetch_add(time.as_secs(), Relaxed);
    }

    /// Registers the Nodes of GCP spot machines that are cut off.
    async fn add_preempted(&self, count: usize) -> Result<()> {
        for _ in 0..count {
            let member = self.world.boot(|machine| machine)?;
            self.world.talos.set(&member.ip, Fault::Down);
            self.world.api.create(NODES, &preempted(member.kubelet.manifest)).await?;
        }
        Ok(())
    }

    /// Registers uninitialised Nodes whose machines then return under other names.
    async fn add_superseded(&self, count: usize) -> Result<()> {
        let mut successors = Vec::new();
        for number in 0..count {
            let uuid = format!("4c4c4544-0042-3510-8052-{number:012}");
            let member =
                self.world.boot(|machine| machine.system(|system| system.uuid = uuid.clone()))?;
            let mut new = member.kubelet.manifest;
            new["status"]["nodeInfo"]["systemUUID"] = uuid.into();
            let mut old = new.clone();
            old["metadata"] =
                json!({"name": format!("old-{number}"), "annotations": {PROVIDED_IP: member.ip}});
            let taints = old["spec"]["taints"].as_array_mut().expect("a kubelet sets one");
            taints.push(json!({"key": UNREACHABLE, "effect": "NoSchedule"}));
            self.world.api.create(NODES, &old).await?;
            new["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
            successors.push(new);
        }
        // The time of creation has whole seconds.
        sleep(Duration::from_millis(1100)).await;
        for new in successors {
            self.world.api.create(NODES, &new).await?;
        }
        Ok(())
    }

    pub(super) async fn unreachable(&self) -> Result<Vec<Value>> {
        let mut nodes = self.world.api.list(NODES).await?;
        nodes.retain(|node| node["spec"]["taints"].to_string().contains(UNREACHABLE));
        for node in &mut nodes {
            node["apiVersion"] = "v1".into();
            node["kind"] = "Node".into();
        }
        Ok(nodes)
    }

    /// Tells each of `triggers` of every unreachable Node, and says how many they delete.
    async fn deleted_by(&self, triggers: &[Trigger], max: usize) -> Result<usize> {
        let nodes = self.unreachable().await?;
        self.lease_reads.store(0, Relaxed);
        let mut all = Vec::new();
        for trigger in triggers {
            all.push(trigger.start(&self.world).await?);
        }
        for running in &mut all {
            running.announce(&nodes).await?;
        }
        eventually("every process to get to every Node", async || {
            // The proxy shares this thread, and a list of the Nodes is costly.
            sleep(Duration::from_millis(250)).await;
            let are_judged = self.lease_reads.load(Relaxed) >= triggers.len() * (nodes.len() - max);
            let deleted = nodes.len() - self.unreachable().await?.len();
            Ok((deleted > max || deleted == max && are_judged).then_some(deleted))
        })
        .await
        .with_context(|| {
            let logs = String::from_iter(all.iter().map(Running::log));
            format!("{triggers:?} read the Lease {:?} times, and said:\n{logs}", self.lease_reads)
        })
    }

    pub(super) async fn sweep(&self, flags: &[&str]) -> Result<Value> {
        self.world.reconcile(&[&["--all"], flags].concat()).await?.json()
    }
}

/// Forwards `request`, and makes the API server's clock seem to be `ahead`.
pub async fn forward_later(
    request: http::Request<hyper::body::Bytes>,
    backend: Backend,
    ahead: Duration,
) -> Result<http::Response<reqwest::Body>> {
    let mut response = backend.forward(request).await?;
    let date = (Timestamp::now() + ahead).strftime("%a, %d %b %Y %T GMT").to_string();
    response.headers_mut().insert("date", date.parse()?);
    Ok(response)
}

/// Turns a kubelet's `manifest` into the Node of a GCP spot machine that is no longer heard from.
pub fn preempted(mut manifest: Value) -> Value {
    let labels = &mut manifest["metadata"]["labels"];
    labels[PLATFORM] = "gcp".into();
    labels["node.cloudprovider.kubernetes.io/lifecycle"] = "spot".into();
    let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
    let taint = json!({"key": UNREACHABLE, "effect": "NoExecute"});
    manifest["spec"] = json!({"providerID": format!("gce://a/b/{name}"), "taints": [taint]});
    manifest
}

fn count(report: &Value, outcome: &str) -> usize {
    outcomes(report).into_iter().filter(|found| *found == outcome).count()
}

#[tokio::test]
async fn five_of_20_spot_nodes_are_deleted_by_two_processes_or_by_all_triggers() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let site = Site::new(&cluster, "preempted").await?;
    let pairs = Trigger::ALL.map(|trigger| (vec![trigger; 2], 20));
    let mut over_budget = Vec::new();
    for (triggers, nodes) in [(Trigger::ALL.to_vec(), 8)].into_iter().chain(pairs) {
        site.add_preempted(nodes - site.unreachable().await?.len()).await?;
        let deleted = site.deleted_by(&triggers, 5).await?;
        println!("{triggers:?}: {deleted} deleted");
        over_budget.extend((deleted > 5).then_some((triggers, deleted)));
        site.advance(Duration::from_mins(6));
    }
    assert_eq!(over_budget, []);
    Ok(())
}

#[tokio::test]
async fn one_of_12_uninitialised_superseded_nodes_is_deleted_under_a_cap_of_one() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut site = Site::new(&cluster, "superseded").await?;
    site.world.product.set(MAX_DELETIONS, "1");
    site.add_superseded(12).await?;
    for trigger in Trigger::ALL {
        assert_eq!(site.deleted_by(&[trigger], 1).await?, 1, "{trigger:?}");
        site.advance(Duration::from_mins(6));
    }
    Ok(())
}

#[tokio::test]
async fn nothing_is_deleted_without_being_counted_and_room_returns() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut site = Site::new(&cluster, "preempted").await?;
    site.world.product.set(MAX_DELETIONS, "2");
    site.add_preempted(5).await?;

    let dry_run = site.sweep(&["--dry-run"]).await?;
    assert_eq!([count(&dry_run, "deleted"), count(&dry_run, "skipped")], [2, 3]);
    assert_eq!(site.world.writes()?, [""; 0]);

    let report = site.sweep(&[]).await?;
    assert_eq!([count(&report, "deleted"), count(&report, "skipped")], [2, 3]);
    assert_mentions(&report, &["five minutes", "--max-node-deletions"]);
    assert_eq!(count(&site.sweep(&["--dry-run"]).await?, "skipped"), 3);
    site.advance(Duration::from_mins(4));
    assert_eq!(count(&site.sweep(&[]).await?, "skipped"), 3);
    site.advance(Duration::from_secs(72));
    assert_eq!(count(&site.sweep(&[]).await?, "deleted"), 2);
    site.advance(Duration::from_mins(6));

    let later_format = json!({"version": 2, "nodes": {}}).to_string();
    let patch = json!({"metadata": {"annotations": {ANNOTATION: later_format}}});
    let lease = site.world.api.patch(LEASE, &patch).await?;
    let report = site.sweep(&[]).await?;
    assert_eq!(outcomes(&report), ["failed"]);
    assert_mentions(&report, &["kube-system/talos-reconciler-deletions", "version 1", "upgrade"]);
    assert_eq!(site.world.api.get(LEASE).await?, lease);
    site.world.api.delete(LEASE).await?;

    let mut rules = rbac::to_reconcile(&CONTROLLERS.parse()?);
    rules.retain(|resource, _| resource.name != Some("talos-reconciler-deletions"));
    site.world.run_as(cluster.account(&rules).await?)?;
    site.world.connect_through(&site.proxy)?;
    let report = site.sweep(&[]).await?;
    assert_eq!(outcomes(&report), ["failed"]);
    assert_mentions(&report, &["cannot be counted", "forbidden"]);

    let [left] = &site.unreachable().await?[..] else { panic!("one Node should be left") };
    let warnings = site.world.api.warnings(left["metadata"]["name"].as_str().unwrap()).await?;
    assert_mentions(json!(warnings), &["cannot be counted"]);
    Ok(())
}
