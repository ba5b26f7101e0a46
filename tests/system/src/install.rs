//! `helm install`, with default values, on a cluster that has only just been bootstrapped.

use anyhow::{Result, ensure};
use serde_json::json;
use test_bed::{CSRS, UNINITIALIZED, eventually};

use crate::site::{SWEEP, Site};

pub async fn starts_a_cluster_that_has_no_cni(site: &mut Site) -> Result<()> {
    let taints = site.api.node("cp-1").await?.taints().join(" ");
    ensure!(taints.contains(UNINITIALIZED) && taints.contains("not-ready"), "{taints}");
    let has_asked = async || Ok(site.api.list(CSRS).await?.pop());
    eventually("the kubelet's first certificate request", has_asked).await?;

    site.install(&[]).await?.exited(0)?;
    site.api.patch(SWEEP, &json!({"spec": {"suspend": true}})).await?;
    let addresses = site.api.released("cp-1").await?.addresses();
    ensure!(addresses.contains(&"ExternalIP=203.0.113.11".into()), "{addresses:?}");

    // The kubelet asks again once its Node has an ExternalIP.
    eventually("two certificates", async || {
        let requests = site.api.list(CSRS).await?;
        let issued = requests.iter().filter(|csr| csr["status"]["certificate"].is_string());
        Ok((issued.count() >= 2).then_some(()))
    })
    .await?;
    // The API server verifies the kubelet's certificate.
    let logs = ["logs", "deployment/talos-reconciler-on-demand"];
    eventually("the log", async || {
        Ok(site.run("kubectl", &logs).await?.stdout.contains("relaying until idle").then_some(()))
    })
    .await
}

pub async fn leaves_no_pod(site: &mut Site) -> Result<()> {
    site.no_pods("").await
}
