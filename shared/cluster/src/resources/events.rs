//! Events, which is where `kubectl describe` shows why an object is stuck.

use http::StatusCode;
use jiff::Timestamp;
use reconciler_model::{Csr, Failure, Kind, Metadata, Node, Step};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::Api;
use crate::client::api::COMPONENT;
use crate::client::error::unless;

/// Events about objects that have no namespace belong in this one.
const EVENTS: &str = "/api/v1/namespaces/default/events";

/// The object that an Event is about.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub kind: Kind,
    pub metadata: &'a Metadata,
}

#[derive(Deserialize)]
struct Counted {
    #[serde(default)]
    count: i32,
}

impl<'a> From<&'a Node> for Subject<'a> {
    fn from(node: &'a Node) -> Self {
        Self { kind: Kind::Node, metadata: &node.metadata }
    }
}

impl<'a> From<&'a Csr> for Subject<'a> {
    fn from(csr: &'a Csr) -> Self {
        Self { kind: Kind::Csr, metadata: &csr.metadata }
    }
}

impl Api<'_> {
    /// Records a Warning Event. A repeat increments the count of the existing Event, even if
    /// another process created it.
    pub async fn warn(
        self,
        subject: Subject<'_>,
        reason: &str,
        message: &str,
    ) -> Result<(), Failure> {
        self.record("Warning", subject, reason, message).await
    }

    /// Records a Normal Event.
    pub async fn announce(
        self,
        subject: Subject<'_>,
        reason: &str,
        message: &str,
    ) -> Result<(), Failure> {
        self.record("Normal", subject, reason, message).await
    }

    async fn record(
        self,
        kind: &str,
        subject: Subject<'_>,
        reason: &str,
        message: &str,
    ) -> Result<(), Failure> {
        let name = event_name(subject.metadata, reason);
        let now = format!("{:.0}", Timestamp::now());
        let message = &message[..message.floor_char_boundary(1024)];
        let event = json!({
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": if subject.kind == Kind::Csr { "certificates.k8s.io/v1" } else { "v1" },
                "kind": subject.kind,
                "name": subject.metadata.name,
                "uid": subject.metadata.uid,
            },
            "type": kind,
            "reason": reason,
            "message": message,
            "source": {"component": COMPONENT},
            "reportingComponent": COMPONENT,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let target = (EVENTS, name.as_str(), None);
        let mut repeat = json!({"message": message, "lastTimestamp": now});
        let Counted { count } = match self.get(Step::WriteEvent, EVENTS, &name).await? {
            Some(counted) => counted,
            // If another process is quicker, its Event says the same.
            None => {
                let created = self.create::<IgnoredAny>(Step::WriteEvent, EVENTS, &event).await;
                return unless(StatusCode::CONFLICT, created).map(drop);
            }
        };
        repeat["count"] = count.saturating_add(1).into();
        self.merge::<IgnoredAny>(Step::WriteEvent, target, &repeat).await?;
        Ok(())
    }
}

/// A deterministic name, so that all processes update the same Event.
fn event_name(object: &Metadata, reason: &str) -> String {
    let digest = Sha256::new().chain_update(&object.uid).chain_update(reason).finalize();
    // A certificate request's name may not be valid as an Event's name, and any object's name may
    // be too long.
    let is_valid = object.name.len() <= 200 && reconciler_model::names::is_subdomain(&object.name);
    format!("{}.{digest:.16x}", if is_valid { &object.name } else { COMPONENT })
}
