//! The files in `tests/data/recordings`, whose README explains the format.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use talos_sim::Call;

const MACHINES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../data/recordings/machines");

/// What Talos said about one machine, and what should become of its Node.
#[derive(Deserialize)]
pub struct Recording {
    /// The file's name, without its extension.
    #[serde(skip)]
    pub name: String,
    /// What talosctl printed.
    #[serde(skip)]
    pub yaml: String,
    /// The name under which its kubelet registers.
    pub nodename: String,
    /// Its kubelet's `--node-ip`.
    #[serde(rename = "nodeIPs")]
    pub node_ips: Vec<String>,
    /// The Node that it must give.
    pub expect: NodeFields,
    /// Each request, with its answer.
    pub calls: Vec<Call>,
}

/// What initialisation gives a Node.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(default, deny_unknown_fields)]
pub struct NodeFields {
    /// Whether it gives nothing yet, and will try again.
    pub waits: bool,
    /// `spec.providerID`.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The labels that it adds, without the beta twins of topology labels.
    pub labels: BTreeMap<String, String>,
    /// The addresses in order, each as `Type=address`.
    pub addresses: Vec<String>,
}

/// What Talos endpoints said, other than about a healthy machine.
#[derive(Deserialize)]
pub struct EndpointRecording {
    /// A control plane's answers about itself.
    #[serde(rename = "endpointItself")]
    pub itself: Vec<Call>,
    /// The answers in each situation that ends in an error.
    pub errors: BTreeMap<String, Vec<Call>>,
}

impl Recording {
    /// Every recording, in the order of their names.
    pub fn all() -> Result<Vec<Self>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(MACHINES)? {
            let file = entry?.file_name();
            names.extend(file.to_string_lossy().strip_suffix(".json").map(String::from));
        }
        names.sort();
        names.iter().map(|name| Self::named(name)).collect()
    }

    /// The recording in `NAME.json` and `NAME.yaml`.
    pub fn named(name: &str) -> Result<Self> {
        let read = |extension| {
            let path = Path::new(MACHINES).join(name).with_extension(extension);
            fs::read_to_string(&path).with_context(|| path.display().to_string())
        };
        let recording = serde_json::from_str(&read("json")?).context(name.to_owned())?;
        Ok(Self { name: name.into(), yaml: read("yaml")?, ..recording })
    }
}

impl EndpointRecording {
    /// The one in `endpoint.json`.
    pub fn load() -> Result<Self> {
        Ok(serde_json::from_str(include_str!("../../data/recordings/endpoint.json"))?)
    }
}
