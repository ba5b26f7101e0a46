//! Gathers the inputs of an explanation, from the cluster or from saved facts. It writes nothing.

use std::net::IpAddr;
use std::sync::Arc;

use reconciler_config::Config;
use reconciler_model::{
    Failure, LinkAddress, Machine, FactSet, Node, NodeName, OptionalFacts, Selector, Step, Taint,
    keys,
};
use reconciler_plan::{
    Explanation, PlanOptions, Scope, check_identity, explain_with, likely_node_ip,
    machine_addresses, needs_cluster_ranges, runs_talos, scope, use_cluster_ranges, uuids_agree,
};
use reconciler_talos::{Route, Saved, SavedMachine, Talos};
use tokio::time::Instant;

use crate::attempt::CLUSTER_RANGES;
use crate::config_input::ConfigInput;
use crate::engine::no_such_node;
use crate::inputs::Source;
use crate::installation::OTHER_UUID;
use crate::reconciler::Reconciler;

impl Reconciler {
    /// Explains a Node of the cluster. It fails only if the config or the credentials are unusable.
    pub async fn explain(
        &self,
        name: &NodeName,
        prune: bool,
        deadline: Instant,
    ) -> Result<Explanation, Failure> {
        let inputs = &self.context.inputs;
        self.context.lookup.start_error.clone().map_or(Ok(()), Err)?;
        let (config, cluster, talos) =
            (inputs.config().await?, inputs.cluster().await?, inputs.talos().await?);
        let node = talos.connect_during(cluster.api(deadline).node(name.as_str())).await;
        let node = match node.and_then(|node| node.ok_or_else(|| no_such_node(name.as_str()))) {
            Ok(node) => node,
            Err(failure) => {
                let (node, error) = (name.to_string(), Some(failure));
                return Ok(Explanation { node, error, ..Explanation::default() });
            }
        };
        let mut machine = machine(&config, &talos, &node, deadline).await;
        let mut optional = Ok(OptionalFacts::new());
        if let Ok((machine, route)) = &mut machine {
            let wanted = config.optional_facts();
            optional = talos.optional_facts(&wanted, &node, (machine, route), deadline).await;
            if needs_cluster_ranges(&config, machine) {
                match talos.network(deadline).await {
                    Ok(network) => use_cluster_ranges(machine, &network),
                    // The facts are still shown, and the Node fails as it would in a real run.
                    Err(error) => optional = Err(talos.failure(&error, CLUSTER_RANGES)),
                }
            }
            self.options().ipam.add_ranges_to(machine);
            if self.context.lookup.compares_uuids && uuids_agree(&node, machine) == Some(false) {
                tracing::warn!("{OTHER_UUID}");
            }
        }
        let options = PlanOptions { cluster_name: talos.cluster_name(), prune };
        let machine = machine.as_ref().map(|(machine, _)| machine).map_err(Failure::clone);
        let explanation = explain_with(&config, &node, machine, optional, options);
        Ok(match scope(&config, &node) {
            Scope::Ours => explanation,
            Scope::Skip(reason) | Scope::OnlyRanges(reason) => explanation.skip(reason),
        })
    }
}

/// The Node's machine. If another machine answers at its address, that machine is returned, because
/// its facts show what is wrong.
async fn machine(
    config: &Config,
    talos: &Talos,
    node: &Node,
    deadline: Instant,
) -> Result<(Machine, Route), Failure> {
    if !runs_talos(node) {
        return Err(Failure::permanent(
            Step::ReadMachine,
            "it does not run Talos",
            "explain another Node",
        ));
    }
    let addresses = machine_addresses(config, node)?;
    let needs = FactSet { system: true, ..config.needs() };
    let is_its_own = |machine: &Machine| check_identity(config.reconciler.identity, node, machine);
    match talos.locate(node, &addresses, needs, is_its_own, deadline).await {
        Err(failure) if failure.step == Step::CheckIdentity => {
            talos.locate(node, &addresses, needs, |_| Ok(()), deadline).await
        }
        result => result,
    }
}

/// Explains what the Node `name` would get if it registered now, from what talosctl printed.
///
/// `node_ips` is its kubelet's `--node-ip`. If empty, it is taken from the facts.
pub async fn explain_saved(
    config: Option<Box<dyn Source>>,
    name: &NodeName,
    saved: &Saved,
    node_ips: &[IpAddr],
) -> Result<Explanation, Failure> {
    let config = match config {
        Some(source) => ConfigInput::new(source).live.current().await?,
        None => Arc::default(),
    };
    let unusable = |cause, remedy| Failure::permanent(Step::Load, format!("facts: {cause}"), remedy);
    let optional = saved.optional_facts(&config.optional_facts(), name.as_str());
    let saved = saved.machine(name.as_str()).map_err(|cause| {
        unusable(
            cause,
            "save one machine's `talosctl get platformmetadata -o yaml`, and more if rules need it",
        )
    })?;
    let (ips, origin) = choose_ips(node_ips, &saved)
        .ok_or_else(|| unusable("they hold no address of the machine".into(), "give --node-ip"))?;
    let ips = ips.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(",");
    let SavedMachine { mut machine, mut missing, .. } = saved;
    if machine.nodename.is_empty() {
        machine.nodename = name.to_string();
    }

    let mut node = Node::default();
    node.metadata.name = name.to_string();
    node.metadata.annotations.insert(keys::PROVIDED_NODE_IP.into(), ips.clone());
    node.status.node_info.system_uuid.clone_from(&machine.system.uuid);
    let (key, value, effect) = (keys::UNINITIALIZED.into(), "true".into(), "NoSchedule".into());
    node.spec.taints.push(Taint { key, value, effect, ..Taint::default() });

    let empty = optional.iter().flatten().filter(|(_, value)| value.is_empty());
    missing.extend(empty.map(|(fact, _)| fact.name()));

    let mut explanation =
        explain_with(&config, &node, Ok(&machine), optional, PlanOptions::default());
    // With no Node there are no labels, so whether it would be selected cannot be told.
    if config.reconciler.node_selector != Selector::default() {
        explanation.notes.push("reconciler.nodeSelector is taken to select the Node".into());
    }
    explanation.notes.push(format!("the node IP is {ips}, from {origin}"));
    explanation.notes.extend(
        (!missing.is_empty()).then(|| format!("not among the facts: {}", missing.join(", "))),
    );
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
