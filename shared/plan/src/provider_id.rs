//! The providerID, which can be set only once.

use std::net::IpAddr;

use reconciler_config::Config;
use reconciler_model::{Failure, Platform, Step};

/// Where Talos always has a providerID once it has read the cloud's metadata.
const ALWAYS_HAVE_ONE: [&str; 15] = [
    "akamai",
    "alibabacloud",
    "aws",
    "azure",
    "cloudstack",
    "digital-ocean",
    "equinixMetal",
    "exoscale",
    "gcp",
    "hcloud",
    "openstack",
    "oracle",
    "scaleway",
    "upcloud",
    "vultr",
];

/// Fails while Talos has only a stub of the metadata, from which nothing true can be planned.
pub(crate) fn check_metadata(config: &Config, platform: &Platform) -> Result<(), Failure> {
    let name = platform.platform.as_str();
    if name.is_empty() {
        return Err(Failure::passing(
            Step::Plan,
            "the machine has no platform metadata yet",
            "wait for it to finish booting, and see `talosctl get platformmetadata`",
        ));
    }
    let late = platform.provider_id.is_empty() && ALWAYS_HAVE_ONE.contains(&name);
    if late && config.reconciler.wait_for_metadata {
        return Err(Failure::passing(
            Step::Plan,
            format!("platform {name} has not supplied a providerID yet"),
            "check that the machine reaches its cloud's metadata service; to go on without it, set \
             reconciler.waitForMetadata: false",
        ));
    }
    Ok(())
}

/// The platform's providerID, or else one made from the preferred address.
pub(crate) fn of_platform(platform: &Platform, preferred: IpAddr) -> String {
    match (platform.platform.as_str(), platform.provider_id.as_str()) {
        (name, "") => format!("talos://{name}/{preferred}"),
        ("azure", id) => lower_resource_group(id),
        (_, id) => id.to_owned(),
    }
}

/// Azure's autoscaler looks for the group in lower case, which Talos does itself only from 1.8.
fn lower_resource_group(id: &str) -> String {
    let mut parts: Vec<String> = id.split('/').map(str::to_owned).collect();
    let marker = parts.iter().position(|part| part.eq_ignore_ascii_case("resourceGroups"));
    if let Some(group) = marker.and_then(|marker| parts.get_mut(marker + 1)) {
        *group = group.to_lowercase();
    }
    parts.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_resource_group_is_lowered_even_when_the_machine_shares_its_name() {
        assert_eq!(
            lower_resource_group(
                "azure:///subscriptions/A/resourceGroups/A/providers/M/virtualMachines/A"
            ),
            "azure:///subscriptions/A/resourceGroups/a/providers/M/virtualMachines/A"
        );
    }
}
