//! The flags that choose the controllers and tune them. Upstream's keep their names.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use ipnet::IpNet;
use reconciler_core::{Allocator, CsrVerify, IpamSettings, Options};
use reconciler_model::names::quoted;
use reconciler_model::{Controller, Controllers};

use crate::ControllersFlag;
use crate::args::label;
use crate::given::Given;

/// Which controllers run, and how.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Controllers", about = None, long_about = None)]
pub(crate) struct ControllerFlags {
    #[command(flatten)]
    given: Given,

    #[command(flatten)]
    controllers: ControllersFlag,

    /// How many writes to Kubernetes to make at once
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(1..=1024))]
    concurrency: u16,

    /// What the names in a certificate request are checked against
    #[arg(long, value_name = "MODE", default_value = "talos",
        value_parser = either(("talos", CsrVerify::Talos), ("node", CsrVerify::Node)))]
    csr_verify: CsrVerify,

    /// Let node-ipam-controller give out pod CIDRs
    #[arg(long)]
    allocate_node_cidrs: bool,

    /// The ranges for pods, one a family [default: what Talos says]
    #[arg(long, value_name = "CIDRS", value_parser = ranges)]
    cluster_cidr: Option<Ranges>,

    /// The ranges for Services [default: what Talos says]
    #[arg(long, value_name = "CIDRS", value_parser = ranges)]
    service_cluster_ip_range: Option<Ranges>,

    /// The prefix length of a Node's range, in a cluster of one family
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(1..=128))]
    node_cidr_mask_size: Option<u8>,

    /// The prefix length of a Node's IPv4 range [default: 24]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(1..=32))]
    node_cidr_mask_size_ipv4: Option<u8>,

    /// The prefix length of a Node's IPv6 range [default: 80]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(1..=128))]
    node_cidr_mask_size_ipv6: Option<u8>,

    /// CloudAllocator cuts IPv6 ranges from each machine's own public subnet
    #[arg(long, value_name = "TYPE", default_value = "RangeAllocator",
        value_parser = either(("RangeAllocator", Allocator::Range), ("CloudAllocator", Allocator::Cloud)))]
    cidr_allocator_type: Allocator,

    #[command(flatten)]
    claims: ClaimsFlag,

    /// How many Nodes cloud-node-lifecycle may delete in one run
    #[arg(long, value_name = "N", default_value_t = 5)]
    max_node_deletions: u32,
}

/// `--claim-namespace` alone.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct ClaimsFlag {
    /// Where claims on pod CIDRs are kept. Every copy must use the same
    #[arg(long, value_name = "NAME", default_value = "talos-reconciler", value_parser = label)]
    pub claim_namespace: String,
}

/// One value with commas, so that a repeated flag replaces it as any other does.
type Ranges = Vec<IpNet>;

impl ControllerFlags {
    /// How to work for a process that only watches, and so needs no leave to allocate.
    pub(crate) fn watching(&self) -> Options {
        self.options_for(self.controllers.get())
    }

    /// How to work. Warns about what will be ignored.
    pub(crate) fn options(&self) -> Options {
        let mut controllers = self.controllers.get();
        // Upstream wants both. With one alone, the controller manager may still be allocating.
        match (controllers.has(Controller::Ipam), self.allocate_node_cidrs) {
            (true, false) => {
                tracing::warn!("node-ipam-controller does nothing without --allocate-node-cidrs");
                controllers.remove(Controller::Ipam);
            }
            (false, true) => tracing::warn!(
                "--allocate-node-cidrs does nothing without node-ipam-controller in --controllers"
            ),
            _ => {}
        }
        self.options_for(controllers)
    }

    /// `installed`, except where a flag was given, which then counts as it does in `own`.
    pub(crate) fn options_over(&self, own: Options, installed: Options) -> Options {
        let (given, ours, theirs) = (&self.given, own.ipam, installed.ipam);
        let ipam = IpamSettings {
            allocator: given.pick("cidr_allocator_type", ours.allocator, theirs.allocator),
            pods: given.pick("cluster_cidr", ours.pods, theirs.pods),
            services: given.pick("service_cluster_ip_range", ours.services, theirs.services),
            size: ours.size.or(theirs.size),
            size_ipv4: ours.size_ipv4.or(theirs.size_ipv4),
            size_ipv6: ours.size_ipv6.or(theirs.size_ipv6),
            namespace: given.pick("claim_namespace", ours.namespace, theirs.namespace),
        };
        let deletions = (own.max_node_deletions, installed.max_node_deletions);
        Options {
            controllers: given.pick("controllers", own.controllers, installed.controllers),
            concurrency: own.concurrency,
            csr_verify: given.pick("csr_verify", own.csr_verify, installed.csr_verify),
            ipam,
            max_node_deletions: given.pick("max_node_deletions", deletions.0, deletions.1),
        }
    }

    fn options_for(&self, controllers: Controllers) -> Options {
        let ipam = IpamSettings {
            allocator: self.cidr_allocator_type,
            pods: self.cluster_cidr.clone().unwrap_or_default(),
            services: self.service_cluster_ip_range.clone().unwrap_or_default(),
            size: self.node_cidr_mask_size,
            size_ipv4: self.node_cidr_mask_size_ipv4,
            size_ipv6: self.node_cidr_mask_size_ipv6,
            namespace: self.claims.claim_namespace.clone(),
        };
        Options {
            controllers,
            concurrency: self.concurrency.into(),
            csr_verify: self.csr_verify,
            ipam,
            max_node_deletions: self.max_node_deletions,
        }
    }
}

fn either<T: Copy + Send + Sync + 'static>(
    a: (&'static str, T),
    b: (&'static str, T),
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new([a.0, b.0]).map(move |name| if name == a.0 { a.1 } else { b.1 })
}

fn ranges(list: &str) -> Result<Ranges, String> {
    let range = |text: &str| {
        text.parse().map_err(|_| format!("{} is not a range such as 10.244.0.0/16", quoted(text)))
    };
    list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(range).collect()
}
