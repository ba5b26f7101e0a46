//! A sweep that finds nothing to do, which is what nearly every sweep is.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use test_bed::Options;

use crate::Args;
use crate::results::{Samples, Table};
use crate::rig::{Rig, memory};

pub async fn measure(args: &Args, table: &mut Table) -> Result<()> {
    let rig = Rig::start(Options::default()).await?;
    let (small, _) = settled(args, &rig, 500, table).await?;
    let (large, peak) = settled(args, &rig, 4500, table).await?;
    table.add("Sweep of 5,000 settled Nodes", &large, ("that of 500", &small), 11.);
    table.add("Peak memory of that sweep", &peak, ("the limit", &Samples::of(64., "MiB")), 1.);
    Ok(())
}

/// Adds `more` Nodes, initialises them, and gives the time and the memory of the sweeps after that.
async fn settled(
    args: &Args,
    rig: &Rig,
    more: usize,
    table: &mut Table,
) -> Result<(Samples, Samples)> {
    rig.join_many(more).await?;
    run(rig).await?;
    let before = rig.cluster.requests(&rig.account)?.len();
    let (mut time, mut peak) = (Samples::new("s"), Samples::new("MiB"));
    for _ in 0..args.rounds {
        let (took, held) = run(rig).await?;
        time.time(took);
        peak.push(held);
    }
    let requests = rig.cluster.requests(&rig.account)?.split_off(before);
    let lists = requests.iter().filter(|request| request.verb == "list").count();
    let (pages, others) = (lists / args.rounds as usize, requests.len() - lists);
    table.note(format!(
        "A settled sweep read {pages} page(s) of the list. Other Kubernetes requests: {others}."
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
