//! What initialisation is for: the real scheduler puts pods on the Node afterwards, and not before.

use anyhow::Result;
use serde_json::json;
use test_bed::{UNINITIALIZED, eventually};

use crate::world::{World, assert_mentions};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[tokio::test]
async fn a_csi_controller_is_bound_only_after_its_node_is_initialised() -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    // As Talos and the node lifecycle controller leave a control plane Node that is ready.
    let taints =
        [CONTROL_PLANE, UNINITIALIZED].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    world
        .patch(
            &member,
            json!({"metadata": {"labels": {CONTROL_PLANE: ""}}, "spec": {"taints": taints}}),
        )
        .await?;

    let (api, name) = (&world.api, &member.name);
    api.create("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": name}}))
        .await?;
    let pod = json!({"metadata": {"name": name}, "spec": {
        "serviceAccountName": name,
        "nodeSelector": {CONTROL_PLANE: "", "kubernetes.io/hostname": name},
        "tolerations": [{"key": CONTROL_PLANE, "effect": "NoSchedule"}],
        "containers": [{"name": "csi-controller", "image": "example.com/csi"}],
    }});
    api.create("/api/v1/namespaces/default/pods", &pod).await?;
    let path = format!("/api/v1/namespaces/default/pods/{name}");
    let field = async |pointer| Ok(api.get(&path).await?.pointer(pointer).cloned());

    let _scheduler = world.cluster.start_scheduler().await?;
    let verdict = eventually("the scheduler's verdict", || field("/status/conditions/0")).await?;
    assert_mentions(verdict, &["Unschedulable", "untolerated taint"]);
    assert_eq!(field("/spec/nodeName").await?, None);

    world.expect(&member, "initialized").await?;
    assert_eq!(eventually("the pod to be bound", || field("/spec/nodeName")).await?, **name);
    Ok(())
}
