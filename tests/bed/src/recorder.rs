//! A watch that keeps every version of the Nodes, to check what others could have seen.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use reqwest::{Method, Response};
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::{Api, Node, eventually};

/// Records Nodes from [`Api::record_nodes`] until it is dropped.
pub struct Recorder {
    api: Api,
    seen: Arc<Mutex<Vec<Node>>>,
    watch: JoinHandle<Result<()>>,
}

impl Api {
    /// Starts to record every Node.
    pub async fn record_nodes(&self) -> Result<Recorder> {
        let mut list = self.get("/api/v1/nodes").await?;
        let version =
            list["metadata"]["resourceVersion"].as_str().context("the list has no version")?;
        let request = self
            .request(Method::GET, &format!("/api/v1/nodes?watch=true&resourceVersion={version}"));
        let response = request.send().await?.error_for_status()?;
        let present: Vec<Value> = serde_json::from_value(list["items"].take())?;
        let seen = Arc::new(Mutex::new(present.into_iter().map(Node).collect()));
        Ok(Recorder {
            api: self.clone(),
            watch: tokio::spawn(record(response, Arc::clone(&seen))),
            seen,
        })
    }
}

impl Recorder {
    /// Every version of one Node, oldest first, up to at least the one that is stored now.
    pub async fn versions(&self, name: &str) -> Result<Vec<Node>> {
        let current = self.api.node(name).await?;
        eventually("the watch to catch up", async || {
            let seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
            let versions: Vec<_> =
                seen.iter().filter(|node| node.name() == name).cloned().collect();
            let caught_up = versions.iter().any(|node| node.version() == current.version());
            ensure!(caught_up || !self.watch.is_finished(), "the watch on Nodes ended early");
            Ok(caught_up.then_some(versions))
        })
        .await
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.watch.abort();
    }
}

async fn record(mut response: Response, seen: Arc<Mutex<Vec<Node>>>) -> Result<()> {
    let mut buffer = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        buffer.extend_from_slice(&chunk);
        while let Some(end) = buffer.iter().position(|&byte| byte == b'\n') {
            let mut event: Value = serde_json::from_slice(buffer.drain(..=end).as_slice())?;
            ensure!(event["type"] != "ERROR", "the watch failed: {event}");
            seen.lock().unwrap_or_else(PoisonError::into_inner).push(Node(event["object"].take()));
        }
    }
    Ok(())
}
