//! Finds Nodes that keep waking the reconciler. We do not manage them, so they never get the label
//! that removes their wake pod.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement};
use reconciler_cluster::Api;
use reconciler_config::Config;
use reconciler_model::{Node, keys};
use reconciler_plan::{Scope, scope};

use super::finding::Finding;

const CHECK: &str = "wake-nodes";
const WAKE_LABELS: &str = "app.kubernetes.io/component=wake";

pub(super) async fn examine(api: Api<'_>, config: &Config, nodes: &[Node]) -> Option<Finding> {
    let is_unmanaged = |node: &&Node| {
        !node.metadata.labels.contains_key(keys::PLATFORM)
            && node.metadata.deletion_timestamp.is_none()
            && scope(config, node) != Scope::Ours
    };
    let mut unmanaged = Vec::from_iter(nodes.iter().filter(is_unmanaged));
    if unmanaged.is_empty() {
        return None;
    }
    let finding = match api.daemon_sets(WAKE_LABELS).await {
        Ok(daemon_sets) => {
            unmanaged.retain(|node| {
                daemon_sets.iter().filter_map(affinity).any(|affinity| selects(affinity, node))
            });
            let detail = "not managed by the reconciler, so the wake trigger's pod stays on them";
            Finding::warning(CHECK, detail, remedy(&unmanaged))
        }
        Err(_) => {
            let detail = "not managed, and DaemonSets cannot be listed; if the wake trigger is on,";
            unmanaged.retain(|node| config.reconciler.node_selector.matches(&node.metadata.labels));
            Finding::skipped(CHECK, format!("{detail} {}", remedy(&unmanaged)))
        }
    };
    finding.about(unmanaged.iter().map(|node| node.name()))
}

fn affinity(daemon_set: &DaemonSet) -> Option<&NodeSelector> {
    let pod = daemon_set.spec.as_ref()?.template.spec.as_ref()?;
    let affinity = pod.affinity.as_ref()?.node_affinity.as_ref()?;
    affinity.required_during_scheduling_ignored_during_execution.as_ref()
}

fn selects(affinity: &NodeSelector, node: &Node) -> bool {
    affinity.node_selector_terms.iter().any(|term| {
        let mut labels = term.match_expressions.iter().flatten();
        // The only field is the Node's name.
        let mut fields = term.match_fields.iter().flatten();
        labels.all(|label| is_met(label, node.metadata.labels.get(&label.key)))
            && fields.all(|field| is_met(field, Some(&node.metadata.name)))
    })
}

fn is_met(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    match requirement.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(number, bound)| number > bound),
        "Lt" => numbers.is_some_and(|(number, bound)| number < bound),
        _ => false,
    }
}

fn remedy(nodes: &[&Node]) -> String {
    let names = Vec::from_iter(nodes.iter().map(|node| node.name())).join(", ");
    format!(
        "if they run Talos, apply the patch from `talos-reconciler setup talos`; otherwise \
         add [{names}] to the chart's wake.excludeNodes, or exclude them with wake.nodeSelector"
    )
}
