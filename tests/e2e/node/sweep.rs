//! Many Nodes in one run: `--all` and `-l`.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use test_bed::{Cluster, Options, Request, eventually};

use crate::world::{PLATFORM, World, aws, outcomes, registrations};

#[tokio::test]
async fn a_selector_picks_its_nodes_and_a_second_sweep_only_lists() -> Result<()> {
    let (world, neighbour) = (World::new().await?, World::new().await?);
    let (_, _, foreign) = (world.join().await?, world.join().await?, neighbour.join().await?);
    let sweep = async || world.reconcile(&["-l", &world.selector()]).await?.exited(0)?.json();
    assert_eq!(outcomes(&sweep().await?), ["initialized"; 2]);
    assert!(!world.node(&foreign).await?.is_released());

    let before = world.requests()?.len();
    assert_eq!(outcomes(&sweep().await?), ["unchanged"; 2]);
    let requests = world.requests()?.into_iter().skip(before);
    let requests = Vec::from_iter(requests.map(|it| format!("{} {}", it.verb, it.resource)));
    assert_eq!(requests, ["list leases", "list nodes"]);
    Ok(())
}

#[tokio::test]
async fn uninitialised_nodes_come_first() -> Result<()> {
    let world = World::new().await?;
    let (old, new) = (world.join_as(aws).await?, world.join_as(aws).await?);
    world.expect(&old, "initialized").await?;
    world.patch(&old, json!({"metadata": {"labels": {PLATFORM: null}}})).await?;
    // Talos then answers in the order in which it was asked.
    world.talos.set_rate(20);

    let before = world.requests()?.len();
    world.reconcile(&["-l", &world.selector(), "--concurrency=1"]).await?.exited(0)?;
    let writes = world.requests()?.into_iter().skip(before).filter(Request::is_write);
    assert_eq!(writes.map(|it| it.name).collect::<Vec<_>>(), [&*new.name, &*new.name, &*old.name]);
    Ok(())
}

#[tokio::test]
async fn the_reads_of_one_machine_go_out_together() -> Result<()> {
    let world = World::new().await?;
    world.expect(&world.join().await?, "initialized").await?;
    let (reads, member) = (world.talos.calls(), world.join().await?);
    let together = async || Ok((world.talos.most_in_flight() == reads).then_some(()));
    let held = eventually("every read to be sent before any is answered", together);
    world.interrupt(&member, world.expect(&member, "initialized"), held).await.map(drop)
}

#[tokio::test]
async fn all_reaches_the_nodes_beyond_the_first_page() -> Result<()> {
    const OTHERS: usize = 510;
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let create = async |number| {
        world
            .api
            .create("/api/v1/nodes", &json!({"metadata": {"name": format!("a-{number}")}}))
            .await
    };
    stream::iter(0..OTHERS).map(create).buffer_unordered(8).try_collect::<Vec<_>>().await?;
    world.join().await?;

    let report = world.reconcile(&["--all"]).await?.exited(0)?.json()?;
    assert_eq!(outcomes(&report), [vec!["skipped"; OTHERS], vec!["initialized"]].concat());
    let lists: Vec<_> = world
        .requests()?
        .into_iter()
        .filter(|it| it.verb == "list" && it.resource == "nodes")
        .collect();
    assert!(lists.len() > 1 && lists.iter().all(|it| it.uri.contains("limit=")), "{lists:?}");
    Ok(())
}

#[tokio::test]
async fn a_sweep_fails_while_the_apiserver_is_down_and_catches_up_when_it_is_back() -> Result<()> {
    let mut cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let (first, missed) = (world.join().await?, world.join().await?);
    let server = world.product.serve(&[]).await?;
    assert_eq!(server.post("/audit", &registrations(&[&first])).await?.status, 200);
    let World { api, talos: _talos, product: _product, .. } = world;

    cluster.stop_apiserver();
    assert_eq!(server.post("/reconcile", &json!({"all": true})).await?.status, 503);
    cluster.restart_apiserver().await?;
    let reply = server.post("/reconcile", &json!({"all": true})).await?;
    assert_eq!(outcomes(&reply.json()?), ["unchanged", "initialized"]);
    assert!(api.node(&missed.name).await?.is_released());
    Ok(())
}
