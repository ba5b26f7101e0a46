//! A machine's facts, as planning uses them.

use reconciler_config::Config;
use reconciler_model::{Failure, Machine, Node, Platform};

use crate::provider_id;
use crate::scope::machine_addresses;

/// The platform's facts as every rule sees them: there is always a hostname and a providerID.
pub(crate) fn for_rules(
    config: &Config,
    node: &Node,
    machine: &Machine,
) -> Result<Platform, Failure> {
    let mut platform = machine.platform.clone();
    platform.provider_id = provider_id::of_platform(&platform, machine_addresses(config, node)?[0]);
    if platform.hostname.is_empty() {
        platform.hostname = node.name().to_owned();
    }
    Ok(platform)
}
