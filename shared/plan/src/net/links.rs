//! Classifies a machine's addresses and links, for publishing, approving and allocating alike.

use std::net::IpAddr;

use ipnet::IpNet;
use reconciler_config::Config;
use reconciler_model::{LinkAddress, Machine};

/// Links that carry no traffic from outside the machine.
const DUMMIES: [&str; 2] = ["lo", "dummy*"];
/// Talos's own tunnels.
const TUNNELS: [&str; 2] = ["kubespan", "siderolink"];
/// Links on which a CNI or a proxy puts addresses that are not the machine's. IPVS, for one, gives
/// every machine the address of every load balancer.
const CLUSTER_LINKS: [&str; 12] = [
    "cilium_host",
    "cni0",
    "flannel*",
    "kube-bridge",
    "kube-dummy-if",
    "kube-ipvs0",
    "nodelocaldns",
    "tunl0",
    "vxlan-v6.calico",
    "vxlan.calico",
    "wg-v6.cali",
    "wireguard.cali",
];

/// Whether `ip` is a permanent /32 or /128 inside a network of the same link. kube-vip holds a VIP
/// that way, and Talos does not know about it.
pub(crate) fn is_held_like_vip(machine: &Machine, ip: IpAddr) -> bool {
    let all = || machine.addresses.iter();
    all().filter(|address| address.ip() == ip && address.is_permanent()).any(|address| {
        all().any(|wider| wider.link == address.link && is_host_address_in(address, wider))
    })
}

/// Whether the cloud or the config says that `ip` is the machine's, even if it looks like a VIP.
pub(crate) fn is_declared(machine: &Machine, include_cidrs: &[IpNet], ip: IpAddr) -> bool {
    contains(include_cidrs, ip)
        || machine
            .addresses
            .iter()
            .any(|address| address.link == LinkAddress::EXTERNAL && address.ip() == ip)
}

/// Whether the kernel marks the address deprecated. The cloud's copy of an address has no flags.
pub(crate) fn is_deprecated(machine: &Machine, address: &LinkAddress) -> bool {
    let on_a_link = || {
        machine.addresses.iter().any(|other| other.ip() == address.ip() && other.is_deprecated())
    };
    address.is_deprecated() || (address.link == LinkAddress::EXTERNAL && on_a_link())
}

pub(crate) fn contains(ranges: &[IpNet], ip: IpAddr) -> bool {
    ranges.iter().any(|range| range.contains(&ip))
}

pub(crate) fn is_single(address: &LinkAddress) -> bool {
    address.prefix.prefix_len() == address.prefix.max_prefix_len()
}

pub(crate) fn is_static_host_address(address: &LinkAddress) -> bool {
    is_single(address) && address.is_permanent()
}

/// Whether `address` is a /32 or /128 inside the network of another, permanent address.
pub(crate) fn is_host_address_in(address: &LinkAddress, wider: &LinkAddress) -> bool {
    is_single(address)
        && !is_single(wider)
        && wider.is_permanent()
        && wider.ip() != address.ip()
        && wider.prefix.contains(&address.ip())
}

/// Whether the link never carries an address by which the world reaches the machine.
pub(crate) fn is_on_overlay(address: &LinkAddress) -> bool {
    is_on_dummy(address) || is_on_cluster_link(address) || TUNNELS.contains(&address.link.as_str())
}

pub(crate) fn is_on_dummy(address: &LinkAddress) -> bool {
    DUMMIES.into_iter().any(|pattern| is_on(address, pattern))
}

pub(crate) fn is_on_cluster_link(address: &LinkAddress) -> bool {
    CLUSTER_LINKS.into_iter().any(|pattern| is_on(address, pattern))
}

/// Why the config keeps `address` off the Node, if it does.
pub(crate) fn exclusion(config: &Config, address: &LinkAddress) -> Option<&'static str> {
    let settings = &config.reconciler.external_ip;
    if settings.exclude_links.iter().any(|pattern| is_on(address, pattern)) {
        Some("its link is in excludeLinks")
    } else if contains(&settings.exclude_cidrs, address.ip()) {
        Some("it is in excludeCIDRs")
    } else {
        None
    }
}

/// Whether the link's name is `pattern`. A pattern that ends in `*` is a prefix.
fn is_on(address: &LinkAddress, pattern: &str) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(address.link == pattern, |start| address.link.starts_with(start))
}

/// Whether `ip` is a unicast address that is valid beyond its own link.
pub(crate) fn is_routable(ip: IpAddr) -> bool {
    let link_only = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(link_only || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast())
}

/// Whether a routable `ip` is outside the private ranges and 100.64.0.0/10.
pub(crate) fn is_public(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => !ip.is_private() && !matches!(ip.octets(), [100, 64..=127, ..]),
        IpAddr::V6(ip) => !ip.is_unique_local(),
    }
}
