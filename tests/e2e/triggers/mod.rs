//! Every way in which work reaches the reconciler, and what their tests share.

pub mod admission;
mod alike;
mod audit;
pub mod aws_credentials;
pub mod http;
mod knative;
mod lambda;
pub mod payloads;
mod plugins;
mod relay;
mod secrets;

use anyhow::Result;
use reconciler_model::rbac;
use test_bed::{Cluster, Moto, Process, Product, Wire, eventually};

use crate::world::World;

/// A world in the shared cluster, whose sweeps and watches leave the other tests' Nodes alone.
async fn fenced() -> Result<World<'static>> {
    let mut world = World::new().await?;
    world.product.configure(&fence(&world))?;
    Ok(world)
}

/// The config for that.
pub fn fence(world: &World<'_>) -> String {
    format!("reconciler: {{nodeSelector: '{}'}}\n", world.selector())
}

/// An installation for a relay that only forwards: the rights to watch, and nothing for Talos.
pub async fn forwarder(cluster: &Cluster, controllers: &str) -> Result<Product> {
    let rights = rbac::to_watch(&controllers.parse().map_err(anyhow::Error::msg)?);
    let mut product = Product::new(&cluster.account(&rights).await?.kubeconfig, "")?;
    product.env.remove("TALOSCONFIG");
    product.set("TALOS_RECONCILER_CONTROLLERS", controllers);
    Ok(product)
}

/// Starts a relay that reconciles by itself, with the least rights for that.
async fn relay_in_place(world: &World<'_>, controllers: &str) -> Result<Process> {
    let account = world.cluster.relay_account_for(controllers).await?;
    let kubeconfig = world.product.home.write("relay.kubeconfig", account.kubeconfig)?;
    world.product.spawn(&["relay", "--kubeconfig", &kubeconfig])
}

/// Leads the connections of `product` to the apiserver through a wire.
async fn wire_to_apiserver(cluster: &Cluster, product: &Product) -> Result<Wire> {
    let wire = Wire::to(cluster.url().trim_start_matches("https://").parse()?).await?;
    let kubeconfig = std::fs::read_to_string(product.home.join("kubeconfig"))?;
    let url = format!("https://{}", wire.address);
    product.home.write("kubeconfig", kubeconfig.replace(&cluster.url(), &url))?;
    Ok(wire)
}

/// Waits for a line of the log that has all of `words`.
async fn logged(process: &mut Process, words: &[&str]) -> Result<()> {
    let has = |line: &str| words.iter().all(|word| line.contains(word));
    process.ready(async |process| process.stderr().lines().any(has).then_some(())).await
}

/// Waits for a message in `queue` that mentions `word`, and gives its body.
async fn message(moto: &Moto, queue: &str, word: &str) -> Result<String> {
    let find = async || Ok(moto.receive(queue).await?.into_iter().find(|it| it.contains(word)));
    eventually("a message", find).await
}
