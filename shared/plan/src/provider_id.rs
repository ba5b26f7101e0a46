//! The providerID, which can be set only once.

use std::net::IpAddr;

use reconciler_config::Config;
use reconciler_model::names::quoted;
use reconciler_model::{Change, Failure, Node, Platform, Step};

use crate::rules::{self, Setting};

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

/// The ID to give a Node that has none: the last rule's, or else `otherwise`.
pub(crate) fn choose(ruled: Option<&Setting<'_>>, otherwise: &str) -> Result<String, Failure> {
    let Some(setting) = ruled else { return Ok(otherwise.to_owned()) };
    let id = setting.value.as_str();
    let cause = |problem| setting.blame(&format!("the providerID {} {problem}", quoted(id)));
    if is_incomplete(id) {
        Err(Failure::passing(
            Step::Transform,
            cause("is incomplete"),
            "wait for the facts that the rule reads, or keep it from matching this machine; \
             `talos-reconciler explain` shows them",
        ))
    } else if let Some(problem) = problem(id) {
        Err(rules::failure(cause(problem)))
    } else {
        Ok(id.to_owned())
    }
}

/// The difference between the ID that a Node has for good and the one that a rule gives.
pub(crate) fn drift(ruled: Option<&Setting<'_>>, node: &Node) -> Option<Change> {
    let (has, wanted) = (&node.spec.provider_id, &ruled?.value);
    (!has.is_empty() && has != wanted && !is_incomplete(wanted)).then(|| Change {
        field: "spec.providerID".into(),
        from: Some(has.clone()),
        to: Some(wanted.clone()),
    })
}

fn is_incomplete(id: &str) -> bool {
    id.is_empty() || id.ends_with('/')
}

/// The API server takes any text, and keeps it for good.
fn problem(id: &str) -> Option<&'static str> {
    if id.contains(|c: char| c.is_whitespace() || c.is_control()) {
        Some("has a space or a control character")
    } else if id.contains("%!") || id.contains("<nil>") {
        Some("holds printf's mark for a bad argument")
    } else {
        (id.len() > 1024).then_some("is longer than 1024 bytes")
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
