//! Following a collection: a list, then watches that each go on where the last one ended.
//!
//! kube's own watcher wants whole objects, and waits minutes on a connection that died silently.

use std::marker::PhantomData;
use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use kube::api::{ListParams, WatchParams};
use kube::core::Request;
use reconciler_model::{Csr, Failure, Metadata, Node, Retry, Step, causes};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};

use crate::Cluster;
use crate::api::explain;

/// The server ends each watch after this long. One that outlasts it by [`GRACE`] is therefore dead,
/// and no proxy sees an idle connection.
const WATCH_SECONDS: u32 = 25;
const GRACE: Duration = Duration::from_secs(5);
/// For all pages of a list. Their tokens expire after about this long anyway.
const LIST_TIME: Duration = Duration::from_secs(300);

/// A kind of object that can be followed.
pub trait Collection: DeserializeOwned {
    /// Where the objects are.
    const PATH: &str;

    /// The field selector for those that concern us.
    fn fields() -> Option<String> {
        None
    }

    /// The object's metadata.
    fn metadata(&self) -> &Metadata;
}

impl Collection for Node {
    const PATH: &str = crate::nodes::NODES;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Collection for Csr {
    const PATH: &str = crate::csrs::CSRS;

    fn fields() -> Option<String> {
        Some(format!("spec.signerName={}", Self::SIGNER))
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

/// News of one object.
#[derive(Debug, PartialEq)]
pub enum Seen<T> {
    /// It exists, and is like this.
    Present(T),
    /// It was deleted.
    Gone(T),
}

/// How far a collection has been followed.
#[derive(Default)]
pub struct Watch<T> {
    /// `None` when a list is due.
    version: Option<String>,
    kind: PhantomData<T>,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Status {
    code: u16,
}

impl<T: Collection> Watch<T> {
    /// Follows for one watch, which takes some seconds; call it again for the next. The first
    /// call, and the one after a failure, tell of every object.
    pub async fn next(&mut self, cluster: &Cluster, seen: impl Fn(Seen<T>)) -> Result<(), Failure> {
        let mut version = match self.version.take() {
            Some(version) => version,
            None => list(cluster, &seen).await?,
        };
        let limit = Duration::from_secs(WATCH_SECONDS.into()) + GRACE;
        let ended = timeout(limit, watch(cluster, &mut version, &seen)).await;
        match ended.unwrap_or_else(|_| Err(broken("the connection went silent"))) {
            Ok(()) => self.version = Some(version),
            // The version is too old, as after the API server's restart. That is routine.
            Err(failure) if failure.retry == Retry::Conflict => tracing::debug!("{failure}"),
            Err(failure) => {
                cluster.reconnect();
                return Err(failure);
            }
        }
        Ok(())
    }
}

async fn list<T: Collection>(cluster: &Cluster, seen: impl Fn(Seen<T>)) -> Result<String, Failure> {
    let params = ListParams { field_selector: T::fields(), ..ListParams::default() };
    let tell = |object| {
        seen(Seen::Present(object));
        None::<()>
    };
    let api = cluster.until(Instant::now() + LIST_TIME);
    Ok(api.list_with_version(T::PATH, params, tell).await?.1)
}

async fn watch<T: Collection>(
    cluster: &Cluster,
    version: &mut String,
    seen: impl Fn(Seen<T>),
) -> Result<(), Failure> {
    let params = WatchParams { field_selector: T::fields(), ..WatchParams::default() }
        .timeout(WATCH_SECONDS);
    let request = Request::new(T::PATH).watch(&params, version).map_err(broken_by)?;
    let response = cluster.client().send(request.map(Into::into)).await.map_err(broken_by)?;
    let (head, mut body) = response.into_parts();
    if !head.status.is_success() {
        let body = body.collect().await.map_err(broken_by)?.to_bytes();
        return Err(explain(Step::List, head.status, &body, &cluster.origin));
    }
    let mut buffer = Vec::new();
    while let Some(frame) = body.frame().await {
        buffer.extend(frame.map_err(broken_by)?.data_ref().into_iter().flatten());
        let whole = buffer.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        for line in buffer.drain(..whole).as_slice().split_inclusive(|byte| *byte == b'\n') {
            read(line, version, &cluster.origin)?.into_iter().for_each(&seen);
        }
    }
    Ok(())
}

/// The news in one line of a watch, which also moves `version` on.
fn read<T: Collection>(
    line: &[u8],
    version: &mut String,
    origin: &str,
) -> Result<Option<Seen<T>>, Failure> {
    let line: Line<'_> = serde_json::from_slice(line).map_err(broken_by)?;
    let text = line.object.get();
    if line.r#type == "ERROR" {
        let Status { code } = serde_json::from_str(text).map_err(broken_by)?;
        let status = StatusCode::from_u16(code).map_err(broken_by)?;
        return Err(explain(Step::List, status, text.as_bytes(), origin));
    }
    let object: T = serde_json::from_str(text).map_err(broken_by)?;
    version.clone_from(&object.metadata().resource_version);
    Ok(match line.r#type {
        "ADDED" | "MODIFIED" => Some(Seen::Present(object)),
        "DELETED" => Some(Seen::Gone(object)),
        _ => None,
    })
}

fn broken_by(error: impl std::error::Error) -> Failure {
    broken(&causes(&error))
}

fn broken(cause: &str) -> Failure {
    let remedy = "if it goes on, check the API server and the way to it";
    Failure::passing(Step::List, format!("the watch broke: {cause}"), remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bookmark_moves_the_version_and_is_no_node() {
        let line = br#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"9"}}}"#;
        let mut version = "1".to_owned();
        assert_eq!(read::<Node>(line, &mut version, ""), Ok(None));
        assert_eq!(version, "9");
    }

    #[test]
    fn an_expired_version_is_told_from_other_errors() {
        for (code, retry) in [(410, Retry::Conflict), (504, Retry::Later)] {
            let line = format!(r#"{{"type":"ERROR","object":{{"message":"m","code":{code}}}}}"#);
            let failure = read::<Node>(line.as_bytes(), &mut String::new(), "").unwrap_err();
            assert_eq!(failure.retry, retry);
        }
    }
}
