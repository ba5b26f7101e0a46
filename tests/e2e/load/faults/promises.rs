//! The checker: a pure function of the Nodes' history.

use std::collections::{BTreeMap, HashMap};

use ipnet::IpNet;
use test_bed::{Node, Version};

use super::fleet::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// A Node without the taint has its providerID, its range and all its machine's facts.
    ReleasedComplete,
    /// No Node ever has another machine's addresses, labels, annotations or taints.
    OwnFacts,
    OwnProviderId,
    /// What the rival was told is stored stays so.
    NoChangeLost,
    /// No two Nodes that exist at one time have pod CIDRs that overlap.
    RangesApart,
}

/// The first version of a Node that breaks a promise.
#[derive(Debug, PartialEq)]
pub struct Broken {
    pub node: String,
    pub promise: Promise,
    version: u64,
    evidence: String,
}

/// A change that the apiserver acknowledged.
#[derive(Clone)]
pub struct Change {
    pub version: u64,
    /// A key of [`fields`], which nobody writes again.
    pub field: String,
    /// `None` if the field was removed.
    pub value: Option<String>,
}

/// The promises that `history` breaks. `hosts` and `changes` are by the Node's uid.
pub fn check(
    history: &[Version],
    hosts: &HashMap<String, Host>,
    changes: &HashMap<String, Vec<Change>>,
) -> Vec<Broken> {
    let (mut broken, mut ranges) = (BTreeMap::new(), HashMap::<&str, (&str, IpNet)>::new());
    for Version { node, is_deletion } in history {
        let (uid, version) = (node.uid(), node.revision());
        let mut found = of_version(node, &hosts[uid], changes.get(uid).map_or(&[], Vec::as_slice));
        if *is_deletion {
            ranges.remove(uid);
        } else if let ([range], false) = (&node.pod_cidrs()[..], ranges.contains_key(uid)) {
            let range: IpNet = range.parse().expect("the apiserver checks it");
            let rival = ranges.values().find(|(_, it)| it.contains(&range) || range.contains(it));
            found.extend(rival.map(|it| (Promise::RangesApart, format!("{range} and {it:?}"))));
            ranges.insert(uid, (node.name(), range));
        }
        for (promise, evidence) in found {
            let first = Broken { node: node.name().into(), promise, version, evidence };
            broken.entry((node.name(), promise)).or_insert(first);
        }
    }
    broken.into_values().collect()
}

fn of_version(node: &Node, host: &Host, changes: &[Change]) -> Vec<(Promise, String)> {
    let (fields, mut found) = (fields(node), Vec::new());
    let mut lacking = Vec::from_iter(node.pod_cidrs().is_empty().then(|| "podCIDRs".to_owned()));
    match node.provider_id() {
        None => lacking.push("providerID".into()),
        Some(id) if id != host.provider_id() => found.push((Promise::OwnProviderId, id.into())),
        Some(_) => {}
    }
    for (field, fact) in host.facts() {
        let Some(value) = fields.get(&field) else {
            lacking.push(field);
            continue;
        };
        if *value != fact {
            found.push((Promise::OwnFacts, format!("{field} is {value}, not {fact}")));
            lacking.push(field);
        }
    }
    if node.is_released() && !lacking.is_empty() {
        found.push((Promise::ReleasedComplete, format!("it lacks {lacking:?}")));
    }
    for Change { version, field, value } in changes {
        if *version <= node.revision() && fields.get(field) != value.as_ref() {
            found.push((Promise::NoChangeLost, format!("{field} is no longer {value:?}")));
        }
    }
    found
}

/// A Node's `addresses`, and each `label KEY`, `annotation KEY` and `taint KEY`.
pub fn fields(node: &Node) -> BTreeMap<String, String> {
    let mut fields = BTreeMap::new();
    for kind in ["label", "annotation"] {
        for (key, value) in node.0["metadata"][format!("{kind}s")].as_object().into_iter().flatten()
        {
            fields.insert(format!("{kind} {key}"), value.as_str().unwrap_or_default().to_owned());
        }
    }
    for (key, rest) in node.taints().iter().filter_map(|taint| taint.split_once('=')) {
        fields.insert(format!("taint {key}"), rest.to_owned());
    }
    let addresses = Some(node.addresses().join(" ")).filter(|list| !list.is_empty());
    fields.extend(addresses.map(|list| ("addresses".to_owned(), list)));
    fields
}
