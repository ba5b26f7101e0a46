//! The reconciler's options, as set by flags.

use reconciler_model::Controllers;
use reconciler_plan::ipam;

/// How a reconciler works.
#[derive(Clone, Debug)]
pub struct Options {
    /// The controllers to run.
    pub controllers: Controllers,
    /// How many writes to Kubernetes are made at once, over all runs.
    pub concurrency: usize,
    /// What certificate requests are checked against.
    pub csr_verify: CsrVerify,
    /// How pod CIDRs are given out.
    pub ipam: ipam::Settings,
    /// How many Nodes one run may delete.
    pub max_node_deletions: u32,
}

/// What the names in a certificate request are checked against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CsrVerify {
    /// What the machine says through Talos.
    Talos,
    /// The Node, which its kubelet can rewrite.
    Node,
}
