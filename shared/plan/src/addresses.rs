//! A Node's addresses, and above all which of a machine's many is its ExternalIP.

use std::cmp::Reverse;
use std::net::IpAddr;

use reconciler_config::Config;
use reconciler_model::{AddressKind, LinkAddress, Machine, NodeAddress};

use crate::scope::sort_by_family;

/// Platforms whose metadata does not list public addresses, or not all of them.
const DISCOVERING: [&str; 4] = ["metal", "nocloud", "openstack", "oracle"];
/// Links that lead nowhere.
const DUMMIES: [&str; 2] = ["lo", "dummy*"];
/// Talos's own tunnels.
const TUNNELS: [&str; 2] = ["kubespan", "siderolink"];
/// Links on which a CNI or a proxy puts addresses that are not the machine's. IPVS, for one, gives
/// every machine the address of every load balancer.
const CLUSTER_LINKS: [&str; 6] =
    ["cilium_host", "cni0", "kube-bridge", "kube-dummy-if", "kube-ipvs0", "nodelocaldns"];

/// The search for a machine's ExternalIPs.
pub(crate) struct Search<'a> {
    config: &'a Config,
    machine: &'a Machine,
    internal: &'a [IpAddr],
    /// Whether a rule has turned on `publicIPDiscovery`.
    discovery: bool,
}

impl<'a> Search<'a> {
    /// A search for a Node whose InternalIPs are `internal`.
    pub(crate) fn new(config: &'a Config, machine: &'a Machine, internal: &'a [IpAddr]) -> Self {
        Self { config, machine, internal, discovery: false }
    }

    /// The same search, on every link whatever the platform if `discovery` is set.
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

    /// The whole of `status.addresses` for the Node `name`.
    pub(crate) fn addresses(&self, name: &str) -> Vec<NodeAddress> {
        let hostname = match self.machine.platform.hostname.as_str() {
            "" => name,
            hostname => hostname,
        };
        let dotted = hostname.find('.').is_some_and(|dot| dot > 0);
        (self.internal.iter().map(|ip| AddressKind::InternalIp.of(ip)))
            .chain(self.external().iter().map(|ip| AddressKind::ExternalIp.of(ip)))
            .chain([AddressKind::Hostname.of(name)])
            .chain(dotted.then(|| AddressKind::InternalDns.of(hostname)))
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
        let settings = &self.config.reconciler.external_ip;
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
        } else if self.is_cloud_reported(address)
            || settings.include_cidrs.iter().any(|range| range.contains(&ip))
        {
            None
        } else if !is_public(ip) {
            Some("it is private, or in the range that mesh VPNs use")
        } else if !self.platform_discovers() && !self.discovery {
            Some("on this platform only addresses that the cloud reports are published")
        } else if enclosing_addresses(self.machine, address)
            .any(|host| self.internal.contains(&host.ip()))
        {
            // Ranking would not help, with the InternalIP out of the running. Published, it would
            // also go into the kubelet's certificate request, which would then stay pending.
            Some("it looks like a shared address, in the network of an InternalIP")
        } else {
            None
        }
    }

    /// The lowest rank wins.
    fn rank(&self, place: usize, address: &LinkAddress) -> impl Ord + use<> {
        let stable = address.ip().is_ipv6() && address.is_permanent();
        (
            !self.is_cloud_reported(address),
            self.looks_like_vip(address),
            Reverse(stable.then_some(place)),
            place,
        )
    }

    fn platform_discovers(&self) -> bool {
        DISCOVERING.contains(&self.machine.platform.platform.as_str())
    }

    /// Whether this is the word of a cloud that knows its machines' public addresses.
    fn is_cloud_reported(&self, address: &LinkAddress) -> bool {
        address.link == LinkAddress::EXTERNAL && !self.platform_discovers()
    }

    /// Whether this is a lone address inside one of the machine's own networks, which is how a VIP
    /// that Talos does not know of (kube-vip, MetalLB) looks.
    fn looks_like_vip(&self, address: &LinkAddress) -> bool {
        !self.is_cloud_reported(address)
            && self.machine.addresses.iter().any(|wider| is_host_address_in(address, wider))
    }
}

/// The addresses of its own link whose guest a permanent `address` is. If there is one, it is
/// as good as certain to be a VIP.
pub(crate) fn enclosing_addresses<'a>(
    machine: &'a Machine,
    address: &'a LinkAddress,
) -> impl Iterator<Item = &'a LinkAddress> {
    machine.addresses.iter().filter(|wider| {
        address.is_permanent() && wider.link == address.link && is_host_address_in(address, wider)
    })
}

/// Whether `address` is a /32 or /128 inside the network of another, permanent address.
pub(crate) fn is_host_address_in(address: &LinkAddress, wider: &LinkAddress) -> bool {
    let is_single = |a: &LinkAddress| a.prefix.prefix_len() == a.prefix.max_prefix_len();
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
    CLUSTER_LINKS.contains(&address.link.as_str())
}

/// Why the config keeps `address` off the Node, if it does.
pub(crate) fn exclusion(config: &Config, address: &LinkAddress) -> Option<&'static str> {
    let settings = &config.reconciler.external_ip;
    if settings.exclude_links.iter().any(|pattern| is_on(address, pattern)) {
        Some("its link is in excludeLinks")
    } else if settings.exclude_cidrs.iter().any(|range| range.contains(&address.ip())) {
        Some("it is in excludeCIDRs")
    } else {
        None
    }
}

/// Whether the link's name is `pattern`, in which a final `*` matches any rest.
fn is_on(address: &LinkAddress, pattern: &str) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(address.link == pattern, |start| address.link.starts_with(start))
}

/// Whether `ip` can name one host beyond its own link.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config, machine};

    fn external(yaml: &str, machine: &Machine) -> String {
        let internal = ["10.0.0.1".parse().unwrap()];
        format!("{:?}", Search::new(&config(yaml), machine, &internal).external())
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
        let external = |yaml: &str, guest: &str| {
            let machine = machine("metal", &["eth0 192.0.2.1/24 permanent", guest]);
            let internal = ["192.0.2.1".parse().unwrap()];
            format!("{:?}", Search::new(&config(yaml), &machine, &internal).external())
        };
        assert_eq!(external("", "eth0 192.0.2.9/32 permanent"), "[]");
        assert_eq!(external("", "eth0 198.51.100.9/32 permanent"), "[198.51.100.9]");
        assert_eq!(external("", "eth1 192.0.2.9/32 permanent"), "[192.0.2.9]");
        let wanted = "reconciler: {externalIP: {includeCIDRs: [192.0.2.9/32]}}";
        assert_eq!(external(wanted, "eth0 192.0.2.9/32 permanent"), "[192.0.2.9]");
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
        let (config, machine) = (config(""), machine("aws", &addresses));
        let found = Search::new(&config, &machine, &[]).with_discovery(true).external();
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
}
