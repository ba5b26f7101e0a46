//! One event at a time: warm, cold, with nothing for us, and among machines that hang.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{Node, Options, Server, batch, created, memory};
use tokio::time::sleep;

use crate::floor::Floor;
use crate::results::{Samples, Table};
use crate::rig::{DELAYS, Rig, address_of};
use crate::{Args, peer};

/// Rounds that are thrown away while connections open and caches fill.
const WARM_UP: u32 = 10;

pub async fn measure(args: &Args, table: &mut Table) -> Result<()> {
    let rig = Rig::start(Options::default()).await?;
    let (server, bare) = (rig.product.serve(&[]).await?, Floor::new(&rig).await?);
    let mut peak = Samples::new("MiB");
    for delay in DELAYS {
        rig.talos.set_delay(delay);
        let [mut warm, mut floor, mut cold] = [(); 3].map(|()| Samples::new("ms"));
        for round in 0..WARM_UP + args.samples {
            if round == WARM_UP {
                [warm, floor, cold] = [(); 3].map(|()| Samples::new("ms"));
            }
            let hint = batch([created(rig.join().await?.name())]);
            warm.time(timed(async { server.post("/audit", &hint).await }).await?.0);
            let node = rig.join().await?;
            floor.time(timed(bare.initialize(node.name())).await?.0);
            if round % 2 == 0 {
                let call = json!({"nodes": [rig.join().await?.name()]});
                let (took, lambda) = timed(async {
                    let lambda = rig.product.lambda().await?;
                    lambda.invoke(&call).await.map(|_| lambda)
                })
                .await?;
                cold.time(took);
                peak.push(memory(lambda.process.id(), "VmHWM")?);
            }
        }
        rig.check_all_released().await?;
        rig.clear().await?;
        let talos = format!("Talos {} ms", delay.as_millis());
        table.add(format!("Hint to release, warm, {talos}"), &warm, ("the floor", &floor), 1.25);
        table.add(
            format!("Lambda start to release, {talos}"),
            &cold,
            ("the warm floor", &floor),
            3.,
        );
    }

    table.add("Peak memory for one event", &peak, ("the limit", &Samples::of(16., "MiB")), 1.);
    if let Some(binary) = &args.peer {
        let upstream = peer::start(binary, &rig, "global:", &[])?;
        sleep(Duration::from_secs(5)).await;
        let idle = Samples::of(memory(upstream.id(), "VmRSS")?, "MiB");
        table.add("Peak memory for one event", &peak, ("upstream, idle", &idle), 1. / 3.);
    }
    let held = memory(server.process.id(), "VmHWM")?;
    table.note(format!("`serve` held {held:.1} MiB at most over all the warm hints."));
    nothing_for_us(args, &rig, &server, table).await?;
    among_the_hung(args, &rig, table).await
}

/// The work ends before the answer, so the time to the answer is an upper bound.
async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<(Duration, T)> {
    // Lets the apiserver finish with whatever came before.
    sleep(Duration::from_millis(5)).await;
    let started = Instant::now();
    work.await.map(|value| (started.elapsed(), value))
}

async fn nothing_for_us(args: &Args, rig: &Rig, server: &Server, table: &mut Table) -> Result<()> {
    // What a cluster mostly does. One event in five is about a Node.
    let traffic = [
        ("update", "leases"),
        ("get", "configmaps"),
        ("list", "pods"),
        ("update", "leases"),
        ("patch", "nodes"),
    ];
    let events = traffic.into_iter().cycle().take(400).map(|(verb, resource)| {
        let mut event = created("node-000000");
        (event["verb"], event["objectRef"]["resource"]) = (verb.into(), resource.into());
        (event["requestURI"], event["responseStatus"]["code"]) =
            (format!("/api/v1/{resource}").into(), 200.into());
        event
    });
    let batch = batch(events);
    let calls = || anyhow::Ok(rig.talos.calls() + rig.cluster.requests(&rig.account)?.len() as u64);
    let before = calls()?;
    ensure!(server.post("/audit", &batch).await?.status == 200);
    table.note(format!("A batch with nothing for us caused {} outgoing calls.", calls()? - before));

    let body = batch.to_string().into_bytes();
    let [mut ours, mut generic] = [(); 2].map(|()| Samples::new("ms"));
    for _ in 0..args.samples {
        let started = Instant::now();
        ensure!(reconciler_events::audit::hints(black_box(&body))?.is_empty());
        ours.time(started.elapsed());
        let started = Instant::now();
        let value = black_box(serde_json::from_slice::<Value>(black_box(&body))?);
        generic.time(started.elapsed());
        drop(value);
    }
    table.add(
        "400 audit events with nothing for us",
        &ours,
        ("serde_json::Value", &generic),
        1. / 3.,
    );
    Ok(())
}

/// The healthy Node comes last in its batch, so it is read after all the others.
async fn among_the_hung(args: &Args, rig: &Rig, table: &mut Table) -> Result<()> {
    rig.talos.set_delay(Duration::ZERO);
    let hung = rig.join_many(100).await?;
    hung.iter().for_each(|node| rig.talos.set(address_of(node), Fault::Hung));
    let mut healthy = Samples::new("ms");
    for _ in 0..args.rounds {
        let (server, node) = (rig.product.serve(&[]).await?, rig.join().await?);
        let mut watch = rig.api.watch_nodes("").await?.1;
        let hints = batch(hung.iter().chain([&node]).map(Node::name).map(created));
        let started = Instant::now();
        tokio::select! {
            released = watch.release_of(node.name()) => released?,
            reply = server.post("/audit", &hints) => anyhow::bail!("the batch ended first: {reply:?}"),
        }
        healthy.time(started.elapsed());
    }
    table.add(
        "The last of a batch with 100 hung machines",
        &healthy,
        ("the limit", &Samples::of(1000., "ms")),
        1.,
    );
    Ok(())
}
