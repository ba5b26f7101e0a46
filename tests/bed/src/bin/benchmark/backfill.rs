//! A thousand tainted Nodes, from the start of the process until the last is released.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use test_bed::Options;

use crate::floor::Floor;
use crate::results::{Samples, Table};
use crate::rig::{DELAYS, Rig, ZONE};
use crate::{Args, peer, sweep};

const COUNT: usize = 1000;

pub async fn measure(args: &Args, table: &mut Table) -> Result<()> {
    let rig = Rig::start(Options::default()).await?;
    let [mut floor, mut near, mut far, mut tuned] = [(); 4].map(|()| Samples::new("s"));
    let bare = async || {
        let (client, started) = (Floor::new(&rig).await?, Instant::now());
        client.backfill().await.map(|()| started.elapsed())
    };
    // The first round also pays for the apiserver's heap to grow.
    round(&rig, DELAYS[0], bare).await?;
    for _ in 0..args.rounds {
        near.time(round(&rig, DELAYS[0], async || Ok(sweep::run(&rig).await?.0)).await?);
        floor.time(round(&rig, DELAYS[0], bare).await?);
        far.time(round(&rig, DELAYS[1], async || Ok(sweep::run(&rig).await?.0)).await?);
        if let Some(binary) = &args.peer {
            tuned.time(
                round(&rig, DELAYS[1], async || upstream(binary, &rig, peer::TUNED).await).await?,
            );
        }
    }
    let measure =
        |delay: Duration| format!("Backfill of 1,000 Nodes, Talos {} ms", delay.as_millis());
    table.add(measure(DELAYS[0]), &near, ("the floor", &floor), 1.15);
    table.add(measure(DELAYS[1]), &far, ("the floor", &floor), 1.15);
    if let Some(binary) = &args.peer {
        table.add(measure(DELAYS[1]), &far, ("upstream, tuned", &tuned), 1.);
        // Once is enough: it takes minutes, and its rate limit sets the pace.
        let default = round(&rig, DELAYS[1], async || upstream(binary, &rig, &[]).await).await?;
        table.add(
            measure(DELAYS[1]),
            &far,
            ("upstream", &Samples::of(default.as_secs_f64(), "s")),
            0.1,
        );
    }
    Ok(())
}

async fn round(
    rig: &Rig,
    delay: Duration,
    work: impl AsyncFn() -> Result<Duration>,
) -> Result<Duration> {
    rig.talos.set_delay(delay);
    rig.join_many(COUNT).await?;
    let took = work().await?;
    rig.check_all_released().await?;
    rig.clear().await?;
    Ok(took)
}

/// Upstream never exits, so a watch says when it is done. It sets the zone as it releases a Node,
/// and selecting on that keeps the watch cheap.
async fn upstream(binary: &Path, rig: &Rig, flags: &[&str]) -> Result<Duration> {
    let mut watch = rig.api.watch_nodes(ZONE).await?.1;
    let (started, process) = (Instant::now(), peer::start(binary, rig, "global:", flags)?);
    let mut released = BTreeSet::new();
    while released.len() < COUNT {
        let node = tokio::time::timeout(Duration::from_secs(60), watch.next()).await;
        ensure!(node.is_ok(), "upstream stalled:\n{}", process.stderr());
        released.extend(
            Some(node??).filter(|node| node.is_released()).map(|node| node.name().to_owned()),
        );
    }
    Ok(started.elapsed())
}
