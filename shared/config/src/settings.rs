//! The settings under `global` and `reconciler`.

use std::ops::Deref;

use ipnet::IpNet;
use reconciler_model::Selector;
use reconciler_model::names::{check_value, quoted};
use reconciler_yaml::Yaml;
use serde_json::{Value as Json, json};

use crate::read::problem::diagnostic;
use crate::read::{Reader, Shape, section, words};

section! {
    /// Upstream's `global`.
    #[derive(Debug, Default)]
    pub struct Global {
        /// The value of the `clustername` label.
        "clusterName" => pub cluster_name: Option<LabelValue>,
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
    #[derive(Debug)]
    pub struct Settings {
        /// The version of the file's format. Selectors can test the optional facts only in version 2.
        "version" => pub version: Version,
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

words! {
    /// The proof that a machine is a Node's.
    pub enum Identity {
        /// Its Talos nodename is the Node's name.
        "name" => Name,
        /// That, or its UUID is the Node's `systemUUID`, which a kubelet can forge.
        "name-or-uuid" => NameOrUuid,
        /// None: whichever machine answers is believed.
        "none" => None,
    }
}

words! {
    /// What can move or evict running pods when it changes.
    pub enum Enforce {
        /// The rules' taints.
        "taints" => Taints,
        /// Region, zone and instance type.
        "topology" => Topology,
    }
}

section! {
    /// Exceptions to the search for ExternalIPs.
    #[derive(Debug, Default)]
    pub struct ExternalIp {
        /// Ranges that count as public, on any platform.
        "includeCIDRs" => pub include_cidrs: Vec<IpNet>,
        /// Ranges that are never published.
        "excludeCIDRs" => pub exclude_cidrs: Vec<IpNet>,
        /// Links whose addresses are never published. A `*` at the end matches any rest.
        "excludeLinks" => pub exclude_links: Vec<String>,
    }
}

/// A version that this program reads: 1 or 2.
#[derive(Debug)]
pub struct Version;

impl Shape for Version {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let text = String::read(key, yaml, reader)?;
        let diagnostic = match text.parse::<u64>() {
            Ok(known @ (1 | 2)) => {
                reader.is_version_2 = known == 2;
                return Some(Self);
            }
            Ok(newer @ 3..) => diagnostic(
                format!("the config has version {newer}, and this program reads only 1 and 2"),
                "upgrade talos-reconciler",
            ),
            _ => diagnostic(format!("{} is not a version", quoted(&text)), "write 1 or 2"),
        };
        reader.error(yaml.line, diagnostic)
    }

    fn schema() -> Json {
        json!({"enum": [1, 2, null]})
    }
}

/// Text that the API server takes as a label's value.
#[derive(Debug)]
pub struct LabelValue(String);

impl Deref for LabelValue {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Shape for LabelValue {
    fn read(key: &str, yaml: &Yaml, reader: &mut Reader) -> Option<Self> {
        let text = String::read(key, yaml, reader)?;
        let invalid =
            |why| diagnostic(format!("{key}: {} is not a label value", quoted(&text)), why);
        reader.accept(yaml.line, check_value(&text).map_err(invalid))?;
        Some(Self(text))
    }

    fn schema() -> Json {
        String::schema()
    }
}
