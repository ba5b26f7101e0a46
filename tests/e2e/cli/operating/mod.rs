//! Running an installation: knowing that it works, and doing no harm by hand.

mod by_hand;
mod output;
mod status;
mod unreachable;

use anyhow::Result;
use serde_json::{Value, json};
use test_bed::{Output, Product};

use crate::world::World;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const RULE: &str = "transformations:\n- taints: {example.com/database: NoSchedule}\n";
const TYPO: &str = "transformations:\n- labels: {a: '{{ .zone }}'}\n";

/// An operator's laptop: an administrator's kubeconfig, the world's talosconfig, and no config.
fn laptop(world: &World<'_>) -> Result<Product> {
    let kubeconfig = std::fs::read_to_string(world.cluster.admin_kubeconfig()?)?;
    Product::new(&kubeconfig, &world.talos.talosconfig())
}

/// Runs a sweep as the installation `name` would, with `config` mounted from its ConfigMap.
async fn sweep_as(world: &World<'_>, name: &str, config: &str, flags: &[&str]) -> Result<Output> {
    let labels = json!({"app.kubernetes.io/name": "renamed", "app.kubernetes.io/instance": name});
    let map =
        json!({"metadata": {"name": name, "labels": labels}, "data": {"ccm-config.yaml": config}});
    if world.api.create(CONFIG_MAPS, &map).await.is_err() {
        world.api.patch(&format!("{CONFIG_MAPS}/{name}"), &map).await?;
    }
    let mut pod = laptop(world)?;
    pod.configure(config)?;
    pod.set("TALOS_RECONCILER_STATUS_LEASE", name);
    pod.set("TALOS_RECONCILER_CLOUD_CONFIG_MAP", format!("kube-system/{name}"));
    pod.run(&[&["reconcile", "--all", "--allow-unreachable"], flags].concat()).await
}

/// When the Lease `name` was renewed, and its status.
async fn lease(world: &World<'_>, name: &str) -> Result<(Value, Value)> {
    let mut lease = world.api.get(&format!("{LEASES}/{name}")).await?;
    let status = lease["metadata"]["annotations"]["talos-reconciler/status"].take();
    let status = serde_json::from_str(status.as_str().unwrap_or_default())?;
    Ok((lease["spec"]["renewTime"].take(), status))
}
