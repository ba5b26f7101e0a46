//! Checks that the kubeconfig and the talosconfig belong to the same cluster.

use futures::future::join_all;
use reconciler_cluster::Api;
use reconciler_model::{Finding, FactSet, Node, Selector};
use reconciler_plan::{Scope, machine_addresses, scope, uuids_agree};
use tokio::time::Instant;

use super::Examination;
use super::objects::is_down;
use crate::context::Context;

const CHECK: &str = "talos-cluster";
/// With the wrong cluster every machine differs, so a small sample is enough.
const SAMPLE_SIZE: usize = 16;

pub(super) async fn examine(context: &Context, api: Api<'_>, how: Examination) -> Option<Finding> {
    let lookup = &context.lookup;
    context.options.needs_talos().then_some(())?;
    if let Some(failure) = lookup.start_error.as_ref().filter(|_| !lookup.installations.is_empty())
    {
        return Some(Finding::of(CHECK, failure));
    }
    if !lookup.compares_uuids {
        return Some(Finding::ok(CHECK, "the talosconfig matches the installation's cluster"));
    }
    // Other checks report each of these failures.
    let talos = context.inputs.talos().await.ok()?;
    let config = context.inputs.config().await.unwrap_or_default();
    let mut nodes = api.nodes(&Selector::default()).await.ok()?;
    nodes.retain(|node| {
        scope(&config, node) == Scope::Ours && !node.status.node_info.system_uuid.is_empty()
    });
    nodes.sort_by_key(is_down);
    nodes.truncate(SAMPLE_SIZE);

    let (needs, deadline) =
        (FactSet { system: true, ..FactSet::default() }, Instant::now() + how.limit);
    let compare = async |node: &Node| {
        let addresses = machine_addresses(&config, node).ok()?;
        uuids_agree(
            node,
            &talos.find_machine_of(node, &addresses, needs, |_| Ok(()), deadline).await.ok()?,
        )
    };
    let agreements = join_all(nodes.iter().map(compare)).await;
    Some(summarize(&Vec::from_iter(nodes.iter().map(Node::name).zip(agreements))))
}

fn summarize(agreements: &[(&str, Option<bool>)]) -> Finding {
    let those = |agrees| agreements.iter().filter(move |it| it.1 == Some(agrees)).map(|it| it.0);
    let detail = "the machine at the Node's address has another UUID than the Node";
    let (agreeing, differing) = match those(true).count() {
        0 => (
            Finding::skipped(
                CHECK,
                "no status Lease has the Talos cluster's ID, and no UUID could be compared",
            ),
            Finding::failed(
                CHECK,
                detail,
                "the talosconfig is probably another cluster's: choose a matching pair with \
                 --context and --talos-context",
            ),
        ),
        count => (
            Finding::ok(CHECK, format!("{count} machines have their Nodes' UUIDs")),
            Finding::warning(CHECK, detail, "delete the Node if its machine was replaced"),
        ),
    };
    differing.about(those(false)).unwrap_or(agreeing)
}
