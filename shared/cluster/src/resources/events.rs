//! Events, which is where `kubectl describe` shows why an object is stuck.

use jiff::Timestamp;
use k8s_openapi::Resource;
use reconciler_model::{Failure, Metadata, Step};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::client::api::COMPONENT;
use crate::client::error::unless;
use crate::{Api, Collection};

/// Events about objects that have no namespace belong in this one.
const EVENTS: &str = "/api/v1/namespaces/default/events";

#[derive(Deserialize)]
struct Counted {
    #[serde(default)]
    count: i32,
}

impl Api<'_> {
    /// Records a Warning Event. A repeat increments the count of the existing Event, even if
    /// another process created it.
    pub async fn warn(
        self,
        subject: &impl Collection,
        reason: &str,
        message: &str,
    ) -> Result<(), Failure> {
        let name = event_name(subject.metadata(), reason);
        let event = event("Warning", &name, subject, reason, message);
        let Some(Counted { count }) = self.get(Step::WriteEvent, EVENTS, &name).await? else {
            return self.create_event(&event).await;
        };
        let repeat = json!({
            "message": event["message"],
            "lastTimestamp": event["lastTimestamp"],
            "count": count.saturating_add(1),
        });
        self.merge(Step::WriteEvent, (EVENTS, &name, None), &repeat).await
    }

    /// Records a Normal Event about a write. Each version of the object gets its own, so that a
    /// later write does not replace the account of an earlier one.
    pub async fn announce(
        self,
        subject: &impl Collection,
        reason: &str,
        message: &str,
    ) -> Result<(), Failure> {
        let topic = format!("{reason}/{}", subject.metadata().resource_version);
        let name = event_name(subject.metadata(), &topic);
        self.create_event(&event("Normal", &name, subject, reason, message)).await
    }

    /// If another process is quicker, its Event says the same.
    async fn create_event(self, event: &Value) -> Result<(), Failure> {
        let created = self.create::<IgnoredAny>(Step::WriteEvent, EVENTS, event).await;
        unless(&[409], created).map(drop)
    }
}

fn event<T: Collection>(kind: &str, name: &str, subject: &T, reason: &str, message: &str) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    json!({
        "metadata": {"name": name},
        "involvedObject": {
            "apiVersion": T::Whole::API_VERSION,
            "kind": T::Whole::KIND,
            "name": subject.metadata().name,
            "uid": subject.metadata().uid,
        },
        "type": kind,
        "reason": reason,
        "message": &message[..message.floor_char_boundary(1024)],
        "source": {"component": COMPONENT},
        "reportingComponent": COMPONENT,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    })
}

/// A deterministic name, so that all processes update the same Event.
fn event_name(object: &Metadata, topic: &str) -> String {
    let digest = Sha256::new().chain_update(&object.uid).chain_update(topic).finalize();
    // A certificate request's name may not be valid as an Event's name, and any object's name may
    // be too long.
    let is_valid = object.name.len() <= 200 && reconciler_model::names::is_subdomain(&object.name);
    format!("{}.{digest:.16x}", if is_valid { &object.name } else { COMPONENT })
}
