//! Whether a Node is ours, and at which addresses its machine is.

use std::net::IpAddr;

use reconciler_config::Config;
use reconciler_model::names::quoted;
use reconciler_model::{Failure, Node, Step, keys};

#[derive(Debug, PartialEq, Eq)]
pub enum Scope {
    Ours,
    /// Talos cannot describe the Node, for this reason. It still needs its pod CIDRs.
    OnlyRanges(String),
    /// Skip the Node, for this reason.
    Skip(String),
}

/// Decides from the Node alone, so that a skipped Node costs no Talos call.
pub fn scope(config: &Config, node: &Node) -> Scope {
    let selector = &config.reconciler.node_selector;
    if node.metadata.deletion_timestamp.is_some() {
        Scope::Skip("it is being deleted".into())
    } else if !selector.matches(&node.metadata.labels) {
        Scope::Skip(format!("reconciler.nodeSelector ({selector}) does not select it"))
    } else if !runs_talos(node) {
        Scope::OnlyRanges(format!("it runs {}, not Talos", quoted(&node.status.node_info.os_image)))
    } else if node.provided_ips().is_none() && !node.is_uninitialized() {
        Scope::OnlyRanges(format!(
            "it has no annotation {}, so its kubelet runs without --cloud-provider=external",
            keys::PROVIDED_NODE_IP
        ))
    } else {
        Scope::Ours
    }
}

/// Whether the config selects `node`, and it is not being deleted.
pub fn is_selected(config: &Config, node: &Node) -> bool {
    !matches!(scope(config, node), Scope::Skip(_))
}

/// Whether the Node's `osImage` is Talos's, or is empty.
pub fn runs_talos(node: &Node) -> bool {
    let os = &node.status.node_info.os_image;
    os.is_empty() || os.to_lowercase().contains("talos")
}

/// The addresses to ask for the Node's machine, preferred family first. Never empty.
pub fn machine_addresses(config: &Config, node: &Node) -> Result<Vec<IpAddr>, Failure> {
    let mut ips = Vec::new();
    if node.provided_ips().is_none() && !node.is_uninitialized() {
        // A kubelet that has no external cloud provider fills in its addresses itself.
        let internal = node.status.addresses.iter().filter(|address| address.kind == "InternalIP");
        ips.extend(
            internal.filter_map(|entry| entry.address.parse::<IpAddr>().ok()).take(MAX_ADDRESSES),
        );
    }
    if ips.is_empty() {
        ips = provided_ips(node)?;
    }
    sort_by_family(config, &mut ips);
    Ok(ips)
}

/// Puts the preferred family first, and keeps the order within each.
pub(crate) fn sort_by_family(config: &Config, ips: &mut [IpAddr]) {
    ips.sort_by_key(|ip| ip.is_ipv6() != config.global.prefer_ipv6);
}

/// A real kubelet gives one address for each IP family, but a compromised one can write any list.
/// Each address costs a Talos call.
const MAX_ADDRESSES: usize = 8;

/// The addresses in the kubelet's annotation, in its order. Never empty.
pub(crate) fn provided_ips(node: &Node) -> Result<Vec<IpAddr>, Failure> {
    let failure = |problem: String| {
        Failure::permanent(
            Step::ReadNode,
            format!("the annotation {} {problem}", keys::PROVIDED_NODE_IP),
            "set cluster.externalCloudProvider.enabled in the machine config, and do not override \
             the kubelet's node-ip with anything but the machine's own addresses",
        )
    };
    let list = node.provided_ips().ok_or_else(|| failure("is missing".into()))?;
    let mut ips = Vec::new();
    for text in list.split(',').map(str::trim) {
        let ip = text.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
        let ip = ip.filter(|ip| !ip.is_unspecified());
        let ip = ip.ok_or_else(|| {
            failure(format!("holds {}, which is not an IP address", quoted(text)))
        })?;
        if !ips.contains(&ip) {
            ips.push(ip);
        }
        if ips.len() > MAX_ADDRESSES {
            return Err(failure(format!("holds more than {MAX_ADDRESSES} addresses")));
        }
    }
    Ok(ips)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{config, node};

    #[test]
    fn the_preferred_family_is_asked_first() {
        let node = node("fd00::1, 10.0.0.1,10.0.0.1");
        let order = |yaml| format!("{:?}", machine_addresses(&config(yaml), &node).unwrap());
        assert_eq!(order(""), "[10.0.0.1, fd00::1]");
        assert_eq!(order("global: {preferIPv6: true}"), "[fd00::1, 10.0.0.1]");
    }

    #[test]
    fn only_addresses_are_passed_on_to_talos() {
        for ips in ["example.com", "10.0.0.1:22", "10.0.0.1,", "0.0.0.0", ""] {
            assert!(
                !machine_addresses(&config(""), &node(ips)).unwrap_err().is_retryable(),
                "{ips}"
            );
        }
    }

    #[test]
    fn a_node_without_the_annotation_is_ours_only_while_it_is_tainted() {
        let mut node = node("");
        assert_eq!(scope(&config(""), &node), Scope::Ours);
        node.spec.taints.clear();
        assert!(
            matches!(scope(&config(""), &node), Scope::OnlyRanges(why) if why.contains("external"))
        );
    }

    #[test]
    fn another_system_is_skipped_by_name() {
        let mut node = node("10.0.0.1");
        node.status.node_info.os_image = "Debian GNU/Linux 12".into();
        assert!(
            matches!(scope(&config(""), &node), Scope::OnlyRanges(why) if why.contains("Debian"))
        );
    }
}
