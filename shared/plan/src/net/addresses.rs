//! Chooses a Node's addresses. Most of the work is choosing its ExternalIPs.
//!
//! A kubelet asks for a certificate with every address of its Node. So we publish nothing that
//! [`crate::csr`] would refuse. A property test checks that the two agree.

use std::cmp::Reverse;
use std::net::IpAddr;

use ipnet::IpNet;
use reconciler_config::Config;
use reconciler_model::{AddressKind, LinkAddress, Machine, Node, NodeAddress};

use crate::net::links::{
    contains, exclusion, is_declared, is_deprecated, is_held_like_vip, is_host_address_in,
    is_on_overlay, is_public, is_routable, is_static_host_address,
};
use crate::node::facts::Checked;
use crate::scope::sort_by_family;

/// Platforms whose metadata does not list public addresses, or not all of them.
const DISCOVERING: [&str; 4] = ["metal", "nocloud", "openstack", "oracle"];
/// The search for a machine's ExternalIPs.
pub(crate) struct Search<'a> {
    config: &'a Config,
    machine: &'a Machine,
    internal: &'a [IpAddr],
    /// The Node's own pod CIDRs, which `CloudAllocator` takes from outside the cluster's ranges.
    pod_cidrs: Vec<IpNet>,
    /// Whether a rule has turned on `publicIPDiscovery`.
    discovery: bool,
}

impl<'a> Search<'a> {
    /// A search for a Node whose InternalIPs are `internal`.
    pub(crate) fn new(
        config: &'a Config,
        node: &Node,
        machine: &'a Machine,
        internal: &'a [IpAddr],
    ) -> Self {
        let pod_cidrs = node.spec.pod_cidrs.iter().filter_map(|range| range.parse().ok()).collect();
        Self { config, machine, internal, pod_cidrs, discovery: false }
    }

    /// If `discovery` is set, searches every link on any platform.
    pub(crate) fn with_discovery(self, discovery: bool) -> Self {
        Self { discovery, ..self }
    }

    /// Each of the machine's addresses, with whether the Node gets it and why.
    pub(crate) fn reasons(&self) -> impl Iterator<Item = (&'a LinkAddress, bool, &'static str)> {
        let external = self.external();
        self.machine.addresses.iter().map(move |address| match self.objection(address) {
            Some(why) => (address, self.internal.contains(&address.ip()), why),
            None if external.contains(&address.ip()) => {
                (address, true, "it is the ExternalIP of its family")
            }
            None if self.looks_like_vip(address) => (
                address,
                false,
                "it looks like a shared address, and another of its family ranks higher",
            ),
            None => (address, false, "another address of its family ranks higher"),
        })
    }

    /// The whole of `status.addresses`.
    pub(crate) fn addresses(&self, facts: &Checked<'_>) -> Vec<NodeAddress> {
        let names = [
            AddressKind::Hostname.of(&facts.hostname),
            AddressKind::InternalDns.of(&facts.internal_dns),
        ];
        (self.internal.iter().map(|ip| AddressKind::InternalIp.of(ip)))
            .chain(self.external().iter().map(|ip| AddressKind::ExternalIp.of(ip)))
            .chain(names.into_iter().filter(|name| !name.address.is_empty()))
            .collect()
    }

    /// The best address of each family, preferred family first.
    fn external(&self) -> Vec<IpAddr> {
        let best = |ipv6: bool| {
            let family = self.machine.addresses.iter().filter(|a| a.ip().is_ipv6() == ipv6);
            let candidates = family.filter(|address| self.objection(address).is_none());
            candidates.enumerate().min_by_key(|&(place, address)| self.rank(place, address))
        };
        let mut ips: Vec<_> =
            [false, true].into_iter().filter_map(best).map(|(_, a)| a.ip()).collect();
        sort_by_family(self.config, &mut ips);
        ips
    }

    /// Why `address` cannot be an ExternalIP, if there is a reason.
    fn objection(&self, address: &LinkAddress) -> Option<&'static str> {
        self.objection_by_itself(address).or_else(|| {
            let reason =
                "it looks like a failover address, beside a public one of the machine's own";
            self.is_failover(address).then_some(reason)
        })
    }

    /// Whether this is a static /32 or /128 on a machine that has a public address of its own.
    /// Hosting providers route a failover address to one machine at a time, and every machine holds
    /// it this way.
    fn is_failover(&self, address: &LinkAddress) -> bool {
        let ip = address.ip();
        let is_own = |other: &LinkAddress| {
            let is_candidate =
                || !is_static_host_address(other) && self.objection_by_itself(other).is_none();
            other.ip().is_ipv6() == ip.is_ipv6()
                && is_public(other.ip())
                && (self.internal.contains(&other.ip()) || is_candidate())
        };
        is_static_host_address(address)
            && !is_declared(self.machine, &self.config.reconciler.external_ip.include_cidrs, ip)
            && self.machine.addresses.iter().any(|other| other.ip() != ip && is_own(other))
    }

    fn objection_by_itself(&self, address: &LinkAddress) -> Option<&'static str> {
        let included = &self.config.reconciler.external_ip.include_cidrs;
        let ip = address.ip();
        if self.internal.contains(&ip) {
            Some("it is an InternalIP")
        } else if is_on_overlay(address) {
            Some("its link is a loopback, an overlay or a dummy")
        } else if let Some(reason) = exclusion(self.config, address) {
            Some(reason)
        } else if self.machine.vips.contains(&ip) {
            Some("it is a VIP, which moves between machines")
        } else if !address.is_usable() {
            Some("it is tentative, or another host has it")
        } else if !is_routable(ip) {
            Some("it is not routable")
        } else if is_deprecated(self.machine, address) {
            Some("the kernel marks it deprecated")
        } else if contains(&self.machine.excluded_ranges, ip) || self.is_pod_tunnel(address) {
            Some("it is in the pod or service ranges")
        } else if contains(included, ip) {
            None
        } else if !is_public(ip) {
            Some("it is private, or in the range that mesh VPNs use")
        } else if self.is_cloud_reported(address) {
            None
        } else if !self.platform_discovers() && !self.discovery {
            Some("on this platform only addresses that the cloud reports are published")
        } else if is_held_like_vip(self.machine, ip) && !is_declared(self.machine, included, ip) {
            Some("it looks like a shared address, in a network of the same link")
        } else {
            None
        }
    }

    /// Whether a CNI took this address from the Node's pod CIDR. It is not enough that the CIDR
    /// contains the address: a CIDR that is cut from the machine's subnet may contain the machine's
    /// own address.
    fn is_pod_tunnel(&self, address: &LinkAddress) -> bool {
        is_static_host_address(address) && contains(&self.pod_cidrs, address.ip())
    }

    /// The lowest rank wins.
    fn rank(&self, place: usize, address: &LinkAddress) -> impl Ord + use<> {
        let is_static = address.ip().is_ipv6() && address.is_permanent();
        (
            !self.is_cloud_reported(address),
            self.looks_like_vip(address),
            address.is_temporary(),
            Reverse(is_static.then_some(place)),
            place,
        )
    }

    fn platform_discovers(&self) -> bool {
        DISCOVERING.contains(&self.machine.platform.platform.as_str())
    }

    /// Whether this address comes from a cloud that knows its machines' public addresses.
    fn is_cloud_reported(&self, address: &LinkAddress) -> bool {
        address.link == LinkAddress::EXTERNAL && !self.platform_discovers()
    }

    /// Whether this is a /32 or /128 inside one of the machine's own networks. kube-vip and MetalLB
    /// hold a VIP that way, and Talos does not know about it.
    fn looks_like_vip(&self, address: &LinkAddress) -> bool {
        !self.is_cloud_reported(address)
            && self.machine.addresses.iter().any(|wider| is_host_address_in(address, wider))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config, machine};

    fn external(yaml: &str, machine: &Machine) -> String {
        let internal = ["10.0.0.1".parse().unwrap()];
        format!("{:?}", Search::new(&config(yaml), &Node::default(), machine, &internal).external())
    }

    #[test]
    fn the_first_ipv4_and_the_last_permanent_ipv6_win() {
        let addresses = [
            "eth0 192.0.2.1/24",
            "eth0 2001:db8::1/64 permanent",
            "eth0 2001:db8::2/64 permanent",
            "eth0 2001:db8::3/64",
            "eth1 198.51.100.1/24 permanent",
        ];
        assert_eq!(external("", &machine("metal", &addresses)), "[192.0.2.1, 2001:db8::2]");
        let leased = machine("metal", &["eth0 2001:db8::3/64", "eth0 2001:db8::4/64"]);
        assert_eq!(external("", &leased), "[2001:db8::3]");
    }

    #[test]
    fn a_lone_single_address_is_kept_unless_it_is_a_vip() {
        let mut machine = machine("metal", &["eth0 192.0.2.9/32 permanent"]);
        assert_eq!(external("", &machine), "[192.0.2.9]");
        machine.vips.push("192.0.2.9".parse().unwrap());
        assert_eq!(external("", &machine), "[]");
    }

    #[test]
    fn a_shared_address_does_not_take_the_place_of_a_public_internal_ip() {
        let external = |yaml: &str, shared: &str| {
            let machine = machine("metal", &["eth0 192.0.2.1/24 permanent", shared]);
            let internal = ["192.0.2.1".parse().unwrap()];
            format!(
                "{:?}",
                Search::new(&config(yaml), &Node::default(), &machine, &internal).external()
            )
        };
        assert_eq!(external("", "eth0 192.0.2.9/32 permanent"), "[]");
        assert_eq!(external("", "eth0 198.51.100.9/32 permanent"), "[]");
        assert_eq!(external("", "eth1 192.0.2.9/32 permanent"), "[]");
        let wanted = "reconciler: {externalIP: {includeCIDRs: [192.0.2.9/32]}}";
        assert_eq!(external(wanted, "eth0 192.0.2.9/32 permanent"), "[192.0.2.9]");
    }

    #[test]
    fn a_failover_address_gives_way_to_the_machines_own() {
        for (failover, own, expected) in [
            ("eth0 198.51.100.9/32 permanent", "eth0 203.0.113.71/26 permanent", "[203.0.113.71]"),
            ("eth0 198.51.100.9/32 permanent", "eth1 203.0.113.71/26", "[203.0.113.71]"),
            ("eth0 198.51.100.9/32 permanent", "eth0 203.0.113.71/32", "[203.0.113.71]"),
            ("eth0 2001:db8:1::9/128 permanent", "eth0 2001:db8:2::1/64", "[2001:db8:2::1]"),
            (
                "eth0 198.51.100.9/32 permanent",
                "eth0 2001:db8::1/64",
                "[198.51.100.9, 2001:db8::1]",
            ),
            ("eth0 198.51.100.9/32 permanent", "kubespan 203.0.113.71/26", "[198.51.100.9]"),
        ] {
            assert_eq!(external("", &machine("metal", &[failover, own])), expected, "{own}");
        }
    }

    #[test]
    fn unusable_addresses_are_never_published() {
        let addresses =
            ["eth0 2001:db8::1/64 tentative", "eth0 2001:db8::2/64 failed", "eth0 169.254.0.1/16"];
        assert_eq!(external("", &machine("metal", &addresses)), "[]");
    }

    #[test]
    fn a_load_balancers_or_a_pod_networks_address_is_not_the_machines() {
        let addresses = ["cni0 2001:db8::1/80 permanent", "kube-ipvs0 192.0.2.1/32 permanent"];
        assert_eq!(external("", &machine("metal", &addresses)), "[]");
    }

    #[test]
    fn a_cloud_that_reports_addresses_is_the_only_source() {
        let addresses = ["eth0 192.0.2.1/24", "external 203.0.113.1/32"];
        assert_eq!(external("", &machine("aws", &addresses)), "[203.0.113.1]");
        assert_eq!(external("", &machine("openstack", &addresses)), "[192.0.2.1]");
    }

    #[test]
    fn discovery_on_a_cloud_keeps_the_reported_address_first() {
        let addresses = ["eth0 192.0.2.1/24", "eth0 2001:db8::1/64", "external 203.0.113.1/32"];
        let config = config("");
        let machine = machine("aws", &addresses);
        let found =
            Search::new(&config, &Node::default(), &machine, &[]).with_discovery(true).external();
        assert_eq!(format!("{found:?}"), "[203.0.113.1, 2001:db8::1]");
    }

    #[test]
    fn exclusion_beats_inclusion() {
        let machine = machine("metal", &["tailscale0 100.64.0.1/32", "wg0 192.0.2.1/24"]);
        let with =
            |settings| external(&format!("reconciler: {{externalIP: {{{settings}}}}}"), &machine);
        assert_eq!(with(""), "[192.0.2.1]");
        assert_eq!(with("includeCIDRs: [100.64.0.0/10]"), "[100.64.0.1]");
        assert_eq!(with("includeCIDRs: [100.64.0.0/10], excludeLinks: [tail*, wg0]"), "[]");
        assert_eq!(with("includeCIDRs: [192.0.2.0/24], excludeCIDRs: [192.0.2.0/25]"), "[]");
    }

    #[test]
    fn no_address_in_the_pod_or_service_ranges_is_published_from_any_link() {
        let everything = "reconciler: {externalIP: {includeCIDRs: ['::/0']}}";
        for link in ["eth0", "weave", "external"] {
            let mut machine = machine("metal", &[&format!("{link} 2001:db8:42::1/64 permanent")]);
            assert_eq!(external("", &machine), "[2001:db8:42::1]");
            machine.excluded_ranges.push("2001:db8:42::/56".parse().unwrap());
            assert_eq!([external("", &machine), external(everything, &machine)], ["[]"; 2]);
        }
    }

    #[test]
    fn a_tunnel_in_the_nodes_own_pod_cidr_does_not_replace_the_machines_address() {
        let mut node = Node::default();
        node.spec.pod_cidrs.push("2001:db8::/80".into());
        let machine = machine("metal", &["tun0 2001:db8::9/128 permanent", "eth0 2001:db8::1/64"]);
        let found = Search::new(&config(""), &node, &machine, &[]).external();
        assert_eq!(format!("{found:?}"), "[2001:db8::1]");
    }

    #[test]
    fn a_deprecated_address_is_never_published_and_a_temporary_one_comes_last() {
        let old = ["eth0 2001:db8::1/64 deprecated", "external 2001:db8::1/128"];
        for platform in ["metal", "hcloud"] {
            assert_eq!(external("", &machine(platform, &old)), "[]");
        }
        let addresses = ["eth0 2001:db8::1/64 temporary", "eth0 2001:db8::2/64"];
        assert_eq!(external("", &machine("metal", &addresses)), "[2001:db8::2]");
        assert_eq!(external("", &machine("metal", &addresses[..1])), "[2001:db8::1]");
        let secondary = ["eth0 192.0.2.1/24 temporary", "eth0 192.0.2.2/24"];
        assert_eq!(external("", &machine("metal", &secondary)), "[192.0.2.1]");
    }

    #[test]
    fn a_private_address_that_the_cloud_reports_is_published_only_on_request() {
        let machine = machine("upcloud", &["external 172.16.0.1/32", "external fd00::1/128"]);
        assert_eq!(external("", &machine), "[]");
        let yaml = "reconciler: {externalIP: {includeCIDRs: [172.16.0.0/12]}}";
        assert_eq!(external(yaml, &machine), "[172.16.0.1]");
    }
}
