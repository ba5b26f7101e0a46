//! The default chart's figures, as JSON for the benchmark.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{Options, Process, Scratch, eventually};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::assets::{Assets, PAUSE_IMAGE};
use crate::boot::restart_worker;
use crate::machine::Port;
use crate::site::{PODS, Site};

const WAKE: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/talos-reconciler-wake";
const EMPTY_IMAGE: &str = "registry.example.com/empty:1";
/// How often upstream updates addresses. A restart halfway through is the median case.
const UPSTREAM_PERIOD: Duration = Duration::from_mins(5);
/// The sweep's period, so that the window has exactly one.
const IDLE_WINDOW: Duration = Duration::from_mins(5);
/// Every write, but for the heartbeats of a cluster that has nothing installed.
const WRITES: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, namespaces: [kube-node-lease]}
- {level: None, users: [system:apiserver], resources: [{group: coordination.k8s.io}]}
- {level: None, userGroups: [system:nodes], resources: [{group: '', resources: [nodes/status]}]}
- {level: Metadata, verbs: [create, update, patch, delete, deletecollection]}
";

/// Registers `count` new workers for each figure.
pub async fn wake(site: &mut Site, count: usize) -> Result<Value> {
    site.publish().await?;
    site.install(&[]).await?.exited(0)?;
    site.api.released("cp-1").await?;
    let empty = site.assets().join("empty.tar").display().to_string();
    let home = Scratch::new()?;
    let mut push = Command::new("crane");
    push.args(["push", &empty, EMPTY_IMAGE]).envs(site.environment(&home)?);
    Process::spawn(&push)?.wait().await?.exited(0)?;
    // The kubelet looks an image up by its digest alone.
    let image = site.image().await?.replace(concat!(":", env!("CARGO_PKG_VERSION")), "");

    let [mut pulled, mut pulled_empty_pods, mut alone, mut empty_pods] = [const { Vec::new() }; 4];
    for _ in 0..count {
        site.worker_images.clear();
        pulled.push(site.wake_by(Port::KubePrism).await?.as_secs_f64());
        pulled_empty_pods.push(two_empty_pods(site, EMPTY_IMAGE).await?.as_secs_f64());
        site.worker_images.push(image.clone());
        alone.push(site.wake_by(Port::KubePrism).await?.as_secs_f64());
        empty_pods.push(two_empty_pods(site, PAUSE_IMAGE).await?.as_secs_f64());
    }
    site.wake_by(Port::KubePrism).await?;
    let mut restarts = Vec::new();
    for number in 0..count {
        site.scale_to_zero().await?;
        restarts
            .push(restart_worker(site, &format!("10.5.0.{}", 250 - number)).await?.as_secs_f64());
    }
    let peak_mib = wake_memory(site).await?;
    register_hung(site).await?;
    let mut behind_hung = Vec::new();
    for _ in 0..count.div_ceil(3) {
        behind_hung.push(site.wake_by(Port::KubePrism).await?.as_secs_f64());
    }
    Ok(json!({
        "pulled": pulled,
        "pulled_empty_pods": pulled_empty_pods,
        "alone": alone,
        "empty_pods": empty_pods,
        "restarts": restarts,
        "behind_hung": behind_hung,
        "peak_mib": peak_mib,
    }))
}

/// The seconds that a restarted kubelet waits beside upstream, with its defaults.
pub async fn upstream_restart(site: &mut Site, binary: &Path) -> Result<Value> {
    let home = Scratch::new()?;
    let mut command = Command::new(binary);
    command.env("HOME", home.path());
    command.env("TALOSCONFIG", home.write("talosconfig", site.talosconfig())?).args([
        format!("--kubeconfig={}", site.cluster.admin_kubeconfig()?),
        format!("--cloud-config={}", home.write("config.yaml", "global:")?),
    ]);
    command.args(["--cloud-provider=talos", "--controllers=cloud-node,node-csr-approval"]);
    command.args(["--leader-elect=false", "--secure-port=0", "--webhook-secure-port=0"]);
    let upstream = Process::spawn(&command)?;
    let half_a_period = sleep(UPSTREAM_PERIOD / 2);
    let worker = site.add_worker(Port::KubePrism).await?;
    site.api.released(&worker).await.with_context(|| upstream.stderr())?;
    half_a_period.await;
    Ok(restart_worker(site, "10.5.0.250").await?.as_secs_f64().into())
}

/// From a new worker's registration until a process has started there, and then another on the
/// control plane. Each tells us itself, since a pod's status comes up to a second later.
async fn two_empty_pods(site: &mut Site, first_image: &str) -> Result<Duration> {
    let select = |nodes: Value| json!({"spec": {"template": {"spec": {"nodeSelector": nodes}}}});
    site.scale_to_zero().await?;
    site.api.patch(WAKE, &select(json!({"example.com/no-node": ""}))).await?;
    let listener = TcpListener::bind("10.5.0.1:0").await?;
    let (worker, registered) = (site.add_worker(Port::KubePrism).await?, Instant::now());
    for (node, image) in [(&*worker, first_image), ("cp-1", PAUSE_IMAGE)] {
        let pod = json!({
            "metadata": {"generateName": "empty-", "labels": {"app": "empty"}},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": node},
                "tolerations": [{"operator": "Exists"}],
                "hostNetwork": true,
                "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "empty", "image": image, "args": [listener.local_addr()?]}],
            },
        });
        site.api.create(PODS, &pod).await?;
        timeout(Duration::from_secs(60), listener.accept()).await.context("no pod started")??;
    }
    let took = registered.elapsed();
    site.api.delete(&format!("{PODS}?labelSelector=app=empty")).await?;
    site.remove_worker().await?;
    site.api.patch(WAKE, &select(Value::Null)).await?;
    Ok(took)
}

/// The peak of a wake process that has scaled the Deployment several times.
async fn wake_memory(site: &mut Site) -> Result<f64> {
    site.add_worker_with(Port::KubePrism, Fault::Down).await?;
    let process = eventually("the wake process", async || {
        let is_wake = |line: Vec<u8>| line.starts_with(b"/talos-reconciler\0wake\0");
        let mut processes = std::fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
        let found = processes.find(|it| std::fs::read(it.join("cmdline")).is_ok_and(is_wake));
        Ok(found.and_then(|path| path.file_name()?.to_str()?.parse().ok()))
    })
    .await?;
    sleep(Duration::from_secs(10)).await;
    let peak = test_bed::memory(process, "VmHWM")?;
    site.remove_worker().await?;
    Ok(peak)
}

/// 100 tainted Nodes whose machines hang. They have no kubelet, so a label spares them a wake pod.
async fn register_hung(site: &Site) -> Result<()> {
    for number in 0..100 {
        let (name, ip) = (format!("hung-{number}"), format!("10.6.0.{}", number + 1));
        site.talos.add(&ip, talos_sim::Machine::metal(&name, &[&format!("{ip}/24")]));
        site.talos.set(&ip, Fault::Hung);
        let kubelet = site.cluster.kubelet(&name, &ip)?;
        let kubelet = kubelet.label("node.cloudprovider.kubernetes.io/platform", "metal");
        site.api.create("/api/v1/nodes", &kubelet.manifest).await?;
    }
    // The controller manager has its own work on each.
    sleep(Duration::from_secs(10)).await;
    Ok(())
}

/// Counts the pods and the writes of a settled cluster, those of Kubernetes's own controllers too.
pub async fn idle(assets: Assets) -> Result<Value> {
    let files = Scratch::new()?;
    let apiserver_flags = vec![
        format!("--audit-policy-file={}", files.write("policy.yaml", WRITES)?),
        format!("--audit-log-path={}", files.join("writes.log")),
    ];
    let mut site = Site::start(assets, Options { apiserver_flags, ..Options::default() }).await?;
    site.publish().await?;
    site.install(&[]).await?.exited(0)?;
    site.add_worker(Port::KubePrism).await?;
    site.api.released("worker-1").await?;
    site.no_pods("").await?;
    sleep(Duration::from_secs(5)).await;
    // A sweep starts on a full minute, and must not be cut in two.
    eventually("the middle of a minute", async || {
        Ok((jiff::Timestamp::now().as_second() % 60 == 40).then_some(()))
    })
    .await?;

    let writes = || anyhow::Ok(std::fs::read_to_string(files.join("writes.log"))?.lines().count());
    let (before, mut seconds_with_a_pod) = (writes()?, 0);
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    for _ in 0..IDLE_WINDOW.as_secs() {
        ticks.tick().await;
        seconds_with_a_pod += usize::from(!site.pods("").await?.is_empty());
    }
    let (seconds, writes) = (IDLE_WINDOW.as_secs(), writes()? - before);
    Ok(json!({"seconds": seconds, "writes": writes, "seconds_with_a_pod": seconds_with_a_pod}))
}
