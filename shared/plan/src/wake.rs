//! Which Nodes have a wake pod. This follows the node affinity of the chart's DaemonSet.

use reconciler_model::{Edit, Node, keys};

/// The chart's admission policy sets this when a machine has booted or has new addresses.
const REQUESTED: &str = "requested";
const SKIPPED: &str = "skipped";

pub fn is_requested(node: &Node) -> bool {
    label(node, keys::WAKE) == Some(REQUESTED)
}

pub fn has_pod(node: &Node) -> bool {
    let is_new = label(node, keys::PLATFORM).is_none()
        && label(node, keys::WAKE) != Some(SKIPPED)
        && label(node, "kubernetes.io/os") != Some("windows");
    is_new || is_requested(node)
}

/// Has the `edit` that reconciles `node` remove the label, whatever its value.
pub fn finish(node: &Node, edit: &mut Edit) {
    edit.labels.extend(label(node, keys::WAKE).map(|_| (keys::WAKE.into(), None)));
}

/// Ends the wake pod of a Node that we do not reconcile.
pub fn skip(node: &Node) -> Edit {
    let label = has_pod(node).then(|| (keys::WAKE.into(), Some(SKIPPED.into())));
    Edit { labels: label.into_iter().collect(), ..Edit::default() }
}

fn label<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.metadata.labels.get(key).map(String::as_str)
}
