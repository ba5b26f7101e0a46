//! The controllers. Each gathers what its decisions in `reconciler-plan` need. `pass/node.rs` calls
//! them in order.

pub mod cloud_node;
pub mod csr_approval;
pub(crate) mod ipam;
pub mod lifecycle;
pub(crate) mod provider_id;

use reconciler_config::Config;
use reconciler_model::{Controller, Node, Warning};
use reconciler_plan::{duplicate_provider_ids, is_selected, overlapping_pod_cidrs};

use crate::Settings;

/// The conflicts between `nodes`. Only a sweep and `doctor` look for them, because only they see all
/// Nodes.
pub fn conflicts(settings: &Settings, config: &Config, nodes: &[Node]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if settings.runs(Controller::CloudNode) {
        let selected = nodes.iter().filter(|node| is_selected(config, node));
        warnings.extend(duplicate_provider_ids(selected));
    }
    if settings.runs(Controller::Ipam) {
        // Nodes that the config leaves out count too: another allocator may serve them.
        warnings.extend(overlapping_pod_cidrs(nodes));
    }
    warnings
}
