//! Reads the facts that only some rules need.
//!
//! They are read after the [`Machine`], because its platform and its UUID decide what to ask for.

mod omni_labels;
mod pci;
mod saved;

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use reconciler_model::names::quoted;
use reconciler_model::{FactValue, Failure, Machine, Node, OptionalFact, OptionalFacts, Step};
use talos_proto::{Located, specs};
use tokio::time::Instant;

use crate::channel::Channel;
use crate::resources::Resources;
use crate::{ReadError, Route, Talos};

impl Talos {
    /// Reads the `wanted` facts of `machine`, which [`Talos::locate`] found for `node` by `route`.
    pub async fn optional_facts(
        &self,
        wanted: &BTreeSet<OptionalFact>,
        node: &Node,
        (machine, route): (&Machine, &Route),
        deadline: Instant,
    ) -> Result<OptionalFacts, Failure> {
        let reader = &FactReader { talos: self, node, machine, route, deadline };
        let reads = wanted.iter().map(|&fact| async move { Ok((fact, reader.read(fact).await?)) });
        // Every call is awaited, so that each is counted and no stream is reset.
        join_all(reads).await.into_iter().collect()
    }

    /// The labels that Talos itself wants on the Node of the machine at `route`.
    ///
    /// Talos shows them only to the role `os:admin`. **With `os:reader`, and through Omni, the map
    /// is always empty**, as it is before Talos 1.3: all three get the same denial.
    pub async fn node_labels(
        &self,
        route: &Route,
        deadline: Instant,
    ) -> Result<BTreeMap<String, String>, Failure> {
        let list = |channel| async move {
            let from = Resources { channel, node: Some(&route.0), observer: &self.observer };
            from.list::<specs::NodeLabel>("nodelabelspecs").await
        };
        match self.call(list, deadline).await {
            Ok(labels) => Ok(labels.into_iter().map(|(_, spec)| (spec.key, spec.value)).collect()),
            Err(ReadError::Denied(_)) => Ok(BTreeMap::new()),
            Err(error) => Err(self.failure(&error, "the machine's labels")),
        }
    }
}

struct FactReader<'a> {
    talos: &'a Talos,
    node: &'a Node,
    machine: &'a Machine,
    route: &'a Route,
    deadline: Instant,
}

impl FactReader<'_> {
    async fn read(&self, fact: OptionalFact) -> Result<FactValue, Failure> {
        match fact {
            OptionalFact::TalosVersion => talos_version(&self.node.status.node_info.os_image),
            OptionalFact::MachineType => self.machine_type().await,
            OptionalFact::Extensions => self.extensions().await,
            OptionalFact::PciDevices => self.pci_devices().await,
            OptionalFact::OmniLabels => self.omni_labels().await,
            _ => Err(no_reader(fact)),
        }
    }

    async fn machine_type(&self) -> Result<FactValue, Failure> {
        let spec = self.get::<specs::MachineType>("machinetype").await;
        let spec = spec.map_err(|error| self.failure(&error, OptionalFact::MachineType))?;
        machine_type(match spec.unwrap_or_default().machine_type {
            1 => "init",
            2 => "controlplane",
            3 => "worker",
            _ => "unknown",
        })
    }

    async fn extensions(&self) -> Result<FactValue, Failure> {
        let layers = self.list::<specs::ExtensionStatus>("extensions").await;
        let layers = layers.map_err(|error| self.failure(&error, OptionalFact::Extensions))?;
        let extensions = layers.into_iter().filter_map(|(_, layer)| layer.metadata);
        Ok(FactValue::Map(extensions.map(|it| (it.name, it.version)).collect()))
    }

    async fn get<S: Located>(&self, label: &'static str) -> Result<Option<S>, ReadError> {
        let get = |channel| async move { self.resources(channel).get(label).await };
        self.talos.call(get, self.deadline).await
    }

    async fn list<S: Located>(&self, label: &'static str) -> Result<Vec<(String, S)>, ReadError> {
        let list = |channel| async move { self.resources(channel).list(label).await };
        self.talos.call(list, self.deadline).await
    }

    fn resources(&self, channel: Channel) -> Resources<'_> {
        Resources { channel, node: Some(&self.route.0), observer: &self.talos.observer }
    }

    fn failure(&self, error: &ReadError, fact: OptionalFact) -> Failure {
        self.talos.failure(error, &format!("the machine's {}", fact.name()))
    }

    /// As [`Self::failure`], for a fact that Talos has had only since the version `since`.
    ///
    /// Talos denies access to a type that it does not know. The same credentials have just read the
    /// machine, so a denial here means that its Talos is too old.
    fn failure_since(&self, error: &ReadError, fact: OptionalFact, since: &str) -> Failure {
        if !matches!(error, ReadError::Denied(_)) {
            return self.failure(error, fact);
        }
        let (name, os) = (fact.name(), quoted(&self.node.status.node_info.os_image));
        Failure::lasting(
            Step::ReadMachine,
            format!("the fact {name} needs Talos {since} or later, and the Node runs {os}"),
            format!("upgrade the machine, or remove the rules that name {name}"),
        )
    }
}

/// The version in a Node's `osImage`, such as `Talos (v1.12.6)`. This costs no call.
fn talos_version(os_image: &str) -> Result<FactValue, Failure> {
    let version = os_image.rsplit_once('(').and_then(|(_, rest)| rest.strip_suffix(')'));
    let version = version.filter(|version| version.starts_with('v')).ok_or_else(|| {
        Failure::passing(
            Step::ReadNode,
            format!("the Node's osImage is {}, which has no Talos version", quoted(os_image)),
            "wait for the kubelet to report its status, or remove the rules that name TalosVersion",
        )
    })?;
    Ok(FactValue::Text(version.into()))
}

/// The fact for Talos's name of a machine type. `init` is an old kind of control plane machine.
fn machine_type(name: &str) -> Result<FactValue, Failure> {
    match name {
        "init" | "controlplane" => Ok(FactValue::Text("controlplane".into())),
        "worker" => Ok(FactValue::Text("worker".into())),
        _ => Err(Failure::passing(
            Step::ReadMachine,
            "the machine does not report its type yet",
            "wait for it to finish booting, and see `talosctl get machinetype`",
        )),
    }
}

/// [`OptionalFact`] may grow, so the compiler cannot check that each one has a reader. A test does.
fn no_reader(fact: OptionalFact) -> Failure {
    let cause = format!("there is no reader for the fact {}", fact.name());
    Failure::lasting(Step::ReadMachine, cause, "report this as a bug")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_taken_from_the_os_image() {
        for (os_image, version) in
            [("Talos (v1.12.6)", "v1.12.6"), ("Talos (FIPS) (v1.14.0-rc.1)", "v1.14.0-rc.1")]
        {
            assert_eq!(talos_version(os_image), Ok(FactValue::Text(version.into())));
        }
        for os_image in ["", "Talos", "Talos ()"] {
            assert!(talos_version(os_image).unwrap_err().is_retryable(), "{os_image}");
        }
    }
}
