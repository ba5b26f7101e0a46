//! The apiserver's audit trail: a log in which tests count requests, and the webhook that calls the product.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Authority, Scratch, api, free_address, unique};

/// One policy feeds the log and the webhook. As under Talos's default, the product is also told of
/// its own requests and of other writes to Nodes.
const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- {level: Request, userGroups: [system:serviceaccounts], verbs: [create], resources: [{group: '', resources: [events]}]}
- {level: Metadata, userGroups: [system:serviceaccounts]}
- level: Metadata
  verbs: [create, update, patch, delete]
  resources:
  - {group: '', resources: [nodes, nodes/status]}
  - {group: certificates.k8s.io, resources: [certificatesigningrequests]}
";

/// Where the apiserver sends audit events. It is chosen before the cluster starts, and the product
/// listens there afterwards: see [`Product::serve_webhook`](crate::Product::serve_webhook).
pub struct Webhook {
    /// The address that the apiserver calls, over https.
    pub address: SocketAddr,
    /// The bearer token that it sends.
    pub token: String,
    /// The authority that it trusts.
    pub authority: Authority,
}

impl Webhook {
    /// Picks a free port, a token and an authority.
    pub fn new() -> Result<Self> {
        Ok(Self {
            address: free_address()?,
            token: unique("bearer-token"),
            authority: Authority::new()?,
        })
    }

    pub(crate) fn flags(&self, files: &Scratch) -> Result<Vec<String>> {
        let url = format!("https://{}/audit", self.address);
        let config =
            api::kubeconfig(&url, &self.authority.certificate(), &json!({"token": self.token}));
        Ok(vec![
            format!("--audit-webhook-config-file={}", files.write("webhook.kubeconfig", config)?),
            "--audit-webhook-batch-max-wait=10ms".into(),
            "--audit-webhook-batch-throttle-enable=false".into(),
            "--audit-webhook-initial-backoff=1s".into(),
        ])
    }
}

/// One request that the apiserver received.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// `get`, `list`, `patch` and so on.
    pub verb: String,
    /// As RBAC spells it: `nodes`, `nodes/status`. Empty for a path such as `/version`.
    pub resource: String,
    /// The object's name. Empty for a list or a create.
    pub name: String,
    /// The path and query.
    pub uri: String,
    /// Whether it creates an Event that is not known to be a Warning.
    pub is_normal_event: bool,
}

impl Request {
    /// Whether the request could change something.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

pub(crate) fn log_flags(files: &Scratch) -> Result<Vec<String>> {
    Ok(vec![
        format!("--audit-policy-file={}", files.write("audit-policy.yaml", POLICY)?),
        format!("--audit-log-path={}", files.join("audit.log")),
    ])
}

/// `RequestReceived` is logged before a request is handled, so none that was answered is missing.
pub(crate) fn requests(files: &Scratch, user: &str) -> Result<Vec<Request>> {
    let log = std::fs::read_to_string(files.join("audit.log"))?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let lines =
        log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(user));
    let events = lines.map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    // A request's body is logged only with its answer.
    let warnings = events.iter().filter(|event| event["requestObject"]["type"] == "Warning");
    let warnings = Vec::from_iter(warnings.map(|event| &event["auditID"]));
    let mut requests = Vec::new();
    for event in &events {
        if event["stage"] != "RequestReceived" || event["user"]["username"] != user {
            continue;
        }
        let object = &event["objectRef"];
        let resource: Vec<_> =
            ["resource", "subresource"].iter().filter_map(|key| object[key].as_str()).collect();
        requests.push(Request {
            verb: text(&event["verb"]),
            resource: resource.join("/"),
            name: text(&object["name"]),
            uri: text(&event["requestURI"]),
            is_normal_event: event["verb"] == "create"
                && resource == ["events"]
                && !warnings.contains(&&event["auditID"]),
        });
    }
    Ok(requests)
}

/// The audit event of a kubelet that has created its Node, made from a captured one.
pub fn created(name: &str) -> Value {
    let mut event = captured("nodes", name);
    event["objectRef"]["name"] = name.into();
    event
}

/// The same for a kubelet that has asked for a certificate. The event does not name the request.
pub fn requested(node: &str) -> Value {
    captured("certificatesigningrequests", node)
}

fn captured(resource: &str, name: &str) -> Value {
    let batch: Value = serde_json::from_str(include_str!("../../data/audit-batch-metadata.json"))
        .expect("the sample is JSON");
    let mut events = batch["items"].as_array().into_iter().flatten();
    let event = events.find(|event| event["objectRef"]["resource"] == resource);
    let mut event = event.expect("the sample has such an event").clone();
    event["user"]["username"] = format!("system:node:{name}").into();
    event
}

/// The body of `POST /audit`.
pub fn batch(events: impl IntoIterator<Item = Value>) -> Value {
    json!({"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "items": Vec::from_iter(events)})
}
