//! Finds Nodes that share a providerID or a pod CIDR. Neither field can be changed, so we can only
//! report it.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use reconciler_model::names::quoted;
use reconciler_model::{Node, Warning};

/// A warning for each providerID that several Nodes have.
pub fn duplicate_provider_ids<'a>(
    nodes: impl Iterator<Item = &'a Node>,
) -> impl Iterator<Item = Warning> {
    let ids = nodes.map(|node| (node.spec.provider_id.as_str(), node.name()));
    shared(ids.filter(|(id, _)| !id.is_empty())).map(|(id, nodes)| Warning {
        reason: "DuplicateProviderID",
        check: "provider-id",
        detail: format!("several Nodes have the providerID {}", quoted(id)),
        nodes,
        remedy: "delete the Node that is left over; if all are in use, correct the rule or the \
                 metadata that gives the ID, and register them again"
            .into(),
    })
}

/// A warning for each range in which the pod CIDRs of several Nodes overlap.
pub fn overlapping_pod_cidrs<'a>(nodes: &'a [Node]) -> impl Iterator<Item = Warning> {
    let ranges_of = |node: &'a Node| {
        let name = node.name();
        let ranges = node.spec.pod_cidrs.iter();
        ranges.filter_map(move |range| Some((range.parse::<IpNet>().ok()?.trunc(), name)))
    };
    let mut ranges = Vec::from_iter(nodes.iter().flat_map(ranges_of));
    // Two prefixes overlap only if one contains the other, and then that one is sorted first.
    ranges.sort();
    let mut widest: Option<IpNet> = None;
    let by_widest = ranges.into_iter().map(move |(range, name)| {
        widest.take_if(|widest| !widest.contains(&range));
        (*widest.get_or_insert(range), name)
    });
    shared(by_widest).map(|(range, nodes)| Warning {
        reason: "CIDROverlap",
        check: "pod-cidrs",
        detail: format!("pod CIDRs overlap in {range}"),
        nodes,
        remedy: "drain and delete all but one of these Nodes, and restart their kubelets; check \
                 that no other allocator is running"
            .into(),
    })
}

/// Each value that several Nodes hold, with their names.
fn shared<'a, T: Ord>(
    held: impl Iterator<Item = (T, &'a str)>,
) -> impl Iterator<Item = (T, Vec<String>)> {
    let mut holders = BTreeMap::<T, BTreeSet<&str>>::new();
    for (value, name) in held {
        holders.entry(value).or_default().insert(name);
    }
    let shared = holders.into_iter().filter(|(_, nodes)| nodes.len() > 1);
    shared.map(|(value, nodes)| (value, nodes.into_iter().map(String::from).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, provider_id: &str, pod_cidrs: &[&str]) -> Node {
        let mut node = Node::default();
        node.metadata.name = name.into();
        node.spec.provider_id = provider_id.into();
        node.spec.pod_cidrs = pod_cidrs.iter().map(|&range| range.into()).collect();
        node
    }

    #[test]
    fn nodes_without_an_id_share_none() {
        let nodes = [("a", "x://1"), ("b", ""), ("c", ""), ("d", "x://1"), ("e", "x://2")];
        let nodes = nodes.map(|(name, id)| node(name, id, &[]));
        let found = Vec::from_iter(duplicate_provider_ids(nodes.iter()));
        assert_eq!(subjects(&found), [r#"several Nodes have the providerID "x://1": a d"#]);
    }

    #[test]
    fn ranges_of_any_size_and_family_overlap_and_neighbours_do_not() {
        let nodes = [
            node("a", "", &["10.0.3.0/24", "fd00:1::/80"]),
            node("b", "", &["10.0.0.0/22"]),
            node("c", "", &["10.0.4.0/24", "fd00:1::/80"]),
            node("d", "", &["10.0.0.0/25", "fd00:2::/80"]),
        ];
        let found = Vec::from_iter(overlapping_pod_cidrs(&nodes));
        assert_eq!(
            subjects(&found),
            ["pod CIDRs overlap in 10.0.0.0/22: a b d", "pod CIDRs overlap in fd00:1::/80: a c"]
        );
    }

    fn subjects(warnings: &[Warning]) -> Vec<String> {
        warnings
            .iter()
            .map(|warning| format!("{}: {}", warning.detail, warning.nodes.join(" ")))
            .collect()
    }
}
