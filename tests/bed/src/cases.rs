//! The cases in `tests/data/cases.yaml`, whose header explains the format.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Deserialize;
use talos_sim::{Machine, Simulator};

use crate::{Cluster, Node};

type Map = BTreeMap<String, String>;

/// A config, a Node and a machine, and what should become of the Node.
#[derive(Deserialize)]
pub struct Case {
    /// The case's own name.
    pub name: String,
    /// The text of the config.
    pub config: String,
    /// What the kubelet registers.
    pub node: Registration,
    machine: Machine,
    /// What we should do.
    pub expect: Expectation,
    /// `same`, or what upstream does instead.
    pub upstream: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    pub name: String,
    ips: String,
    #[serde(default)]
    labels: Map,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Expectation {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    labels: Map,
    absent_labels: Vec<String>,
    annotations: Map,
    taints: BTreeSet<String>,
    addresses: Vec<String>,
    pub error: Option<String>,
}

impl Case {
    /// Every case.
    pub fn all() -> Result<Vec<Self>> {
        Ok(serde_saphyr::from_str(include_str!("../../data/cases.yaml"))?)
    }

    /// Boots the machine and registers the Node.
    pub async fn set_up(&self, cluster: &Cluster, talos: &Simulator) -> Result<Node> {
        let Registration { name, ips, labels } = &self.node;
        talos.add(ips, self.machine.clone().named(name));
        let kubelet = cluster.kubelet(name, ips)?;
        labels.iter().fold(kubelet, |it, (key, value)| it.label(key, value)).register().await
    }
}

impl Expectation {
    /// Fails unless `node`, which registered as `before`, is as expected.
    pub fn check(&self, before: &Node, node: &Node) -> Result<()> {
        ensure!(node.is_released());
        ensure!(node.provider_id() == self.provider_id.as_deref());
        ensure!(node.addresses() == self.addresses, "the addresses are {:?}", node.addresses());
        for (key, value) in &self.labels {
            ensure!(node.label(key) == Some(value), "label {key} is {:?}", node.label(key));
        }
        for key in &self.absent_labels {
            ensure!(node.label(key).is_none(), "label {key} is {:?}", node.label(key));
        }
        for (key, value) in &self.annotations {
            ensure!(
                node.annotation(key) == Some(value),
                "annotation {key} is {:?}",
                node.annotation(key)
            );
        }
        // The apiserver adds `not-ready` at registration.
        let added: BTreeSet<_> =
            node.taints().into_iter().filter(|it| !before.taints().contains(it)).collect();
        ensure!(added == self.taints, "the new taints are {added:?}");
        Ok(())
    }
}
