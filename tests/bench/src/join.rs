//! A whole cluster waits for pod CIDRs and certificates: the default chart's two processes against
//! one sweep.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reconciler_model::rbac;
use reqwest::Method;
use test_bed::{CSRS, Node, Options, Process, memory};
use tokio::time::sleep;

use crate::Args;
use crate::results::{Samples, Table};
use crate::rig::{NODES, Rig, address_of};

const CONTROLLERS: &str = "cloud-node,node-csr-approval,node-ipam-controller";
const STATUS_LEASE: &str = "talos-reconciler";
const SWEEP: &[&str] = &["reconcile", "--all", "--timeout=1h"];
const ON_DEMAND: &[&str] =
    &["relay", "--scale-to-zero=talos-reconciler-on-demand", "--idle-timeout=30s"];
/// What the chart gives to both.
const COMMON: &[&str] = &[
    "--allocate-node-cidrs",
    "--allow-unreachable",
    "--status-lease",
    STATUS_LEASE,
    "--log-format=json",
    "--log-level=info",
];
/// A run in which nothing is finished for this long has stalled.
const STALL: Duration = Duration::from_secs(120);

pub async fn measure(args: &Args, table: &mut Table) -> Result<()> {
    let count = args.join_nodes as usize;
    let mut sweep = Samples::new("s");
    let mut chart = Samples::new("s");
    let mut peak = Samples::new("MiB");
    for _ in 0..args.rounds.div_ceil(5) {
        sweep.time(run(count, ("one sweep", &[SWEEP]), table).await?.0);
        let (time, held) = run(count, ("two processes", &[ON_DEMAND; 2]), table).await?;
        chart.time(time);
        peak.push(held);
    }
    let measure = format!("{count} Nodes join, the default chart's two processes");
    table.add(measure, &chart, ("one sweep", &sweep), 1.25);
    table.add("Peak memory of either process", &peak, ("the limit", &Samples::of(96., "MiB")), 1.);
    Ok(())
}

/// Starts `commands` on a new cluster in which `count` Nodes wait. Gives the time until all work is
/// done, and the highest peak of memory.
async fn run(
    count: usize,
    (name, commands): (&str, &[&[&str]]),
    table: &mut Table,
) -> Result<(Duration, f64)> {
    let rig = Rig::running(CONTROLLERS, Options::default()).await?;
    let rules =
        [rbac::to_watch_and_reconcile(&CONTROLLERS.parse()?), rbac::to_report(STATUS_LEASE)];
    let account = rig.cluster.account(&rbac::merged(rules)).await?;
    rig.product.home.write("kubeconfig", &account.kubeconfig)?;
    rig.talos.set_ranges("100.64.0.0/10", "172.20.0.0/16");
    stream::iter(0..count).map(Ok).try_for_each_concurrent(16, |_| join(&rig)).await?;

    let started = Instant::now();
    let spawn = |command: &&[&str]| rig.product.spawn(&[command, COMMON].concat());
    let processes = commands.iter().map(spawn).collect::<Result<Vec<_>>>()?;
    finished(&processes, 2 * count).await?;
    let time = started.elapsed();
    // A sweep may have ended, and its memory is not asked for.
    let peaks = processes.iter().filter_map(|process| memory(process.id(), "VmHWM").ok());
    let peak = peaks.fold(0., f64::max);
    drop(processes);

    check(&rig, count).await?;
    let mut requests = BTreeMap::<_, usize>::new();
    for request in rig.cluster.requests(&account)? {
        *requests.entry(format!("{} {}", request.verb, request.resource)).or_default() += 1;
    }
    let total: usize = requests.values().sum();
    let kinds = Vec::from_iter(requests.iter().map(|(kind, count)| format!("{count} {kind}")));
    table.note(format!(
        "For {count} Nodes, {name} made {} Talos calls and {total} API requests: {}.",
        rig.talos.calls(),
        kinds.join(", ")
    ));
    Ok((time, peak))
}

/// Impersonation saves a TLS handshake for each kubelet.
async fn join(rig: &Rig) -> Result<()> {
    let node = rig.join().await?;
    let kubelet = rig.cluster.kubelet(node.name(), address_of(&node))?;
    let post = rig
        .api
        .request(Method::POST, CSRS)
        .header("impersonate-user", format!("system:node:{}", node.name()))
        .header("impersonate-group", "system:nodes")
        .json(&kubelet.serving_request(&[node.name(), address_of(&node)])?);
    post.send().await?.error_for_status()?.bytes().await?;
    Ok(())
}

/// Waits until `objects` are released or approved. It reads the logs, because a watch would be more
/// work for the API server.
async fn finished(processes: &[Process], objects: usize) -> Result<()> {
    let mut most = 0;
    let mut last_progress = Instant::now();
    while most < objects {
        sleep(Duration::from_millis(250)).await;
        let logs = String::from_iter(processes.iter().map(Process::stderr));
        let count = |outcome| logs.matches(&format!(r#""outcome":"{outcome}""#)).count();
        let done = count("initialized") + count("approved");
        if done > most {
            most = done;
            last_progress = Instant::now();
        }
        ensure!(last_progress.elapsed() < STALL, "it stalled at {most} of {objects} objects");
    }
    Ok(())
}

async fn check(rig: &Rig, count: usize) -> Result<()> {
    rig.check_all_released().await?;
    let nodes = rig.api.list(NODES).await?.into_iter().map(Node);
    let ranges = BTreeSet::from_iter(nodes.map(|node| node.pod_cidrs().concat()));
    ensure!(ranges.len() == count && !ranges.contains(""), "a Node has no pod CIDR of its own");
    for request in rig.api.list(CSRS).await? {
        ensure!(request["status"]["conditions"][0]["type"] == "Approved", "pending: {request}");
    }
    Ok(())
}
