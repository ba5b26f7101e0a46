//! Routine events after the installation: sick Nodes, and mistakes in an upgrade.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{Scratch, eventually};

use crate::machine::Port;
use crate::site::{CHART, HELMS, JOBS, SWEEP, Site};

const CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/talos-reconciler";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/talos-reconciler";
const WAIT: [&str; 3] = ["--wait", "--wait-for-jobs", "--timeout=100s"];
const RULE: &str = "transformations:\n- labels: {example.com/platform: '{{ .Platform }}'}\n";
const TYPO: &str = "transformations:\n- labels: {example.com/platform: '{{ .platform }}'}\n";

/// One machine was renamed, a new one's Talos API is down, and three have no kubelet to start a
/// wake pod: a new Talos machine, a stuck one that is off, and an Ubuntu one that is off.
pub async fn no_sick_node_fails_an_upgrade_or_a_sweep(site: &mut Site) -> Result<()> {
    let machine = |name, ip| talos_sim::Machine::metal(name, &[&format!("{ip}/24")]);
    site.talos.add("10.5.0.101", machine("renamed", "10.5.0.101"));
    site.cluster.kubelet("renamed", "10.5.0.101")?.register().await?;
    site.sweep().await?;
    site.talos.add("10.5.0.101", machine("other", "10.5.0.101"));

    let stuck = site.add_worker_with(Port::KubePrism, Fault::Down).await?;
    site.talos.add("10.5.0.102", machine("slow", "10.5.0.102"));
    site.cluster.kubelet("slow", "10.5.0.102")?.register().await?;
    for (name, ip, os) in [("off", "10.5.0.103", "Talos"), ("ubuntu", "10.5.0.104", "Ubuntu")] {
        let mut kubelet = site.cluster.kubelet(name, ip)?;
        kubelet.manifest["status"]["nodeInfo"]["osImage"] = os.into();
        kubelet.manifest["status"]["conditions"] = json!([{"type": "Ready", "status": "Unknown"}]);
        kubelet.register().await?;
    }

    for helm in HELMS {
        // As in most upgrades, every pod is replaced.
        let change = format!("--set=podAnnotations.helm={helm}");
        site.install_with(helm, CHART, &[&WAIT[..], &[&change]].concat()).await?.exited(0)?;
    }
    site.sweep().await?;
    let lease = site.api.get(LEASE).await?;
    ensure!(lease["spec"]["holderIdentity"] == "talos-reconciler/failed", "{lease}");
    for (name, reason) in [("renamed", "WrongMachine"), (&stuck, "MachineUnreadable")] {
        ensure!(site.api.warnings(name).await?.iter().any(|event| event["reason"] == reason));
    }
    let pods = site.pods("wake").await?;
    ensure!(pods.len() == 1 && pods[0]["spec"]["nodeName"] == *stuck, "{pods:?}");

    for name in ["renamed", "slow", "off", "ubuntu"] {
        site.api.delete(&format!("/api/v1/nodes/{name}")).await?;
    }
    site.remove_worker().await
}

pub async fn an_image_that_does_not_exist_fails_the_upgrade(site: &mut Site) -> Result<()> {
    let installed = site.api.get(SWEEP).await?["spec"].take();
    for helm in HELMS {
        let flags = ["--set=image.tag=absent", "--wait", "--timeout=5s"];
        site.install_with(helm, CHART, &flags).await?.exited(1)?;
    }
    eventually("the check to miss its image", async || {
        let mut pods = site.pods("config-check").await?.into_iter();
        Ok(pods.find(|pod| pod["status"].to_string().contains("ImagePull")))
    })
    .await?;
    ensure!(site.api.get(SWEEP).await?["spec"] == installed);
    delete_config_checks(site).await
}

/// Their TTL would take ten minutes.
async fn delete_config_checks(site: &Site) -> Result<()> {
    let checks = "labelSelector=app.kubernetes.io/component=config-check";
    site.api.delete(&format!("{JOBS}?{checks}&propagationPolicy=Background")).await.map(drop)
}

/// The upgrade changes a rule, and its config check leaves nothing behind.
pub async fn a_worker_that_is_off_fails_no_upgrade_rollback_or_sweep(
    site: &mut Site,
) -> Result<()> {
    site.wake_by(Port::KubePrism).await?;
    let ip = site.worker.as_ref().map(|worker| worker.ip.clone()).unwrap_or_default();
    site.talos.set(&ip, Fault::Down);
    let files = Scratch::new()?;
    let values = format!("--values={}", files.write("values.yaml", RULE)?);
    site.install(&[&WAIT[..], &[&values]].concat()).await?.exited(0)?;
    ensure!(site.api.node("cp-1").await?.label("example.com/platform") == Some("metal"));
    ensure!(site.api.get(&format!("{CONFIG}-config-check")).await.is_err());
    site.no_pods("config-check").await?;
    site.run("helm", &[&["rollback", "talos-reconciler"], &WAIT[..]].concat()).await?.exited(0)?;
    site.sweep().await?;

    let status =
        site.api.get(LEASE).await?["metadata"]["annotations"]["talos-reconciler/status"].take();
    let status: Value = serde_json::from_str(status.as_str().unwrap_or_default())?;
    ensure!(status["counts"]["unreachable"] == 1 && status["counts"]["failed"] == 0, "{status}");
    site.talos.set(&ip, Fault::None);
    Ok(())
}

pub async fn a_typo_fails_the_upgrade_and_the_good_config_stays(site: &mut Site) -> Result<()> {
    let (files, good) = (Scratch::new()?, site.api.get(CONFIG).await?);
    let values = format!("--values={}", files.write("values.yaml", TYPO)?);
    let output = site.install(&[&values]).await?.exited(1)?;
    ensure!(format!("{output:?}").contains("did you mean Platform?"), "{output:?}");
    ensure!(site.api.get(CONFIG).await? == good);
    ensure!(site.api.get(&format!("{CONFIG}-config-check")).await.is_err());
    delete_config_checks(site).await?;
    site.install(&WAIT).await?.exited(0).map(drop)
}

pub async fn a_typo_that_gets_in_shows_on_the_node_and_the_pod(site: &mut Site) -> Result<()> {
    let good = site.api.get(CONFIG).await?["data"].take();
    site.scale_to_zero().await?;
    site.api.patch(CONFIG, &json!({"data": {"ccm-config.yaml": TYPO}})).await?;
    let name = site.add_worker(Port::KubePrism).await?;
    let has_the_cause = |text: &Value| text.to_string().contains("did you mean Platform?");
    eventually("an Event that has the cause", async || {
        let mut events = site.api.warnings(&name).await?.into_iter();
        Ok(events.find(|it| it["reason"] == "InvalidConfig" && has_the_cause(&it["message"])))
    })
    .await?;
    eventually("a termination message that has the cause", async || {
        let mut pods = site.pods("on-demand").await?.into_iter();
        Ok(pods.find(|pod| has_the_cause(&pod["status"]["containerStatuses"])))
    })
    .await?;

    site.api.patch(CONFIG, &json!({"data": good})).await?;
    site.sweep().await?;
    site.api.released(&name).await.map(drop)
}
