//! The plain data types that all other crates share. Nothing here does I/O.
//!
//! ```text
//! Hints ─► Node + Machine ─► Edit ─► Report (a ObjectResult per object, or a Failure)
//! ```

pub mod certificate;
mod claim;
mod controllers;
mod csr;
mod deletion;
mod ec2;
mod edit;
mod failure;
mod finding;
mod hints;
pub mod keys;
mod lease;
mod machine;
pub mod names;
mod node;
mod node_identity;
mod optional_facts;
mod rbac;
mod report;
pub mod rights;
mod selector;
pub mod text;

pub use claim::Claim;
pub use controllers::declaration::Declaration;
pub use controllers::{Controller, Controllers, UNIMPLEMENTED_CONTROLLERS};
pub use csr::{Csr, CsrSpec, CsrStatus};
pub use deletion::{DeletionReason, DeletionReasons, UnknownDeletionReason};
pub use ec2::Ec2Instance;
pub use edit::{Change, Edit, Entries};
pub use failure::{Failure, FailureKind, Retry, Step, causes};
pub use finding::{Finding, Health};
pub use hints::{AdmittedObject, Hint, Hints};
pub use lease::NodeLease;
pub use machine::{LinkAddress, Machine, FactSet, Network, Platform, System};
pub use names::NodeName;
pub use node::{AddressKind, Metadata, Node, NodeAddress, NodeInfo, NodeSpec, NodeStatus, Taint};
pub use node_identity::NodeIdentity;
pub use optional_facts::{FactKind, FactValue, OptionalFact, OptionalFacts};
pub use report::{Kind, Outcome, Report, ObjectResult};
pub use selector::Selector;
