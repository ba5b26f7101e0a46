//! A burst, a dead machine or a stuck request delays nothing else, and costs few requests.
//!
//! These tests count requests or check their order.

mod backlog;
mod certificates;
mod dead_machine;
pub mod faults;
mod fleet;
mod hung_machines;
mod limits;
mod lists;
#[cfg(target_os = "linux")]
mod overload;
mod pod_cidrs;
mod repeats;
mod rollout;
pub mod trigger;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use talos_sim::Fault;

use crate::world::{Member, World};

const APPROVER: &str = "node-csr-approval";

/// Boots `count` machines that have `fault`, and registers their Nodes.
async fn join_many(world: &World<'_>, count: usize, fault: Fault) -> Result<Vec<Member>> {
    let join = async |_| {
        let member = world.boot(|machine| machine)?;
        world.talos.set(&member.ip, fault);
        // As the administrator, which saves a TLS handshake for each kubelet.
        world.api.create("/api/v1/nodes", &member.kubelet.manifest).await?;
        Ok(member)
    };
    stream::iter(0..count).map(join).buffered(16).try_collect().await
}

/// Has each kubelet ask for a certificate, and gives the names of the requests.
async fn ask_all(members: &[Member]) -> Result<Vec<String>> {
    let ask = async |member: &Member| member.kubelet.ask_for(&[&member.ip]).await;
    stream::iter(members).map(ask).buffered(16).try_collect().await
}
