//! The chart's Knative objects. There are no Knative controllers here, so the API server shows
//! what a source would watch and what an upgrade leaves.

use anyhow::Result;
use serde_json::{Value, json};
use test_bed::{Cluster, Options};

use super::{Release, items, pod_spec, text};
use crate::world::World;

const SERVICES: &str = "/apis/serving.knative.dev/v1/namespaces/kube-system/services";

/// The selector as an ApiServerSource passes it to its watch.
fn query(selector: &Value) -> String {
    let requirements = items(&selector["matchExpressions"]).map(|requirement| {
        let key = text(&requirement["key"]);
        let values = Vec::from_iter(items(&requirement["values"]).map(text)).join(",");
        match text(&requirement["operator"]) {
            "DoesNotExist" => format!("!{key}"),
            "NotIn" => format!("{key} notin ({values})"),
            other => panic!("{other} was not expected"),
        }
    });
    Vec::from_iter(requirements).join(",")
}

#[tokio::test]
async fn the_source_watches_a_node_only_until_it_is_initialised() -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    let windows = world.join().await?;
    let excluded = world.join().await?;
    world.patch(&windows, json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}})).await?;
    let host_name = json!({"kubernetes.io/hostname": excluded.name});
    world.patch(&excluded, json!({"metadata": {"labels": host_name}})).await?;

    // Knative cannot make a selector of `>`.
    let wake = json!({"excludeNodes": [excluded.name], "nodeSelector": "rack>2"});
    let release = Release::new(json!({"knative": {"enabled": true}, "wake": wake}));
    let source = release.object("ApiServerSource").await?;
    assert_eq!(source["spec"].get("filters"), None, "they need a feature flag");
    let resources = &source["spec"]["resources"];
    assert_eq!(resources[1].get("selector"), None, "a certificate request has no labels");

    let selector = query(&resources[0]["selector"]);
    let is_watched = async |name: &str| {
        let path =
            format!("/api/v1/nodes?fieldSelector=metadata.name={name}&labelSelector={selector}");
        anyhow::Ok(!world.api.list(&path).await?.is_empty())
    };
    assert!(is_watched(&member.name).await?);
    world.expect(&member, "initialized").await?;
    for name in [&member.name, &windows.name, &excluded.name] {
        assert!(!is_watched(name).await?, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn a_source_that_would_pass_on_every_heartbeat_is_refused() -> Result<()> {
    for (controller, created_only, is_refused) in [
        ("node-ipam-controller", false, true),
        ("cloud-node-lifecycle", false, true),
        ("node-ipam-controller", true, false),
        ("node-csr-approval", false, false),
    ] {
        let knative = json!({"enabled": true, "createdOnly": created_only});
        let release = Release::new(json!({"enabledControllers": [controller], "knative": knative}));
        let output = release.helm("template", &[]).await?.exited(is_refused.into())?;
        assert_eq!(output.stderr.contains("set knative.createdOnly"), is_refused, "{controller}");
    }
    Ok(())
}

#[tokio::test]
async fn a_ping_starts_a_pod_only_where_no_cron_job_sweeps_or_on_request() -> Result<()> {
    for (values, schedule) in [
        ("knative: {enabled: true}", None),
        ("{knative: {enabled: true}, sweep: {enabled: false}}", Some("*/10 * * * *")),
        ("{knative: {enabled: true, pingSchedule: ''}, sweep: {enabled: false}}", None),
        ("knative: {enabled: true, pingSchedule: '0 * * * *'}", Some("0 * * * *")),
    ] {
        let objects = Release::new(values).objects().await?;
        let ping = objects.iter().find(|object| object["kind"] == "PingSource");
        assert_eq!(ping.map(|ping| text(&ping["spec"]["schedule"])), schedule, "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn the_pod_outlives_its_retries() -> Result<()> {
    let service = Release::new("knative: {enabled: true}").object("Service").await?;
    let annotations = &service["spec"]["template"]["metadata"]["annotations"];
    assert_eq!(annotations["autoscaling.knative.dev/scale-down-delay"], "60s");
    Ok(())
}

#[tokio::test]
async fn turning_the_public_route_on_replaces_the_service_that_takes_no_token() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut release = Release::new("knative: {enabled: true}");
    release.install(&cluster).await?;
    let local = cluster.admin()?.list(SERVICES).await?.remove(0);
    assert_eq!(local["metadata"]["labels"]["networking.knative.dev/visibility"], "cluster-local");

    release.values = "knative: {enabled: true, public: true, tokenSecret: missing}".into();
    release.install(&cluster).await?;
    let services = cluster.admin()?.list(SERVICES).await?;
    assert_eq!(services.len(), 1);
    // A Route finds its Revisions by the Service's name.
    assert_ne!(services[0]["metadata"]["name"], local["metadata"]["name"]);
    assert!(!pod_spec(&services[0]).to_string().contains("--allow-unauthenticated"));
    Ok(())
}
