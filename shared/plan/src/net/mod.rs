//! A machine's addresses and names, for publishing, approving and allocating alike.

pub(crate) mod addresses;
pub(crate) mod dns;
pub(crate) mod links;

use reconciler_config::Config;
use reconciler_model::{Machine, Network};

use self::links::{contains, is_public, is_routable};

/// Whether the machine's list covers an address that we might publish. If so, only the control
/// plane can say whether it is in a pod or service range.
///
/// A machine has one list for those ranges and for the others that a node IP must avoid. An operator
/// may have added the public network to it, so that the public address does not become the
/// InternalIP. That address is still the ExternalIP.
pub fn needs_cluster_ranges(config: &Config, machine: &Machine) -> bool {
    let included = &config.reconciler.external_ip.include_cidrs;
    let ips = machine.addresses.iter().map(|address| address.ip());
    ips.filter(|ip| contains(&machine.excluded_ranges, *ip) && !machine.vips.contains(ip))
        .any(|ip| is_routable(ip) && (is_public(ip) || contains(included, ip)))
}

/// Puts the cluster's ranges in place of the machine's list, if they are known.
pub fn use_cluster_ranges(machine: &mut Machine, Network { pods, services, .. }: &Network) {
    if !pods.is_empty() && !services.is_empty() {
        machine.excluded_ranges = pods.iter().chain(services).copied().collect();
    }
}
