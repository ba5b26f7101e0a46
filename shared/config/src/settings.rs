//! The settings under `global` and `reconciler`.

use ipnet::IpNet;
use reconciler_model::Selector;
use serde::{Deserialize, Deserializer};

/// Upstream's `global`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Global {
    /// The value of the `clustername` label.
    pub cluster_name: Option<String>,
    /// Whether IPv6 is the preferred family.
    #[serde(rename = "preferIPv6", alias = "PreferIPv6")]
    pub prefer_ipv6: bool,
}

/// Our own settings, which upstream ignores.
#[derive(Debug, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// How to tell that the machine at a Node's address is that Node's.
    pub identity: Identity,
    /// Whether to wait for a cloud that always supplies a providerID and has not yet.
    pub wait_for_metadata: bool,
    /// The Nodes that are ours. The others are left to another controller.
    #[serde(deserialize_with = "selector")]
    pub node_selector: Selector,
    /// Which addresses may become an ExternalIP.
    #[serde(rename = "externalIP")]
    pub external_ip: ExternalIp,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            identity: Identity::default(),
            wait_for_metadata: true,
            node_selector: Selector::default(),
            external_ip: ExternalIp::default(),
        }
    }
}

/// The proof that a machine is a Node's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Identity {
    /// Its Talos nodename is the Node's name.
    #[default]
    Name,
    /// That, or its UUID is the Node's `systemUUID`, which a kubelet can forge.
    NameOrUuid,
    /// None: whichever machine answers is believed.
    None,
}

/// Exceptions to the search for ExternalIPs.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ExternalIp {
    /// Ranges that count as public, on any platform.
    #[serde(rename = "includeCIDRs")]
    pub include_cidrs: Vec<IpNet>,
    /// Ranges that are never published.
    #[serde(rename = "excludeCIDRs")]
    pub exclude_cidrs: Vec<IpNet>,
    /// Links whose addresses are never published. A `*` at the end matches any rest.
    #[serde(rename = "excludeLinks")]
    pub exclude_links: Vec<String>,
}

fn selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Selector, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}
