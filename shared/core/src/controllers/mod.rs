//! The controllers. Each gathers what its decisions in `reconciler-plan` need. `pass/node.rs` calls
//! them in order.

pub mod cloud_node;
pub mod csr_approval;
pub(crate) mod ipam;
pub mod lifecycle;
pub(crate) mod provider_id;

use reconciler_config::Config;
use reconciler_model::names::quoted;
use reconciler_model::{Controller, Node};
use reconciler_plan::{duplicate_provider_ids, is_selected, overlapping_pod_cidrs};

use crate::{Settings, Warning};

/// The conflicts between `nodes`. Only a sweep and `doctor` look for them, because only they see all
/// Nodes.
pub fn conflicts(settings: &Settings, config: &Config, nodes: &[Node]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if settings.runs(Controller::CloudNode) {
        let selected = Vec::from_iter(nodes.iter().filter(|node| is_selected(config, node)));
        warnings.extend(duplicate_provider_ids(&selected).into_iter().map(|conflict| {
            Warning {
                reason: "DuplicateProviderID",
                check: "provider-id",
                detail: format!("several Nodes have the providerID {}", quoted(conflict.shared)),
                nodes: conflict.nodes.into_iter().map(String::from).collect(),
                remedy:
                    "delete the Node that is left over; if all are in use, correct the rule or the \
                     metadata that gives the ID, and register them again"
                        .into(),
            }
        }));
    }
    if settings.runs(Controller::Ipam) {
        // Nodes that the config leaves out count too: another allocator may serve them.
        let all = Vec::from_iter(nodes);
        warnings.extend(overlapping_pod_cidrs(&all).into_iter().map(|conflict| Warning {
            reason: "CIDROverlap",
            check: "pod-cidrs",
            detail: format!("pod CIDRs overlap in {}", conflict.shared),
            nodes: conflict.nodes.into_iter().map(String::from).collect(),
            remedy: "drain and delete all but one of these Nodes, and restart their kubelets; check \
                     that no other allocator is running"
                .into(),
        }));
    }
    warnings
}
