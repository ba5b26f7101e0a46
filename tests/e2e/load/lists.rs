//! Lists of large Nodes over a poor link.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt};
use http::Response;
use http_body_util::{BodyExt, Channel};
use hyper::body::Bytes;
use reqwest::Body;
use serde_json::json;
use talos_sim::Fault;
use test_bed::ApiProxy;
use tokio::time::sleep;

use super::join_many;
use crate::world::{World, outcomes};

/// Enough to pass 128 KiB, below which the apiserver compresses nothing.
const NODES: usize = 8;
const NODE_BYTES: usize = 22_000;
const PIECES: usize = 30;

/// What the link has carried in answer to lists.
#[derive(Default)]
struct Carried {
    lists: AtomicUsize,
    bytes: AtomicUsize,
}

type Pieces = BoxStream<'static, Bytes>;

/// Sweeps large Nodes. `link` gets the number of each list and the pieces of its answer.
async fn sweep_over(link: fn(usize, Pieces) -> Pieces) -> Result<Arc<Carried>> {
    let (world, carried) = (World::new().await?, Arc::<Carried>::default());
    let images =
        (0..NODE_BYTES / 100).map(|n| format!("registry.example.com/image@sha256:{n:066}"));
    // With a providerID, a Node causes no list but the sweep's own.
    let padding = json!({
        "metadata": {"annotations": {"example.com/images": String::from_iter(images)}},
        "spec": {"providerID": "example://large"},
    });
    for member in join_many(&world, NODES, Fault::None).await? {
        world.patch(&member, padding.clone()).await?;
    }
    let shared = carried.clone();
    let proxy = ApiProxy::start(world.cluster, move |request, backend| {
        let (carried, is_list) = (shared.clone(), request.uri().path() == "/api/v1/nodes");
        async move {
            let answer = backend.forward(request).await?;
            if !is_list {
                return Ok(answer);
            }
            let (head, body) = answer.into_parts();
            let body = body.collect().await?.to_bytes();
            carried.bytes.fetch_add(body.len(), Relaxed);
            let pieces = body.chunks(body.len().div_ceil(PIECES)).map(Bytes::copy_from_slice);
            let pieces = stream::iter(Vec::from_iter(pieces)).boxed();
            let pieces = link(carried.lists.fetch_add(1, Relaxed), pieces);
            Ok(Response::from_parts(head, streamed(pieces)))
        }
    })
    .await?;
    world.connect_through(&proxy)?;
    let report = world.reconcile(&["-l", &world.selector()]).await?.exited(0)?.json()?;
    assert_eq!(outcomes(&report), ["initialized"; NODES]);
    Ok(carried)
}

fn streamed(mut pieces: Pieces) -> Body {
    let (mut sender, body) = Channel::<Bytes>::new(1);
    tokio::spawn(async move {
        while let Some(piece) = pieces.next().await
            && sender.send_data(piece).await.is_ok()
        {}
    });
    Body::wrap(body)
}

#[tokio::test]
async fn a_list_travels_compressed() -> Result<()> {
    let bytes = sweep_over(|_, pieces| pieces).await?.bytes.load(Relaxed);
    assert!(bytes < NODES * NODE_BYTES / 4, "{bytes} bytes");
    Ok(())
}

#[tokio::test]
async fn a_list_that_takes_15_seconds_but_keeps_coming_is_read_once() -> Result<()> {
    let slow = |_, pieces: Pieces| {
        pieces.then(|piece| sleep(Duration::from_millis(500)).map(|()| piece)).boxed()
    };
    assert_eq!(sweep_over(slow).await?.lists.load(Relaxed), 1);
    Ok(())
}

#[tokio::test]
async fn a_list_that_goes_silent_is_asked_for_again() -> Result<()> {
    let stalls_once = |list, pieces: Pieces| match list {
        0 => pieces.take(PIECES / 2).chain(stream::pending()).boxed(),
        _ => pieces,
    };
    assert_eq!(sweep_over(stalls_once).await?.lists.load(Relaxed), 2);
    Ok(())
}
