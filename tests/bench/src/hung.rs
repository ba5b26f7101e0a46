//! A healthy Node, alone and behind 100 hung machines, through each trigger.

use std::time::{Duration, Instant};

use anyhow::Result;
use talos_sim::Fault;
use test_bed::{Node, eventually};
use tokio::time::{sleep, timeout};

use crate::Args;
use crate::results::{Samples, Table};
use crate::rig::{DELAYS, NODES, Rig, address_of};
use crate::triggers::{AuditedRig, Running, Trigger};

const HUNG: usize = 100;
/// Few enough that the reads of the hung machines are still open at the last.
const SAMPLES: usize = 10;

pub async fn measure(args: &Args, table: &mut Table) -> Result<()> {
    use Trigger::{Admission, Audit, Cli, Knative, Relay, Sqs};
    let audited = AuditedRig::start("cloud-node").await?;
    let rig = &audited.rig;
    rig.talos.set_delay(DELAYS[1]);
    for trigger in [Audit, Admission, Relay, Knative, Sqs, Cli] {
        let [mut warm_up, mut alone, mut behind] = [(); 3].map(|()| Samples::new("ms"));
        for _ in 0..args.long_rounds().min(2) {
            let running = audited.run(trigger).await?;
            for samples in [&mut warm_up, &mut alone] {
                releases(rig, &running, &[], samples).await?;
            }
            let hung = join_hung(rig).await?;
            if trigger == Cli {
                // Each run is a new process, so it is given the hung Nodes before the healthy one.
                releases(rig, &running, &hung, &mut behind).await?;
            } else {
                running.announce(rig, &hung).await?;
                let is_called = |node| rig.talos.calls_for(address_of(node)) > 0;
                let all_are_called = async || Ok(hung.iter().all(is_called).then_some(()));
                eventually("a call to each hung machine", all_are_called).await?;
                releases(rig, &running, &[], &mut behind).await?;
            }
            audited.stop(running).await?;
            rig.clear().await?;
        }
        let measure = format!("Behind 100 hung machines, {}", trigger.name());
        table.add(measure, &behind, ("alone", &alone), 1.5);
    }
    Ok(())
}

async fn join_hung(rig: &Rig) -> Result<Vec<Node>> {
    let hung = Vec::from_iter((0..HUNG).map(|_| rig.boot()));
    for node in &hung {
        rig.talos.set(address_of(node), Fault::Hung);
        rig.api.create(NODES, &node.0).await?;
    }
    Ok(hung)
}

/// Times healthy Nodes from their registration to their release. Each is announced after `others`.
async fn releases(
    rig: &Rig,
    running: &Running,
    others: &[Node],
    samples: &mut Samples,
) -> Result<()> {
    let mut watch = rig.api.watch_nodes("").await?.1;
    for _ in 0..SAMPLES {
        sleep(Duration::from_millis(100)).await;
        let node = rig.boot();
        let (nodes, started) = ([others, std::slice::from_ref(&node)].concat(), Instant::now());
        rig.api.create(NODES, &node.0).await?;
        let _process = running.announce(rig, &nodes).await?;
        timeout(Duration::from_secs(30), watch.release_of(node.name())).await??;
        samples.time(started.elapsed());
    }
    Ok(())
}
