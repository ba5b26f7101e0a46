//! 200 Nodes join a cluster of 1,000 large ones at once, and each needs a pod CIDR and a certificate.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use test_bed::{CLAIM_NAMESPACE, CSRS, Kubelet, Node, eventually};
use tokio::time::{sleep, timeout};

use crate::results::{Samples, Table};
use crate::rig::{DELAYS, NODES, Rig, address_of};
use crate::triggers::{AuditedRig, Running, Trigger};
use crate::{Args, peer};

const CONTROLLERS: &str = "cloud-node,node-csr-approval,node-ipam-controller";
const COUNT: usize = 200;
/// The Nodes of a burst have this label.
const JOINING: &str = "example.com/joining";

pub async fn measure(args: &Args, table: &mut Table) -> Result<()> {
    let mut audited = AuditedRig::start(CONTROLLERS).await?;
    audited.rig.product.set("TALOS_RECONCILER_ALLOCATE_NODE_CIDRS", "true");
    audited.rig.use_large_nodes();
    let rig = &audited.rig;
    rig.talos.set_ranges("100.64.0.0/12", "172.20.0.0/16");
    let running = audited.run(Trigger::Cli).await?;
    rig.join_many(1000).await?;
    rig.product.run(&["reconcile", "--all"]).await?.exited(0)?;
    audited.stop(running).await?;
    rig.talos.set_delay(DELAYS[1]);

    let triggers = [Trigger::Cli, Trigger::Audit, Trigger::Admission, Trigger::Relay];
    let mut times = triggers.map(|_| Samples::new("s"));
    let [mut registering, mut tuned] = [(); 2].map(|()| Samples::new("s"));
    for _ in 0..args.long_rounds() {
        for (trigger, samples) in triggers.into_iter().zip(&mut times) {
            let running = audited.run(trigger).await?;
            let (registered, done) = burst(rig, Some(&running)).await?;
            samples.time(done);
            if trigger == Trigger::Cli {
                registering.time(registered);
            }
            audited.stop(running).await?;
            remove_burst(&audited).await?;
        }
        if let Some(binary) = &args.peer {
            tuned.time(upstream(binary, &audited).await?);
            remove_burst(&audited).await?;
        }
    }
    for (trigger, samples) in triggers.into_iter().zip(&times).skip(1) {
        let measure = format!("200 join 1,000 large Nodes, {}", trigger.name());
        table.add(&measure, samples, ("the CLI", &times[0]), 1.5);
        if args.peer.is_some() {
            table.add(&measure, samples, ("upstream, tuned", &tuned), 1.);
        }
    }
    table.note(format!(
        "The 200 kubelets' own requests took {registering}, with nothing else running."
    ));
    Ok(())
}

/// The times from the first registration until the last, and until all work is done.
async fn burst(rig: &Rig, product: Option<&Running>) -> Result<(Duration, Duration)> {
    let (mut nodes, mut kubelets) = (Vec::from_iter((0..COUNT).map(|_| rig.boot())), Vec::new());
    for node in &mut nodes {
        node.0["metadata"]["labels"][JOINING] = "".into();
        let mut kubelet = rig.cluster.kubelet(node.name(), address_of(node))?;
        kubelet.manifest = node.0.clone();
        let request = kubelet.serving_request(&[node.name(), address_of(node)])?;
        kubelets.push((kubelet, request));
    }
    let join = async |(kubelet, request): &(Kubelet, Value)| {
        kubelet.register().await?;
        kubelet.api.create(CSRS, request).await.map(drop)
    };
    let (mut watch, started) = (rig.api.watch_nodes(JOINING).await?.1, Instant::now());
    let register = async {
        stream::iter(&kubelets).map(join).buffer_unordered(COUNT).try_collect::<()>().await?;
        let registered = started.elapsed();
        match product {
            Some(product) => Ok((registered, product.announce(rig, &nodes).await?)),
            None => Ok((registered, None)),
        }
    };
    let initialized = async {
        let mut done = BTreeSet::new();
        while done.len() < COUNT {
            let node = timeout(Duration::from_secs(60), watch.next()).await??;
            if node.is_released() && !node.pod_cidrs().is_empty() {
                done.insert(node.name().to_owned());
            }
        }
        anyhow::Ok(())
    };
    let ((registered, _process), ()) = tokio::try_join!(register, initialized)?;
    let is_approved = |csr: &Value| csr["status"]["conditions"][0]["type"] == "Approved";
    let are_approved = async || Ok(rig.api.list(CSRS).await?.iter().all(is_approved).then_some(()));
    eventually("every request to be approved", are_approved).await?;
    let done = started.elapsed();

    let joined = rig.api.list(&format!("{NODES}?labelSelector={JOINING}")).await?;
    let ranges = BTreeSet::from_iter(joined.into_iter().map(|it| Node(it).pod_cidrs().concat()));
    ensure!(ranges.len() == COUNT, "a pod CIDR was given twice");
    Ok((registered, done))
}

/// Upstream reads every machine when it starts, and the burst comes after that.
async fn upstream(binary: &Path, audited: &AuditedRig) -> Result<Duration> {
    let (rig, _sink) = (&audited.rig, audited.discard_audit_events().await?);
    let controllers = format!("--controllers={CONTROLLERS}");
    let flags = [peer::TUNED, &[&controllers, "--allocate-node-cidrs"]].concat();
    let (before, process) = (rig.talos.calls(), peer::start(binary, rig, "global:", &flags)?);
    eventually("upstream to be idle", async || {
        let calls = rig.talos.calls();
        sleep(Duration::from_secs(2)).await;
        Ok((calls > before && calls == rig.talos.calls()).then_some(()))
    })
    .await?;
    let times = burst(rig, None).await.inspect_err(|_| eprintln!("{}", process.stderr()))?;
    Ok(times.1)
}

/// No garbage collector runs, so the claims of the deleted Nodes are deleted here.
async fn remove_burst(audited: &AuditedRig) -> Result<()> {
    let api = &audited.rig.api;
    let deleted = api.delete(&format!("{NODES}?labelSelector={JOINING}")).await?;
    let uids = Vec::from_iter(deleted["items"].as_array().into_iter().flatten());
    let uids = Vec::from_iter(uids.iter().map(|node| &node["metadata"]["uid"]));
    api.delete(CSRS).await?;
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{CLAIM_NAMESPACE}/leases");
    for lease in api.list(&leases).await? {
        if uids.contains(&&lease["metadata"]["ownerReferences"][0]["uid"]) {
            let name = lease["metadata"]["name"].as_str().unwrap_or_default();
            api.delete(&format!("{leases}/{name}")).await?;
        }
    }
    Ok(())
}
