//! A watch that keeps every version of the Nodes, to check what others could have seen.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use tokio::task::JoinHandle;

use crate::{Api, Node, Watch, eventually};

/// Records Nodes from [`Api::record_nodes`] until it is dropped.
pub struct Recorder {
    api: Api,
    seen: Arc<Mutex<Vec<Node>>>,
    watch: JoinHandle<Result<()>>,
}

impl Api {
    /// Starts to record every Node.
    pub async fn record_nodes(&self) -> Result<Recorder> {
        let (present, watch) = self.watch_nodes("").await?;
        let seen = Arc::new(Mutex::new(present));
        Ok(Recorder {
            api: self.clone(),
            watch: tokio::spawn(record(watch, Arc::clone(&seen))),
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

async fn record(mut watch: Watch, seen: Arc<Mutex<Vec<Node>>>) -> Result<()> {
    loop {
        let node = watch.next().await?;
        seen.lock().unwrap_or_else(PoisonError::into_inner).push(node);
    }
}
