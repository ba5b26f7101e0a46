//! What a Node should look like. Every function here is pure.
//!
//! In order: [`scope`] says whether a Node is ours, [`machine_addresses`] where to ask for its
//! machine, [`check_identity`] whether the machine that answered is the right one, and [`plan`]
//! what to write.

mod addresses;
#[cfg(test)]
mod fixtures;
mod identity;
mod labels;
mod node;
mod provider_id;
mod scope;

pub use identity::check_identity;
pub use node::{Plan, PlanOptions, plan};
pub use scope::{Scope, machine_addresses, scope};
