//! Another controller that writes to the same Nodes, and remembers what was acknowledged.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};
use test_bed::{Api, Node, unique};

use super::fleet::path;
use super::promises::{Change, fields};

/// The apiserver puts it on a new Node, and the controller manager takes it off.
const NOT_READY: &str = "node.kubernetes.io/not-ready";

#[derive(Clone)]
pub struct Rival {
    api: Api,
    changes: Arc<Mutex<HashMap<String, Vec<Change>>>>,
}

impl Rival {
    pub fn new(api: Api) -> Self {
        Self { api, changes: Arc::default() }
    }

    /// What was acknowledged, by the Node's uid.
    pub fn changes(&self) -> HashMap<String, Vec<Change>> {
        self.changes.lock().clone()
    }

    /// Makes one change to the Node `name`. It fails if another writer is quicker.
    pub async fn strike(&self, name: &str, rng: &mut Rng) -> Result<()> {
        let key = unique("example.org/rival");
        let (kind, patch) = match rng.u8(..4) {
            0 => return self.add_taint(name).await,
            1 => {
                let remove = |taints: &mut Vec<Value>| taints.retain(|it| it["key"] != NOT_READY);
                return self.edit_taints(name, NOT_READY, remove).await;
            }
            2 => ("label", json!({"metadata": {"labels": {&key: "mine"}}})),
            _ => ("annotation", json!({"metadata": {"annotations": {&key: "mine"}}})),
        };
        self.write(name, format!("{kind} {key}"), &patch).await
    }

    pub async fn add_taint(&self, name: &str) -> Result<()> {
        let key = unique("example.org/rival");
        let taint = json!({"key": key, "value": "mine", "effect": "NoSchedule"});
        self.edit_taints(name, &key, |taints| taints.push(taint)).await
    }

    async fn edit_taints(
        &self,
        name: &str,
        key: &str,
        edit: impl FnOnce(&mut Vec<Value>),
    ) -> Result<()> {
        let node = self.api.node(name).await?;
        let mut taints = node.0["spec"]["taints"].as_array().cloned().unwrap_or_default();
        edit(&mut taints);
        let patch =
            json!({"metadata": {"resourceVersion": node.version()}, "spec": {"taints": taints}});
        self.write(name, format!("taint {key}"), &patch).await
    }

    async fn write(&self, name: &str, field: String, patch: &Value) -> Result<()> {
        let node = Node(self.api.patch(&path(name), patch).await?);
        let change =
            Change { version: node.revision(), value: fields(&node).remove(&field), field };
        self.changes.lock().entry(node.uid().into()).or_default().push(change);
        Ok(())
    }
}
