//! Finds the Nodes that an ApiServerSource watches for ever.
//!
//! A Node leaves the source's selector when we label it. We never write to a Node that the config
//! leaves out, and the source's selector cannot express every `reconciler.nodeSelector`.

use reconciler_cluster::{Api, Workloads};
use reconciler_config::Config;
use reconciler_model::{Failure, Node};

use super::finding::Finding;
use super::workloads::{KNATIVE, names};

pub(super) async fn check(
    api: Api<'_>,
    config: &Config,
    workloads: &Workloads,
) -> Result<Vec<Finding>, Failure> {
    let is_left_out =
        |node: &&Node| !config.reconciler.node_selector.matches(&node.metadata.labels);
    let mut findings = Vec::new();
    for source in &workloads.knative_sources {
        let Some(selector) = source.updated_nodes() else { continue };
        let watched = api.nodes(&selector).await?;
        let (namespace, name) = names(&source.metadata);
        let detail = format!(
            "{namespace}/{name} wakes the Service at each heartbeat of Nodes that \
             reconciler.nodeSelector leaves out"
        );
        let remedy = "leave them out with the chart's wake.nodeSelector or wake.excludeNodes too";
        let unselected = watched.iter().filter(is_left_out).map(Node::name);
        findings.extend(Finding::warning(KNATIVE, detail, remedy).about(unselected));
    }
    Ok(findings)
}
