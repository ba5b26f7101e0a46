//! A watch on Nodes, read one event at a time.

use anyhow::{Context, Result, ensure};
use reqwest::{Method, Response};
use serde_json::Value;

use crate::{Api, Node};

/// The changes to Nodes since [`Api::watch_nodes`].
pub struct Watch {
    response: Response,
    buffer: Vec<u8>,
}

/// One event of a watch.
pub struct Version {
    /// The Node.
    pub node: Node,
    /// Whether this is how it was when it was deleted.
    pub is_deletion: bool,
}

impl Api {
    /// The Nodes that have the label `label` (all, if it is empty), and a watch from there on.
    pub async fn watch_nodes(&self, label: &str) -> Result<(Vec<Node>, Watch)> {
        let path = format!("/api/v1/nodes?labelSelector={label}");
        let mut list = self.get(&path).await?;
        let version =
            list["metadata"]["resourceVersion"].as_str().context("the list has no version")?;
        let watch = self.watch(&path, version).await?;
        let present: Vec<Value> = serde_json::from_value(list["items"].take())?;
        Ok((present.into_iter().map(Node).collect(), watch))
    }

    /// Every version of every Node after the resourceVersion `since`, up to the newest that is
    /// stored now. It fails if the apiserver no longer has them all.
    pub async fn node_history(&self, since: &str) -> Result<Vec<Version>> {
        let nodes = self.list("/api/v1/nodes").await?.into_iter().map(Node);
        let newest = nodes.map(|node| node.revision()).max().context("there is no Node")?;
        let mut watch = self.watch("/api/v1/nodes?labelSelector=", since).await?;
        let mut history = Vec::<Version>::new();
        while history.last().is_none_or(|last| last.node.revision() < newest) {
            history.push(watch.event().await?);
        }
        Ok(history)
    }

    async fn watch(&self, list: &str, since: &str) -> Result<Watch> {
        let request =
            self.request(Method::GET, &format!("{list}&watch=true&resourceVersion={since}"));
        Ok(Watch { response: request.send().await?.error_for_status()?, buffer: Vec::new() })
    }
}

impl Watch {
    /// The next version of any Node.
    pub async fn next(&mut self) -> Result<Node> {
        Ok(self.event().await?.node)
    }

    async fn event(&mut self) -> Result<Version> {
        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                let mut event: Value =
                    serde_json::from_slice(self.buffer.drain(..=end).as_slice())?;
                ensure!(event["type"] != "ERROR", "the watch failed: {event}");
                let is_deletion = event["type"] == "DELETED";
                return Ok(Version { node: Node(event["object"].take()), is_deletion });
            }
            self.buffer
                .extend_from_slice(&self.response.chunk().await?.context("the watch ended")?);
        }
    }

    /// Returns as soon as the Node `name` is seen without its uninitialized taint.
    pub async fn release_of(&mut self, name: &str) -> Result<()> {
        while !self.next().await.map(|node| node.name() == name && node.is_released())? {}
        Ok(())
    }
}
