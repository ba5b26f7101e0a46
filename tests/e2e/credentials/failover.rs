//! The connection to Talos: which endpoint it goes to, and how long it is kept.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::Result;
use talos_sim::{Credentials, Role};
use test_bed::Server;

use crate::world::{World, assert_mentions, registrations};

fn use_endpoints(world: &World<'_>, endpoints: &[SocketAddr]) -> Result<String> {
    let endpoints = Some(endpoints.iter().map(ToString::to_string).collect());
    world.issue_talosconfig(Credentials { endpoints, ..Credentials::default() })
}

/// Expects a Node to be initialised, whether `bad` is listed before or after a good endpoint.
async fn passes_over(world: &World<'_>, bad: SocketAddr) -> Result<()> {
    let good = world.talos.add_endpoint(Role::ControlPlane).await;
    for endpoints in [[bad, good], [good, bad]] {
        use_endpoints(world, &endpoints)?;
        world.expect(&world.join().await?, "initialized").await?;
    }
    Ok(())
}

/// Registers a Node and expects one call to `server` to release it.
async fn serves_a_node(world: &World<'_>, server: &Server) -> Result<()> {
    let member = world.join().await?;
    assert_eq!(server.post("/audit", &registrations(&[&member])).await?.status, 200);
    assert!(world.node(&member).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn a_dead_endpoint_is_passed_over() -> Result<()> {
    let world = World::new().await?;
    world.talos.stop().await;
    passes_over(&world, world.talos.endpoint()).await
}

#[tokio::test]
async fn a_silent_endpoint_is_passed_over() -> Result<()> {
    let never_accepts = TcpListener::bind("127.0.0.1:0")?;
    passes_over(&World::new().await?, never_accepts.local_addr()?).await
}

#[tokio::test]
async fn a_worker_among_the_endpoints_is_passed_over() -> Result<()> {
    let world = World::new().await?;
    let worker = world.boot(|machine| machine)?;
    passes_over(&world, world.talos.add_endpoint(Role::Worker(&worker.ip)).await).await
}

#[tokio::test]
async fn with_every_endpoint_dead_the_failure_names_them_and_is_retryable() -> Result<()> {
    let world = World::new().await?;
    world.talos.stop().await;
    let error = world.expect_failure(&world.join().await?).await?;
    assert_mentions(&error["cause"], &[&world.talos.endpoint().to_string()]);
    assert_eq!(error["retryable"], true);
    Ok(())
}

#[tokio::test]
async fn one_connection_serves_every_invocation() -> Result<()> {
    let world = World::new().await?;
    let server = world.product.serve(&[]).await?;
    let invocation = || serves_a_node(&world, &server);
    tokio::try_join!(invocation(), invocation(), invocation())?;
    invocation().await?;
    assert_eq!(world.talos.connections(), 1);
    Ok(())
}

#[tokio::test]
async fn an_endpoint_that_became_slow_gets_each_call_once() -> Result<()> {
    let world = World::new().await?;
    let server = world.product.serve(&[]).await?;
    serves_a_node(&world, &server).await?;
    world.talos.take_reads();
    world.talos.set_delay(Duration::from_secs(3));
    serves_a_node(&world, &server).await?;
    assert_eq!(world.talos.take_reads()["PlatformMetadatas.talos.dev"], 1);
    Ok(())
}

#[tokio::test]
async fn a_connection_that_died_is_remade_unnoticed() -> Result<()> {
    let world = World::new().await?;
    let server = world.product.serve(&[]).await?;
    serves_a_node(&world, &server).await?;
    world.talos.restart().await;
    serves_a_node(&world, &server).await?;
    assert_eq!(world.talos.connections(), 2);
    Ok(())
}

#[tokio::test]
async fn another_endpoint_takes_over_from_one_that_dies() -> Result<()> {
    let world = World::new().await?;
    let spare = world.talos.add_endpoint(Role::ControlPlane).await;
    use_endpoints(&world, &[world.talos.endpoint(), spare])?;
    let server = world.product.serve(&[]).await?;
    serves_a_node(&world, &server).await?;
    world.talos.stop().await;
    serves_a_node(&world, &server).await
}

#[tokio::test]
async fn a_replaced_talosconfig_is_used_without_a_restart() -> Result<()> {
    let world = World::new().await?;
    let server = world.product.serve(&[]).await?;
    serves_a_node(&world, &server).await?;

    world.issue_talosconfig(Credentials::default())?;
    serves_a_node(&world, &server).await?;
    assert_eq!(world.talos.connections(), 2, "a renewed certificate gets a new connection");

    world.talos.rotate_ca();
    world.issue_talosconfig(Credentials::default())?;
    serves_a_node(&world, &server).await
}
