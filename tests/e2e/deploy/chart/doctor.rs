//! What `doctor` sees around an installed chart.

use anyhow::Result;
use serde_json::json;
use test_bed::{ApiProxy, Backend, Cluster, Options, Product, eventually, free_address};

use super::Release;
use crate::cli::doctor::{doctor, world};
use crate::world::{World, assert_mentions};

#[tokio::test]
async fn it_names_upstream_and_a_webhook_that_refuses_our_pods() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let api = cluster.admin()?;
    let talos = talos_sim::Simulator::start().await?;
    let kubeconfig = std::fs::read_to_string(cluster.admin_kubeconfig()?)?;
    let laptop = Product::new(&kubeconfig, &talos.talosconfig())?;
    Release::new("").install(&cluster).await?;
    let checks = doctor(&laptop, "").await?;
    assert_eq!(checks.all("pod-admission", "ok").len(), 3);
    assert!(checks.all("upstream", "failed").is_empty());

    let labels = json!({"app": "renamed"});
    let image = "registry.example.com/mirror/talos-cloud-controller-manager:v1.11.0";
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": image}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": pod});
    let upstream = json!({"metadata": {"name": "renamed"}, "spec": spec});
    api.create("/apis/apps/v1/namespaces/default/deployments", &upstream).await?;
    let webhook = json!({
        "name": "pods.policy.example.com",
        "clientConfig": {"url": format!("https://{}", free_address()?)},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    api.create(webhooks, &json!({"metadata": {"name": "policy"}, "webhooks": [webhook]})).await?;

    let checks = eventually("the webhook to be in force", async || {
        let checks = doctor(&laptop, "").await?;
        Ok((checks.all("pod-admission", "failed").len() == 3).then_some(checks))
    })
    .await?;
    assert_mentions(checks.all("pod-admission", "failed")[0], &["pods.policy.example.com"]);
    checks.has("upstream", "failed", &["default/renamed"]);
    assert!(api.list("/api/v1/pods").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn it_names_the_unselected_nodes_that_knatives_source_still_watches() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = World::on(&cluster).await?;
    world.product.home.write("kubeconfig", std::fs::read(cluster.admin_kubeconfig()?)?)?;
    let join = async |labels| {
        let member = world.join().await?;
        world.patch(&member, json!({"metadata": {"labels": labels}})).await?;
        anyhow::Ok(member.name)
    };
    join(json!({"rack": "3"})).await?;
    join(json!({"rack": "1", "skip": ""})).await?;
    let watched = join(json!({"rack": "1"})).await?;

    // The source's selector cannot compare numbers.
    let config = "reconciler: {nodeSelector: 'rack>2, !skip'}";
    world.product.configure(config)?;
    let mut release = Release::new("");
    for (created_only, expected) in [(false, json!([[watched]])), (true, json!([]))] {
        let knative = json!({"enabled": true, "createdOnly": created_only});
        release.values = json!({"configFile": config, "knative": knative}).to_string();
        release.install(&cluster).await?;
        let checks = doctor(&world.product, "").await?;
        let warnings = checks.all("knative", "warning");
        let named = warnings.iter().map(|warning| &warning["objects"]);
        assert_eq!(json!(Vec::from_iter(named.filter(|nodes| **nodes != json!([])))), expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_lookup_or_a_machine_that_outlasts_the_time_limit_fails() -> Result<()> {
    let world = world().await?;
    let member = world.join().await?;
    world.expect(&member, "initialized").await?;
    world.talos.set(&member.ip, talos_sim::Fault::Hung);
    let proxy = ApiProxy::start(world.cluster, async |request, backend: Backend| {
        if request.uri().path().ends_with("/leases") {
            std::future::pending::<()>().await;
        }
        backend.forward(request).await
    })
    .await?;
    world.connect_through(&proxy)?;

    let checks = doctor(&world.product, "--timeout=3s").await?;
    checks.has("kubernetes", "ok", &[]);
    checks.has("installation", "failed", &["cannot tell what is installed"]);
    checks.has("nodes", "failed", &["time ran out", &member.name]);
    Ok(())
}
