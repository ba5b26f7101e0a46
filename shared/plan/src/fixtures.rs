//! Short ways to write inputs in tests.

use reconciler_config::Config;
use reconciler_model::{Edit, Failure, LinkAddress, Machine, Node, keys};
use serde_json::json;

use crate::{Plan, PlanOptions, plan};

pub(crate) fn config(yaml: &str) -> Config {
    Config::parse(yaml.as_bytes()).unwrap()
}

/// `node-1`, as its kubelet registers it.
pub(crate) fn node(ips: &str) -> Node {
    serde_json::from_value(json!({
        "metadata": {"name": "node-1", "uid": "uid-1", "annotations": {keys::PROVIDED_NODE_IP: ips}},
        "spec": {"taints": [{"key": keys::UNINITIALIZED, "value": "true", "effect": "NoSchedule"}]},
    }))
    .unwrap()
}

/// The machine of `node-1`. Each address is `LINK PREFIX [FLAG]`.
pub(crate) fn machine(platform: &str, addresses: &[&str]) -> Machine {
    let mut machine = Machine { nodename: "node-1".into(), ..Machine::default() };
    machine.platform.platform = platform.into();
    for address in addresses {
        let words: Vec<_> = address.split(' ').collect();
        let flags = match words.get(2).copied() {
            None => 0,
            Some("permanent") => LinkAddress::PERMANENT,
            Some("tentative") => LinkAddress::TENTATIVE,
            Some("temporary") => LinkAddress::TEMPORARY,
            Some("deprecated") => LinkAddress::DEPRECATED,
            Some("failed") => LinkAddress::DAD_FAILED,
            Some(other) => panic!("unknown flag {other}"),
        };
        let link = words[0].into();
        let prefix = words[1].parse().unwrap();
        machine.addresses.push(LinkAddress { link, prefix, flags });
    }
    machine
}

pub(crate) fn planned(yaml: &str, node: &Node, machine: &Machine) -> Result<Plan, Failure> {
    plan(&config(yaml), node, machine, PlanOptions::default())
}

/// `node` once its plan is written.
pub(crate) fn settled(yaml: &str, node: &Node, machine: &Machine) -> Node {
    applied(node, &planned(yaml, node, machine).unwrap().edit)
}

/// `node` after a merge patch.
pub(crate) fn applied(node: &Node, edit: &Edit) -> Node {
    let mut node = node.clone();
    let edit = edit.clone();
    let metadata = &mut node.metadata;
    for (map, entries) in
        [(&mut metadata.labels, edit.labels), (&mut metadata.annotations, edit.annotations)]
    {
        for (key, value) in entries {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
    }
    node.status.addresses = edit.addresses.unwrap_or(node.status.addresses);
    node.spec.provider_id = edit.provider_id.unwrap_or(node.spec.provider_id);
    node.spec.taints = edit.taints.unwrap_or(node.spec.taints);
    node
}
