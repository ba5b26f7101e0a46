//! A kubelet that gets no certificate asks again every 15 minutes, so a day leaves 96 requests.

use std::time::Duration;

use anyhow::Result;
use talos_sim::Fault;
use test_bed::{Account, Cluster, Options};
use test_fuzz::setting;
use tokio::time::sleep;

use super::fleet::waiting;
use super::trigger::Trigger;
use crate::world::World;

const CONTROLLERS: &str = "cloud-node,node-csr-approval";

/// `DEAD_MACHINE_MINUTES=6` goes on for that long, and also checks the last minute.
#[tokio::test]
async fn a_dead_machines_96_requests_cost_at_most_960_api_requests_in_20_seconds() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::running(&cluster, CONTROLLERS).await?;
    let objects = waiting(&world, 1, Fault::Down, 96).await?;
    // All triggers run at once. An account for each keeps their requests apart.
    let mut accounts = Vec::new();
    let mut running = Vec::new();
    for trigger in Trigger::ALL {
        let account = cluster.relay_account_for(CONTROLLERS).await?;
        world.product.home.write("kubeconfig", &account.kubeconfig)?;
        accounts.push(account);
        running.push(trigger.start(&world).await?);
    }
    for running in &mut running {
        running.announce(&objects).await?;
    }
    let counts = || -> Result<Vec<usize>> {
        let count = |account: &Account| Ok(cluster.requests(account)?.len());
        accounts.iter().map(count).collect()
    };

    sleep(Duration::from_secs(20)).await;
    let first = Vec::from_iter(Trigger::ALL.into_iter().zip(counts()?));
    println!("in the first 20 s: {first:?}");
    assert!(first.iter().all(|(_, count)| (1..=960).contains(count)), "{first:?}");

    if let Some(minutes) = setting::<u64>("DEAD_MACHINE_MINUTES") {
        sleep(Duration::from_secs(60 * minutes - 80)).await;
        let before = counts()?;
        sleep(Duration::from_mins(1)).await;
        let added = counts()?.into_iter().zip(before).map(|(after, before)| after - before);
        let last = Vec::from_iter(Trigger::ALL.into_iter().zip(added));
        println!("in the last minute: {last:?}");
        assert!(last.iter().all(|(_, count)| *count <= 100), "{last:?}");
    }
    Ok(())
}
