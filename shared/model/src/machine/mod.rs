//! What Talos says about a machine.

pub(crate) mod ec2;
pub(crate) mod optional;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use self::optional::OptionalFacts;

/// The facts about one machine. What Talos does not have (yet) is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    /// The name under which Talos starts the kubelet.
    pub nodename: String,
    /// What the cloud says.
    pub platform: Platform,
    /// What the firmware says.
    pub system: System,
    /// Every address on every link, in Talos's order.
    pub addresses: Vec<LinkAddress>,
    /// Shared addresses that move between machines, whether or not this one holds them now.
    pub vips: Vec<IpAddr>,
    /// Its host name, alone and with its domain. This and the next are read only for a certificate.
    pub hostnames: Vec<String>,
    /// The addresses that Talos gives its kubelet.
    pub node_ips: Vec<IpAddr>,
    /// The pod and service ranges as this machine knows them. Addresses in them are not published.
    pub excluded_ranges: Vec<IpNet>,
    /// The facts that are read only because a rule names them.
    pub optional: OptionalFacts,
}

/// What a control plane machine says about the cluster. What it does not say is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
    /// The names and addresses by which the API server is reached.
    pub endpoint_hosts: Vec<String>,
    /// The prefix length of a Node's IPv4 pod CIDR. From 1.14, Talos has one even if nobody chose it.
    pub mask_size_ipv4: Option<u8>,
    pub mask_size_ipv6: Option<u8>,
    /// `controllerManager.extraArgs`, which can override the ranges and the sizes.
    pub extra_args: BTreeMap<String, Vec<String>>,
}

/// Talos's `PlatformMetadata`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Platform {
    pub platform: String,
    pub hostname: String,
    pub region: String,
    pub zone: String,
    pub instance_type: String,
    pub instance_id: String,
    pub provider_id: String,
    pub spot: bool,
    pub internal_dns: String,
    pub external_dns: String,
    pub tags: BTreeMap<String, String>,
}

/// Talos's `SystemInformation`, from SMBIOS.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct System {
    pub manufacturer: String,
    pub product_name: String,
    pub version: String,
    pub serial_number: String,
    pub uuid: String,
    pub wake_up_type: String,
    pub sku_number: String,
    pub bios_version: String,
}

/// An address on a link.
#[derive(Clone, Debug, PartialEq)]
pub struct LinkAddress {
    /// The link's name, or [`LinkAddress::EXTERNAL`].
    pub link: String,
    /// The address, with the length of its network.
    pub prefix: IpNet,
    /// The kernel's `IFA_F_*` bits.
    pub flags: u32,
}

impl LinkAddress {
    /// The made-up link on which Talos lists the addresses that the cloud reports.
    pub const EXTERNAL: &str = "external";
    /// The flag of an IPv6 privacy address. On IPv4 it marks a secondary address.
    pub const TEMPORARY: u32 = 0x1;
    /// The flag of an address that another host turned out to hold.
    pub const DAD_FAILED: u32 = 0x8;
    /// The flag of an address whose preferred lifetime is over.
    pub const DEPRECATED: u32 = 0x20;
    /// The flag of an address that is still being checked for duplicates.
    pub const TENTATIVE: u32 = 0x40;
    /// The flag of an address that does not expire.
    pub const PERMANENT: u32 = 0x80;

    /// The address alone. An IPv4 address in IPv6 form is given as IPv4.
    pub fn ip(&self) -> IpAddr {
        self.prefix.addr().to_canonical()
    }

    /// Whether the address is static, and not from DHCP or a router advertisement.
    pub fn is_permanent(&self) -> bool {
        self.flags & Self::PERMANENT != 0
    }

    /// Whether this is an IPv6 privacy address, which the kernel replaces about once a day.
    pub fn is_temporary(&self) -> bool {
        self.ip().is_ipv6() && self.flags & Self::TEMPORARY != 0
    }

    /// Whether the address's preferred lifetime is over, as after the network was renumbered.
    pub fn is_deprecated(&self) -> bool {
        self.flags & Self::DEPRECATED != 0
    }

    /// Whether the kernel lets the machine use the address.
    pub fn is_usable(&self) -> bool {
        self.flags & (Self::TENTATIVE | Self::DAD_FAILED) == 0
    }
}
