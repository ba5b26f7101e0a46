//! The flags that enable and configure the controllers. Flags that upstream has keep their names.

use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use ipnet::IpNet;
use reconciler_core::{CsrVerify, Settings};
use reconciler_model::names::quoted;
use reconciler_model::{Controller, DeletionReasons};
use reconciler_plan::ipam::{self, Allocator};
use strum::VariantNames;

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
    pub(super) controllers: ControllersFlag,

    /// The maximum number of concurrent writes to Kubernetes
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(1..=1024))]
    concurrency: u16,

    /// How to verify the names in a certificate request: `talos` asks the machine, and `node`
    /// trusts the Node object
    #[arg(long, value_name = "MODE", default_value = "talos",
        value_parser = one_of::<CsrVerify>())]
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
        value_parser = one_of::<Allocator>())]
    cidr_allocator_type: Allocator,

    #[command(flatten)]
    claims: ClaimsFlag,

    /// Why cloud-node-lifecycle may delete a Node: any of preempted, superseded and terminated, or none
    #[arg(long, value_name = "LIST", default_value_t)]
    node_deletion_reasons: DeletionReasons,

    /// How many Nodes cloud-node-lifecycle may delete from the cluster in any five minutes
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
    pub(super) fn settings(&self, installed: Option<Settings>) -> Settings {
        let own = self.own_settings();
        let Some(installed) = installed else { return own };
        let given = &self.given;
        let ours = own.ipam;
        let theirs = installed.ipam;
        // `--node-cidr-mask-size` cannot be combined with the sizes for each family.
        let gave_one_size = ours.size.is_some();
        let gave_family_size = ours.size_ipv4.or(ours.size_ipv6).is_some();
        Settings {
            controllers: given.pick("controllers", own.controllers, installed.controllers),
            csr_verify: given.pick("csr_verify", own.csr_verify, installed.csr_verify),
            ipam: ipam::Settings {
                allocator: given.pick("cidr_allocator_type", ours.allocator, theirs.allocator),
                pods: given.pick("cluster_cidr", ours.pods, theirs.pods),
                services: given.pick("service_cluster_ip_range", ours.services, theirs.services),
                size: ours.size.or(theirs.size.filter(|_| !gave_family_size)),
                size_ipv4: ours.size_ipv4.or(theirs.size_ipv4.filter(|_| !gave_one_size)),
                size_ipv6: ours.size_ipv6.or(theirs.size_ipv6.filter(|_| !gave_one_size)),
                namespace: given.pick("claim_namespace", ours.namespace, theirs.namespace),
            },
            max_node_deletions: given.pick(
                "max_node_deletions",
                own.max_node_deletions,
                installed.max_node_deletions,
            ),
            node_deletion_reasons: given.pick(
                "node_deletion_reasons",
                own.node_deletion_reasons,
                installed.node_deletion_reasons,
            ),
            ..own
        }
    }

    pub(super) fn warn_of_unused(&self, settings: &Settings) {
        if self.controllers.get().has(Controller::Ipam) && !self.allocate_node_cidrs {
            tracing::warn!("node-ipam-controller does nothing without --allocate-node-cidrs");
        }
        if self.allocate_node_cidrs && !settings.runs(Controller::Ipam) {
            tracing::warn!(
                "--allocate-node-cidrs does nothing without node-ipam-controller in --controllers"
            );
        }
        if !self.node_deletion_reasons.is_default() && !settings.runs(Controller::Lifecycle) {
            tracing::warn!(
                "--node-deletion-reasons does nothing without cloud-node-lifecycle in --controllers"
            );
        }
    }

    fn own_settings(&self) -> Settings {
        let mut controllers = self.controllers.0.clone();
        // Upstream also requires both. With only one, kube-controller-manager may still be
        // allocating.
        if !self.allocate_node_cidrs {
            controllers.remove(Controller::Ipam);
        }
        Settings {
            controllers,
            concurrency: self.concurrency.into(),
            csr_verify: self.csr_verify,
            ipam: ipam::Settings {
                allocator: self.cidr_allocator_type,
                pods: self.cluster_cidr.clone().unwrap_or_default(),
                services: self.service_cluster_ip_range.clone().unwrap_or_default(),
                size: self.node_cidr_mask_size,
                size_ipv4: self.node_cidr_mask_size_ipv4,
                size_ipv6: self.node_cidr_mask_size_ipv6,
                namespace: self.claims.claim_namespace.clone(),
            },
            max_node_deletions: self.max_node_deletions,
            node_deletion_reasons: self.node_deletion_reasons.clone(),
            ..Settings::default()
        }
    }
}

fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse())
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not a range such as 10.244.0.0/16", quoted(.0))]
struct InvalidRange(String);

fn ranges(list: &str) -> Result<Ranges, InvalidRange> {
    let range = |text: &str| text.parse().map_err(|_| InvalidRange(text.into()));
    list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(range).collect()
}
