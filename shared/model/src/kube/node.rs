//! The parts of a Node that we read.
//!
//! A whole Node is mostly images, conditions and managed fields. Skipping those while parsing is
//! what lets a sweep hold thousands of Nodes in a small function.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::keys;

/// Labels or annotations, as a sorted list. In B-trees they would be two thirds of a Node's memory.
pub type StringMap = litemap::LiteMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

/// The metadata of any object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: StringMap,
    pub annotations: StringMap,
}

impl AsRef<Metadata> for Node {
    fn as_ref(&self) -> &Metadata {
        &self.metadata
    }
}

impl Metadata {
    /// The `resourceVersion` as a number, which it is in every API server that uses etcd.
    pub fn version(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub taints: Vec<Taint>,
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WireStatus")]
pub struct NodeStatus {
    pub addresses: Vec<NodeAddress>,
    pub node_info: NodeInfo,
    /// When the kubelet last reported its conditions.
    pub last_heartbeat: Option<Timestamp>,
    pub is_ready: bool,
    /// When the condition `Ready` last changed.
    pub last_transition: Option<Timestamp>,
    pub max_pods: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStatus {
    addresses: Vec<NodeAddress>,
    node_info: NodeInfo,
    conditions: Option<Vec<Condition>>,
    capacity: Capacity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_heartbeat_time: Option<String>,
    last_transition_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capacity {
    pods: String,
}

/// A value that we cannot parse must not fail a whole list of Nodes.
impl From<WireStatus> for NodeStatus {
    fn from(WireStatus { addresses, node_info, conditions, capacity }: WireStatus) -> Self {
        // Other agents report conditions too.
        let ready = conditions.into_iter().flatten().find(|condition| condition.r#type == "Ready");
        let ready = ready.unwrap_or_default();
        Self {
            addresses,
            node_info,
            is_ready: ready.status == "True",
            last_heartbeat: ready.last_heartbeat_time.and_then(|time| time.parse().ok()),
            last_transition: ready.last_transition_time.and_then(|time| time.parse().ok()),
            // The API server writes a round thousand as `1k`.
            max_pods: capacity.pods.replace('k', "000").parse().ok(),
        }
    }
}

/// What the kubelet says of its machine. It can write any value here.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeInfo {
    #[serde(rename = "osImage")]
    pub os_image: String,
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
    /// The content of `/etc/machine-id`.
    #[serde(rename = "machineID")]
    pub machine_id: String,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// Whether the Node still waits for its cloud provider.
    pub fn is_uninitialized(&self) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == keys::UNINITIALIZED)
    }

    /// Whether Kubernetes has stopped hearing from the Node's kubelet.
    pub fn is_unreachable(&self) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == keys::UNREACHABLE)
    }

    /// Whether the Node has a control plane's label or taint.
    pub fn is_control_plane(&self) -> bool {
        let taints = self.spec.taints.iter().map(|taint| &taint.key);
        self.metadata.labels.keys().chain(taints).any(|key| keys::CONTROL_PLANE.contains(&&**key))
    }

    /// Whether an operator has asked that the Node is never deleted.
    pub fn is_kept(&self) -> bool {
        self.metadata.annotations.contains_key(keys::KEEP)
    }

    /// The value of the label that declares the Node disposable. It may not be valid.
    pub fn delete_after(&self) -> Option<&str> {
        self.metadata.labels.get(keys::DELETE_AFTER).map(String::as_str)
    }

    /// The kubelet's `--node-ip`, as it wrote it.
    pub fn provided_ips(&self) -> Option<&str> {
        let ips = self.metadata.annotations.get(keys::PROVIDED_NODE_IP)?.trim();
        (!ips.is_empty()).then_some(ips)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    /// With the effect, what tells one taint from another.
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
    pub effect: String,
    /// `timeAdded` and any other fields. A patch replaces the whole list, so we must send them
    /// back.
    #[serde(flatten)]
    pub rest: serde_json::Map<String, serde_json::Value>,
}

impl Taint {
    /// `key:Effect`, which is unique on a Node.
    pub fn id(&self) -> String {
        format!("{}:{}", self.key, self.effect)
    }

    pub fn time_added(&self) -> Option<Timestamp> {
        self.rest.get("timeAdded")?.as_str()?.parse().ok()
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_str() {
            "" => write!(f, "{}:{}", self.key, self.effect),
            value => write!(f, "{}={value}:{}", self.key, self.effect),
        }
    }
}

/// An entry of `status.addresses`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeAddress {
    /// An [`AddressKind`], or any other text: the API server does not check it.
    #[serde(rename = "type")]
    pub kind: String,
    /// An IP address or a name.
    pub address: String,
}

/// The kinds of address that we write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum AddressKind {
    #[strum(serialize = "InternalIP")]
    InternalIp,
    #[strum(serialize = "ExternalIP")]
    ExternalIp,
    Hostname,
    #[strum(serialize = "InternalDNS")]
    InternalDns,
}

impl AddressKind {
    pub fn of(self, address: impl ToString) -> NodeAddress {
        NodeAddress { kind: self.to_string(), address: address.to_string() }
    }
}

impl fmt::Display for NodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.kind, self.address)
    }
}
