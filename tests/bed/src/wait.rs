//! Waiting for a condition, and names that keep concurrent tests apart.

use std::time::Duration;

use anyhow::{Result, anyhow};

/// Long enough for an overloaded machine: it ends a hang, and is no target.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Polls `check` until it gives a value. An error ends the wait at once.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    eventually_within(WAIT_TIMEOUT, what, check).await
}

/// The same, for what is known to take minutes.
pub async fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let poll = async {
        let mut pause = Duration::from_millis(2);
        loop {
            if let Some(value) = check().await? {
                return Ok(value);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    };
    tokio::time::timeout(limit, poll).await.map_err(|_| anyhow!("gave up waiting for {what}"))?
}

/// `prefix` with a random suffix, fit for the name of any object.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:08x}", fastrand::u32(..))
}
