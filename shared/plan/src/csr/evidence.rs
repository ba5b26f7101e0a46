//! Whether the names in a request are the requester's own.

use std::net::IpAddr;

use ipnet::IpNet;
use reconciler_model::names::quoted;
use reconciler_model::{Failure, LinkAddress, Machine, Network, Node, Retry, Step};

use super::Names;
use super::request::normal;
use crate::addresses::{enclosing_addresses, is_on_cluster_link, is_on_dummy, is_routable};
use crate::scope::provided_ips;

/// What is known of the requester.
pub struct Evidence<'a> {
    /// Its Node, which its kubelet can rewrite.
    pub node: &'a Node,
    /// Its machine, whose nodename the caller has checked. Without it the Node is believed.
    pub machine: Option<&'a Machine>,
    /// The cluster's ranges and endpoint.
    pub network: &'a Network,
}

impl Evidence<'_> {
    /// Fails on the first of `names` that is not shown to be the requester's.
    pub fn check(&self, names: &Names) -> Result<(), Failure> {
        if self.machine.is_some() && self.reserved().next().is_none() {
            let cause = "Talos does not say what the pod and service ranges are";
            return Err(Failure::passing(
                Step::Verify,
                cause,
                "give --cluster-cidr and --service-cluster-ip-range",
            ));
        }
        let ips = names
            .ips
            .iter()
            .filter_map(|ip| Some(format!("the address {ip} {}", self.against_ip(*ip)?)));
        let dns = names
            .dns
            .iter()
            .filter_map(|it| Some(format!("the name {} {}", quoted(it), self.against_name(it)?)));
        let Some(cause) = ips.chain(dns).next() else { return Ok(()) };
        let remedy = "if the Node's addresses are wrong, correct them and the kubelet asks again; if they are \
                      right, approve it with `kubectl certificate approve`; otherwise distrust this node";
        // A Node that is about to be initialised is about to get its addresses.
        let may_change = self.machine.is_none() && self.node.is_uninitialized();
        Err(Failure::passing(Step::Verify, cause, remedy).retried(if may_change {
            Retry::Later
        } else {
            Retry::Never
        }))
    }

    /// The pod and service ranges. The machine's own list is a last resort, as it can also have
    /// ranges that were only meant to be kept from the kubelet.
    fn reserved(&self) -> impl Iterator<Item = &IpNet> {
        let Network { pods, services, .. } = self.network;
        let own = self.machine.filter(|_| pods.is_empty() || services.is_empty());
        pods.iter()
            .chain(services)
            .chain(own.into_iter().flat_map(|machine| &machine.excluded_ranges))
    }

    fn against_ip(&self, ip: IpAddr) -> Option<&'static str> {
        if !is_routable(ip) {
            return Some("is loopback, link-local or no host's");
        }
        if self.reserved().any(|range| range.contains(&ip)) {
            return Some("is in the pod or service ranges");
        }
        let Some(machine) = self.machine else {
            let listed = self
                .node
                .status
                .addresses
                .iter()
                .filter_map(|it| it.address.parse::<IpAddr>().ok());
            let mut own = listed.chain(provided_ips(self.node).unwrap_or_default());
            return (!own.any(|own| own.to_canonical() == ip))
                .then_some("is not one of the Node's");
        };
        let held: Vec<_> =
            machine.addresses.iter().filter(|it| it.ip() == ip && it.is_usable()).collect();
        // Talos does not know of a VIP that kube-vip holds, but it looks the same as its own.
        let looks_shared =
            |address: &&LinkAddress| enclosing_addresses(machine, address).next().is_some();
        if held.is_empty() {
            Some("is not one of the machine's")
        } else if machine.vips.contains(&ip) || held.iter().any(looks_shared) {
            Some("is a VIP, which moves between machines")
        } else if held.iter().all(|address| is_on_cluster_link(address)) {
            Some("belongs to a pod network or a Service")
        } else if held.iter().all(|address| is_on_dummy(address)) && !machine.node_ips.contains(&ip)
        {
            Some("is on a loopback or dummy link, where shared addresses are announced from")
        } else {
            None
        }
    }

    fn against_name(&self, name: &str) -> Option<&'static str> {
        let is = |known: &String| normal(known) == name;
        let is_own = name == self.node.name()
            || match self.machine {
                Some(Machine { hostnames, platform, .. }) => hostnames
                    .iter()
                    .chain([&platform.hostname, &platform.internal_dns, &platform.external_dns])
                    .any(is),
                None => self.node.status.addresses.iter().map(|it| &it.address).any(is),
            };
        if name.split('.').next() == Some("localhost") || name.ends_with(".localhost") {
            Some("is every machine's")
        } else if self.network.endpoint_hosts.iter().any(is) {
            Some("is the cluster's endpoint")
        } else if name.parse::<IpAddr>().is_ok_and(|ip| self.against_ip(ip).is_some()) {
            // Some clients match an address against DNS names.
            Some("is an address that this node may not have")
        } else if is_own {
            None
        } else if self.machine.is_some() {
            Some("is not one that Talos or the platform gives the machine")
        } else {
            Some("is not one of the Node's")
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
        let evidence =
            Evidence { node: &node, machine: ask_machine.then_some(&machine), network: &network };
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
}
