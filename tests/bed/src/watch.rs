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

impl Api {
    /// The Nodes that have the label `label` (all, if it is empty), and a watch from there on.
    pub async fn watch_nodes(&self, label: &str) -> Result<(Vec<Node>, Watch)> {
        let path = format!("/api/v1/nodes?labelSelector={label}");
        let mut list = self.get(&path).await?;
        let version =
            list["metadata"]["resourceVersion"].as_str().context("the list has no version")?;
        let request =
            self.request(Method::GET, &format!("{path}&watch=true&resourceVersion={version}"));
        let watch =
            Watch { response: request.send().await?.error_for_status()?, buffer: Vec::new() };
        let present: Vec<Value> = serde_json::from_value(list["items"].take())?;
        Ok((present.into_iter().map(Node).collect(), watch))
    }
}

impl Watch {
    /// The next version of any Node.
    pub async fn next(&mut self) -> Result<Node> {
        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                let mut event: Value =
                    serde_json::from_slice(self.buffer.drain(..=end).as_slice())?;
                ensure!(event["type"] != "ERROR", "the watch failed: {event}");
                return Ok(Node(event["object"].take()));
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
