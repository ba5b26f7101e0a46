//! Routine events after the installation: a worker that is off, and a typo in a rule.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{Scratch, eventually};

use crate::machine::Port;
use crate::site::{JOBS, Site};

const CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/talos-reconciler";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/talos-reconciler";
const WAIT: [&str; 3] = ["--wait", "--wait-for-jobs", "--timeout=100s"];
const RULE: &str = "transformations:\n- labels: {example.com/platform: '{{ .Platform }}'}\n";
const TYPO: &str = "transformations:\n- labels: {example.com/platform: '{{ .platform }}'}\n";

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

    // Its TTL would take ten minutes.
    let job = format!("{JOBS}/talos-reconciler-config-check?propagationPolicy=Background");
    site.api.delete(&job).await.map(drop)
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
