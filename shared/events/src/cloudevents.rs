//! CloudEvents 1.0 over HTTP: those of Knative's ApiServerSource and PingSource, and our own.

use std::borrow::Cow;
use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use percent_encoding::percent_decode;
use reconciler_model::{AdmittedObject, Csr, Hint, Node, NodeName};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Malformed, NeedsWork, bounds, object};

/// The media type of the events that we make.
pub const STRUCTURED: &str = "application/cloudevents+json";
const BATCHED: &str = "application/cloudevents-batch+json";

// These events can wait in a queue across an upgrade. Their data may gain fields that an older
// reader can ignore. Any other change needs a new version.
const HINT: &str = "talos-reconciler.hint.v1";
const ARRIVAL: &str = "talos-reconciler.arrival.v1";
const RELAY: &str = "/talos-reconciler/relay";

const EXPECTED: &str = "a CloudEvent in binary, structured or batched form";
const EXPECTED_DATA: &str = "the data that goes with the event's type";

/// For a larger object, only the name is read. A real Node has up to 20 KB, but a crafted one can
/// grow a hundredfold when it is decoded.
const MAX_OBJECT_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
struct Batch<'a>(#[serde(borrow, deserialize_with = "bounds::list")] Vec<&'a RawValue>);

/// The data of our relay's events. The other fields only narrow the work, so an older reader that
/// knows only `nodes` and `csrs` still does all of it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HintData {
    #[serde(deserialize_with = "bounds::list")]
    nodes: BTreeSet<NodeName>,
    /// Whether to skip those of `nodes` that no longer appear to need work.
    only_if_unsettled: bool,
    csrs: bool,
    /// Which requests `csrs` means, if that is known.
    #[serde(deserialize_with = "bounds::list")]
    csr_names: BTreeSet<NodeName>,
    /// The same, by the Nodes that made them.
    #[serde(deserialize_with = "bounds::list")]
    csrs_of: BTreeSet<NodeName>,
}

impl HintData {
    fn into_hints(self) -> impl Iterator<Item = Hint> {
        let node = if self.only_if_unsettled { Hint::UnsettledNode } else { Hint::Node };
        let is_nameless = self.csrs && self.csr_names.is_empty() && self.csrs_of.is_empty();
        let others =
            self.csrs_of.into_iter().map(Hint::CsrOf).chain(is_nameless.then_some(Hint::SomeCsr));
        let csrs = self.csr_names.into_iter().map(Hint::Csr).chain(others);
        self.nodes.into_iter().map(node).chain(csrs)
    }
}

/// What one HTTP request holds.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    pub hints: BTreeSet<Hint>,
    /// Whether an ApiServerSource sent it. Such a source sends nothing else until it has our
    /// response.
    pub is_from_api_server_source: bool,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(rename = "specversion")]
    _version: String,
    r#type: String,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    data_base64: Option<String>,
}

/// The identifying fields of either an object reference (`name`) or a whole object (`metadata`).
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    api_version: String,
    kind: String,
    name: Option<String>,
    metadata: Option<Named>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// Builds the event with which the relay forwards `hint`.
pub fn relayed(hint: &Hint) -> Value {
    let data = match hint {
        Hint::Node(name) => json!({"nodes": [name], "csrs": false}),
        Hint::UnsettledNode(name) | Hint::ChangedNode(name) => {
            json!({"nodes": [name], "onlyIfUnsettled": true, "csrs": false})
        }
        Hint::Csr(name) => json!({"nodes": [], "csrs": true, "csrNames": [name]}),
        Hint::CsrOf(name) => json!({"nodes": [], "csrs": true, "csrsOf": [name]}),
        Hint::SomeCsr => json!({"nodes": [], "csrs": true}),
        // No watch gives these.
        Hint::Admitted(_) | Hint::Sweep => json!({"nodes": [], "csrs": false}),
    };
    envelope(HINT, RELAY, &data)
}

/// Builds the event for an object that is being admitted.
pub fn arrival(arrival: &AdmittedObject) -> Value {
    envelope(ARRIVAL, "/talos-reconciler/admission", arrival)
}

fn envelope(kind: &str, source: &str, data: &impl Serialize) -> Value {
    json!({
        "specversion": "1.0",
        "id": format!("{:032x}", fastrand::u128(..)),
        "source": source,
        "type": kind,
        "datacontenttype": "application/json",
        "data": data,
    })
}

pub fn delivery(
    headers: &HeaderMap,
    body: &[u8],
    needs_work: NeedsWork<'_>,
) -> Result<Delivery, Malformed> {
    let header =
        |name| headers.get(name).map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy());
    let content_type = header("content-type").unwrap_or_default().to_lowercase();
    let mut reader = Reader { found: Delivery::default(), needs_work };
    match content_type.split(';').next().unwrap_or_default().trim() {
        STRUCTURED => reader.structured(body)?,
        BATCHED => {
            let Batch(batch) =
                serde_json::from_slice(body).map_err(|error| Malformed::new(EXPECTED, error))?;
            for event in batch {
                // One malformed event must not fail its batch.
                _ = reader.structured(event.get().as_bytes());
                bounds::check_count(reader.found.hints.len())
                    .map_err(|problem| Malformed::new(EXPECTED, problem))?;
            }
        }
        _ => {
            let kind = header("ce-specversion").and(header("ce-type")).ok_or_else(|| {
                let problem = format!(
                    "it has neither the headers ce-specversion and ce-type, nor the content type \
                     {STRUCTURED} or {BATCHED}"
                );
                Malformed::new(EXPECTED, problem)
            })?;
            reader.event(&kind, body)?;
        }
    }
    Ok(reader.found)
}

/// The hints in one structured event.
pub(crate) fn decode_one(
    body: &[u8],
    needs_work: NeedsWork<'_>,
) -> Result<BTreeSet<Hint>, Malformed> {
    let mut reader = Reader { found: Delivery::default(), needs_work };
    reader.structured(body).map(|()| reader.found.hints)
}

struct Reader<'a> {
    found: Delivery,
    needs_work: NeedsWork<'a>,
}

impl Reader<'_> {
    fn structured(&mut self, body: &[u8]) -> Result<(), Malformed> {
        let event: Envelope<'_> = object(EXPECTED, body)?;
        let text = event.data.map_or("", RawValue::get);
        let data = match (event.data_base64, serde_json::from_str::<String>(text)) {
            (Some(encoded), _) => BASE64_STANDARD
                .decode(encoded)
                .map_err(|_| Malformed::new(EXPECTED, "data_base64 is not base64"))?
                .into(),
            // A sender that does not know its data to be JSON puts it in a string.
            (None, Ok(inner)) => inner.into_bytes().into(),
            (None, Err(_)) => Cow::from(text.as_bytes()),
        };
        self.event(&event.r#type, &data)
    }

    fn event(&mut self, kind: &str, data: &[u8]) -> Result<(), Malformed> {
        match kind {
            HINT => self.found.hints.extend(object::<HintData>(EXPECTED_DATA, data)?.into_hints()),
            ARRIVAL => {
                let arrival = object(EXPECTED_DATA, data)?;
                let (AdmittedObject::Node { uid, .. } | AdmittedObject::Csr { uid, .. }) = &arrival;
                bounds::check_uid(uid).map_err(|problem| Malformed::new(EXPECTED_DATA, problem))?;
                self.found.hints.insert(Hint::Admitted(arrival));
            }
            "dev.knative.sources.ping" => _ = self.found.hints.insert(Hint::Sweep),
            _ => {
                let change = kind.strip_prefix("dev.knative.apiserver.");
                if let Some((mode @ ("ref" | "resource"), verb @ ("add" | "update"))) =
                    change.and_then(|change| change.split_once('.'))
                {
                    let is_whole = mode == "resource" && data.len() <= MAX_OBJECT_BYTES;
                    let hint = self.change(is_whole, verb == "add", data)?;
                    self.found.hints.extend(hint);
                    self.found.is_from_api_server_source = true;
                }
            }
        }
        Ok(())
    }

    /// An ApiServerSource's event, with the whole object or only a reference to it.
    fn change(&self, is_whole: bool, is_new: bool, data: &[u8]) -> Result<Option<Hint>, Malformed> {
        let reference: Reference = object(EXPECTED_DATA, data)?;
        let name = reference.metadata.map(|named| named.name).or(reference.name);
        let name = NodeName::try_from(name.unwrap_or_default());
        Ok(match (&*reference.api_version, &*reference.kind) {
            ("v1", "Node") => {
                let name = name.map_err(|problem| Malformed::new(EXPECTED_DATA, problem))?;
                if is_new {
                    Some(Hint::Node(name))
                } else if is_whole {
                    let node: Node = object(EXPECTED_DATA, data)?;
                    (self.needs_work)(&node).then_some(Hint::UnsettledNode(name))
                } else {
                    Some(Hint::ChangedNode(name))
                }
            }
            ("certificates.k8s.io/v1", "CertificateSigningRequest") => {
                let may_be_pending = !is_whole || object::<Csr>(EXPECTED_DATA, data)?.is_pending();
                may_be_pending.then(|| name.map_or(Hint::SomeCsr, Hint::Csr))
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use reconciler_model::keys;

    use super::*;

    #[test]
    fn a_relayed_hint_keeps_its_meaning_and_has_the_documented_fields() {
        let name: NodeName = "a".parse().unwrap();
        for (hint, nodes, csrs) in [
            (Hint::Node(name.clone()), json!(["a"]), false),
            (Hint::UnsettledNode(name.clone()), json!(["a"]), false),
            (Hint::Csr(name), json!([]), true),
            (Hint::SomeCsr, json!([]), true),
        ] {
            let event = relayed(&hint);
            assert_eq!((&event["data"]["nodes"], &event["data"]["csrs"]), (&nodes, &csrs.into()));
            let decoded =
                decode_one(event.to_string().as_bytes(), &reconciler_model::Node::is_uninitialized);
            assert_eq!(decoded.unwrap(), [hint].into());
        }
    }

    fn sent(headers: &[(&'static str, &str)], body: &Value) -> Result<BTreeSet<Hint>, Malformed> {
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let found = delivery(
            &headers.collect(),
            body.to_string().as_bytes(),
            &reconciler_model::Node::is_uninitialized,
        );
        found.map(|found| found.hints)
    }

    fn event(change: &str, data: Value) -> Value {
        envelope(&format!("dev.knative.apiserver.{change}"), "/test", &data)
    }

    fn hints(change: &str, data: Value) -> BTreeSet<Hint> {
        sent(&[("content-type", STRUCTURED)], &event(change, data)).unwrap()
    }

    fn reference(name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Node", "name": name})
    }

    fn only(hint: fn(NodeName) -> Hint) -> BTreeSet<Hint> {
        [hint("a".parse().unwrap())].into()
    }

    #[test]
    fn every_form_gives_the_same_hint() {
        let plain = event("ref.add", reference("a"));
        let data = reference("a").to_string();
        let own = relayed(&Hint::Node("a".parse().unwrap()));
        let encoded = json!({"specversion": "1.0", "type": plain["type"], "data_base64": BASE64_STANDARD.encode(&data)});
        let binary = [("ce-specversion", "1.0"), ("ce-type", "dev.knative.apiserver.ref%2Eadd")];
        let structured = [("content-type", "Application/CloudEvents+JSON; charset=utf-8")];
        assert_eq!(sent(&binary, &reference("a")).unwrap(), only(Hint::Node));
        assert_eq!(sent(&[("content-type", BATCHED)], &json!([plain])).unwrap(), only(Hint::Node));
        for body in [plain, encoded, event("ref.add", data.into()), own] {
            assert_eq!(sent(&structured, &body).unwrap(), only(Hint::Node), "{body}");
        }
    }

    #[test]
    fn an_update_is_a_hint_only_if_it_may_mean_work() {
        let mut node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}});
        assert!(hints("resource.update", node.clone()).is_empty());
        assert_eq!(hints("resource.add", node.clone()), only(Hint::Node));
        node["spec"]["taints"] = json!([{"key": keys::UNINITIALIZED}]);
        assert_eq!(hints("resource.update", node), only(Hint::UnsettledNode));
        assert_eq!(hints("ref.update", reference("a")), only(Hint::ChangedNode));
    }

    #[test]
    fn a_certificate_request_is_a_hint_unless_it_shows_that_it_is_decided() {
        let mut csr =
            json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest"});
        assert_eq!(hints("ref.add", csr.clone()), [Hint::SomeCsr].into());
        csr["metadata"]["name"] = "a".into();
        csr["spec"]["signerName"] = Csr::SIGNER.into();
        assert_eq!(hints("resource.add", csr.clone()), only(Hint::Csr));
        csr["status"]["conditions"] = json!([{"type": "Approved"}]);
        assert!(hints("resource.update", csr).is_empty());
    }

    #[test]
    fn deletes_other_kinds_and_other_types_are_no_hints() {
        assert!(hints("ref.delete", reference("a")).is_empty());
        assert!(hints("other", json!(1)).is_empty());
        let longhorn = json!({"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "name": "a"});
        assert!(hints("ref.add", longhorn).is_empty());
    }

    #[test]
    fn an_odd_event_is_malformed_alone_and_passed_over_in_a_batch() {
        for odd in [json!(null), json!({"type": "a"}), event("ref.add", reference("../x"))] {
            assert!(sent(&[("content-type", STRUCTURED)], &odd).is_err(), "{odd}");
            let batch = json!([odd, event("ref.add", reference("a"))]);
            assert_eq!(sent(&[("content-type", BATCHED)], &batch).unwrap(), only(Hint::Node));
        }
        assert!(sent(&[], &json!({})).unwrap_err().to_string().contains("ce-type"));
    }
}
