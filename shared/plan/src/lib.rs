//! What a Node should look like. Every function here is pure.
//!
//! In order: [`scope`] says whether a Node is ours, [`machine_addresses`] where to ask for its
//! machine, [`check_identity`] whether the machine that answered is the right one, and [`plan`]
//! what to write. [`explain`] tells why.

mod conflicts;
pub mod csr;
#[cfg(test)]
mod fixtures;
mod identity;
pub mod ipam;
pub mod lifecycle;
mod net;
mod node;
#[cfg(test)]
mod properties;
mod scope;
mod sweep_order;
pub mod wake;

pub use conflicts::{duplicate_provider_ids, overlapping_pod_cidrs};
pub use identity::{check_identity, is_real_uuid, uuids_agree};
pub use net::{needs_cluster_ranges, use_cluster_ranges};
pub use node::explain::{
    AddressExplanation, Explanation, ExpressionExplanation, RuleExplanation, TermExplanation,
    explain, likely_node_ip,
};
pub use node::provider_id::IdSource;
pub use node::{Plan, PlanOptions, holders, plan};
pub use scope::{Scope, is_selected, machine_addresses, runs_talos, scope};
pub use sweep_order::SweepOrder;
