//! Talos's part in the cluster: a Secret with a talosconfig for each `talos.dev` ServiceAccount.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::json;
use talos_sim::{Credentials, Simulator};
use test_bed::Cluster;
use tokio_util::task::AbortOnDropHandle;

const ACCOUNTS: &str = "/apis/talos.dev/v1alpha1/namespaces/kube-system/serviceaccounts";
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

/// Answers every account, until the result is dropped.
pub async fn serve(cluster: &Cluster, talos: &Simulator) -> Result<AbortOnDropHandle<()>> {
    cluster.define_kind("talos.dev", "v1alpha1", "ServiceAccount").await?;
    let config = talos.talosconfig_with(Credentials {
        endpoints: Some(vec!["talos.default".into()]),
        not_after: Some(SystemTime::now() + Duration::from_hours(6)),
        ..Credentials::default()
    });
    let api = cluster.admin()?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            for account in api.list(ACCOUNTS).await.unwrap_or_default() {
                let (name, uid) = (&account["metadata"]["name"], &account["metadata"]["uid"]);
                // A refused create would count among the idle cluster's writes.
                if api
                    .get(&format!("{SECRETS}/{}", name.as_str().unwrap_or_default()))
                    .await
                    .is_ok()
                {
                    continue;
                }
                let owner = json!({"apiVersion": "talos.dev/v1alpha1", "kind": "ServiceAccount", "name": name, "uid": uid});
                let metadata = json!({"name": name, "ownerReferences": [owner]});
                _ = api
                    .create(
                        SECRETS,
                        &json!({"metadata": metadata, "stringData": {"config": config}}),
                    )
                    .await;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    })))
}
