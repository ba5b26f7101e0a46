//! Whether the names in a request are the requester's own.

use std::net::IpAddr;

use ipnet::IpNet;
use reconciler_model::names::quoted;
use reconciler_model::{Failure, Machine, Network, Node, Retry, Step};

use super::Names;
use crate::net::dns;
use crate::net::links::{
    is_declared, is_held_like_vip, is_on_cluster_link, is_on_dummy, is_routable,
};
use crate::scope::provided_ips;

const REMEDY: &str = "if the Node's addresses are wrong, correct them, and the kubelet will make a \
    new request; if the request is right, approve it with `kubectl certificate approve`; otherwise \
    the node may be compromised";
const REMEDY_IF_ON_NODE: &str = "if another cloud controller publishes it on the Node, use \
    --csr-verify=node, or approve it with `kubectl certificate approve`; otherwise the node may be \
    compromised";
const REMEDY_IF_ENDPOINT: &str = "if the node is a control plane, make it one of the Talos \
    endpoints, or approve it with `kubectl certificate approve`; otherwise the node may be \
    compromised";

/// Why the requester may not have a name or an address. Each message continues a sentence that
/// starts with the name or the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Objection {
    #[error("is loopback, link-local or otherwise not a host's address")]
    NotRoutable,
    #[error("is in the pod or service ranges")]
    InClusterRange,
    #[error("is not one of the Node's")]
    NotOnNode,
    #[error("is not one of the machine's")]
    NotOnMachine,
    #[error("is a VIP, which moves between machines")]
    Vip,
    #[error("is the cluster's endpoint")]
    Endpoint,
    #[error("belongs to a pod network or a Service")]
    OnClusterLink,
    #[error("is on a loopback or dummy link, so it may be shared with other machines")]
    OnDummyLink,
    #[error("is a name that every machine has")]
    Localhost,
    #[error("is an address that this node may not have")]
    ForbiddenAddress,
    #[error("is not one that Talos or the platform gives the machine")]
    UnknownName,
}

/// What is known of the requester.
pub struct Evidence<'a> {
    /// Its Node, which its kubelet can rewrite.
    pub node: &'a Node,
    /// Its machine, whose nodename the caller has checked. If this is `None`, the Node is trusted.
    pub machine: Option<&'a Machine>,
    /// The cluster's ranges and endpoint.
    pub network: &'a Network,
    /// The config's `includeCIDRs`, which count as a machine's own even if they look like a VIP.
    pub include_cidrs: &'a [IpNet],
    /// Lets the requester have the cluster's endpoint, where that is its own name.
    ///
    /// This must come from a Talos endpoint, never from the requester. A worker can claim any role,
    /// and with a certificate for the endpoint it could pose as the API server.
    pub is_control_plane: bool,
}

impl Evidence<'_> {
    /// Whether `names` has the cluster's endpoint, so that the decision can depend on
    /// [`Evidence::is_control_plane`].
    pub fn asks_for_endpoint(&self, names: &Names) -> bool {
        let Some(machine) = self.machine else { return false };
        let shared = names.ips.iter().filter(|ip| is_held_like_vip(machine, **ip));
        shared.map(IpAddr::to_string).chain(names.dns.clone()).any(|name| self.is_endpoint(&name))
    }

    /// The former address, if the kubelet asked for `names` before its Node got its new node IP.
    pub fn former_address(&self, names: &Names) -> Option<IpAddr> {
        let by_node = Evidence { machine: None, ..*self };
        let is_gone = |ip: &IpAddr| {
            self.against_ip(*ip) == Some(Objection::NotOnMachine)
                && by_node.against_ip(*ip) == Some(Objection::NotOnNode)
        };
        let lacks_node_ip = provided_ips(self.node).ok()?.iter().any(|ip| !names.ips.contains(ip));
        names.ips.iter().copied().find(is_gone).filter(|_| lacks_node_ip)
    }

    /// Fails on the first of `names` that is not shown to be the requester's.
    pub fn check(&self, names: &Names) -> Result<(), Failure> {
        if self.machine.is_some() && self.reserved().next().is_none() {
            let cause = "Talos does not say what the pod and service ranges are";
            return Err(Failure::transient(
                Step::Verify,
                cause,
                "give --cluster-cidr and --service-cluster-ip-range",
            ));
        }
        let Some((subject, objection)) = self.objection(names) else { return Ok(()) };
        let by_node = Evidence { machine: None, ..*self };
        let remedy = match self.machine {
            Some(_) if objection == Objection::Endpoint => REMEDY_IF_ENDPOINT,
            Some(_) if by_node.objection(names).is_none() => REMEDY_IF_ON_NODE,
            _ => REMEDY,
        };
        let cause = format!("{subject} {objection}");
        // A Node that is about to be initialised is about to get its addresses.
        let may_change = self.machine.is_none() && self.node.is_uninitialized();
        Err(Failure::transient(Step::Verify, cause, remedy).retried(if may_change {
            Retry::Later
        } else {
            Retry::Never
        }))
    }

    /// The first of `names` that the requester may not have, and why.
    fn objection(&self, names: &Names) -> Option<(String, Objection)> {
        let ips = names
            .ips
            .iter()
            .filter_map(|ip| Some((format!("the address {ip}"), self.against_ip(*ip)?)));
        let dns = names.dns.iter().filter_map(|name| {
            Some((format!("the name {}", quoted(name)), self.against_name(name)?))
        });
        ips.chain(dns).next()
    }

    /// The pod and service ranges. If the control plane lacks either, the machine's are added.
    fn reserved(&self) -> impl Iterator<Item = &IpNet> {
        let Network { pods, services, .. } = self.network;
        let own = self.machine.filter(|_| pods.is_empty() || services.is_empty());
        pods.iter()
            .chain(services)
            .chain(own.into_iter().flat_map(|machine| &machine.excluded_ranges))
    }

    fn is_endpoint(&self, name: &str) -> bool {
        let mut hosts = self.network.endpoint_hosts.iter();
        hosts.any(|host| dns::normalize(host.trim_matches(['[', ']'])) == name)
    }

    /// Whether `name` is the cluster's endpoint, and no Talos endpoint vouches for the requester.
    fn is_others_endpoint(&self, name: &str) -> bool {
        self.is_endpoint(name) && !self.is_control_plane
    }

    fn against_ip(&self, ip: IpAddr) -> Option<Objection> {
        if !is_routable(ip) {
            return Some(Objection::NotRoutable);
        }
        if self.reserved().any(|range| range.contains(&ip)) {
            return Some(Objection::InClusterRange);
        }
        let Some(machine) = self.machine else {
            let listed = self
                .node
                .status
                .addresses
                .iter()
                .filter_map(|entry| entry.address.parse::<IpAddr>().ok());
            let mut own = listed.chain(provided_ips(self.node).unwrap_or_default());
            return (!own.any(|own| own.to_canonical() == ip)).then_some(Objection::NotOnNode);
        };
        let held: Vec<_> = machine
            .addresses
            .iter()
            .filter(|address| address.ip() == ip && address.is_usable())
            .collect();
        let looks_shared = is_held_like_vip(machine, ip);
        let is_published =
            machine.node_ips.contains(&ip) || is_declared(machine, self.include_cidrs, ip);
        if held.is_empty() {
            Some(Objection::NotOnMachine)
        } else if machine.vips.contains(&ip) || (looks_shared && !is_published) {
            Some(Objection::Vip)
        } else if looks_shared && self.is_others_endpoint(&ip.to_string()) {
            Some(Objection::Endpoint)
        } else if held.iter().all(|address| is_on_cluster_link(address)) {
            Some(Objection::OnClusterLink)
        } else if held.iter().all(|address| is_on_dummy(address)) && !machine.node_ips.contains(&ip)
        {
            Some(Objection::OnDummyLink)
        } else {
            None
        }
    }

    fn against_name(&self, name: &str) -> Option<Objection> {
        let is = |known: &String| dns::normalize(dns::first_word(known)) == name;
        let is_own = name == self.node.name()
            || match self.machine {
                Some(Machine { hostnames, platform, .. }) => hostnames
                    .iter()
                    .chain([&platform.hostname, &platform.internal_dns, &platform.external_dns])
                    .any(is),
                None => self.node.status.addresses.iter().map(|entry| &entry.address).any(is),
            };
        if dns::is_localhost(name) {
            Some(Objection::Localhost)
        } else if self.is_others_endpoint(name) {
            Some(Objection::Endpoint)
        } else if name.parse::<IpAddr>().is_ok_and(|ip| self.against_ip(ip).is_some()) {
            // Some clients match an address against DNS names.
            Some(Objection::ForbiddenAddress)
        } else if is_own {
            None
        } else if self.machine.is_some() {
            Some(Objection::UnknownName)
        } else {
            Some(Objection::NotOnNode)
        }
    }
}

#[cfg(test)]
mod tests {
    use reconciler_model::AddressKind;

    use super::*;
    use crate::fixtures::{machine, node};

    /// The objection to `name`, for a kubelet that has written it into its own Node.
    fn objection(name: &str, ask_machine: bool) -> Option<String> {
        let mut machine = machine(
            "metal",
            &[
                "cni0 10.244.0.1/24 permanent",
                "eth0 10.0.0.1/24 permanent",
                "eth0 10.0.0.100/32 permanent",
                "eth0 fd00::1/64",
                "eth0 fd00::2/64 failed",
                "eth0 fe80::1/64",
                "eth1 192.0.2.100/32 permanent",
                "external 203.0.113.1/32",
                "kube-ipvs0 198.51.100.1/32 permanent",
                "lo 127.0.0.1/8",
                "lo 192.0.2.1/32 permanent",
                "lo 192.0.2.2/32 permanent",
            ],
        );
        machine.node_ips.push("192.0.2.1".parse().unwrap());
        machine.vips.push("192.0.2.100".parse().unwrap());
        machine.hostnames =
            ["Node-1.example.com", "localhost", "api.example.com"].map(Into::into).to_vec();
        machine.excluded_ranges = vec!["10.244.0.0/16".parse().unwrap()];
        let network =
            Network { endpoint_hosts: vec!["API.example.com".into()], ..Network::default() };
        let mut node = node("10.0.0.1");
        node.status.addresses.push(AddressKind::ExternalIp.of(name));
        let names = match name.parse() {
            Ok(ip) => Names { ips: vec![ip], dns: vec![] },
            Err(_) => Names { ips: vec![], dns: vec![name.into()] },
        };
        let evidence = Evidence {
            node: &node,
            machine: ask_machine.then_some(&machine),
            network: &network,
            include_cidrs: &[],
            is_control_plane: false,
        };
        evidence.check(&names).err().map(|failure| failure.cause)
    }

    #[test]
    fn a_machines_own_names_pass() {
        for name in
            ["node-1", "node-1.example.com", "10.0.0.1", "fd00::1", "203.0.113.1", "192.0.2.1"]
        {
            assert_eq!(objection(name, true), None);
        }
    }

    #[test]
    fn what_is_on_a_link_is_not_always_the_machines_own() {
        for (name, word) in [
            ("10.0.0.2", "not one of the machine's"),
            ("fd00::2", "not one of the machine's"),
            ("10.0.0.100", "VIP"),
            ("192.0.2.100", "VIP"),
            ("10.244.0.1", "pod or service"),
            ("198.51.100.1", "Service"),
            ("192.0.2.2", "loopback"),
            ("node-2", "not one that Talos"),
        ] {
            assert!(objection(name, true).is_some_and(|cause| cause.contains(word)), "{name}");
        }
    }

    #[test]
    fn believing_the_node_still_refuses_what_is_never_a_nodes() {
        assert_eq!(objection("10.0.0.2", false), None);
        for name in
            ["127.0.0.1", "fe80::1", "0.0.0.0", "localhost", "a.localhost", "api.example.com"]
        {
            assert!(objection(name, false).is_some() && objection(name, true).is_some(), "{name}");
        }
    }

    /// The remedy, if `node-1` may not have `names`.
    fn remedy(machine: &Machine, names: &Names, is_control_plane: bool) -> Option<String> {
        let network = Network {
            pods: vec!["10.244.0.0/16".parse().unwrap()],
            endpoint_hosts: vec!["cp.example.com".into(), "10.0.0.100".into()],
            ..Network::default()
        };
        let mut node = node("10.0.0.1");
        node.status.addresses.push(AddressKind::ExternalIp.of("203.0.113.1"));
        let include_cidrs = &["10.0.0.0/8".parse().unwrap()];
        let evidence = Evidence {
            node: &node,
            machine: Some(machine),
            network: &network,
            include_cidrs,
            is_control_plane,
        };
        evidence.check(names).err().map(|failure| failure.remedy)
    }

    fn address(ip: &str) -> Names {
        Names { ips: vec![ip.parse().unwrap()], dns: vec![] }
    }

    #[test]
    fn the_clusters_endpoint_is_only_for_a_control_plane_that_has_it() {
        let mut holder =
            machine("metal", &["eth0 10.0.0.1/24 permanent", "eth0 10.0.0.100/32 permanent"]);
        holder.hostnames.push("cp.example.com".into());
        let name = Names { ips: vec![], dns: vec!["cp.example.com".into()] };
        for names in [name, address("10.0.0.100")] {
            assert_eq!(remedy(&holder, &names, true), None);
            assert_eq!(remedy(&holder, &names, false).unwrap(), REMEDY_IF_ENDPOINT);
            assert_eq!(remedy(&machine("metal", &[]), &names, true).unwrap(), REMEDY);
        }
    }

    #[test]
    fn checking_against_the_node_is_suggested_only_where_it_would_help() {
        let remedy = |ip| remedy(&machine("metal", &[]), &address(ip), false).unwrap();
        assert!(remedy("203.0.113.1").contains("--csr-verify=node"));
        assert_eq!(remedy("203.0.113.2"), REMEDY);
    }
}
