//! Stand-ins for other projects' custom resource definitions.

use anyhow::Result;
use serde_json::json;

use crate::{Cluster, eventually};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

impl Cluster {
    /// Defines a namespaced kind, of which only the metadata is checked.
    pub async fn define_kind(&self, group: &str, version: &str, kind: &str) -> Result<()> {
        let api = self.admin()?;
        let plural = format!("{}s", kind.to_lowercase());
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let definition = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": anything}},
            ],
        }});
        // Another test may have made it. If none has, the wait fails.
        _ = api.create(DEFINITIONS, &definition).await;
        eventually(&format!("{plural}.{group} to be served"), async || {
            let served = api.get(&format!("/apis/{group}/{version}")).await.unwrap_or_default();
            Ok(served["resources"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it["kind"] == kind)
                .then_some(()))
        })
        .await
    }
}
