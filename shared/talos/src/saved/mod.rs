//! A machine from the saved output of `talosctl get` and `omnictl get`, for trying rules with no
//! cluster at hand.

mod resource;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use reconciler_model::names::quoted;
use reconciler_model::{
    FactValue, Failure, LinkAddress, Machine, OptionalFact, OptionalFacts, Step, System,
};
use serde::{Deserialize, Serialize};
use serde_saphyr::{MessageFormatter, UserMessageFormatter};
use talos_proto::{Located, specs};

use self::resource::{Resource, Spec};
use crate::omni::MACHINE_STATUS;
use crate::read::machine::{ranges, vips};
use crate::read::optional::{machine_type, pci_devices};

/// Talos has had this resource since 1.10. Without a cluster there is no Node to give the version.
const VERSION: &str = "Versions.runtime.talos.dev";
/// talosctl's words for the kernel's `IFA_F_*` bits, lowest first.
const FLAGS: [&str; 8] = [
    "temporary",
    "nodad",
    "optimistic",
    "dadfailed",
    "homeaddress",
    "deprecated",
    "tentative",
    "permanent",
];

/// Resources that talosctl printed, of one machine or several.
#[derive(Default)]
pub struct Saved(Vec<Resource>);

/// What was saved of one machine.
#[derive(Debug)]
pub struct SavedMachine {
    /// Its facts. What was not saved is empty.
    pub machine: Machine,
    /// The addresses that were left out of `machine`, because each may be the far end of a
    /// point-to-point link.
    ///
    /// On such a link, talosctl prints the peer and leaves out the `local` address that the API
    /// gives. The peer then looks like a permanent /32 or /128 that Talos did not configure and
    /// does not otherwise know. Telling that needs the saved `addressspecs`.
    pub possible_peers: Vec<LinkAddress>,
    /// Its kubelet's `--node-ip`, if that was saved.
    pub node_ips: Vec<IpAddr>,
    /// The address at which talosctl asked for it, if that was one.
    pub asked_at: Option<IpAddr>,
    /// The resources that were not saved, by the names that `talosctl get` takes.
    pub missing: Vec<&'static str>,
}

/// Why saved output cannot be used. A `place` is a file and a line.
#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    #[error("{place}: bad YAML: {}", UserMessageFormatter.format_message(error.without_snippet()))]
    Yaml { place: String, error: Box<serde_saphyr::Error> },
    #[error("{place}: this is not a Talos resource with metadata.type and spec")]
    NotAResource { place: String },
    #[error("{place}: {key} is {}, and must be 0x and {digits} hex digits", quoted(text))]
    BadPciId { place: String, key: &'static str, text: String, digits: usize },
    #[error("{place}: the PCI device has no metadata.id")]
    NoPciAddress { place: String },
    #[error("{count} machines were saved, and none has the nodename {}", quoted(name))]
    Ambiguous { count: usize, name: String },
    #[error("no platformmetadata was saved")]
    NoPlatform,
}

impl From<SavedError> for Failure {
    fn from(error: SavedError) -> Self {
        let remedy = "save what `talosctl get RESOURCE -o yaml` prints, unchanged";
        Self::permanent(Step::Load, error.to_string(), remedy)
    }
}

/// The fields that we use of the small specs. Each spec has one or two of them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    nodename: String,
    addresses: Vec<IpAddr>,
    exclude_subnets: Vec<String>,
    name: String,
    version: String,
    metadata: Option<Box<Fields>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Address {
    address: IpNet,
    local: Option<IpAddr>,
    #[serde(default)]
    link_name: String,
    flags: Option<String>,
}

impl Saved {
    /// Adds the resources in `text`, which is YAML or JSON and comes from `file`.
    pub fn add(&mut self, file: &str, text: &str) -> Result<(), SavedError> {
        self.0.extend(resource::read_all(file, text)?);
        Ok(())
    }

    /// The one machine that was saved, or else the one whose nodename is `name`.
    pub fn machine(&self, name: &str) -> Result<SavedMachine, SavedError> {
        let node = self.choose(name)?;
        let fields = |kind| self.last::<Fields>(node, kind).map(Option::unwrap_or_default);
        let platform = self.last(node, specs::PlatformMetadata::TYPE)?;
        let statuses = self.all::<Address>(node, specs::AddressStatus::TYPE)?;
        let configured = self.all::<Address>(node, specs::AddressSpec::TYPE)?;
        let configured = configured.iter().map(|(id, spec)| (id.clone(), spec.address.addr()));
        let excluded = fields(specs::NodeIpConfig::TYPE)?.exclude_subnets;
        let node_ips = fields(specs::NodeIp::TYPE)?.addresses;
        let mut machine = Machine {
            nodename: fields(specs::Nodename::TYPE)?.nodename,
            platform: platform.ok_or(SavedError::NoPlatform)?,
            system: self.last(node, specs::SystemInformation::TYPE)?.unwrap_or_default(),
            addresses: statuses.iter().filter_map(|(_, status)| status.on_link()).collect(),
            excluded_ranges: ranges(&excluded),
            vips: vips(configured.clone(), &excluded),
            ..Machine::default()
        };

        let mut own = BTreeSet::from_iter(configured.map(|(_, ip)| ip));
        let can_tell = !own.is_empty();
        own.extend(statuses.iter().filter_map(|(_, status)| status.local));
        own.extend(node_ips.iter().chain(&machine.vips));
        let may_be_peer = |address: &mut LinkAddress| {
            let ip = address.ip();
            can_tell
                && address.prefix.prefix_len() == address.prefix.max_prefix_len()
                && address.is_permanent()
                && !ip.is_loopback()
                && !own.contains(&ip)
                && !machine.excluded_ranges.iter().any(|range| range.contains(&ip))
        };
        let possible_peers = machine.addresses.extract_if(.., may_be_peer).collect();

        let missing = [
            self.lacks::<specs::SystemInformation>(node),
            self.lacks::<specs::AddressStatus>(node),
            self.lacks::<specs::AddressSpec>(node),
            self.lacks::<specs::NodeIpConfig>(node),
            self.lacks::<specs::Nodename>(node),
        ];
        let missing = missing.into_iter().flatten().collect();
        Ok(SavedMachine { machine, possible_peers, node_ips, asked_at: node.parse().ok(), missing })
    }

    /// The `wanted` facts of the machine that [`Saved::machine`] gives for `name`.
    ///
    /// talosctl prints nothing for an empty list, so a list that was not saved is empty.
    pub fn optional_facts(
        &self,
        wanted: &BTreeSet<OptionalFact>,
        name: &str,
    ) -> Result<OptionalFacts, Failure> {
        let node = self.choose(name)?;
        wanted.iter().map(|&fact| Ok((fact, self.optional_fact(fact, node)?))).collect()
    }

    fn optional_fact(&self, fact: OptionalFact, node: &str) -> Result<FactValue, Failure> {
        let missing = |command: &str| {
            let cause = format!("facts: a rule names {}, which was not saved", fact.name());
            Failure::permanent(Step::Load, cause, format!("add the output of `{command} -o yaml`"))
        };
        match fact {
            OptionalFact::TalosVersion => {
                let version = self.last::<Fields>(node, VERSION)?.map(|spec| spec.version);
                let version = version.filter(|version| !version.is_empty());
                version.map(FactValue::Text).ok_or_else(|| missing("talosctl get version"))
            }
            OptionalFact::MachineType => {
                let name = self.last::<String>(node, specs::MachineType::TYPE)?;
                machine_type(&name.ok_or_else(|| missing("talosctl get machinetype"))?)
            }
            OptionalFact::Extensions => {
                let layers = self.all::<Fields>(node, specs::ExtensionStatus::TYPE)?;
                let extensions = layers.into_iter().filter_map(|(_, layer)| layer.metadata);
                Ok(FactValue::Map(extensions.map(|fields| (fields.name, fields.version)).collect()))
            }
            OptionalFact::PciDevices => {
                // The map keeps a device that was saved twice from being counted twice.
                let devices = self.of(node, specs::PciDevice::TYPE).map(Resource::pci_device);
                Ok(pci_devices(devices.collect::<Result<BTreeMap<_, _>, _>>()?))
            }
            OptionalFact::OmniLabels => {
                let system = self.last::<System>(node, specs::SystemInformation::TYPE)?;
                let uuid = system.ok_or_else(|| missing("talosctl get systeminformation"))?.uuid;
                let mut statuses = self.of("", MACHINE_STATUS).map(|status| &status.metadata);
                let status = statuses.rfind(|status| status.id.eq_ignore_ascii_case(&uuid));
                let command = format!("omnictl get machinestatus {}", uuid.escape_debug());
                let labels = status.ok_or_else(|| missing(&command))?.labels.clone().into_iter();
                Ok(FactValue::Map(
                    labels.map(|(key, text)| (key, text.unwrap_or_default())).collect(),
                ))
            }
        }
    }

    /// The `node:` field of the only saved machine, or of the one with the nodename `name`.
    fn choose(&self, name: &str) -> Result<&str, SavedError> {
        let from_talos =
            self.0.iter().filter(|saved| !saved.metadata.r#type.ends_with(".sidero.dev"));
        let nodes = BTreeSet::from_iter(from_talos.map(|saved| saved.node.as_str()));
        if nodes.len() <= 1 {
            return Ok(nodes.first().copied().unwrap_or_default());
        }
        for node in &nodes {
            let spec = self.last::<Fields>(node, specs::Nodename::TYPE)?;
            if spec.is_some_and(|spec| spec.nodename == name) {
                return Ok(node);
            }
        }
        Err(SavedError::Ambiguous { count: nodes.len(), name: name.into() })
    }

    /// The resources of one type that were saved from `node`, oldest first.
    fn of(&self, node: &str, kind: &str) -> impl DoubleEndedIterator<Item = &Resource> {
        self.0.iter().filter(move |saved| saved.node == node && saved.metadata.r#type == kind)
    }

    fn all<S: Spec>(&self, node: &str, kind: &str) -> Result<Vec<(String, S)>, SavedError> {
        self.of(node, kind).map(|saved| Ok((saved.metadata.id.clone(), saved.spec()?))).collect()
    }

    /// Output that was appended later is the newer.
    fn last<S: Spec>(&self, node: &str, kind: &str) -> Result<Option<S>, SavedError> {
        self.of(node, kind).next_back().map(Resource::spec).transpose()
    }

    fn lacks<S: Located>(&self, node: &str) -> Option<&'static str> {
        self.of(node, S::TYPE).next().is_none().then_some(S::NAME)
    }
}

impl Address {
    fn on_link(&self) -> Option<LinkAddress> {
        let own = self.local.unwrap_or(self.address.addr());
        let flags = self.flags.iter().flat_map(|flags| flags.split(','));
        let bits = flags.filter_map(|flag| FLAGS.iter().position(|name| *name == flag.trim()));
        Some(LinkAddress {
            link: self.link_name.clone(),
            prefix: IpNet::new(own, self.address.prefix_len()).ok()?,
            flags: bits.fold(0, |flags, bit| flags | 1 << bit),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FACTS: &str = include_str!("../../../../tests/data/facts.yaml");

    fn read(text: &str, name: &str) -> Result<SavedMachine, SavedError> {
        let mut saved = Saved::default();
        saved.add("f", text)?;
        saved.machine(name)
    }

    #[test]
    fn outputs_are_told_apart_with_or_without_separators() {
        let SavedMachine { machine, node_ips, .. } = read(FACTS, "").unwrap();
        assert_eq!((&*machine.system.version, machine.addresses.len()), ("1.10", 4));
        assert_eq!(format!("{node_ips:?} {:?}", machine.vips), "[10.0.0.11] [198.51.100.5]");
        for text in [
            FACTS.replace("---\n", "").replace('\n', "\r"),
            FACTS.replace("node:", "---\nnode:").replace('\n', "\r\n"),
        ] {
            assert_eq!(read(&text, "").unwrap().machine, machine);
        }
    }

    #[test]
    fn a_key_of_a_spec_is_read_in_any_case() {
        let mut shouted = FACTS.replace("zone:", "\"ZONE\":").replace("web-1", "wéb-1");
        for key in ["spot:", "tags:", "serialnumber:", "linkName:", "address:", "excludeSubnets:"] {
            shouted = shouted.replace(key, &key.to_uppercase());
        }
        let machine = read(&shouted, "").unwrap().machine;
        assert_eq!(machine, read(&FACTS.replace("web-1", "wéb-1"), "").unwrap().machine);
        assert_eq!(machine.system.serial_number, "h=wéb-1;i=4101");

        let json = r#"{"metadata": {"type": "PlatformMetadatas.talos.dev"},
            "spec": {"tags": {"Zone": "Zone"}, "Zone": 1.10, "providerid": "a://1"}}"#;
        let platform = read(json, "").unwrap().machine.platform;
        assert_eq!([&platform.zone, &platform.provider_id], ["1.10", "a://1"]);
        assert_eq!(platform.tags["Zone"], "Zone");
    }

    #[test]
    fn a_key_of_a_pci_device_is_read_in_any_case() {
        let device = "metadata: {type: PCIDevices.hardware.talos.dev, id: a}\nspec: {Vendor: V, \
                      CLASS_ID: 0x03, subclass_id: 0x02, Vendor_ID: 0x10de, product_id: 0x2330}";
        let mut saved = Saved::default();
        saved.add("f", device).unwrap();
        let fields = ["a", "10de", "2330", "0302", "V", ""].map(String::from);
        let devices = saved.optional_fact(OptionalFact::PciDevices, "");
        assert_eq!(devices, Ok(FactValue::List(vec![fields.into()])));
    }

    #[test]
    fn every_flag_that_planning_needs_is_read() {
        let flags = |text| {
            let facts = FACTS.replacen("flags: permanent", &format!("flags: {text}"), 1);
            read(&facts, "").unwrap().machine.addresses[0].flags
        };
        assert_eq!(flags("temporary,deprecated"), 0x21);
        assert_eq!(flags("dadfailed,tentative,permanent"), 0xc8);
        assert_eq!(flags("''"), 0);
    }

    #[test]
    fn only_a_lone_address_that_talos_knows_nothing_of_may_be_a_peer() {
        let peers = |address: &str, more: &str| {
            let mut saved = Saved::default();
            let specs =
                "metadata: {type: AddressSpecs.net.talos.dev}\nspec: {address: 192.0.2.1/32}";
            let status = format!(
                "metadata: {{type: AddressStatuses.net.talos.dev}}\n\
                 spec: {{address: '{address}', linkName: ppp0, {more}}}"
            );
            saved
                .add("f", &format!("{FACTS}node: 10.0.0.11\n{specs}\nnode: 10.0.0.11\n{status}"))
                .unwrap();
            saved.machine("").unwrap().possible_peers.len()
        };
        assert_eq!(peers("192.0.2.2/32", "flags: permanent"), 1);
        assert_eq!(peers("2001:db8::2/128", "flags: permanent"), 1);
        assert_eq!(peers("192.0.2.2/32", "flags: permanent, local: 192.0.2.3"), 0);
        assert_eq!(peers("192.0.2.2/32", "flags: ''"), 0);
        for own in ["192.0.2.1/32", "192.0.2.2/24", "10.244.3.0/32", "10.0.0.11/32", "::1/128"] {
            assert_eq!(peers(own, "flags: permanent"), 0, "{own}");
        }
    }

    #[test]
    fn of_several_machines_the_one_with_the_name_is_taken() {
        let both =
            FACTS.to_owned() + &FACTS.replace("10.0.0.11", "10.0.0.12").replace("web-1", "web-2");
        assert_eq!(read(&both, "web-2").unwrap().asked_at, "10.0.0.12".parse().ok());
        assert!(read(&both, "web-3").unwrap_err().to_string().contains("2 machines"));
    }

    #[test]
    fn what_is_not_talosctls_output_is_refused_with_its_line() {
        assert!(read("", "").unwrap_err().to_string().contains("platformmetadata"));
        assert!(
            read("NODE NAMESPACE TYPE ID", "")
                .unwrap_err()
                .to_string()
                .contains("line 1: this is not a Talos")
        );
        let line = FACTS.lines().count() + 2;
        let error = read(&format!("{FACTS}node: a\nspec: 'a' b"), "").unwrap_err().to_string();
        assert!(error.contains(&format!("line {line}: bad YAML")), "{error}");
    }
}
