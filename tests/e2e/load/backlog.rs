//! 1,000 Nodes and their requests wait, with pod CIDRs, for two processes and a slow API server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::Method;
use parking_lot::Mutex;
use talos_sim::Fault;
use test_bed::{ApiProxy, Backend, CLAIM_NAMESPACE, Cluster, Options, eventually};
use tokio::time::{MissedTickBehavior, interval};

use super::fleet::waiting;
use super::trigger::Trigger;
use crate::ipam::allocator;
use crate::world::World;

const CONTROLLERS: &str = "cloud-node,node-csr-approval,node-ipam-controller";
const NODES: usize = 1000;
const REQUESTS_A_SECOND: u32 = 150;

#[derive(Clone, Copy, PartialEq)]
enum Served {
    NodeWrite,
    Approval,
    Other,
}

/// An API server that serves requests at a fixed rate, first come first served.
struct SlowServer {
    served: Arc<Mutex<Vec<Served>>>,
    _proxy: ApiProxy,
}

impl SlowServer {
    /// Unless it `stores_nodes`, a write to a Node hangs, and the backlog stays for the next trigger.
    async fn start(world: &World<'_>, stores_nodes: bool) -> Result<Self> {
        let mut turns = interval(Duration::from_secs(1) / REQUESTS_A_SECOND);
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let turns = Arc::new(tokio::sync::Mutex::new(turns));
        let served = Arc::<Mutex<Vec<Served>>>::default();
        let log = served.clone();
        let proxy = ApiProxy::start(world.cluster, move |request, backend: Backend| {
            let turns = turns.clone();
            let log = log.clone();
            async move {
                turns.lock().await.tick().await;
                let kind = match (request.method(), request.uri().path()) {
                    (&Method::PATCH, path) if path.contains("/nodes/") => Served::NodeWrite,
                    (&Method::PATCH, path) if path.ends_with("/approval") => Served::Approval,
                    _ => Served::Other,
                };
                log.lock().push(kind);
                if kind == Served::NodeWrite && !stores_nodes {
                    std::future::pending::<()>().await;
                }
                backend.forward(request).await
            }
        })
        .await?;
        world.connect_through(&proxy)?;
        Ok(Self { served, _proxy: proxy })
    }

    /// Waits for the `nth` request of a `kind`, and says how many requests came before it.
    async fn requests_before(&self, nth: usize, kind: Served) -> Result<usize> {
        eventually("the writes", async || {
            let served = self.served.lock();
            Ok((0..served.len()).filter(|index| served[*index] == kind).nth(nth - 1))
        })
        .await
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_first_of_1000_nodes_is_written_within_400_requests_and_the_rest_follow() -> Result<()>
{
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = allocator(&cluster, CONTROLLERS).await?;
    world.run_as(cluster.relay_account_for(CONTROLLERS).await?)?;
    world.talos.set_ranges("10.64.0.0/11", "10.96.0.0/12");
    let objects = waiting(&world, NODES, Fault::None, 1).await?;
    let claims = format!("/apis/coordination.k8s.io/v1/namespaces/{CLAIM_NAMESPACE}/leases");

    let mut slow = Vec::new();
    for trigger in Trigger::ALL {
        let server = SlowServer::start(&world, false).await?;
        let mut both = [trigger.start(&world).await?, trigger.start(&world).await?];
        for running in &mut both {
            running.announce(&objects).await?;
        }
        let requests = server.requests_before(1, Served::NodeWrite).await?;
        println!("{trigger:?}: {requests} requests before the first write");
        slow.extend((requests > 400).then_some(trigger));
        drop((both, server));
        world.api.delete(&claims).await?;
    }
    assert_eq!(slow, []);

    // A Node needs a claim, two writes, an approval and two Events. The rest is for reads, for the
    // passes that are under way, and for the Nodes that both processes take.
    let server = SlowServer::start(&world, true).await?;
    let both = [Trigger::OnDemand.start(&world).await?, Trigger::OnDemand.start(&world).await?];
    let requests = server.requests_before(NODES / 2, Served::Approval).await?;
    println!("{requests} requests for half of the Nodes");
    assert!(requests <= 9 * NODES / 2, "{requests} requests");
    for log in both.map(|running| running.log()) {
        assert!(!log.contains("tried again") && !log.contains("time ran out"), "{log}");
    }
    Ok(())
}
