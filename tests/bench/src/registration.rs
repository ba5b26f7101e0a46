//! From a kubelet's create to its Node's release, as a watch sees it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use test_bed::{Listener, Webhook};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::floor::Floor;
use crate::results::{Samples, Table};
use crate::rig::{DELAYS, NODES, Rig};
use crate::triggers::AuditedRig;
use crate::{Args, peer};

/// Between registrations, so that upstream's default rate limit is never what is measured.
const PAUSE: Duration = Duration::from_millis(250);
/// The contenders cannot run at once, so they take this many turns.
const TURNS: u32 = 4;

pub async fn measure(args: &Args, table: &mut Table) -> Result<()> {
    let audited = AuditedRig::start("cloud-node").await?;
    let (rig, webhook) = (&audited.rig, &audited.audit);
    rig.talos.set_delay(DELAYS[1]);
    let bare = Floor::new(rig).await?;
    let count = args.samples / 2 / TURNS;
    let [mut ours, mut delivery, mut floor, mut default, mut tuned] =
        [(); 5].map(|()| Samples::new("ms"));
    for _ in 0..TURNS {
        let mut server = rig.product.serve_webhook(webhook, &[]).await?;
        releases(rig, count, &mut ours).await?;
        server.stop().await?;

        let (sink, mut deliveries) = receive(webhook).await?;
        for sample in 0..=count {
            let node = rig.boot();
            let started = Instant::now();
            rig.api.create(NODES, &node.0).await?;
            let delivered = deliveries.recv().await.context("the receiver stopped")?;
            let began = Instant::now();
            bare.release(node.name()).await?;
            if sample > 0 {
                floor.time(began.elapsed());
                delivery.time(delivered - started);
            }
            sleep(PAUSE).await;
        }
        if let Some(binary) = &args.peer {
            for (flags, samples) in [(&[][..], &mut default), (peer::TUNED, &mut tuned)] {
                rig.clear().await?;
                let _upstream = peer::start(binary, rig, "global:", flags)?;
                releases(rig, count, samples).await?;
            }
        }
        drop(sink);
        rig.clear().await?;
    }
    let measure = "Registration to release, Talos 20 ms";
    table.add(measure, &ours, ("delivery + the floor", &floor.plus(delivery.median())), 1.25);
    if args.peer.is_some() {
        table.add(measure, &ours, ("upstream", &default), 1.);
        table.add(measure, &ours, ("upstream, tuned", &tuned), 1.);
    }
    table.note(format!(
        "The audit webhook's own delivery, from the start of the create, took {delivery}."
    ));
    Ok(())
}

/// Times `count` registrations, after one that warms whoever is at work.
async fn releases(rig: &Rig, count: u32, samples: &mut Samples) -> Result<()> {
    let mut watch = rig.api.watch_nodes("").await?.1;
    for sample in 0..=count {
        let (node, started) = (rig.boot(), Instant::now());
        rig.api.create(NODES, &node.0).await?;
        timeout(Duration::from_secs(30), watch.release_of(node.name())).await??;
        if sample > 0 {
            samples.time(started.elapsed());
        }
        sleep(PAUSE).await;
    }
    Ok(())
}

/// Stands where the product would, and only says when each batch has arrived.
async fn receive(webhook: &Webhook) -> Result<(Listener, mpsc::UnboundedReceiver<Instant>)> {
    let (arrived, arrivals) = mpsc::unbounded_channel();
    let note = move |_| {
        _ = arrived.send(Instant::now());
        async { Ok(http::Response::new(String::new())) }
    };
    Ok((Listener::start(Some(webhook), note).await?, arrivals))
}
