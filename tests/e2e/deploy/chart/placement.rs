//! Where the real scheduler puts the chart's pods.

use anyhow::Result;
use serde_json::{Value, json};
use test_bed::{Api, Cluster, Options, eventually, unique};

use super::{Release, pod_spec};

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const NODE: &str = "/api/v1/nodes/control-plane";

/// Creates a pod of the release's workload of this kind, and says whether it is bound to the Node,
/// or has others evicted from it.
async fn is_scheduled(api: &Api, release: &Release, kind: &str) -> Result<bool> {
    let name = unique("ours");
    let pod = json!({"metadata": {"name": name}, "spec": pod_spec(&release.object(kind).await?)});
    api.create(PODS, &pod).await?;
    let path = format!("{PODS}/{name}");
    let status = eventually("the scheduler to decide", async || {
        let status = api.get(&path).await?["status"].take();
        Ok(status["conditions"].is_array().then_some(status))
    })
    .await?;
    api.delete(&path).await?;
    Ok(status["conditions"][0]["status"] == "True" || status["nominatedNodeName"].is_string())
}

/// Replaces the Node's taints, and waits until the scheduler knows.
async fn taint(api: &Api, taints: Value) -> Result<()> {
    let marker = unique("marker");
    let patch = json!({"metadata": {"labels": {&marker: ""}}, "spec": {"taints": taints}});
    api.patch(NODE, &patch).await?;
    let spec = json!({
        "nodeSelector": {&marker: ""},
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "a", "image": "a"}],
    });
    api.create(PODS, &json!({"metadata": {"name": marker}, "spec": spec})).await?;
    let path = format!("{PODS}/{marker}");
    let is_bound = async || Ok(api.get(&path).await?.pointer("/spec/nodeName").cloned());
    eventually("the scheduler to see the taints", is_bound).await?;
    api.delete(&path).await.map(drop)
}

#[tokio::test]
async fn pods_go_to_a_troubled_control_plane_unless_it_is_unreachable_or_full() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let api = &cluster.admin()?;
    let account = json!({"metadata": {"name": "default"}});
    api.create("/api/v1/namespaces/kube-system/serviceaccounts", &account).await?;
    let mut release = Release::new("");
    release.install(&cluster).await?;
    let kubelet = cluster.kubelet("control-plane", "10.0.0.1")?;
    let mut node = kubelet.label("node-role.kubernetes.io/control-plane", "").manifest;
    node["status"]["allocatable"]["pods"] = "1".into();
    api.create("/api/v1/nodes", &node).await?;
    let _scheduler = cluster.start_scheduler().await?;

    taint(api, json!([{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}]))
        .await?;
    for kind in ["Job", "Deployment"] {
        assert!(is_scheduled(api, &release, kind).await?, "{kind}");
    }

    // The first is the example in upstream's chart.
    for toleration in ["{effect: NoSchedule, operator: Exists}", "{operator: Exists}"] {
        release.values = format!("tolerations: [{toleration}]");
        let own = json!({"key": "example.com/own", "effect": "NoSchedule"});
        let cilium = json!({"key": "node.cilium.io/agent-not-ready", "effect": "NoExecute"});
        taint(api, json!([own, cilium])).await?;
        assert!(is_scheduled(api, &release, "CronJob").await?, "{toleration}");

        let unreachable = ["NoSchedule", "NoExecute"]
            .map(|effect| json!({"key": "node.kubernetes.io/unreachable", "effect": effect}));
        taint(api, json!(unreachable)).await?;
        assert!(!is_scheduled(api, &release, "CronJob").await?, "{toleration}");
    }

    taint(api, json!([])).await?;
    let spec = json!({"nodeName": "control-plane", "containers": [{"name": "a", "image": "a"}]});
    let users = api.create(PODS, &json!({"metadata": {"name": "users"}, "spec": spec})).await?;
    assert!(!is_scheduled(api, &release, "CronJob").await?);
    assert_eq!(api.get(&format!("{PODS}/users")).await?, users);
    // A waiting Node is worth an eviction.
    assert!(is_scheduled(api, &release, "Deployment").await?);
    Ok(())
}
