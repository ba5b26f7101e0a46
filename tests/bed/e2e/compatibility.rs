//! What the released version left in a queue. `.ci/compatibility` checks the rest.

use anyhow::Result;
use serde_json::json;
use test_bed::{Cluster, Options};

use crate::triggers::payloads::sqs;
use crate::world::World;

/// Captured from the released relay and then the admission route: each one's message for a Node,
/// and its message for a request. `NAME` and `UID` stand for the object's.
const MESSAGES: &str = include_str!("../../data/messages-v1.jsonl");

#[tokio::test]
async fn messages_that_the_released_version_queued_are_still_worked_on() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::running(&cluster, "cloud-node,node-csr-approval").await?;
    let lambda = world.product.lambda().await?;
    let deliver = async |message: &str, name: &str, uid: &str| {
        let message = message.replace("NAME", name).replace("UID", uid);
        assert_eq!(lambda.invoke(&sqs(&[message])).await?, json!({"batchItemFailures": []}));
        anyhow::Ok(())
    };
    let messages = Vec::from_iter(MESSAGES.lines());
    assert_eq!(messages.len(), 4);
    for pair in messages.chunks(2) {
        let member = world.join().await?;
        deliver(pair[0], &member.name, world.node(&member).await?.uid()).await?;
        assert!(world.node(&member).await?.is_released(), "{}", pair[0]);

        let name = member.kubelet.ask_for(&[&member.ip]).await?;
        let request = world.api.csr(&name).await?;
        deliver(pair[1], &name, request["metadata"]["uid"].as_str().unwrap_or_default()).await?;
        let request = world.api.csr(&name).await?;
        assert_eq!(request["status"]["conditions"][0]["type"], "Approved", "{}", pair[1]);
    }
    Ok(())
}
