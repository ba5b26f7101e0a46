//! Reading and patching Nodes, and a cache of them all.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use http::HeaderValue;
use http::header::ACCEPT;
use kube::api::{ListParams, Preconditions, WatchEvent, WatchParams};
use kube::core::Request;
use reconciler_model::{Edit, Failure, Metadata, Node, Selector, Step};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::Api;
use crate::client::api::{OnlyMetadata, TIMEOUT, merge_patch};

pub(crate) const NODES: &str = "/api/v1/nodes";
const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json";
/// After this long, a list of all Nodes costs less than a watch of all their changes.
const CACHE_TTL: Duration = Duration::from_secs(30);
/// If a watch has not reached the wanted resource version in this time, we list again instead.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// A watch does not mark the end of its backlog. A pause of this length is taken as the end.
const QUIET_TIME: Duration = Duration::from_millis(20);
/// The longest wait for that pause, which may never come in a busy cluster.
const MAX_EXTRA_TIME: Duration = Duration::from_millis(200);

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

/// The fields `T` of every Node, keyed by uid. It is listed once, and then brought up to date by
/// short watches.
pub struct NodeCache<T> {
    nodes: HashMap<String, T>,
    version: String,
    /// Wall-clock time, because the monotonic clock may stop while Lambda freezes the function.
    updated: SystemTime,
}

impl<T: From<Node>> NodeCache<T> {
    pub async fn list(api: Api<'_>) -> Result<Self, Failure> {
        let keep = |node: Node| Some((node.metadata.uid.clone(), T::from(node)));
        let (nodes, version) = api.list(NODES, ListParams::default(), keep).await?;
        Ok(Self { nodes: nodes.into_iter().collect(), version, updated: SystemTime::now() })
    }

    /// The Nodes, in no order.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.nodes.values()
    }

    pub fn is_recent(&self) -> bool {
        self.updated.elapsed().is_ok_and(|age| age < CACHE_TTL)
    }

    /// Whether the cache has every change up to `version`.
    pub fn has_version(&self, version: Option<u64>) -> bool {
        version.is_some() && self.version.parse().ok() >= version
    }

    /// A cache that has every change up to `version`: `stale` after a watch, or else a new list.
    pub async fn update(
        stale: Option<Self>,
        api: Api<'_>,
        version: Option<u64>,
    ) -> Result<Self, Failure> {
        if let Some((stale, version)) = stale.filter(Self::is_recent).zip(version) {
            // Without a version to wait for, only a pause shows that the watch has caught up.
            let awaits_pause = stale.has_version(Some(version));
            if let Some(cache) = stale.catch_up(api, version, awaits_pause).await {
                return Ok(cache);
            }
        }
        Self::list(api).await
    }

    /// Watches until the cache has every change up to `version`. If it `awaits_pause`, it also takes
    /// whatever follows at once.
    ///
    /// `None` means that a list is needed: the watch was refused or broke.
    pub async fn catch_up(
        mut self,
        api: Api<'_>,
        version: u64,
        awaits_pause: bool,
    ) -> Option<Self> {
        let params = WatchParams::default().timeout(10);
        let request = Request::new(NODES).watch(&params, &self.version).ok()?;
        let client = api.cluster.client();
        let until = api.deadline.min(Instant::now() + CATCH_UP_TIMEOUT);
        let events = timeout_at(until, client.request_events(request)).await.ok()?.ok()?;
        let mut events = pin!(events);
        while self.version.parse::<u64>().ok()? < version {
            self.apply(timeout_at(until, events.next()).await.ok()??.ok()?)?;
        }
        let until = Instant::now() + MAX_EXTRA_TIME;
        while awaits_pause
            && Instant::now() < until
            && let Ok(event) = timeout_at(Instant::now() + QUIET_TIME, events.next()).await
        {
            self.apply(event?.ok()?)?;
        }
        Some(Self { updated: SystemTime::now(), ..self })
    }

    fn apply(&mut self, event: WatchEvent<Node>) -> Option<()> {
        match event {
            WatchEvent::Added(node) | WatchEvent::Modified(node) => {
                self.version.clone_from(&node.metadata.resource_version);
                self.nodes.insert(node.metadata.uid.clone(), node.into());
            }
            WatchEvent::Deleted(node) => {
                self.nodes.remove(&node.metadata.uid);
                self.version = node.metadata.resource_version;
            }
            WatchEvent::Bookmark(bookmark) => self.version = bookmark.metadata.resource_version,
            WatchEvent::Error(_) => return None,
        }
        Some(())
    }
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
