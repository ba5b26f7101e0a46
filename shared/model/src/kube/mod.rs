//! The parts of Kubernetes's objects that we read, and its rules for names and selectors.

pub(crate) mod claim;
pub(crate) mod csr;
pub mod keys;
pub mod names;
pub(crate) mod node;
pub(crate) mod selector;
