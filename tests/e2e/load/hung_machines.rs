//! Through every trigger, a healthy machine does not wait for those that hang.
//!
//! The clock is the product's own. When its time for a hung machine is up, it writes an Event. All
//! the work for the healthy machine must come before the first such Event.

use std::any::Any;
use std::time::Instant;

use anyhow::Result;
use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{
    Cluster, EventSourceMapping, Moto, Options, Server, batch, created, eventually, requested,
};
use tokio_util::task::AbortOnDropHandle;

use super::{APPROVER, ask_all, join_many};
use crate::triggers::payloads::{change, hint, post_event, reference, review_of};
use crate::triggers::{admission, forwarder};
use crate::world::{Member, World};

const CONTROLLERS: &str = "cloud-node,node-csr-approval";

#[derive(Clone, Copy, Debug)]
enum Trigger {
    Cli,
    Lambda,
    Relay,
    ForwardingRelay,
    Admission,
    Knative,
    Audit,
}

/// A machine whose Node is tainted and whose certificate request is pending.
struct Waiting {
    member: Member,
    node: Value,
    request: Value,
}

/// Keeps processes and requests alive until it is dropped.
type Running = Box<dyn Any>;

async fn waiting(world: &World<'_>, count: usize, fault: Fault) -> Result<Vec<Waiting>> {
    let members = join_many(world, count, fault).await?;
    let (names, mut all) = (ask_all(&members).await?, Vec::new());
    for (member, name) in members.into_iter().zip(names) {
        let (node, request) = (world.node(&member).await?.0, world.api.csr(&name).await?);
        all.push(Waiting { member, node, request });
    }
    Ok(all)
}

/// Sends `serve` what `trigger` would for these machines, all at once.
fn announce(trigger: Trigger, server: &Server, machines: &[Waiting]) -> Running {
    let objects = machines.iter().flat_map(|it| [&it.node, &it.request]);
    let (path, content_type, bodies) = match trigger {
        Trigger::Admission => (admission::PATH, "json", objects.map(review_of).collect()),
        Trigger::Knative => {
            ("/", "cloudevents+json", objects.map(|it| change("resource.add", it)).collect())
        }
        _ => {
            let names = machines.iter().map(|it| &it.member.name);
            ("/audit", "json", vec![batch(names.flat_map(|it| [created(it), requested(it)]))])
        }
    };
    let posts = join_all(bodies.iter().map(|body| {
        let request = server.request(Method::POST, path).bearer_auth(&server.token);
        request.header("content-type", format!("application/{content_type}")).json(body).send()
    }));
    Box::new(AbortOnDropHandle::new(tokio::spawn(posts)))
}

/// Starts `trigger` on the hung machines, and then gives it a healthy one.
async fn start(
    trigger: Trigger,
    world: &World<'_>,
    hung: &[Waiting],
) -> Result<(Running, Waiting)> {
    let calls = world.talos.calls();
    let healthy = async || anyhow::Ok(waiting(world, 1, Fault::None).await?.remove(0));
    let healthy_once_busy = async || {
        let is_busy = async || Ok((world.talos.calls() > calls).then_some(()));
        eventually("a call to a hung machine", is_busy).await?;
        healthy().await
    };
    Ok(match trigger {
        // It takes one list of Nodes, so the healthy machine has to be in that list.
        Trigger::Cli => {
            let healthy = healthy().await?;
            (Box::new(world.product.spawn(&["reconcile", "--all"])?), healthy)
        }
        Trigger::Lambda => {
            let moto = Moto::shared().await?;
            let mapping = EventSourceMapping::start(moto, &world.product).await?;
            for machine in hung {
                moto.send(&mapping.queue, &hint(&[&machine.member.name])).await?;
            }
            let healthy = healthy_once_busy().await?;
            moto.send(&mapping.queue, &hint(&[&healthy.member.name])).await?;
            (Box::new(mapping), healthy)
        }
        Trigger::Relay => (Box::new(world.product.spawn(&["relay"])?), healthy_once_busy().await?),
        Trigger::ForwardingRelay => {
            let server = world.product.serve(&[]).await?;
            let outside = forwarder(world.cluster, CONTROLLERS).await?;
            let token = outside.home.write("token", &server.token)?;
            let relay = outside.spawn(&["relay", "--to", &server.url, "--token-file", &token])?;
            (Box::new((relay, outside, server)), healthy_once_busy().await?)
        }
        Trigger::Admission | Trigger::Knative | Trigger::Audit => {
            let server = world.product.serve(&[]).await?;
            let first = announce(trigger, &server, hung);
            let healthy = healthy_once_busy().await?;
            let second = announce(trigger, &server, std::slice::from_ref(&healthy));
            (Box::new((server, first, second)), healthy)
        }
    })
}

/// Whether the product gave up on a machine before its last write to any other.
fn gave_up_first(world: &World<'_>) -> Result<bool> {
    let writes = world.writes()?;
    Ok(writes.iter().skip_while(|it| *it != "events").any(|it| it != "events"))
}

#[tokio::test]
async fn a_healthy_node_and_its_request_wait_for_none_of_100_hung_machines() -> Result<()> {
    use Trigger::*;
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = World::running(&cluster, CONTROLLERS).await?;
    admission::open(&mut world)?;
    let (hung, mut delayed) = (waiting(&world, 100, Fault::Hung).await?, Vec::new());
    for trigger in [Cli, Lambda, Relay, ForwardingRelay, Admission, Knative, Audit] {
        // An account for each keeps their requests apart.
        world.run_as(cluster.relay_account_for(CONTROLLERS).await?)?;
        let (running, healthy) = start(trigger, &world, &hung).await?;
        let started = Instant::now();
        world.api.released(&healthy.member.name).await?;
        let released = started.elapsed();
        world.api.approved(healthy.request["metadata"]["name"].as_str().unwrap()).await?;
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
    let (hung, healthy) = (waiting(&world, 1, Fault::Hung).await?, world.join().await?);
    let _relay = world.product.spawn(&["relay"])?;
    let is_called = async || Ok((world.talos.calls_for(&hung[0].member.ip) > 0).then_some(()));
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
