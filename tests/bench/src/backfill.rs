//! A thousand tainted Nodes, from the start of the process until the last is released.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use test_bed::Options;

use crate::floor::Floor;
use crate::results::{Samples, Table};
use crate::rig::{DELAYS, Rig, ZONE, cpu_seconds};
use crate::{Args, peer, sweep};

const COUNT: usize = 1000;

/// The rounds of one contender.
struct Rounds {
    time: Samples,
    /// CPU seconds: in the benchmark itself, in the product, and in all else.
    cpu: [Samples; 3],
}

pub async fn measure(args: &Args, table: &mut Table) -> Result<()> {
    let rig = Rig::start(Options::default()).await?;
    let [mut warm_up, mut floor, mut near, mut far, mut tuned, mut default] =
        [(); 6].map(|()| Rounds::new());
    let ours = async || Ok(sweep::run(&rig).await?.0);
    let bare = async || {
        let (client, started) = (Floor::new(&rig).await?, Instant::now());
        client.backfill().await.map(|()| started.elapsed())
    };
    // The first round also pays for the apiserver's heap to grow.
    warm_up.add(&rig, DELAYS[0], bare).await?;
    for round in 0..args.rounds {
        // The API server collects its garbage in a cycle, which a fixed order could fall in with.
        for turn in round..round + 3 {
            match turn % 3 {
                0 => near.add(&rig, DELAYS[0], ours).await?,
                1 => floor.add(&rig, DELAYS[0], bare).await?,
                _ => far.add(&rig, DELAYS[1], ours).await?,
            }
        }
        if let Some(binary) = &args.peer {
            tuned.add(&rig, DELAYS[1], async || upstream(binary, &rig, peer::TUNED).await).await?;
        }
    }
    let measure =
        |delay: Duration| format!("Backfill of 1,000 Nodes, Talos {} ms", delay.as_millis());
    table.add(measure(DELAYS[0]), &near.time, ("the floor", &floor.time), 1.15);
    table.add(measure(DELAYS[1]), &far.time, ("the floor", &floor.time), 1.15);
    if let Some(binary) = &args.peer {
        table.add(measure(DELAYS[1]), &far.time, ("upstream, tuned", &tuned.time), 1.);
        // Once is enough: it takes minutes, and its rate limit sets the pace.
        default.add(&rig, DELAYS[1], async || upstream(binary, &rig, &[]).await).await?;
        table.add(measure(DELAYS[1]), &far.time, ("upstream", &default.time), 0.1);
    }
    for (delay, rounds) in DELAYS.into_iter().zip([near, far]) {
        let [simulator, product, rest] = rounds.cpu.map(|cpu| cpu.median());
        let shares = format!("{product:.2} s in the product, {simulator:.2} s in the simulator");
        table.note(format!("{}, CPU: {shares}, {rest:.2} s in Kubernetes.", measure(delay)));
    }
    let [client, _, rest] = floor.cpu.map(|cpu| cpu.median());
    table.note(format!(
        "The floor's backfill, CPU: {client:.2} s in its client, {rest:.2} s in Kubernetes."
    ));
    Ok(())
}

impl Rounds {
    fn new() -> Self {
        Self { time: Samples::new("s"), cpu: [(); 3].map(|()| Samples::new("s")) }
    }

    async fn add(
        &mut self,
        rig: &Rig,
        delay: Duration,
        work: impl AsyncFn() -> Result<Duration>,
    ) -> Result<()> {
        rig.talos.set_delay(delay);
        rig.join_many(COUNT).await?;
        let before = cpu_seconds()?;
        self.time.time(work().await?);
        let after = cpu_seconds()?;
        let [own, children, all] = [0, 1, 2].map(|part| after[part] - before[part]);
        for (samples, seconds) in self.cpu.iter_mut().zip([own, children, all - own - children]) {
            samples.push(seconds);
        }
        rig.check_all_released().await?;
        rig.clear().await
    }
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
