//! The settings under `global` and `reconciler`.

mod node_selector;

use ipnet::IpNet;
use reconciler_model::Selector;
use reconciler_model::names::{check_value, quoted};
use serde_json::{Value as Json, json};
use strum::{EnumString, VariantNames};

use crate::read::problem::{Diagnostic, diagnostic};
use crate::read::yaml::Yaml;
use crate::read::{Reader, Shape, Word, section};

section! {
    /// Upstream's `global`.
    #[derive(Debug, Default)]
    pub struct Global {
        /// The value of the `clustername` label.
        "clusterName" => pub cluster_name: Option<String> where label_value,
        /// Whether IPv6 is the preferred family.
        "preferIPv6" | "PreferIPv6" => pub prefer_ipv6: bool,
    }
    retired: &[
        ("approveNodeCSR", "use --controllers=cloud-node,node-csr-approval"),
        ("endpoints", "use --talos-endpoints, TALOS_ENDPOINTS or the talosconfig's endpoints"),
        (
            "skipForeignNode",
            "Nodes that do not run Talos are always skipped, and reconciler.nodeSelector leaves out others",
        ),
    ]
}

section! {
    /// Our own settings, which upstream ignores.
    #[derive(Debug, PartialEq)]
    pub struct Settings {
        /// Not needed. 1 and 2 mean the same.
        "version" => version: Version,
        /// How to tell that the machine at a Node's address is that Node's.
        "identity" => pub identity: Identity,
        /// Whether to wait for a cloud that always supplies a providerID and has not yet.
        "waitForMetadata" => pub wait_for_metadata: bool,
        /// The Nodes that are ours, by their labels. The others are left to another controller.
        "nodeSelector" => pub node_selector: Selector,
        /// What is written to a running Node, rather than reported as drift.
        "enforce" => pub enforce: Vec<Enforce>,
        /// Which addresses may become an ExternalIP.
        "externalIP" => pub external_ip: ExternalIp,
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: Version,
            identity: Identity::Name,
            wait_for_metadata: true,
            node_selector: Selector::default(),
            enforce: Vec::new(),
            external_ip: ExternalIp::default(),
        }
    }
}

/// The proof that a machine is a Node's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Identity {
    /// Its Talos nodename is the Node's name.
    Name,
    /// That, or its UUID is the Node's `systemUUID`, which a kubelet can forge.
    NameOrUuid,
    /// Whichever machine answers is believed.
    None,
}

impl Word for Identity {}

/// What can move or evict running pods when it changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Enforce {
    Taints,
    /// Region, zone and instance type.
    Topology,
}

impl Word for Enforce {}

section! {
    /// Exceptions to the search for ExternalIPs.
    #[derive(Debug, Default, PartialEq)]
    pub struct ExternalIp {
        /// Ranges that count as public, on any platform.
        "includeCIDRs" => pub include_cidrs: Vec<IpNet>,
        /// Ranges that are never published.
        "excludeCIDRs" => pub exclude_cidrs: Vec<IpNet>,
        /// Links whose addresses are never published. A `*` at the end matches any rest.
        "excludeLinks" => pub exclude_links: Vec<String> where link_pattern,
    }
}

/// Files state version 1 or 2, and both are this one format.
#[derive(Debug, PartialEq)]
pub(crate) struct Version;

impl Shape for Version {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let text = yaml.text().unwrap_or_default();
        let diagnostic = match text.parse::<u64>() {
            Ok(1 | 2) => return Some(Self),
            Ok(newer @ 3..) => diagnostic(
                format!("the config has version {newer}, and this program reads only 1 and 2"),
                "upgrade talos-reconciler",
            ),
            _ => diagnostic(format!("{key}: {} is not known", quoted(text)), "remove the key"),
        };
        reader.error(yaml.line, diagnostic)
    }

    fn schema() -> Json {
        json!({"enum": [1, 2, null]})
    }
}

pub(crate) fn label_value(text: &str) -> Result<(), Diagnostic> {
    check_value(text)
        .map_err(|why| diagnostic(format!("{} is not a label value", quoted(text)), why))
}

/// A link's name, or the start of one followed by `*`.
fn link_pattern(text: &str) -> Result<(), Diagnostic> {
    let name = text.strip_suffix('*').unwrap_or(text);
    if text.is_empty() || name.contains(['*', '?', '[', '^', '/', ',', ' ']) {
        let hint = "give one name in each item, with a * only at its end";
        return Err(diagnostic(format!("{} matches no link", quoted(text)), hint));
    }
    Ok(())
}
