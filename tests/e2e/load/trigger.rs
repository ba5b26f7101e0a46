//! Runs the product behind any trigger, so that one scenario can go through all of them.

use anyhow::Result;
use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::Value;
use test_bed::{EventSourceMapping, Moto, Process, Product, Server, batch, created, requested};
use tokio::task::JoinSet;

use crate::triggers::payloads::{change, hint, review_of};
use crate::world::World;

const ADMISSION_TOKEN: &str = "for-admission-alone";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    Sweep,
    Relay,
    OnDemand,
    ForwardingRelay,
    Audit,
    Admission,
    ApiServerSource,
    Lambda,
}

/// The processes behind one trigger. Dropping it kills them.
pub struct Running {
    trigger: Trigger,
    deliveries: JoinSet<()>,
    processes: Vec<Process>,
    server: Option<Server>,
    mapping: Option<EventSourceMapping>,
    product: Product,
}

impl Trigger {
    pub const ALL: [Self; 8] = [
        Self::OnDemand,
        Self::Relay,
        Self::Sweep,
        Self::ForwardingRelay,
        Self::Audit,
        Self::Admission,
        Self::ApiServerSource,
        Self::Lambda,
    ];

    /// Starts a copy of the world's product, with its present variables and kubeconfig. Its account
    /// needs a relay's permissions.
    pub async fn start(self, world: &World<'_>) -> Result<Running> {
        let kubeconfig = std::fs::read_to_string(world.product.home.join("kubeconfig"))?;
        let mut product = Product::new(&kubeconfig, &world.talos.talosconfig())?;
        for (key, value) in &world.product.env {
            product.env.entry(key.clone()).or_insert_with(|| value.clone());
        }
        let mut processes = Vec::new();
        let mut server = None;
        let mut mapping = None;
        match self {
            Self::Sweep => {}
            Self::Relay => processes.push(product.spawn(&["relay"])?),
            Self::OnDemand => processes.push(product.spawn(&["relay", "--scale-to-zero=pods"])?),
            Self::ForwardingRelay => {
                let url = &server.insert(product.serve(&[]).await?).url;
                let tokens = product.home.join("tokens");
                processes.push(product.spawn(&["relay", "--to", url, "--token-file", &tokens])?);
            }
            Self::Audit | Self::Admission | Self::ApiServerSource => {
                let tokens = product.home.write("admission-tokens", ADMISSION_TOKEN)?;
                server = Some(product.serve(&["--admission-token-file", &tokens]).await?);
            }
            Self::Lambda => {
                mapping = Some(EventSourceMapping::start(Moto::shared().await?, &product).await?);
            }
        }
        let deliveries = JoinSet::new();
        Ok(Running { trigger: self, deliveries, processes, server, mapping, product })
    }
}

impl Running {
    /// Sends what the trigger would for these Nodes and certificate requests, and does not wait
    /// for the work. A relay finds them by itself.
    pub async fn announce(&mut self, objects: &[Value]) -> Result<()> {
        match self.trigger {
            Trigger::Relay | Trigger::OnDemand | Trigger::ForwardingRelay => {}
            Trigger::Sweep => self.processes.push(self.product.spawn(&["reconcile", "--all"])?),
            Trigger::Audit => {
                let event = |object| match is_node(object) {
                    true => created(node_of(object)),
                    false => requested(node_of(object)),
                };
                self.post("/audit", "json", vec![batch(objects.iter().map(event))]);
            }
            Trigger::Admission => {
                let reviews = objects.iter().map(review_of).collect();
                self.post(&format!("/admission/{ADMISSION_TOKEN}"), "json", reviews);
            }
            Trigger::ApiServerSource => {
                let events = objects.iter().map(|object| change("resource.update", object));
                self.post("/", "cloudevents+json", events.collect());
            }
            Trigger::Lambda => {
                let queue = &self.mapping.as_ref().expect("it was started").queue;
                let mut nodes = Vec::from_iter(objects.iter().map(node_of));
                nodes.dedup();
                let mut event = hint(&nodes);
                // This is how a relay tells of a change to a Node that is not new.
                if objects.iter().all(|object| object["spec"]["providerID"].is_string()) {
                    event["data"]["onlyIfUnsettled"] = true.into();
                }
                Moto::shared().await?.send(queue, &event).await?;
            }
        }
        Ok(())
    }

    /// What its processes have logged, apart from Lambda's.
    pub fn log(&self) -> String {
        let server = self.server.iter().map(|server| &server.process);
        server.chain(&self.processes).map(Process::stderr).collect()
    }

    fn post(&mut self, path: &str, content_type: &str, bodies: Vec<Value>) {
        let server = self.server.as_ref().expect("it was started");
        let posts = Vec::from_iter(bodies.iter().map(|body| {
            let request = server.request(Method::POST, path).bearer_auth(&server.token);
            request.header("content-type", format!("application/{content_type}")).json(body).send()
        }));
        self.deliveries.spawn(stream::iter(posts).for_each_concurrent(16, |post| async {
            _ = post.await;
        }));
    }
}

fn is_node(object: &Value) -> bool {
    object["kind"] == "Node"
}

/// The name of a Node, or of the Node that made a request.
fn node_of(object: &Value) -> &str {
    match object["spec"]["username"].as_str() {
        Some(user) => user.trim_start_matches("system:node:"),
        None => object["metadata"]["name"].as_str().unwrap_or_default(),
    }
}
