//! The Nodes that wake us for nothing: we never give them the label that ends their wake pod.

use reconciler_cluster::Api;
use reconciler_config::Config;
use reconciler_model::{Finding, Node, keys};
use reconciler_plan::{Scope, scope};

const CHECK: &str = "wake-nodes";
const WAKE_LABELS: &str = "app.kubernetes.io/component=wake";

pub(super) async fn examine(api: Api<'_>, config: &Config, nodes: &[Node]) -> Option<Finding> {
    let is_left_alone = |node: &&Node| {
        !node.metadata.labels.contains_key(keys::PLATFORM)
            && node.metadata.deletion_timestamp.is_none()
            && scope(config, node) != Scope::Ours
    };
    let mut left_alone = Vec::from_iter(nodes.iter().filter(is_left_alone));
    if left_alone.is_empty() {
        return None;
    }
    let finding = match api.daemon_set_affinities(WAKE_LABELS).await {
        Ok(affinities) => {
            left_alone.retain(|node| affinities.iter().any(|affinity| affinity.matches(node)));
            let detail = "left alone, so the wake trigger's pod stays on them";
            Finding::warning(CHECK, detail, remedy(&left_alone))
        }
        Err(_) => {
            let detail = "left alone, and DaemonSets cannot be listed; if the wake trigger is on,";
            let is_selected =
                |it: &&Node| config.reconciler.node_selector.matches(&it.metadata.labels);
            left_alone.retain(is_selected);
            Finding::skipped(CHECK, format!("{detail} {}", remedy(&left_alone)))
        }
    };
    finding.about(left_alone.iter().map(|node| node.name()))
}

fn remedy(nodes: &[&Node]) -> String {
    let names = Vec::from_iter(nodes.iter().map(|node| node.name())).join(", ");
    format!(
        "give any that runs Talos the patch of `talos-reconciler setup talos`; otherwise \
         add [{names}] to the chart's wake.excludeNodes, or exclude them with wake.nodeSelector"
    )
}
