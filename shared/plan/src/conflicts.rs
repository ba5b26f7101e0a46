//! Finds Nodes that share a providerID or a pod CIDR. Neither field can be changed, so we can only
//! report it.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use reconciler_model::Node;

/// Nodes that have something in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict<'a, T> {
    pub shared: T,
    /// Their names. There are at least two.
    pub nodes: BTreeSet<&'a str>,
}

/// Each providerID that several Nodes have.
pub fn duplicate_provider_ids<'a>(nodes: &[&'a Node]) -> Vec<Conflict<'a, &'a str>> {
    let ids = nodes.iter().map(|node| (node.spec.provider_id.as_str(), node.name()));
    conflicts(ids.filter(|(id, _)| !id.is_empty()))
}

/// Each range in which the pod CIDRs of several Nodes overlap.
pub fn overlapping_pod_cidrs<'a>(nodes: &[&'a Node]) -> Vec<Conflict<'a, IpNet>> {
    let ranges_of = |node: &&'a Node| {
        let name = node.name();
        let ranges = node.spec.pod_cidrs.iter();
        ranges.filter_map(move |range| Some((range.parse::<IpNet>().ok()?.trunc(), name)))
    };
    let mut ranges = Vec::from_iter(nodes.iter().flat_map(ranges_of));
    // Two prefixes overlap only if one contains the other, and then that one is sorted first.
    ranges.sort();
    let mut widest: Option<IpNet> = None;
    conflicts(ranges.into_iter().map(|(range, name)| {
        widest.take_if(|widest| !widest.contains(&range));
        (*widest.get_or_insert(range), name)
    }))
}

fn conflicts<'a, T: Ord>(held: impl Iterator<Item = (T, &'a str)>) -> Vec<Conflict<'a, T>> {
    let mut holders = BTreeMap::<T, BTreeSet<&str>>::new();
    for (value, name) in held {
        holders.entry(value).or_default().insert(name);
    }
    let shared = holders.into_iter().filter(|(_, nodes)| nodes.len() > 1);
    shared.map(|(shared, nodes)| Conflict { shared, nodes }).collect()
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
        let expected = Conflict { shared: "x://1", nodes: ["a", "d"].into() };
        assert_eq!(duplicate_provider_ids(&nodes.each_ref()), [expected]);
    }

    #[test]
    fn ranges_of_any_size_and_family_overlap_and_neighbours_do_not() {
        let nodes = [
            node("a", "", &["10.0.3.0/24", "fd00:1::/80"]),
            node("b", "", &["10.0.0.0/22"]),
            node("c", "", &["10.0.4.0/24", "fd00:1::/80"]),
            node("d", "", &["10.0.0.0/25", "fd00:2::/80"]),
        ];
        let found = overlapping_pod_cidrs(&nodes.each_ref());
        let found = Vec::from_iter(
            found.iter().map(|conflict| format!("{} {:?}", conflict.shared, conflict.nodes)),
        );
        assert_eq!(found, [r#"10.0.0.0/22 {"a", "b", "d"}"#, r#"fd00:1::/80 {"a", "c"}"#]);
    }
}
