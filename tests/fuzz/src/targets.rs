//! One function for each parser. It says whether the input was accepted, and panics if the parser
//! does, or if what the parser gives is not safe to use.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;
use reconciler_config::Config;
use reconciler_events::message::{self, Content};
use reconciler_model::{
    CsrSpec, Failure, Hint, LinkAddress, Machine, Node, NodeName, Request, Selector, Target,
    decode, keys, names,
};
use reconciler_plan::{PlanOptions, plan};
use reconciler_talos::{Endpoint, Overrides, Saved, Talos, Talosconfig};
use serde_json::json;

/// An audit batch.
pub fn audit(body: &[u8]) -> bool {
    accepted(reconciler_events::audit::hints(body), check_hints)
}

/// A direct call.
pub fn call(body: &[u8]) -> bool {
    accepted(reconciler_events::call::decode(body), check_request)
}

/// A CloudEvent: a line with its content type, one with its `ce-type`, and then its body.
pub fn cloud_event(input: &[u8]) -> bool {
    let (mut parts, mut headers) = (input.splitn(3, |byte| *byte == b'\n'), HeaderMap::new());
    headers.insert("ce-specversion", HeaderValue::from_static("1.0"));
    for name in ["content-type", "ce-type"] {
        let value = parts.next().and_then(|line| HeaderValue::from_bytes(line).ok());
        value.map(|value| headers.insert(name, value));
    }
    let body = parts.next().unwrap_or_default();
    let delivery =
        reconciler_events::cloudevents::delivery(&headers, body, &Node::is_uninitialized);
    accepted(delivery, |delivery| check_hints(delivery.hints))
}

/// A message from a queue.
pub fn message(body: &[u8]) -> bool {
    accepted(message::content(body, &Node::is_uninitialized), |message| match message {
        Content::Hints(hints) => check_hints(hints),
        Content::Call(request) => check_request(request),
    })
}

/// An admission review. The answer allows it, and is small.
pub fn admission(body: &[u8]) -> bool {
    accepted(reconciler_events::admission::decode(body), |review| {
        assert_eq!(review.allow()["response"]["allowed"], true);
        assert!(review.allow().to_string().len() < 2048);
    })
}

/// A talosconfig, up to the client that is made from it.
pub fn talosconfig(bytes: &[u8]) -> bool {
    let Ok(text) = decode::text(bytes) else { return false };
    let config = Talosconfig::parse(&text, &Overrides::default(), Timestamp::UNIX_EPOCH);
    config.and_then(|config| Talos::new(config, Arc::new(|_, _| ()))).is_ok()
}

/// A Talos endpoint. It prints as its address, which reads back as the same and is a URL's authority.
pub fn endpoint(bytes: &[u8]) -> bool {
    let Some(endpoint) = Endpoint::parse(&String::from_utf8_lossy(bytes)) else { return false };
    let address = endpoint.to_string();
    assert!(address.parse::<http::uri::Authority>().is_ok());
    assert_eq!(Endpoint::parse(&address).map(|it| it.to_string()), Some(address));
    true
}

/// A label selector. What is sent to the API server reads back as the same.
pub fn selector(bytes: &[u8]) -> bool {
    accepted(String::from_utf8_lossy(bytes).parse(), |selector: Selector| {
        selector.matches(&FromIterator::from_iter([("a".into(), "1".into())]));
        assert_eq!(selector.to_string().parse(), Ok(selector));
    })
}

/// The DER of a certificate request by the node `a`.
pub fn certificate_request(der: &[u8]) -> bool {
    let (label, body) = ("CERTIFICATE REQUEST", BASE64_STANDARD.encode(der));
    let pem = format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
    let usages = vec!["digital signature".into(), "server auth".into()];
    let spec = CsrSpec { request: BASE64_STANDARD.encode(pem), usages, ..CsrSpec::default() };
    accepted(reconciler_plan::csr::inspect(&spec, "a"), |names| {
        assert!(!names.dns.is_empty() || !names.ips.is_empty());
        assert!(names.dns.iter().all(|name| !name.contains('*')));
    })
}

/// A config, and the plan that it gives.
pub fn config(bytes: &[u8]) -> bool {
    Config::parse(bytes).map(|config| plan_under(&config)).is_ok()
}

/// What talosctl printed of a machine, and the plan that it gives.
pub fn saved_facts(bytes: &[u8]) -> bool {
    let (Ok(text), mut saved) = (decode::text(bytes), Saved::default()) else { return false };
    let machine = saved.add("facts", &text).and_then(|()| saved.machine("a"));
    accepted(machine, |saved| _ = check_plan(&Config::default(), &saved.machine))
}

/// Plans a Node for a machine that has the facts which the sample configs use.
pub(crate) fn plan_under(config: &Config) -> Result<(), Failure> {
    let mut machine = Machine::default();
    machine.platform.platform = "nocloud".into();
    machine.platform.hostname = "app-batch01.example.com".into();
    machine.platform.zone = "edge-1".into();
    machine.system.manufacturer = "QEMU".into();
    machine.system.serial_number = "ds=nocloud;h=é;i=4101".into();
    machine.system.uuid = "42000000-aaaa-4bbb-8ccc-000000000003".into();
    for (link, prefix) in
        [("eth0", "10.0.0.1/24"), ("eth1", "192.0.2.1/24"), ("wg0", "10.1.0.1/32")]
    {
        let prefix = prefix.parse().expect("it is a prefix");
        machine.addresses.push(LinkAddress { link: link.into(), prefix, flags: 0 });
    }
    check_plan(config, &machine)
}

/// Plans a new Node. If there is a plan, the API server would take all of it.
fn check_plan(config: &Config, machine: &Machine) -> Result<(), Failure> {
    let node = json!({"metadata": {"name": "a", "annotations": {keys::PROVIDED_NODE_IP: "10.0.0.1"}},
        "spec": {"taints": [{"key": keys::UNINITIALIZED, "effect": "NoSchedule"}]}});
    let node: Node = serde_json::from_value(node).expect("it is a Node");
    let edit = plan(config, &node, machine, PlanOptions::default())?.edit;
    let taints = edit.taints.iter().flatten().map(|taint| (&taint.key, &taint.value));
    let labels = edit.labels.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    for (key, value) in labels.chain(taints) {
        assert_eq!((names::check_key(key), names::check_value(value)), (Ok(()), Ok(())));
    }
    assert!(edit.provider_id.is_some_and(|id| !id.is_empty() && !id.ends_with('/')));
    Ok(())
}

/// Checks a value with `check`. A refusal goes to logs and replies, so it must be short.
fn accepted<T>(result: Result<T, impl Display>, check: impl FnOnce(T)) -> bool {
    result.map(check).map_err(|error| assert!(error.to_string().len() < 2048)).is_ok()
}

fn check_request(request: Request) {
    if let Target::Named(names) = request.target {
        assert!(!names.is_empty());
        names.iter().for_each(check_name);
    }
}

fn check_hints(hints: BTreeSet<Hint>) {
    use Hint::{ChangedNode, Csr, CsrOf, Node, UnsettledNode};
    for hint in hints {
        if let Node(name) | UnsettledNode(name) | ChangedNode(name) | Csr(name) | CsrOf(name) = hint
        {
            check_name(&name);
        }
    }
}

/// A name becomes part of a URL's path.
fn check_name(name: &NodeName) {
    let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    let name = name.as_str();
    assert!(
        name.bytes().all(is_plain) && !name.starts_with('.') && (1..=253).contains(&name.len())
    );
}
