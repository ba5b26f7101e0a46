//! The plain data types that all other crates share. Nothing here does I/O.
//!
//! ```text
//! Hint ─► Node + Machine ─► Edit ─► Report (a result or a Failure for each object)
//! ```

mod controller;
pub mod decode;
mod deletion;
mod edit;
mod failure;
mod hint;
mod kube;
mod machine;
pub mod rbac;
mod report;

pub use controller::{Controller, Controllers, ControllersError, UNIMPLEMENTED_CONTROLLERS};
pub use deletion::{DeletionReason, DeletionReasons, parse_delete_after};
pub use edit::{Change, Edit, Entries};
pub use failure::{Failure, FailureKind, Retry, Step, Warning, causes, find_cause};
pub use hint::{AdmittedObject, Hint, Request, Target};
pub use kube::claim::Claim;
pub use kube::csr::{Csr, CsrSpec};
pub use kube::names::NodeName;
pub use kube::node::{AddressKind, Metadata, Node, NodeAddress, StringMap, Taint};
pub use kube::selector::Selector;
pub use kube::{keys, names};
pub use machine::ec2::Ec2Instance;
pub use machine::optional::{FactKind, FactValue, OptionalFact, OptionalFacts};
pub use machine::{LinkAddress, Machine, Network, Platform, System};
pub use report::{Kind, ObjectResult, Outcome, Report};
