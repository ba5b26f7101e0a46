//! The wake trigger.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use test_bed::{Reply, eventually};

use crate::machine::Port;
use crate::site::{ON_DEMAND, Site};

async fn waits(site: &mut Site, count: usize) -> Result<Vec<Duration>> {
    let mut waits = Vec::new();
    for _ in 0..count {
        waits.push(site.wake_by(Port::KubePrism).await?);
    }
    waits.sort();
    Ok(waits)
}

pub async fn a_new_node_is_released_within_5_seconds_and_the_pods_go(
    site: &mut Site,
) -> Result<()> {
    let waits = waits(site, 5).await?;
    println!("five new Nodes waited {waits:.1?}");
    ensure!(waits[2] <= Duration::from_secs(5), "the median is over 5 s");
    site.no_pods("").await
}

pub async fn a_new_worker_pulls_the_published_image_by_its_digest(site: &mut Site) -> Result<()> {
    site.registry.take_downloads();
    site.wake_by(Port::KubePrism).await?;
    let downloads = site.registry.take_downloads();
    let has = |start: &str| downloads.iter().any(|path| path.starts_with(start));
    ensure!(has("/v2/talos-reconciler/blobs/"), "{downloads:?}");
    let image = site.image().await?;
    let (_, digest) = image.split_once('@').context("the chart names no digest")?;
    ensure!(has(&format!("/v2/talos-reconciler/manifests/{digest}")), "{downloads:?}");
    Ok(())
}

pub async fn works_without_kubeprism(site: &mut Site) -> Result<()> {
    site.wake_by(Port::Service).await.map(drop)
}

/// The token is bound to a real wake pod, which stays because Talos does not know its machine.
pub async fn its_token_can_do_one_thing(site: &mut Site) -> Result<()> {
    site.scale_to_zero().await?;
    let worker =
        site.worker.as_ref().map(|it| (it.name.clone(), it.ip.clone())).unwrap_or_default();
    site.talos.set(&worker.1, talos_sim::Fault::Down);
    let unlabel =
        json!({"metadata": {"labels": {"node.cloudprovider.kubernetes.io/platform": null}}});
    site.patch_node(&worker.0, unlabel).await?;
    let pod = eventually("a wake pod", async || Ok(site.pods("wake").await?.pop())).await?;
    let volumes = pod["spec"]["volumes"].as_array().cloned().unwrap_or_default();
    ensure!(volumes.len() == 1 && volumes[0]["projected"].is_object(), "{volumes:?}");

    let name = |key: &str| pod.pointer(key).and_then(Value::as_str).unwrap_or_default();
    let bound = format!("--bound-object-name={}", name("/metadata/name"));
    let create =
        ["create", "token", name("/spec/serviceAccountName"), "--bound-object-kind=Pod", &bound];
    let token = site.run("kubectl", &create).await?.exited(0)?.stdout;
    let client =
        test_bed::loopback_client(Some(&site.cluster.authority().certificate()))?.build()?;
    let status = async |method, path: &str, body: Value| {
        let request = client.request(method, site.cluster.url() + path).bearer_auth(token.trim());
        let request = request.header("content-type", "application/merge-patch+json");
        anyhow::Ok(Reply::to(request.body(body.to_string())).await?.status)
    };

    let (scale, to) = (format!("{ON_DEMAND}/scale"), |n: u8| json!({"spec": {"replicas": n}}));
    ensure!(status(Method::PATCH, &scale, to(2)).await? == 200);
    for replicas in [0, 1, 3, 50] {
        ensure!(status(Method::PATCH, &scale, to(replicas)).await? == 422, "{replicas} replicas");
    }
    let node = format!("/api/v1/nodes/{}", worker.0);
    for (method, path) in [
        (Method::PATCH, ON_DEMAND),
        (Method::PATCH, &scale.replace("talos-reconciler-on-demand", "coredns")),
        (Method::GET, &node),
        (Method::PATCH, &node),
        (Method::GET, "/api/v1/namespaces/kube-system/secrets/talos-reconciler-talos"),
    ] {
        ensure!(status(method, path, to(2)).await? == 403, "{path}");
    }
    // What every account may do is all that is left.
    let can = async |account: &str| {
        let user = format!("--as=system:serviceaccount:kube-system:{account}");
        let list =
            site.run("kubectl", &["auth", "can-i", "--list", &user]).await?.exited(0)?.stdout;
        anyhow::Ok(Vec::from_iter(
            list.lines().map(|it| Vec::from_iter(it.split_whitespace()).join(" ")),
        ))
    };
    let (mut rights, anybodys) = (can("talos-reconciler-wake").await?, can("default").await?);
    rights.retain(|right| !anybodys.contains(right));
    ensure!(
        rights == ["deployments.apps/scale [] [talos-reconciler-on-demand] [patch]"],
        "{rights:?}"
    );

    // Nor may the kubelet read the Talos credentials, as it could if a pod of its own had them.
    let kubelet = site.cluster.user(&format!("system:node:{}", worker.0), "system:nodes")?;
    ensure!(
        kubelet.get("/api/v1/namespaces/kube-system/secrets/talos-reconciler-talos").await.is_err()
    );
    site.talos.set(&worker.1, talos_sim::Fault::None);
    site.sweep().await
}
