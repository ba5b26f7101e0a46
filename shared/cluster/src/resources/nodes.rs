//! Reading and patching Nodes.

use http::HeaderValue;
use http::header::ACCEPT;
use kube::api::{ListParams, Preconditions};
use reconciler_model::{Edit, Failure, Metadata, Node, Selector, Step};
use serde_json::{Value, json};

use crate::Api;
use crate::client::api::{OnlyMetadata, TIMEOUT, merge_patch};
use crate::client::cache::Cache;

pub(crate) const NODES: &str = "/api/v1/nodes";
const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json";

/// The fields `T` of every Node.
pub type NodeCache<T> = Cache<Node, T>;

impl Api<'_> {
    /// The Node `name`, if it exists.
    pub async fn node(self, name: &str) -> Result<Option<Node>, Failure> {
        self.get(Step::ReadNode, NODES, name).await
    }

    /// Every Node that `selector` selects.
    pub async fn nodes(self, selector: &Selector) -> Result<Vec<Node>, Failure> {
        let label_selector = Some(selector.to_string()).filter(|text| !text.is_empty());
        Ok(self.list(NODES, ListParams { label_selector, ..ListParams::default() }, Some).await?.0)
    }

    pub async fn node_cache<T: From<Node>>(self) -> Result<NodeCache<T>, Failure> {
        Cache::list(self, NODES.into(), |node: Node| Some(node.into())).await
    }

    /// A cache that has every change up to `version`: `stale` after a watch, or else a new list.
    pub async fn update_node_cache<T: From<Node>>(
        self,
        stale: Option<NodeCache<T>>,
        version: Option<u64>,
    ) -> Result<NodeCache<T>, Failure> {
        if let Some(stale) = stale.filter(Cache::is_recent) {
            // If the cache has that version already, only a pause shows that the watch has caught up.
            let awaits_pause = stale.has_version(version);
            if let Some(cache) = stale.catch_up(self, version, awaits_pause).await {
                return Ok(cache);
            }
        }
        self.node_cache().await
    }

    /// Deletes `node`, unless it has changed, or has registered again, since it was read.
    pub async fn delete_node(self, node: &Node) -> Result<(), Failure> {
        let Metadata { uid, resource_version, .. } = node.metadata.clone();
        let only = Preconditions { uid: Some(uid), resource_version: Some(resource_version) };
        self.delete(Step::Delete, NODES, node.name(), only).await
    }

    /// Makes one of [`Edit::into_writes`], unless the Node `name` has changed since `version`.
    /// Gives the new `resourceVersion`.
    pub async fn write_node(
        self,
        name: &str,
        version: &str,
        write: &Edit,
    ) -> Result<String, Failure> {
        let (step, subresource) = if write.touches_spec() {
            (Step::WriteSpec, None)
        } else {
            (Step::WriteStatus, Some("status"))
        };
        let mut request = merge_patch((NODES, name, subresource), &patch(version, write));
        if let Ok(request) = &mut request {
            // A whole Node is large, and only its version is needed.
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static(ONLY_METADATA));
        }
        let written: OnlyMetadata = self.send(step, request, TIMEOUT).await?;
        Ok(written.metadata.resource_version)
    }
}

fn patch(version: &str, write: &Edit) -> Value {
    let mut patch = json!({"metadata": {"resourceVersion": version}});
    for (key, entries) in [("labels", &write.labels), ("annotations", &write.annotations)] {
        if !entries.is_empty() {
            patch["metadata"][key] = json!(entries);
        }
    }
    if let Some(addresses) = &write.addresses {
        patch["status"]["addresses"] = json!(addresses);
    }
    if let Some(provider_id) = &write.provider_id {
        patch["spec"]["providerID"] = json!(provider_id);
    }
    if let Some(ranges) = &write.pod_cidrs {
        patch["spec"]["podCIDR"] = json!(ranges.first());
        patch["spec"]["podCIDRs"] = json!(ranges);
    }
    if let Some(taints) = &write.taints {
        patch["spec"]["taints"] = json!(taints);
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_carries_the_version_and_gives_taints_back_whole() {
        let taint = json!({"key": "a", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"});
        let node = json!({"metadata": {"resourceVersion": "7"}, "spec": {"taints": [taint]}});
        let read: Node = serde_json::from_value(node.clone()).unwrap();
        let write = Edit { taints: Some(read.spec.taints.clone()), ..Edit::default() };
        assert_eq!(patch(&read.metadata.resource_version, &write), node);
    }
}
