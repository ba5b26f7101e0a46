//! Many Nodes and certificate requests, made cheaply.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::Value;
use talos_sim::Fault;
use test_bed::CSRS;

use crate::world::{Member, World};

/// Boots `count` machines that have `fault`. Gives each one's Node, followed by its `requests`.
pub async fn waiting(
    world: &World<'_>,
    count: usize,
    fault: Fault,
    requests: usize,
) -> Result<Vec<Value>> {
    let join = async |_| {
        let member = world.boot(|machine| machine)?;
        world.talos.set(&member.ip, fault);
        let mut objects = vec![world.api.create("/api/v1/nodes", &member.kubelet.manifest).await?];
        let request = member.kubelet.serving_request(&[&member.ip])?;
        for _ in 0..requests {
            objects.push(ask(world, &member, &request).await?);
        }
        anyhow::Ok(objects)
    };
    stream::iter(0..count).map(join).buffered(16).try_concat().await
}

/// Impersonation saves a TLS handshake for each kubelet.
async fn ask(world: &World<'_>, member: &Member, request: &Value) -> Result<Value> {
    let post = world
        .api
        .request(Method::POST, CSRS)
        .header("impersonate-user", format!("system:node:{}", member.name))
        .header("impersonate-group", "system:nodes");
    Ok(post.json(request).send().await?.error_for_status()?.json().await?)
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}
