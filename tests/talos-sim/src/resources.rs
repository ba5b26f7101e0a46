//! The resources that a machine serves, encoded once so that a call only copies them.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ipnet::IpNet;
use serde_json::{Value, json};
use talos_proto::cosi::{Metadata, Resource, Spec};
use talos_proto::{Located, specs};

use crate::machine::{Address, Machine, PERMANENT, PciScan};
use crate::yaml;

/// The host in every machine's `cluster.controlPlane.endpoint`.
pub const CLUSTER_ENDPOINT: &str = "api.example.com";

/// The cluster's pod and service ranges, and its ID.
#[derive(Clone)]
pub(crate) struct Ranges {
    pub pods: Vec<String>,
    pub services: Vec<String>,
    /// The rest of kube-controller-manager's config.
    pub controller_manager: specs::ControllerManagerConfig,
    pub cluster_id: String,
}

impl Default for Ranges {
    fn default() -> Self {
        Self {
            pods: vec!["10.244.0.0/16".into()],
            services: vec!["10.96.0.0/12".into()],
            controller_manager: Default::default(),
            cluster_id: "simulator".into(),
        }
    }
}

/// How talosctl learns the types, and their short names and namespaces.
#[derive(Clone, prost::Message)]
struct Definition {
    #[prost(string, tag = "1")]
    resource_type: String,
    #[prost(string, tag = "2")]
    display_type: String,
    #[prost(string, tag = "3")]
    default_namespace: String,
    #[prost(string, repeated, tag = "5")]
    all_aliases: Vec<String>,
}

impl Located for Definition {
    const NAME: &str = "resourcedefinitions";
    const NAMESPACE: &str = "meta";
    const TYPE: &str = "ResourceDefinitions.meta.cosi.dev";
    const ID: &str = "";
}

impl Definition {
    fn of<S: Located>(singular: &str) -> Self {
        let plural = S::TYPE.split('.').next().unwrap_or_default();
        Self {
            resource_type: S::TYPE.into(),
            display_type: singular.into(),
            default_namespace: S::NAMESPACE.into(),
            all_aliases: vec![plural.to_lowercase(), singular.to_lowercase()],
        }
    }
}

static DEFINITIONS: LazyLock<[Definition; 17]> = LazyLock::new(|| {
    [
        Definition::of::<Definition>("ResourceDefinition"),
        Definition::of::<specs::AddressSpec>("AddressSpec"),
        Definition::of::<specs::AddressStatus>("AddressStatus"),
        Definition::of::<specs::ClusterInfo>("Info"),
        Definition::of::<specs::ControllerManagerConfig>("ControllerManagerConfig"),
        Definition::of::<specs::ExtensionStatus>("ExtensionStatus"),
        Definition::of::<specs::HostnameStatus>("HostnameStatus"),
        Definition::of::<specs::KubePrismEndpoints>("KubePrismEndpoint"),
        Definition::of::<specs::MachineType>("MachineType"),
        Definition::of::<specs::NodeIdentity>("Identity"),
        Definition::of::<specs::NodeIp>("NodeIP"),
        Definition::of::<specs::NodeIpConfig>("NodeIPConfig"),
        Definition::of::<specs::Nodename>("Nodename"),
        Definition::of::<specs::PciDevice>("PCIDevice"),
        Definition::of::<specs::PlatformMetadata>("PlatformMetadata"),
        Definition::of::<specs::SystemInformation>("SystemInformation"),
        Definition::of::<specs::Udevd>("Service"),
    ]
});

/// One machine's resources, sorted by id.
pub(crate) struct Resources {
    all: Vec<Resource>,
    pci_scan: PciScan,
    pci_reads: AtomicUsize,
}

impl Resources {
    pub fn new(machine: &Machine, ranges: &Ranges) -> Self {
        let Machine { platform, system, nodename, .. } = machine;
        let mut all = vec![
            single(platform, &yaml::platform(platform)),
            single(system, &yaml::system(system)),
            single(&specs::Nodename { nodename: nodename.clone() }, &json!({"nodename": nodename})),
            hostname(machine),
            node_ip_config(machine, ranges),
            node_ip(machine),
            cluster_endpoint(),
            cluster_info(ranges),
            machine_type(machine),
            udevd(machine),
        ];
        all.extend(machine.pci_devices.iter().enumerate().map(pci_device));
        all.extend(machine.extensions.iter().enumerate().map(extension));
        all.extend(machine.control_plane.then(|| controller_manager_config(ranges)));
        all.extend(machine.node_identity.as_ref().map(|id| {
            single(&specs::NodeIdentity { node_id: id.clone() }, &json!({"nodeId": id}))
        }));
        for address in &machine.addresses {
            all.push(address_status(address));
            // Talos's config cannot name a peer, so another program has added such an address.
            all.extend(address.peer.is_none().then(|| address_spec("configuration", address)));
        }
        for vip in &machine.vips {
            let link = vip.link.clone();
            let address = Address { link, cidr: vip.ip.into(), flags: PERMANENT, peer: None };
            all.push(address_status(&address));
            all.push(address_spec(&format!("vip/{}", vip.link), &address));
        }
        all.sort_by(|a, b| id(a).cmp(id(b)));
        Self { all, pci_scan: machine.pci_scan, pci_reads: AtomicUsize::new(0) }
    }

    /// Whether both the namespace and the type exist, together or not.
    pub fn is_known(&self, namespace: &str, kind: &str) -> bool {
        DEFINITIONS.iter().any(|known| known.default_namespace == namespace)
            && DEFINITIONS.iter().any(|known| known.resource_type == kind)
            && (kind, self.pci_scan) != (specs::PciDevice::TYPE, PciScan::Unsupported)
    }

    pub fn list(&self, namespace: &str, kind: &str) -> Vec<Resource> {
        if (namespace, kind) == (Definition::NAMESPACE, Definition::TYPE) {
            return DEFINITIONS.iter().map(definition).collect();
        }
        let wanted = |found: &Metadata| found.namespace == namespace && found.r#type == kind;
        let found_so_far = match (kind, self.pci_scan) {
            (specs::PciDevice::TYPE, PciScan::NotStarted) => 0,
            (specs::PciDevice::TYPE, PciScan::Running) => self.pci_reads.fetch_add(1, Relaxed),
            _ => usize::MAX,
        };
        let all = self.all.iter().filter(|r| r.metadata.as_ref().is_some_and(wanted));
        all.take(found_so_far).cloned().collect()
    }
}

pub(crate) fn id(resource: &Resource) -> &str {
    resource.metadata.as_ref().map_or("", |metadata| &metadata.id)
}

fn definition(spec: &Definition) -> Resource {
    let text = json!({"type": spec.resource_type, "defaultNamespace": spec.default_namespace});
    resource(spec.resource_type.to_lowercase(), spec, &text)
}

fn hostname(machine: &Machine) -> Resource {
    let from_platform = Some(&machine.platform.hostname).filter(|name| !name.is_empty());
    let full = machine.hostname.as_ref().or(from_platform).unwrap_or(&machine.nodename);
    let (hostname, domain) = full.split_once('.').unwrap_or((full, ""));
    let spec = specs::HostnameStatus { hostname: hostname.into(), domainname: domain.into() };
    single(&spec, &json!({"hostname": hostname, "domainname": domain}))
}

/// The machine's first address stands for the one that Talos would choose.
fn node_ip(machine: &Machine) -> Resource {
    let ips = Vec::from_iter(machine.addresses.first().map(|address| address.cidr.addr()));
    single(
        &specs::NodeIp { addresses: ips.iter().copied().map(addr).collect() },
        &json!({"addresses": ips}),
    )
}

fn node_ip_config(machine: &Machine, ranges: &Ranges) -> Resource {
    let vips = machine.vips.iter().map(|vip| vip.ip.to_string());
    let pods = machine.pod_cidrs.as_ref().unwrap_or(&ranges.pods);
    let excluded =
        pods.iter().chain(&ranges.services).chain(&machine.not_for_node_ip).cloned().chain(vips);
    let spec = specs::NodeIpConfig { exclude_subnets: excluded.collect() };
    single(&spec, &json!({"excludeSubnets": spec.exclude_subnets}))
}

fn machine_type(machine: &Machine) -> Resource {
    let (machine_type, name) =
        if machine.control_plane { (2, "controlplane") } else { (3, "worker") };
    single(&specs::MachineType { machine_type }, &json!(name))
}

fn udevd(machine: &Machine) -> Resource {
    let healthy = machine.pci_scan != PciScan::NotStarted;
    single(&specs::Udevd { running: true, healthy }, &json!({"running": true, "healthy": healthy}))
}

fn pci_device((number, spec): (usize, &specs::PciDevice)) -> Resource {
    let text = json!({
        "class_id": spec.class_id,
        "subclass_id": spec.subclass_id,
        "vendor_id": spec.vendor_id,
        "product_id": spec.product_id,
    });
    resource(format!("0000:{:02x}:{:02x}.0", number / 32, number % 32), spec, &text)
}

fn extension((layer, (name, version)): (usize, (&String, &String))) -> Resource {
    let metadata = Some(specs::ExtensionMetadata { name: name.clone(), version: version.clone() });
    let text = json!({"metadata": {"name": name, "version": version}});
    resource(layer.to_string(), &specs::ExtensionStatus { metadata }, &text)
}

fn cluster_info(Ranges { cluster_id, .. }: &Ranges) -> Resource {
    single(
        &specs::ClusterInfo { cluster_id: cluster_id.clone() },
        &json!({"clusterId": cluster_id}),
    )
}

fn cluster_endpoint() -> Resource {
    let endpoints = vec![specs::KubePrismEndpoint { host: CLUSTER_ENDPOINT.into() }];
    single(
        &specs::KubePrismEndpoints { endpoints },
        &json!({"endpoints": [{"host": CLUSTER_ENDPOINT}]}),
    )
}

fn controller_manager_config(
    Ranges { pods, services, controller_manager, .. }: &Ranges,
) -> Resource {
    let spec = specs::ControllerManagerConfig {
        cloud_provider: "external".into(),
        pod_cidrs: pods.clone(),
        service_cidrs: services.clone(),
        ..controller_manager.clone()
    };
    let text = json!({"cloudProvider": "external", "podCIDRs": pods, "serviceCIDRs": services});
    single(&spec, &text)
}

fn address_status(Address { link, cidr, flags, peer }: &Address) -> Resource {
    let ip = cidr.addr();
    let shown = peer.unwrap_or(*cidr);
    // The kernel reports a local address for all of IPv4, but for IPv6 only beside a peer.
    let local = (link != "external" && (ip.is_ipv4() || peer.is_some())).then_some(ip);
    let (family, family_name) = if ip.is_ipv4() { (2, "inet4") } else { (10, "inet6") };
    let (scope, scope_name) = match ip {
        ip if ip.is_loopback() => (254, "host"),
        IpAddr::V4(ip) if ip.is_link_local() => (253, "link"),
        IpAddr::V6(ip) if ip.is_unicast_link_local() => (253, "link"),
        _ => (0, "global"),
    };
    let spec = specs::AddressStatus {
        address: Some(prefix(shown)),
        local: local.map(addr),
        link_name: link.clone(),
        family,
        scope,
        flags: *flags,
    };
    // Talos leaves `local` out of the text.
    let text = json!({
        "address": shown,
        "linkName": link,
        "family": family_name,
        "scope": scope_name,
        "flags": yaml::flags(*flags),
    });
    resource(format!("{link}/{shown}"), &spec, &text)
}

fn address_spec(origin: &str, Address { link, cidr, .. }: &Address) -> Resource {
    let spec = specs::AddressSpec { address: Some(prefix(*cidr)), link_name: link.clone() };
    resource(format!("{origin}/{link}/{cidr}"), &spec, &json!({"address": cidr, "linkName": link}))
}

fn prefix(cidr: IpNet) -> specs::Prefix {
    specs::Prefix { ip: addr(cidr.addr()).ip, length: cidr.prefix_len().into() }
}

fn addr(ip: IpAddr) -> specs::Addr {
    match ip {
        IpAddr::V4(ip) => specs::Addr { ip: ip.octets().into() },
        IpAddr::V6(ip) => specs::Addr { ip: ip.octets().into() },
    }
}

fn single<S: Located>(spec: &S, text: &Value) -> Resource {
    resource(S::ID.into(), spec, text)
}

fn resource<S: Located>(id: String, spec: &S, text: &Value) -> Resource {
    Resource {
        metadata: Some(Metadata {
            namespace: S::NAMESPACE.into(),
            r#type: S::TYPE.into(),
            id,
            version: "1".into(),
            phase: "running".into(),
            ..Metadata::default()
        }),
        spec: Some(Spec { proto_spec: spec.encode_to_vec(), yaml_spec: yaml::render(text) }),
    }
}
