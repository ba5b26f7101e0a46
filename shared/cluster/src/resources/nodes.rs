//! Reading and patching Nodes.

use kube::api::{ListParams, Preconditions};
use reconciler_model::{Edit, Failure, Metadata, Node, NodeIdentity, Selector, Step};
use serde_json::{Value, json};

use crate::Api;

pub(crate) const NODES: &str = "/api/v1/nodes";

impl Api<'_> {
    /// The Node `name`, if it exists.
    pub async fn node(self, name: &str) -> Result<Option<Node>, Failure> {
        self.get(Step::ReadNode, NODES, name).await
    }

    /// How many pods the kubelet of the Node `name` may run, if it says so.
    pub async fn max_pods(self, name: &str) -> Result<Option<u64>, Failure> {
        let node: Option<Value> = self.get(Step::ReadNode, NODES, name).await?;
        Ok(node.and_then(|node| count(node["status"]["capacity"]["pods"].as_str()?)))
    }

    /// Every Node that `selector` selects.
    pub async fn nodes(self, selector: &Selector) -> Result<Vec<Node>, Failure> {
        let label_selector = Some(selector.to_string()).filter(|text| !text.is_empty());
        self.list(NODES, ListParams { label_selector, ..ListParams::default() }, Some).await
    }

    /// Every Node, with what its kubelet reports about its machine.
    pub async fn node_identities(self) -> Result<Vec<NodeIdentity>, Failure> {
        self.list(NODES, ListParams::default(), Some).await
    }

    /// What `keep` takes from each Node that there is.
    #[deprecated(note = "use `NodeCache`")]
    pub async fn all_nodes<T>(self, keep: fn(Node) -> T) -> Result<Vec<T>, Failure> {
        self.list(NODES, ListParams::default(), |node| Some(keep(node))).await
    }

    /// Deletes `node`, unless it has changed, or has registered again, since it was read.
    pub async fn delete_node(self, node: &Node) -> Result<(), Failure> {
        let Metadata { uid, resource_version, .. } = node.metadata.clone();
        let only = Preconditions { uid: Some(uid), resource_version: Some(resource_version) };
        Ok(self.delete(Step::Delete, NODES, node.name(), only).await?)
    }

    /// Makes one of [`Edit::into_writes`], unless the Node `name` has changed since `version`.
    /// Gives the new `resourceVersion`.
    pub async fn write_node(
        self,
        name: &str,
        version: &str,
        write: &Edit,
    ) -> Result<String, Failure> {
        let ((step, subresource), patch) = (destination(write), patch(version, write));
        Ok(self.merge_for_version(step, (NODES, name, subresource), &patch).await?)
    }

    /// [`Api::write_node`], which gives the whole Node.
    #[deprecated(note = "use `write_node`")]
    pub async fn patch_node(self, node: &Node, write: &Edit) -> Result<Node, Failure> {
        let (step, subresource) = destination(write);
        let patch = patch(&node.metadata.resource_version, write);
        Ok(self.merge(step, (NODES, node.name(), subresource), &patch).await?)
    }
}

fn destination(write: &Edit) -> (Step, Option<&'static str>) {
    if write.touches_spec() { (Step::WriteSpec, None) } else { (Step::WriteStatus, Some("status")) }
}

/// The API server writes a round thousand as `1k`.
fn count(quantity: &str) -> Option<u64> {
    quantity.replace('k', "000").parse().ok()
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
