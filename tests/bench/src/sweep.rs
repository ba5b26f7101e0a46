//! A sweep that finds nothing to do, which is what nearly every sweep is.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use talos_sim::Fault;
use test_bed::{Options, memory};

use crate::Args;
use crate::results::{Samples, Table};
use crate::rig::{Rig, address_of};

pub async fn measure(args: &Args, table: &mut Table) -> Result<()> {
    let limit = ("the limit", &Samples::of(64., "MiB"));
    let rig = Rig::start(Options::default()).await?;
    let (small, _) = settled(&rig, (500, 0), args.rounds, table).await?;
    let (large, peak) = settled(&rig, (4500, 0), args.rounds, table).await?;
    table.add("Sweep of 5,000 settled Nodes", &large, ("that of 500", &small), 11.);
    table.add("Peak memory of that sweep", &peak, limit, 1.);
    drop(rig);

    let mut rig = Rig::start(Options::default()).await?;
    rig.use_large_nodes();
    rig.product.set("TALOS_RECONCILER_ALLOW_UNREACHABLE", "true");
    let (small, _) = settled(&rig, (500, 5), args.long_rounds(), table).await?;
    let (large, peak) = settled(&rig, (4500, 45), args.long_rounds(), table).await?;
    table.add("Sweep of 5,000 large Nodes, 50 off", &large, ("that of 500, 5 off", &small), 11.);
    table.add("Peak memory of that sweep", &peak, limit, 1.);
    let bytes = rig.api.node("node-000000").await?.0.to_string().len();
    table.note(format!("A large Node is {bytes} bytes of JSON."));
    Ok(())
}

/// Adds `more` Nodes, initialises them, and switches `off` of them off. Gives the time and the memory
/// of the sweeps after that.
async fn settled(
    rig: &Rig,
    (more, off): (usize, usize),
    rounds: u32,
    table: &mut Table,
) -> Result<(Samples, Samples)> {
    let nodes = rig.join_many(more).await?;
    run(rig).await?;
    nodes.iter().take(off).for_each(|node| rig.talos.set(address_of(node), Fault::Down));
    drop(nodes);
    let before = rig.cluster.requests(&rig.account)?.len();
    let (mut time, mut peak) = (Samples::new("s"), Samples::new("MiB"));
    for _ in 0..rounds {
        let (took, held) = run(rig).await?;
        time.time(took);
        peak.push(held);
    }
    let requests = rig.cluster.requests(&rig.account)?.split_off(before);
    let lists = requests.iter().filter(|request| request.verb == "list").count();
    let [pages, others] = [lists, requests.len() - lists].map(|count| count / rounds as usize);
    table.note(format!(
        "With {more} more Nodes and {off} more off, a sweep read {pages} page(s) of lists, and made \
         {others} other Kubernetes requests."
    ));
    Ok((time, peak))
}

/// Runs `reconcile --all`, and gives its time and its peak memory as last seen before it ended.
pub async fn run(rig: &Rig) -> Result<(Duration, f64)> {
    let started = Instant::now();
    let (mut process, mut peak) = (rig.product.spawn(&["reconcile", "--all"])?, 0.);
    // A process that has ended has no memory to show.
    while let Ok(held) = memory(process.id(), "VmHWM") {
        peak = held;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let took = started.elapsed();
    let output = process.wait().await?;
    ensure!(output.code == Some(0), "the sweep failed: {output:?}");
    Ok((took, peak))
}
