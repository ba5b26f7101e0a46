//! Batches from the API server's audit webhook.
//!
//! With Talos's default audit policy, every request to the cluster arrives here. Nearly all events
//! are irrelevant, so skipping them must be very cheap.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use reconciler_model::Hint;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{Malformed, bounds, object};

const EXPECTED: &str = "an audit EventList";

#[derive(Deserialize)]
struct EventList<'a> {
    #[serde(borrow)]
    kind: Option<Cow<'a, str>>,
    items: Option<Items>,
}

/// The hints in a list of events. They are collected during parsing, so the list is never in
/// memory.
struct Items(BTreeSet<Hint>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    verb: String,
    #[serde(rename = "requestURI", default)]
    request_uri: String,
    user: Option<User>,
    impersonated_user: Option<User>,
    object_ref: ObjectRef,
    /// Absent before the response is sent. Such an event fails to parse, and is skipped.
    response_status: ResponseStatus,
    response_object: Option<ResponseObject>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectRef {
    api_group: String,
    resource: String,
    subresource: String,
    name: Option<String>,
}

#[derive(Deserialize)]
struct ResponseStatus {
    code: u16,
}

#[derive(Deserialize)]
struct ResponseObject {
    metadata: Option<Named>,
}

#[derive(Deserialize)]
struct Named {
    name: Option<String>,
}

/// The hints in one batch.
pub fn hints(body: &[u8]) -> Result<BTreeSet<Hint>, Malformed> {
    let list: EventList<'_> = object(EXPECTED, body)?;
    match (list.kind.as_deref(), &list.items) {
        (Some("EventList"), _) | (None, Some(_)) => {}
        (Some(kind), _) => {
            return Err(Malformed::new(EXPECTED, format_args!("its kind is {kind:?}")));
        }
        (None, None) => return Err(Malformed::new(EXPECTED, "it has no items")),
    }
    Ok(list.items.map(|items| items.0).unwrap_or_default())
}

impl<'de> Deserialize<'de> for Items {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(BTreeSet::new()))
    }
}

impl<'de> Visitor<'de> for Items {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        // Read each item as raw JSON first, so that one malformed item does not fail its batch.
        while let Some(item) = items.next_element::<&RawValue>()?.map(RawValue::get) {
            // Searching is far cheaper than parsing, and the API server never escapes a letter.
            let has = |words: [&str; 2]| words.iter().any(|word| item.contains(word));
            let may_be_ours =
                has(["\"nodes\"", "\"certificatesigningrequests\""]) && has(["201", "409"]);
            if may_be_ours && let Ok(event) = serde_json::from_str::<Event>(item) {
                self.0.extend(event.hint());
                bounds::check_count(self.0.len()).map_err(A::Error::custom)?;
            }
        }
        Ok(self)
    }
}

impl Event {
    fn hint(self) -> Option<Hint> {
        // A restarted kubelet tries to create its Node again, and gets 409. Server-side apply is a
        // patch that creates. Our own writes are patches that get 200, so they never come back.
        let is_new = matches!(
            (&*self.verb, self.response_status.code),
            ("create", 201 | 409) | ("patch", 201)
        );
        if !is_new || self.is_dry_run() || !self.object_ref.subresource.is_empty() {
            return None;
        }
        // A generated name shows only in the response, which most audit policies leave out.
        let name = self.object_ref.name.or_else(|| self.response_object?.metadata?.name);
        let name = name.and_then(|name| name.try_into().ok());
        match (&*self.object_ref.api_group, &*self.object_ref.resource) {
            ("", "nodes") => name.map(Hint::Node),
            ("certificates.k8s.io", "certificatesigningrequests") => {
                let user = self.impersonated_user.or(self.user).unwrap_or_default().username;
                let requester =
                    user.strip_prefix("system:node:").and_then(|node| node.parse().ok());
                Some(name.map(Hint::Csr).or(requester.map(Hint::CsrOf)).unwrap_or(Hint::SomeCsr))
            }
            _ => None,
        }
    }

    fn is_dry_run(&self) -> bool {
        let query = self.request_uri.split_once('?').map_or("", |(_, query)| query);
        query.split('&').any(|pair| pair.starts_with("dryRun="))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn node(name: &str) -> Hint {
        Hint::Node(name.parse().unwrap())
    }

    fn event(verb: &str, name: &str, code: u16) -> Value {
        json!({"verb": verb, "objectRef": {"resource": "nodes", "name": name}, "responseStatus": {"code": code}})
    }

    fn batch(items: &[Value]) -> BTreeSet<Hint> {
        hints(json!({"kind": "EventList", "items": items}).to_string().as_bytes()).unwrap()
    }

    #[test]
    fn captured_batches_give_each_new_node_once_and_no_dry_run() {
        for body in [
            &include_bytes!("../../../tests/data/audit-batch-metadata.json")[..],
            include_bytes!("../../../tests/data/audit-batch-request-response.json"),
        ] {
            let (nodes, others): (Vec<_>, Vec<_>) =
                hints(body).unwrap().into_iter().partition(|hint| matches!(hint, Hint::Node(_)));
            assert_eq!(nodes, [node("applied-1"), node("worker-1")]);
            assert!(matches!(others[..], [Hint::Csr(_) | Hint::CsrOf(_)]), "{others:?}");
        }
    }

    #[test]
    fn a_certificate_request_is_known_by_its_name_or_else_by_its_requester() {
        let name = |text: &str| text.parse().unwrap();
        for (request, user, expected) in [
            (json!("csr-1"), "system:node:a", Hint::Csr(name("csr-1"))),
            (json!(null), "system:node:a", Hint::CsrOf(name("a"))),
            (json!("Not a subdomain"), "admin", Hint::SomeCsr),
        ] {
            let mut item = event("create", "", 201);
            item["user"] = json!({"username": user});
            item["objectRef"] = json!({
                "apiGroup": "certificates.k8s.io",
                "resource": "certificatesigningrequests",
                "name": request,
            });
            let body = json!({"items": [item]}).to_string();
            assert_eq!(hints(body.as_bytes()).unwrap(), [expected].into());
        }
    }

    #[test]
    fn refused_requests_and_our_own_writes_are_no_hints() {
        let items =
            [("create", 403), ("create", 422), ("patch", 200), ("patch", 409), ("get", 200)];
        assert!(batch(&items.map(|(verb, code)| event(verb, "a", code))).is_empty());
    }

    #[test]
    fn nodes_of_another_api_group_are_no_hints() {
        let mut item = event("create", "a", 201);
        item["objectRef"]["apiGroup"] = "longhorn.io".into();
        assert!(batch(&[item]).is_empty());
    }

    #[test]
    fn odd_items_do_not_spoil_their_batch() {
        let odd = [
            json!(null),
            json!("nodes"),
            json!({"verb": 1, "x": "nodes"}),
            event("create", "../x", 201),
        ];
        assert_eq!(batch(&[&odd[..], &[event("create", "a", 409)]].concat()), [node("a")].into());
    }

    #[test]
    fn other_bodies_are_malformed() {
        for body in [
            "",
            "[]",
            "{}",
            "{\"items\": 1}",
            "{\"kind\": \"Node\", \"items\": []}",
            "{\"items\": [",
        ] {
            assert!(
                hints(body.as_bytes()).unwrap_err().to_string().contains("EventList"),
                "{body}"
            );
        }
    }
}
