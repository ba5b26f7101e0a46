//! Runs upstream on the same bed.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use test_bed::Process;

use crate::rig::Rig;

/// Its workers and rate limits, raised until they are not what holds it back.
pub const TUNED: &[&str] =
    &["--concurrent-node-syncs=64", "--kube-api-qps=10000", "--kube-api-burst=10000"];

/// Starts it as the cluster's administrator, with no election to wait for and no port open.
pub fn start(binary: &Path, rig: &Rig, config: &str, flags: &[&str]) -> Result<Process> {
    let mut command = Command::new(binary);
    command.envs(&rig.product.env).args([
        format!("--kubeconfig={}", rig.cluster.admin_kubeconfig()?),
        format!("--cloud-config={}", rig.product.home.write("peer-config.yaml", config)?),
    ]);
    command.args(["--cloud-provider=talos", "--controllers=cloud-node", "--leader-elect=false"]);
    command.args(["--secure-port=0", "--webhook-secure-port=0"]);
    Process::spawn(command.args(flags))
}
