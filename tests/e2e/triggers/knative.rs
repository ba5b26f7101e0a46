//! CloudEvents on `POST /`.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;
use talos_sim::Fault;
use test_bed::{Reply, eventually, free_address, unique};

use super::payloads::{PING, change, cloud_event, hint, post_by_sdk, post_event, reference};
use super::{fenced, logged};
use crate::world::{World, assert_mentions, aws};

#[tokio::test]
async fn an_event_from_the_official_sdk_initialises_a_node_in_each_form_and_mode() -> Result<()> {
    let world = World::new().await?;
    let server = world.product.serve(&[]).await?;
    for (form, mode) in [
        ("binary", "ref"),
        ("binary", "resource"),
        ("structured", "ref"),
        ("structured", "resource"),
    ] {
        let member = world.join_as(aws).await?;
        let data =
            if mode == "ref" { reference(&member.name) } else { world.node(&member).await?.0 };
        let kind = format!("dev.knative.apiserver.{mode}.add");
        let reply = post_by_sdk(&server, form, &kind, &data).await?;
        // A broker would take a body or a ce- header for a reply event.
        assert_eq!((reply.status, &*reply.body), (200, ""));
        assert!(reply.headers.keys().all(|name| !name.as_str().starts_with("ce-")));
        assert!(world.node(&member).await?.is_released(), "{form} {mode}");
    }
    Ok(())
}

#[tokio::test]
async fn a_heartbeat_costs_no_talos_call_and_a_whole_one_no_read_either() -> Result<()> {
    let world = World::new().await?;
    let (member, server) = (world.join().await?, world.product.serve(&[]).await?);
    world.expect(&member, "initialized").await?;
    let (calls, requests) = (world.talos.calls(), world.requests()?.len());

    let whole = change("resource.update", &world.node(&member).await?.0);
    assert_eq!(post_event(&server, &whole).await?.status, 200);
    assert_eq!(world.requests()?.len(), requests);
    let by_name = change("ref.update", &reference(&member.name));
    assert_eq!(post_event(&server, &by_name).await?.status, 200);
    assert_eq!((world.talos.calls(), world.requests()?.len()), (calls, requests + 1));
    Ok(())
}

#[tokio::test]
async fn updates_release_tainted_nodes_and_odd_events_do_not_spoil_their_batch() -> Result<()> {
    let world = World::new().await?;
    let (first, second) = (world.join_as(aws).await?, world.join_as(aws).await?);
    let batch = json!([
        change("ref.update", &reference(&first.name)),
        7,
        change("ref.add", &reference("../x")),
        change("ref.update", &reference("no-such-node")),
        change("resource.update", &world.node(&second).await?.0),
    ]);
    assert_eq!(post_event(&world.product.serve(&[]).await?, &batch).await?.status, 200);
    assert!(world.node(&first).await?.is_released() && world.node(&second).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn deletes_and_unknown_types_are_acknowledged_and_what_is_no_event_is_400() -> Result<()> {
    let world = World::new().await?;
    let (data, server) = (reference(&world.join().await?.name), world.product.serve(&[]).await?);
    for event in [change("ref.delete", &data), cloud_event("com.example.other", &data)] {
        assert_eq!(post_event(&server, &event).await?.status, 200);
    }
    let reply = server.post("/", &data).await?;
    assert_eq!(reply.status, 400);
    assert_mentions(reply.body, &["CloudEvent", "ce-type"]);
    assert_eq!(Reply::to(server.request(Method::POST, "/").json(&data)).await?.status, 401);
    world.assert_nothing_was_called();
    Ok(())
}

#[tokio::test]
async fn a_relays_hint_for_a_machine_that_is_down_gives_a_503_that_names_no_node() -> Result<()> {
    let world = World::new().await?;
    let (member, server) = (world.join().await?, world.product.serve(&[]).await?);
    world.talos.set(&member.ip, Fault::Down);
    let reply = post_event(&server, &hint(&[&member.name])).await?;
    assert_eq!(reply.status, 503);
    assert!(!reply.body.contains(&member.name) && !reply.headers.contains_key("retry-after"));
    Ok(())
}

fn lists(world: &World<'_>) -> Result<usize> {
    Ok(world
        .requests()?
        .iter()
        .filter(|it| it.verb == "list" && !it.uri.contains("continue"))
        .count())
}

#[tokio::test]
async fn a_ping_sweeps_and_one_that_finds_a_sweep_running_starts_no_other() -> Result<()> {
    let world = fenced().await?;
    let (member, server) = (world.join_as(aws).await?, world.product.serve(&[]).await?);
    let ping = cloud_event(PING, &json!({}));
    let second = async {
        assert_eq!(post_event(&server, &ping).await?.status, 200);
        Ok(())
    };
    let first = post_by_sdk(&server, "binary", PING, &ping["data"]);
    assert_eq!(world.interrupt(&member, first, second).await?.status, 200);
    assert!(world.node(&member).await?.is_released());
    assert_eq!(lists(&world)?, 1);
    Ok(())
}

#[tokio::test]
async fn pings_without_a_token_start_one_sweep_and_a_token_starts_another() -> Result<()> {
    let world = fenced().await?;
    let mut server = world.product.serve(&["--allow-unauthenticated"]).await?;
    let (token, ping) = (std::mem::take(&mut server.token), cloud_event(PING, &json!({})));
    for _ in 0..3 {
        assert_eq!(post_event(&server, &ping).await?.status, 200);
    }
    assert_eq!(lists(&world)?, 1);
    server.token = token;
    assert_eq!(post_event(&server, &ping).await?.status, 200);
    assert_eq!(lists(&world)?, 2);
    Ok(())
}

#[tokio::test]
async fn the_port_comes_from_knatives_variable() -> Result<()> {
    let (mut world, port) = (World::new().await?, free_address()?.port());
    world.product.set("PORT", port.to_string());
    let mut process = world.product.spawn(&[
        "serve",
        "--token-file",
        &world.product.home.write("tokens", unique("bearer-token"))?,
    ])?;
    logged(&mut process, &["listening", &format!(":{port}")]).await?;
    tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
    Ok(())
}

#[tokio::test]
async fn a_sources_event_is_acknowledged_and_retried_until_the_machine_is_back() -> Result<()> {
    let world = World::new().await?;
    let (member, server) = (world.join().await?, world.product.serve(&[]).await?);
    world.talos.set(&member.ip, Fault::Down);
    let reply = post_event(&server, &change("ref.add", &reference(&member.name))).await?;
    assert_eq!(reply.status, 200);
    let retries = || server.process.stderr().matches("will be tried again").count();
    eventually("three passes", async || Ok((retries() >= 3).then_some(()))).await?;
    world.talos.set(&member.ip, Fault::None);
    world.api.released(&member.name).await?;
    assert!(
        !server.process.stderr().contains("}:reconcile{"),
        "each pass nests a span in the last"
    );
    Ok(())
}
