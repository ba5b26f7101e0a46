//! What is installed: the chart, the Terraform module, the patches and the artifacts.

pub mod artifacts;
pub mod chart;
pub mod setup;
pub mod terraform;
