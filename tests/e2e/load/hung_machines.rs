//! Through every trigger, a healthy machine does not wait for those that hang.
//!
//! The clock is the product's own. When its time for a hung machine is up, it writes an Event. All
//! the work for the healthy machine must come before the first such Event.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use talos_sim::Fault;
use test_bed::{Cluster, EventSourceMapping, Moto, Options, eventually};

use super::fleet::{name, waiting};
use super::trigger::Trigger;
use super::{APPROVER, join_many};
use crate::triggers::payloads::{change, hint, post_event, reference};
use crate::world::World;

const CONTROLLERS: &str = "cloud-node,node-csr-approval";

/// Whether the product gave up on a machine before its last write to any other.
fn gave_up_first(world: &World<'_>) -> Result<bool> {
    let writes = world.writes()?;
    Ok(writes.iter().skip_while(|write| *write != "events").any(|write| write != "events"))
}

#[tokio::test]
async fn a_healthy_node_and_its_request_wait_for_none_of_100_hung_machines() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = World::running(&cluster, CONTROLLERS).await?;
    // Twelve of them have a day's requests pending.
    let mut hung = waiting(&world, 12, Fault::Hung, 96).await?;
    hung.extend(waiting(&world, 88, Fault::Hung, 1).await?);
    let mut delayed = Vec::new();
    for trigger in Trigger::ALL {
        // An account for each keeps their requests apart.
        world.run_as(cluster.relay_account_for(CONTROLLERS).await?)?;
        let calls = world.talos.calls();
        let mut running = trigger.start(&world).await?;
        // A sweep takes one list of Nodes, so the healthy machine has to be in that list.
        if trigger != Trigger::Sweep {
            running.announce(&hung).await?;
            let is_busy = async || Ok((world.talos.calls() > calls).then_some(()));
            eventually("a call to a hung machine", is_busy).await?;
        }
        let healthy = waiting(&world, 1, Fault::None, 1).await?;
        running.announce(&healthy).await?;
        let started = Instant::now();
        world.api.released(name(&healthy[0])).await?;
        let released = started.elapsed();
        world.api.approved(name(&healthy[1])).await?;
        println!("{trigger:?}: released in {released:.1?}, approved in {:.1?}", started.elapsed());
        drop(running);
        delayed.extend(gave_up_first(&world)?.then_some(trigger));
    }
    assert!(delayed.is_empty(), "the healthy machine waited for a hung one through {delayed:?}");
    Ok(())
}

#[tokio::test]
async fn a_lambda_that_polls_deletes_only_the_messages_that_are_done() -> Result<()> {
    let (world, moto) = (World::new().await?, Moto::shared().await?);
    let mapping = EventSourceMapping::start(moto, &world.product).await?;
    let (queue, hung) = (&mapping.queue, join_many(&world, 3, Fault::Hung).await?);
    // One by one, so that both invocations are taken and the last is polled.
    for member in &hung {
        moto.send(queue, &hint(&[&member.name])).await?;
        let is_called = async || Ok((world.talos.calls_for(&member.ip) > 0).then_some(()));
        eventually("a call to the hung machine", is_called).await?;
    }
    let healthy = world.join().await?;
    moto.send(queue, &json!({"neither": "hint nor call"})).await?;
    moto.send(queue, &hint(&[&healthy.name])).await?;
    world.api.released(&healthy.name).await?;
    assert!(!gave_up_first(&world)?, "{:?}", world.writes()?);

    for member in &hung {
        eventually("its Event", async || Ok(world.api.warnings(&member.name).await?.pop())).await?;
    }
    assert_eq!(moto.in_flight(queue).await?, 4, "the hung machines' and the malformed one");
    Ok(())
}

#[tokio::test]
async fn the_relay_passes_on_requests_while_a_hung_machines_is_pending() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = World::running(&cluster, APPROVER).await?;
    world.run_as(world.cluster.relay_account_for(APPROVER).await?)?;
    waiting(&world, 1, Fault::Hung, 1).await?;
    let healthy = world.join().await?;
    let _relay = world.product.spawn(&["relay"])?;
    let is_called = async || Ok((world.talos.calls() > 0).then_some(()));
    eventually("a call to the hung machine", is_called).await?;
    for _ in 0..3 {
        world.api.approved(&healthy.kubelet.ask_for(&[&healthy.ip]).await?).await?;
    }
    assert!(!gave_up_first(&world)?, "{:?}", world.writes()?);
    Ok(())
}

/// Knative's adapter sends one event at a time, and repeats one that fails before it goes on.
#[tokio::test]
async fn an_apiserver_source_gets_past_a_hung_machine_whose_work_goes_on() -> Result<()> {
    let world = World::new().await?;
    let (hung, healthy) = (world.join().await?, world.join().await?);
    world.talos.set(&hung.ip, Fault::Hung);
    let server = world.product.serve(&[]).await?;
    for (kind, member) in [("ref.add", &hung), ("ref.update", &hung), ("ref.add", &healthy)] {
        let reply = post_event(&server, &change(kind, &reference(&member.name))).await?;
        assert_eq!(reply.status, 200, "{kind} of {}", member.name);
    }
    world.api.released(&healthy.name).await?;
    assert!(!gave_up_first(&world)?);

    world.talos.set(&hung.ip, Fault::None);
    world.api.released(&hung.name).await.map(drop)
}
