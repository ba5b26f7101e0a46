//! Reads the facts that only some rules need.
//!
//! They are read after the [`Machine`], because its platform and its UUID decide what to ask for.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use reconciler_model::names::quoted;
use reconciler_model::{FactValue, Failure, Machine, Node, OptionalFact, OptionalFacts, Step};
use talos_proto::specs::{ExtensionStatus, MachineType, PciDevice, Udevd};
use tokio::time::Instant;

use crate::client::Channel;
use crate::{ReadError, Route, Talos};

/// The pause between two lists of PCI devices. A running scan reads sysfs only four times for each.
const PCI_SETTLE_TIME: Duration = Duration::from_millis(200);
/// Omni sets this label together with those for the machine set and the role.
const CLUSTER_LABEL: &str = "omni.sidero.dev/cluster";

impl Talos {
    /// Reads the `wanted` facts of `machine`, which [`Talos::locate`] found for `node` by `route`.
    pub async fn optional_facts(
        &self,
        wanted: &BTreeSet<OptionalFact>,
        node: &Node,
        (machine, route): (&Machine, &Route),
        deadline: Instant,
    ) -> Result<OptionalFacts, Failure> {
        let os_image = &node.status.node_info.os_image;
        let read = |fact: OptionalFact| async move {
            let what = format!("the machine's {}", fact.name());
            let failure = |error| self.machine_failure(&error, &what);
            let value = match fact {
                OptionalFact::TalosVersion => talos_version(os_image)?,
                OptionalFact::MachineType => {
                    let spec = self.get(Some(&route.0), deadline).await.map_err(failure)?;
                    machine_type(type_name(spec.unwrap_or_default()))?
                }
                OptionalFact::Extensions => {
                    extensions(self.list(route, deadline).await.map_err(failure)?)
                }
                // Talos never scans in a container, so there is nothing to wait for.
                OptionalFact::PciDevices if machine.platform.platform == "container" => {
                    pci_devices([])
                }
                OptionalFact::PciDevices => self.pci_devices(route, os_image, deadline).await?,
                OptionalFact::OmniLabels => {
                    self.omni_labels(&machine.system.uuid, deadline).await?
                }
            };
            Ok((fact, value))
        };
        // Every call is awaited, so that each is counted and no stream is reset.
        join_all(wanted.iter().copied().map(read)).await.into_iter().collect()
    }

    /// Talos scans the bus once, when udevd has become healthy, and adds the devices one at a time.
    /// Nothing marks the end of the scan. A list that lacks a GPU would release its Node untainted,
    /// so we use a list only if the scan has started and a second read finds no change.
    async fn pci_devices(
        &self,
        route: &Route,
        os_image: &str,
        deadline: Instant,
    ) -> Result<FactValue, Failure> {
        let failure = |error| match error {
            ReadError::Denied(_) => too_old(os_image),
            error => self.machine_failure(&error, "the machine's PCIDevices"),
        };
        let list = || self.list::<PciDevice>(route, deadline);
        let first = list().await.map_err(failure)?;
        // Some boards and VMs have no PCI bus, so an empty list can be complete too.
        if first.is_empty() {
            let udevd = self.get::<Udevd>(Some(&route.0), deadline).await;
            if !udevd.map_err(failure)?.is_some_and(|udevd| udevd.running && udevd.healthy) {
                return Err(incomplete("udevd is not healthy yet"));
            }
        }
        tokio::time::sleep(PCI_SETTLE_TIME).await;
        if list().await.map_err(failure)? != first {
            return Err(incomplete("the list is still changing"));
        }
        Ok(pci_devices(first))
    }

    async fn omni_labels(&self, uuid: &str, deadline: Instant) -> Result<FactValue, Failure> {
        if !self.is_omni() {
            return Err(Failure::permanent(
                Step::Transform,
                "a rule names OmniLabels, but the talosconfig does not go through Omni",
                "use Omni's talosconfig and the key of a service account, or remove that rule",
            ));
        }
        let cluster = self.cluster_name();
        let what = "the machine's labels in Omni";
        match self.call(|channel: Channel| channel.omni_labels(uuid), deadline).await {
            Ok(labels) if labels.get(CLUSTER_LABEL).is_some_and(|name| name == cluster) => {
                Ok(FactValue::Map(labels))
            }
            Ok(_) => Err(Failure::transient(
                Step::ReadMachine,
                format!(
                    "Omni has no machine with the UUID {} in the cluster {cluster}",
                    quoted(uuid)
                ),
                "wait for Omni to catch up, and see `omnictl get machinestatus`",
            )),
            Err(error @ ReadError::Denied(_)) => Err(error.to_failure(
                what,
                "OmniLabels needs a service account with the role Reader on the whole Omni \
                 account; an access policy for one cluster is not enough",
            )),
            // Omni answers this call itself, so its silence says nothing about the machine.
            Err(error) if error.is_unanswered() => {
                Err(error.to_failure(what, "check that Omni is healthy, and see its log"))
            }
            Err(error) => Err(self.failure(&error, "the machine's labels")),
        }
    }
}

/// Talos denies access to a type that it does not know. The same credentials have just read the
/// machine, so a denial of its PCI devices means that its Talos is too old.
fn too_old(os_image: &str) -> Failure {
    let os = quoted(os_image);
    Failure::permanent(
        Step::ReadMachine,
        format!("the fact PCIDevices needs Talos 1.8 or later, and the Node runs {os}"),
        "upgrade the machine, or remove the rules that name PCIDevices",
    )
}

fn type_name(spec: MachineType) -> &'static str {
    match spec.machine_type {
        1 => "init",
        2 => "controlplane",
        3 => "worker",
        _ => "unknown",
    }
}

fn extensions(layers: Vec<(String, ExtensionStatus)>) -> FactValue {
    let extensions = layers.into_iter().filter_map(|(_, layer)| layer.metadata);
    FactValue::Map(extensions.map(|metadata| (metadata.name, metadata.version)).collect())
}

/// The version in a Node's `osImage`, such as `Talos (v1.12.6)`. This costs no call.
fn talos_version(os_image: &str) -> Result<FactValue, Failure> {
    let version = os_image.rsplit_once('(').and_then(|(_, rest)| rest.strip_suffix(')'));
    let version = version.filter(|version| version.starts_with('v')).ok_or_else(|| {
        Failure::transient(
            Step::ReadNode,
            format!("the Node's osImage is {}, which has no Talos version", quoted(os_image)),
            "wait for the kubelet to report its status, or remove the rules that name TalosVersion",
        )
    })?;
    Ok(FactValue::Text(version.into()))
}

/// The fact for Talos's name of a machine type. `init` is an old kind of control plane machine.
pub(crate) fn machine_type(name: &str) -> Result<FactValue, Failure> {
    match name {
        "init" | "controlplane" => Ok(FactValue::Text("controlplane".into())),
        "worker" => Ok(FactValue::Text("worker".into())),
        _ => Err(Failure::transient(
            Step::ReadMachine,
            "the machine does not report its type yet",
            "wait for it to finish booting, and see `talosctl get machinetype`",
        )),
    }
}

fn incomplete(evidence: &str) -> Failure {
    Failure::transient(
        Step::ReadMachine,
        format!("the machine has not finished listing its PCI devices: {evidence}"),
        "wait for it to finish booting, and see `talosctl get pcidevices` and `talosctl service \
         udevd`",
    )
}

/// The fact for these devices and their bus addresses. IDs are written as `lspci -n` shows them.
pub(crate) fn pci_devices(devices: impl IntoIterator<Item = (String, PciDevice)>) -> FactValue {
    let digits = |id: &str| id.trim_start_matches("0x").to_ascii_lowercase();
    let fields = |(address, device): (String, PciDevice)| {
        let PciDevice { vendor, product, class_id, subclass_id, vendor_id, product_id } = device;
        let class = digits(&class_id) + &digits(&subclass_id);
        vec![address, digits(&vendor_id), digits(&product_id), class, vendor, product]
    };
    FactValue::List(devices.into_iter().map(fields).collect())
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
