//! Runs `tests/data/cases.yaml`, whose header explains the format, through the real binary.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Deserialize;
use talos_sim::Machine;
use test_bed::Node;

use crate::world::World;

type Map = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Case {
    name: String,
    config: String,
    node: Registration,
    machine: Machine,
    expect: Expectation,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Registration {
    name: String,
    ips: String,
    #[serde(default)]
    labels: Map,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Expectation {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    labels: Map,
    absent_labels: Vec<String>,
    annotations: Map,
    taints: BTreeSet<String>,
    addresses: Vec<String>,
    error: Option<String>,
}

#[tokio::test]
async fn every_case_gives_the_expected_node() -> Result<()> {
    let cases: Vec<Case> = serde_saphyr::from_str(include_str!("../../data/cases.yaml"))?;
    assert!(!cases.is_empty());
    let mut failures = Vec::new();
    for case in &cases {
        if let Err(error) = case.run().await {
            failures.push(format!("{}: {error:#}", case.name));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

impl Case {
    async fn run(&self) -> Result<()> {
        let Registration { name, ips, labels } = &self.node;
        let mut world = World::new().await?;
        world.product.configure(&self.config)?;
        world.talos.add(ips, self.machine.clone().named(name));
        let kubelet = world.cluster.kubelet(name, ips)?;
        let before =
            labels.iter().fold(kubelet, |it, (key, value)| it.label(key, value)).register().await?;

        let output = world.reconcile(&[name]).await?;
        let after = world.api.node(name).await?;
        // Frees the name for another case.
        world.api.delete(&format!("/api/v1/nodes/{name}")).await?;

        let Some(word) = &self.expect.error else {
            output.exited(0)?;
            return self.expect.check(&before, &after);
        };
        let message = format!("{}{}", output.stdout, output.stderr).to_lowercase();
        ensure!(matches!(output.code, Some(1 | 2)), "it did not fail cleanly: {output:?}");
        ensure!(message.contains(&word.to_lowercase()), "{word:?} is not in {output:?}");
        ensure!(after == before, "the Node was changed");
        Ok(())
    }
}

impl Expectation {
    fn check(&self, before: &Node, node: &Node) -> Result<()> {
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
