//! The product asks no more of Talos and of the apiserver than they can take.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use http::{Method, Response};
use parking_lot::Mutex;
use talos_sim::Fault;
use test_bed::{ApiProxy, Cluster, Options};
use tokio::time::sleep;

use super::join_many;
use crate::world::{World, assert_mentions, outcomes};

#[tokio::test]
async fn no_healthy_node_fails_behind_an_endpoint_that_answers_200_calls_a_second() -> Result<()> {
    const NODES: usize = 600;
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    world.expect(&world.join().await?, "initialized").await?;
    let calls_for_one = world.talos.calls();
    join_many(&world, NODES - 1, Fault::None).await?;
    world.talos.set_rate(200);

    let report = world.reconcile(&["--all"]).await?.json()?;
    let failed = outcomes(&report).iter().filter(|it| **it == "failed").count();
    let calls = world.talos.calls() - calls_for_one;
    println!("{failed} failed; {calls} calls, {} at once", world.talos.most_in_flight());
    assert_eq!((outcomes(&report).len(), failed), (NODES, 0));
    assert!(calls <= calls_for_one * NODES as u64 * 11 / 10, "calls were repeated: {calls}");
    Ok(())
}

#[tokio::test]
async fn concurrency_bounds_the_writes_even_when_machines_are_slow() -> Result<()> {
    #[derive(Default)]
    struct Writes {
        now: usize,
        most: usize,
    }
    let (world, writes) = (World::new().await?, Arc::<Mutex<Writes>>::default());
    let shared = writes.clone();
    let proxy = ApiProxy::start(world.cluster, move |request, backend| {
        let writes = shared.clone();
        async move {
            if request.method() == Method::GET {
                return backend.forward(request).await;
            }
            {
                let mut writes = writes.lock();
                writes.now += 1;
                writes.most = writes.most.max(writes.now);
            }
            // Long enough for writes to overlap, if the product lets them.
            sleep(Duration::from_millis(150)).await;
            let answer = backend.forward(request).await;
            writes.lock().now -= 1;
            answer
        }
    })
    .await?;
    world.connect_through(&proxy)?;
    join_many(&world, 18, Fault::Slow(Duration::from_millis(500))).await?;
    // The Events about these are writes too.
    join_many(&world, 4, Fault::Down).await?;

    let report = world.reconcile(&["-l", &world.selector(), "--concurrency=2"]).await?.json()?;
    assert_eq!(outcomes(&report), [&["initialized"; 18][..], &["failed"; 4]].concat());
    assert_eq!(writes.lock().most, 2);
    Ok(())
}

/// Has the apiserver refuse the first request with `Retry-After`. Gives the times of all requests.
async fn busy_for(world: &World<'_>, seconds: u32) -> Result<(ApiProxy, Arc<Mutex<Vec<Instant>>>)> {
    let times = Arc::<Mutex<Vec<Instant>>>::default();
    let shared = times.clone();
    let proxy = ApiProxy::start(world.cluster, move |request, backend| {
        let mut times = shared.lock();
        let is_first = times.is_empty();
        times.push(Instant::now());
        async move {
            if !is_first {
                return backend.forward(request).await;
            }
            let refusal = Response::builder().status(429).header("retry-after", seconds);
            Ok(refusal.body("Too many requests, please try again later.".into())?)
        }
    })
    .await?;
    world.connect_through(&proxy)?;
    Ok((proxy, times))
}

#[tokio::test]
async fn a_busy_apiserver_is_left_alone_for_as_long_as_it_asks() -> Result<()> {
    let world = World::new().await?;
    let (_proxy, times) = busy_for(&world, 2).await?;
    world.expect(&world.join().await?, "initialized").await?;
    let times = times.lock();
    let pause = times[1] - times[0];
    assert!(pause >= Duration::from_secs(2), "it came back after {pause:?}");
    Ok(())
}

#[tokio::test]
async fn a_retry_after_beyond_the_deadline_fails_with_the_apiservers_answer() -> Result<()> {
    let world = World::new().await?;
    let (member, (_proxy, times)) = (world.join().await?, busy_for(&world, 3600).await?);
    let output =
        world.reconcile(&[&member.name, "--timeout=5s", "--installation=none"]).await?.exited(1)?;
    assert_mentions(output.stdout, &["429", r#""retryable": true"#]);
    assert_eq!(times.lock().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_command_that_cannot_look_for_the_installation_releases_no_node() -> Result<()> {
    let world = World::new().await?;
    let (member, _busy) = (world.join().await?, busy_for(&world, 3600).await?);
    assert_mentions(world.expect_failure(&member).await?, &["what is installed", "429"]);
    Ok(())
}
