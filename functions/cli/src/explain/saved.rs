//! `explain --facts`: what a Node would get if it registered now, from what talosctl printed.

use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use reconciler_config::Config;
use reconciler_model::{Failure, LinkAddress, Node, NodeName, Selector, Step, Taint, decode, keys};
use reconciler_plan::{
    AddressExplanation, Explanation, PlanOptions, check_identity, likely_node_ip, plan,
};
use reconciler_talos::{Saved, SavedMachine};

/// Room for the addresses of a machine that has thousands of Services.
const MAX_BYTES: u64 = 16 << 20;

/// `node_ips` is the kubelet's `--node-ip`. If empty, it is taken from the facts.
pub fn explain(
    config: &Config,
    name: &NodeName,
    files: &[PathBuf],
    node_ips: &[IpAddr],
) -> anyhow::Result<Explanation> {
    let mut saved = Saved::default();
    for path in files {
        let name = format!("facts {}", path.display());
        let added = saved.add(&name, &read(path).context(name.clone())?);
        added.map_err(|cause| {
            anyhow!("{cause}; save what `talosctl get RESOURCE -o yaml` prints")
        })?;
    }
    let unusable =
        |cause: String, remedy| Failure::permanent(Step::Load, format!("facts: {cause}"), remedy);
    let optional = saved.optional_facts(&config.optional_facts(), name.as_str());
    let saved = saved.machine(name.as_str()).map_err(|error| {
        let remedy =
            "save one machine's `talosctl get platformmetadata -o yaml`, and more if rules need it";
        unusable(error.to_string(), remedy)
    })?;
    let (ips, origin) = choose_ips(node_ips, &saved)
        .ok_or_else(|| unusable("they hold no address of the machine".into(), "give --node-ip"))?;
    let ips = Vec::from_iter(ips.iter().map(IpAddr::to_string)).join(",");
    let SavedMachine { mut machine, mut missing, mut possible_peers, .. } = saved;
    if machine.nodename.is_empty() {
        machine.nodename = name.to_string();
    }

    let mut node = Node::default();
    node.metadata.name = name.to_string();
    node.metadata.annotations.insert(keys::PROVIDED_NODE_IP.into(), ips.clone());
    node.status.node_info.system_uuid.clone_from(&machine.system.uuid);
    node.spec.taints.push(Taint {
        key: keys::UNINITIALIZED.into(),
        value: "true".into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    });

    let plan = check_identity(config.reconciler.identity, &node, &machine).and(optional).and_then(
        |optional| {
            machine.optional = optional;
            plan(config, &node, &machine, PlanOptions::default())
        },
    );
    let empty = machine.optional.iter().filter(|(_, value)| value.is_empty());
    missing.extend(empty.map(|(fact, _)| fact.name()));
    let mut explanation = reconciler_plan::explain(config, &node, Some(&machine), plan);
    // With no Node there are no labels, so whether it would be selected cannot be told.
    if config.reconciler.node_selector != Selector::default() {
        explanation.notes.push("reconciler.nodeSelector is taken to select the Node".into());
    }
    explanation.notes.push(format!("the node IP is {ips}, from {origin}"));
    explanation.notes.extend(
        (!missing.is_empty()).then(|| format!("not among the facts: {}", missing.join(", "))),
    );
    possible_peers.retain(|peer| !node_ips.contains(&peer.ip()));
    add_peers(&mut explanation, possible_peers);
    Ok(explanation)
}

/// The node IPs, and where they come from.
fn choose_ips(given: &[IpAddr], saved: &SavedMachine) -> Option<(Vec<IpAddr>, &'static str)> {
    // talosctl may have come through a tunnel or a public address, which no kubelet would use.
    let addresses = &saved.machine.addresses;
    let is_own = |ip: &IpAddr| {
        let mut same = addresses.iter().filter(|address| address.ip() == *ip);
        addresses.is_empty() || same.any(|address| address.link != LinkAddress::EXTERNAL)
    };
    [
        (given.to_vec(), "--node-ip"),
        (saved.node_ips.clone(), "the saved nodeips"),
        (saved.asked_at.filter(is_own).into_iter().collect(), "the `node:` field of the facts"),
        (likely_node_ip(&saved.machine).into_iter().collect(), "the saved addresses, as a guess"),
    ]
    .into_iter()
    .find(|(ips, _)| !ips.is_empty())
}

/// Lists the saved addresses that were left out as possible peers, and says how to include them.
fn add_peers(explanation: &mut Explanation, peers: Vec<LinkAddress>) {
    if !peers.is_empty() {
        let note = "talosctl does not print a machine's own end of a point-to-point link; to have \
                    a possible peer's link count, add `local: ADDRESS` to its saved spec";
        explanation.notes.push(note.into());
    }
    explanation.addresses.extend(peers.into_iter().map(|peer| AddressExplanation {
        link: peer.link,
        address: peer.prefix,
        kept: false,
        reason: "Talos did not configure it, so it may be the peer of a point-to-point link",
    }));
}

fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let length = std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= MAX_BYTES, "it is larger than the limit of 16 MiB");
    Ok(decode::text(&bytes)?)
}
