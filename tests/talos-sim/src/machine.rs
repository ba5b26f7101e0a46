//! The description of one simulated machine.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use talos_proto::specs::{PciDevice, PlatformMetadata, SystemInformation};

use crate::yaml;

/// The kernel's `IFA_F_PERMANENT`.
pub(crate) const PERMANENT: u32 = 0x80;

/// What a machine says about itself. Build one from [`Machine::metal`], or deserialize it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Machine {
    /// The name that its kubelet registers.
    pub nodename: String,
    /// Its host name, with any domain. Without one it takes the platform's, else the nodename.
    pub hostname: Option<String>,
    /// The random identity from which Talos makes its machine ID.
    pub node_identity: Option<String>,
    /// Whether it has the resources that only control plane machines have.
    pub control_plane: bool,
    /// The ranges that `nodeIP.validSubnets` excludes.
    pub not_for_node_ip: Vec<String>,
    /// What the platform's metadata service told it.
    #[serde(with = "yaml::Platform")]
    pub platform: PlatformMetadata,
    /// What it read from SMBIOS.
    #[serde(with = "yaml::System")]
    pub system: SystemInformation,
    /// The addresses on its links, apart from VIPs.
    pub addresses: Vec<Address>,
    /// The shared addresses that it holds at present.
    pub vips: Vec<Vip>,
    /// The pod ranges in its own config, if they are not the simulator's.
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Option<Vec<String>>,
    /// The devices on its PCI bus, in the order in which the scan finds them.
    #[serde(skip)]
    pub pci_devices: Vec<PciDevice>,
    /// How far it is with listing them.
    #[serde(skip)]
    pub pci_scan: PciScan,
    /// The version of each system extension, by its name.
    pub extensions: BTreeMap<String, String>,
    /// Its labels in Omni.
    pub omni_labels: BTreeMap<String, String>,
}

/// The state of the one scan that Talos makes of the PCI bus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PciScan {
    /// It waits for udevd, and the list is empty.
    NotStarted,
    /// Each read of the list finds one more device.
    Running,
    /// The list is complete.
    #[default]
    Done,
    /// Talos is older than 1.8, and does not know the type.
    Unsupported,
}

/// An address on a link.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WrittenAddress")]
pub struct Address {
    /// The link's name. Addresses that the cloud reports are on `external`.
    pub link: String,
    /// The address, with the length of its network.
    pub cidr: IpNet,
    /// The kernel's `IFA_F_*` bits.
    pub flags: u32,
    /// The far end of a point-to-point link.
    pub peer: Option<IpNet>,
}

/// A shared address, and the link that holds it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vip {
    /// The link's name.
    pub link: String,
    /// The address.
    pub ip: IpAddr,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenAddress {
    link: String,
    cidr: IpNet,
    #[serde(default)]
    permanent: bool,
    #[serde(default)]
    flags: u32,
    peer: Option<IpNet>,
}

impl From<WrittenAddress> for Address {
    fn from(WrittenAddress { link, cidr, permanent, flags, peer }: WrittenAddress) -> Self {
        Self { link, cidr, flags: if permanent { flags | PERMANENT } else { flags }, peer }
    }
}

impl Machine {
    /// A bare-metal machine with these permanent addresses on `eth0`.
    pub fn metal(name: &str, cidrs: &[&str]) -> Self {
        let machine = Self::default().named(name).platform(|p| p.platform = "metal".into());
        cidrs.iter().fold(machine, |machine, cidr| machine.address("eth0", cidr))
    }

    /// Sets the nodename.
    pub fn named(self, nodename: &str) -> Self {
        Self { nodename: nodename.into(), ..self }
    }

    /// Edits the platform metadata.
    pub fn platform(mut self, edit: impl FnOnce(&mut PlatformMetadata)) -> Self {
        edit(&mut self.platform);
        self
    }

    /// Edits the system information.
    pub fn system(mut self, edit: impl FnOnce(&mut SystemInformation)) -> Self {
        edit(&mut self.system);
        self
    }

    /// Adds a permanent address. On `external`, which is no real link, it has no flags.
    pub fn address(self, link: &str, cidr: &str) -> Self {
        self.address_with_flags(link, cidr, if link == "external" { 0 } else { PERMANENT })
    }

    /// Adds an address with the kernel's `IFA_F_*` bits.
    pub fn address_with_flags(mut self, link: &str, cidr: &str, flags: u32) -> Self {
        let cidr = cidr.parse().unwrap_or_else(|_| panic!("{cidr:?} is not ADDRESS/LENGTH"));
        self.addresses.push(Address { link: link.into(), cidr, flags, peer: None });
        self
    }

    /// Adds a PCI device. Its `class` has the subclass in the low byte.
    pub fn pci(mut self, vendor: u16, product: u16, class: u16) -> Self {
        self.pci_devices.push(PciDevice {
            class_id: format!("{:#04x}", class >> 8),
            subclass_id: format!("{:#04x}", class & 0xff),
            vendor_id: format!("{vendor:#06x}"),
            product_id: format!("{product:#06x}"),
            ..PciDevice::default()
        });
        self
    }

    /// Adds a VIP that this machine holds.
    pub fn vip(mut self, link: &str, ip: &str) -> Self {
        let ip = ip.parse().unwrap_or_else(|_| panic!("{ip:?} is not an IP address"));
        self.vips.push(Vip { link: link.into(), ip });
        self
    }
}
