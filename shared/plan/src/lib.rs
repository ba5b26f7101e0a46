//! What a Node should look like. Every function here is pure.
//!
//! In order: [`scope`] says whether a Node is ours, [`machine_addresses`] where to ask for its
//! machine, [`check_identity`] whether the machine that answered is the right one, and [`plan`]
//! what to write. [`explain`] tells why.

mod addresses;
mod cluster_ranges;
mod conflicts;
pub mod csr;
mod dns;
mod explain;
mod facts;
#[cfg(test)]
mod fixtures;
mod identity;
pub mod ipam;
mod labels;
pub mod lifecycle;
mod links;
mod node;
#[cfg(test)]
mod properties;
mod provider_id;
mod record;
mod rules;
mod scope;
mod taints;
mod talos_labels;
mod triage;

pub use cluster_ranges::{needs_cluster_ranges, use_cluster_ranges};
pub use conflicts::{Conflict, duplicate_provider_ids, overlapping_pod_cidrs};
pub use explain::{
    AddressExplanation, Explanation, ExpressionExplanation, RuleExplanation, TermExplanation,
    explain, explain_with, likely_node_ip,
};
pub use identity::{check_identity, is_real_uuid, uuids_agree};
pub use node::{Plan, PlanOptions, plan, plan_with};
pub use scope::{Scope, machine_addresses, runs_talos, scope};
pub use triage::may_need_work;

/// The former name of [`AddressExplanation`].
#[deprecated(note = "renamed to AddressExplanation")]
pub type AddressStory = AddressExplanation;

/// The former name of [`RuleExplanation`].
#[deprecated(note = "renamed to RuleExplanation")]
pub type RuleStory = RuleExplanation;

/// The former name of [`TermExplanation`].
#[deprecated(note = "renamed to TermExplanation")]
pub type TermStory = TermExplanation;

/// The former name of [`ExpressionExplanation`].
#[deprecated(note = "renamed to ExpressionExplanation")]
pub type TestStory = ExpressionExplanation;
