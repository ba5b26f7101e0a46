//! Waking for a Node that is initialised already.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use test_bed::{PROVIDED_IP, eventually, eventually_within};

use crate::machine::Port;
use crate::site::Site;

pub async fn a_new_address_and_a_certificate_are_right_within_5_seconds(
    site: &mut Site,
) -> Result<()> {
    site.wake_by(Port::KubePrism).await?;
    let mut waits = Vec::new();
    for ip in ["10.5.0.201", "10.5.0.202", "10.5.0.203"] {
        site.scale_to_zero().await?;
        waits.push(restart_worker(site, ip).await?);
    }
    waits.sort();
    println!("three restarted kubelets waited {waits:.1?}");
    site.no_pods("").await?;
    ensure!(waits[1] <= Duration::from_secs(5), "the median is over 5 s");
    Ok(())
}

/// The time from the kubelet's first report until the API server reaches it at `ip`, and trusts its
/// certificate.
pub async fn restart_worker(site: &mut Site, ip: &str) -> Result<Duration> {
    let worker = site.worker.as_mut().context("there is no worker")?;
    let name = worker.name.clone();
    site.talos.remove(&worker.ip);
    site.talos.add(ip, talos_sim::Machine::metal(&name, &[&format!("{ip}/24")]));
    worker.restart_kubelet(ip)?;

    eventually("the kubelet to report", async || {
        Ok((site.api.node(&name).await?.annotation(PROVIDED_IP) == Some(ip)).then_some(()))
    })
    .await?;
    let reported = Instant::now();
    // Upstream, which the benchmark measures here too, looks every five minutes.
    eventually_within(Duration::from_mins(6), "the new address", async || {
        let addresses = site.api.node(&name).await?.addresses();
        Ok(addresses.contains(&format!("InternalIP={ip}")).then_some(()))
    })
    .await?;
    let health = format!("/api/v1/nodes/{name}/proxy/healthz");
    eventually_within(Duration::from_mins(6), "a certificate for it", async || {
        Ok(site.api.request(Method::GET, &health).send().await?.error_for_status().ok())
    })
    .await?;
    Ok(reported.elapsed())
}
