//! The flags that enable and configure the controllers. Flags that upstream has keep their names.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use ipnet::IpNet;
use reconciler_core::{Allocator, CsrVerify, IpamSettings, Options};
use reconciler_model::names::quoted;
use reconciler_model::{Controller, Controllers, DeletionReasons};

use super::given::Given;
use crate::ControllersFlag;
use crate::args::label;

/// Which controllers run, and how.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Controllers", about = None, long_about = None)]
pub(crate) struct ControllerFlags {
    #[command(flatten)]
    given: Given,

    #[command(flatten)]
    controllers: ControllersFlag,

    /// The maximum number of concurrent writes to Kubernetes
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(1..=1024))]
    concurrency: u16,

    /// How to verify the names in a certificate request: `talos` asks the machine, and `node`
    /// trusts the Node object
    #[arg(long, value_name = "MODE", default_value = "talos",
        value_parser = either(("talos", CsrVerify::Talos), ("node", CsrVerify::Node)))]
    csr_verify: CsrVerify,

    /// Allocate pod CIDRs to Nodes. Also needs node-ipam-controller in --controllers
    #[arg(long)]
    allocate_node_cidrs: bool,

    /// The cluster's pod CIDRs, one for each IP family [default: read from Talos]
    #[arg(long, value_name = "CIDRS", value_parser = ranges)]
    cluster_cidr: Option<Ranges>,

    /// The cluster's Service CIDRs, which are never allocated to a Node [default: read from Talos]
    #[arg(long, value_name = "CIDRS", value_parser = ranges)]
    service_cluster_ip_range: Option<Ranges>,

    /// The prefix length of each Node's pod CIDR, in a single-stack cluster
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(1..=128))]
    node_cidr_mask_size: Option<u8>,

    /// The prefix length of each Node's IPv4 pod CIDR [default: 24]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(1..=32))]
    node_cidr_mask_size_ipv4: Option<u8>,

    /// The prefix length of each Node's IPv6 pod CIDR [default: 80]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(1..=128))]
    node_cidr_mask_size_ipv6: Option<u8>,

    /// Where pod CIDRs come from. RangeAllocator divides the cluster's CIDRs. CloudAllocator takes
    /// the IPv6 CIDR from each machine's own public subnet
    #[arg(long, value_name = "TYPE", default_value = "RangeAllocator",
        value_parser = either(("RangeAllocator", Allocator::Range), ("CloudAllocator", Allocator::Cloud)))]
    cidr_allocator_type: Allocator,

    #[command(flatten)]
    claims: ClaimsFlag,

    /// Why cloud-node-lifecycle may delete a Node: any of preempted, superseded and terminated, or none
    #[arg(long, value_name = "LIST", default_value_t)]
    node_deletion_reasons: DeletionReasons,

    /// How many Nodes cloud-node-lifecycle may delete in one run
    #[arg(long, value_name = "N", default_value_t = 5)]
    max_node_deletions: u32,
}

/// The `--claim-namespace` flag.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct ClaimsFlag {
    /// The namespace of the Leases that reserve pod CIDRs. Every instance must use the same one
    #[arg(long, value_name = "NAME", default_value = "talos-reconciler", value_parser = label)]
    pub claim_namespace: String,
}

/// Parsed from one comma-separated value, so that repeating the flag replaces the list.
type Ranges = Vec<IpNet>;

impl ControllerFlags {
    /// The options for a process that only watches, and so does not need `--allocate-node-cidrs`.
    pub(crate) fn watching(&self) -> Options {
        self.options_for(self.controllers.get())
    }

    /// The options that the flags give. Logs a warning for each flag that has no effect.
    pub(crate) fn options(&self) -> Options {
        let mut controllers = self.controllers.get();
        // Upstream also requires both. With only one, kube-controller-manager may still be
        // allocating.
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
        if !controllers.has(Controller::Lifecycle)
            && self.node_deletion_reasons != DeletionReasons::default()
        {
            tracing::warn!(
                "--node-deletion-reasons does nothing without cloud-node-lifecycle in --controllers"
            );
        }
        self.options_for(controllers)
    }

    /// Merges two sets of options: `own` for each flag that the user gave, and `installed` for the
    /// rest.
    pub(crate) fn options_over(&self, own: Options, installed: Options) -> Options {
        let (given, ours, theirs) = (&self.given, own.ipam, installed.ipam);
        // `--node-cidr-mask-size` cannot be combined with the sizes for each family.
        let (gave_one_size, gave_family_size) =
            (ours.size.is_some(), ours.size_ipv4.or(ours.size_ipv6).is_some());
        let ipam = IpamSettings {
            allocator: given.pick("cidr_allocator_type", ours.allocator, theirs.allocator),
            pods: given.pick("cluster_cidr", ours.pods, theirs.pods),
            services: given.pick("service_cluster_ip_range", ours.services, theirs.services),
            size: ours.size.or(theirs.size.filter(|_| !gave_family_size)),
            size_ipv4: ours.size_ipv4.or(theirs.size_ipv4.filter(|_| !gave_one_size)),
            size_ipv6: ours.size_ipv6.or(theirs.size_ipv6.filter(|_| !gave_one_size)),
            namespace: given.pick("claim_namespace", ours.namespace, theirs.namespace),
        };
        let deletions = (own.max_node_deletions, installed.max_node_deletions);
        let reasons = given.pick("node_deletion_reasons", &own.controllers, &installed.controllers);
        let reasons = reasons.configured_deletion_reasons().clone();
        let controllers = given.pick("controllers", own.controllers, installed.controllers);
        Options {
            controllers: controllers.with_deletion_reasons(reasons),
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
            controllers: controllers.with_deletion_reasons(self.node_deletion_reasons.clone()),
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
