//! The validating webhook: from the real apiserver, and with reviews made to order.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{CSRS, Cluster, Moto, Reply, Server, Webhook, eventually, unique};

use super::payloads::{assert_allows, function_url, review, sqs};
use super::{logged, message};
use crate::world::{World, assert_mentions, batch};

const TOKEN: &str = "for-admission-alone";
pub const PATH: &str = "/admission/for-admission-alone";

/// Gives the product its admission token.
pub fn open(world: &mut World<'_>) -> Result<()> {
    let file = world.product.home.write("admission-tokens", TOKEN)?;
    world.product.set("TALOS_RECONCILER_ADMISSION_TOKEN_FILE", file);
    Ok(())
}

/// Applies the configuration that the docs give, and waits until the apiserver goes by it.
/// `is_fenced` limits it to this world's Nodes.
pub async fn install(world: &World<'_>, webhook: &Webhook, is_fenced: bool) -> Result<()> {
    let page = include_str!("../../../docs/triggers.md");
    let mut blocks = page.split("```").filter_map(|block| block.strip_prefix("yaml"));
    let yaml = blocks.find(|block| block.contains("kind: ValidatingWebhookConfiguration"));
    let name = unique("hints");
    let yaml = yaml
        .context("the page has no webhook configuration")?
        .replace("ADDRESS", &webhook.address.to_string())
        .replace("TOKEN", TOKEN)
        .replace("CA_BUNDLE", &BASE64_STANDARD.encode(webhook.authority.certificate()))
        .replace("talos-reconciler", &name);
    let mut configuration: Value = serde_saphyr::from_str(&yaml)?;
    if is_fenced {
        let selector = world.selector();
        let (key, value) = selector.split_once('=').context("an odd selector")?;
        configuration["webhooks"][0]["objectSelector"] = json!({"matchLabels": {key: value}});
    }
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    world.api.create(path, &configuration).await?;

    let probe = world.boot(|machine| machine)?.kubelet;
    eventually("the apiserver to call the webhook", async || {
        probe.api.create("/api/v1/nodes?dryRun=All", &probe.manifest).await?;
        let metrics = Reply::to(world.api.request(Method::GET, "/metrics")).await?;
        Ok(metrics.body.contains(&name).then_some(()))
    })
    .await
}

async fn serving() -> Result<(World<'static>, Server)> {
    let mut world = World::new().await?;
    open(&mut world)?;
    let server = world.product.serve(&["--log-level=debug"]).await?;
    Ok((world, server))
}

async fn admit(server: &Server, name: &str) -> Result<()> {
    let reply = Reply::to(server.request(Method::POST, PATH).json(&review(name))).await?;
    assert_allows(&reply.body);
    Ok(())
}

#[tokio::test]
async fn the_webhook_alone_initialises_a_node_and_nodes_register_when_it_hangs_or_is_down()
-> Result<()> {
    let (mut world, webhook) = (World::new().await?, Webhook::new()?);
    open(&mut world)?;
    let mut server = world.product.serve_webhook(&webhook, &[]).await?;
    install(&world, &webhook, true).await?;
    world.assert_nothing_was_called();
    world.api.released(&world.join().await?.name).await?;
    assert!(world.requests()?.len() < 17, "the wait ends when the Node is there, not at its limit");

    server.process.signal(Signal::STOP)?;
    assert!(!world.node(&world.join().await?).await?.is_released());
    server.process.kill();
    assert!(!world.node(&world.join().await?).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn on_lambda_the_real_webhooks_hint_comes_back_through_the_queue() -> Result<()> {
    let (mut world, webhook, moto) = (World::new().await?, Webhook::new()?, Moto::shared().await?);
    let queue = moto.queue("").await?;
    moto.serve(&mut world.product);
    world.product.set("TALOS_RECONCILER_ADMISSION_TOKEN_SECRET", moto.secret(TOKEN).await?);
    world.product.set("TALOS_RECONCILER_QUEUE_URL", &queue);
    let lambda = world.product.lambda().await?;
    let _url = lambda.function_url(&webhook).await?;
    install(&world, &webhook, true).await?;
    assert_eq!(moto.receive(&queue).await?, [""; 0], "dry runs are not queued");

    let member = world.join().await?;
    let body = message(moto, &queue, &member.name).await?;
    world.assert_nothing_was_called();
    assert_eq!(lambda.invoke(&sqs(&[body])).await?, json!({"batchItemFailures": []}));
    assert!(world.node(&member).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn on_lambda_a_review_is_allowed_while_the_queue_hangs_or_is_down() -> Result<()> {
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let address = silent.local_addr()?;
    let mut world = World::new().await?;
    open(&mut world)?;
    Moto::shared().await?.serve(&mut world.product);
    world.product.set("AWS_ENDPOINT_URL_SQS", format!("http://{address}"));
    world.product.set("TALOS_RECONCILER_QUEUE_URL", format!("http://{address}/1/hints"));
    let (mut lambda, event) =
        (world.product.lambda().await?, function_url(PATH, "", &review("a"))?);
    for (cause, queue) in [("in time", Some(silent)), ("sqs at", None)] {
        assert_allows(lambda.invoke(&event).await?["body"].as_str().unwrap_or_default());
        logged(&mut lambda.process, &["left to the sweep", cause]).await?;
        drop(queue);
    }
    assert!(!lambda.process.stderr().contains(TOKEN));
    Ok(())
}

#[tokio::test]
async fn a_node_that_replaces_an_older_one_is_waited_for() -> Result<()> {
    let (world, server) = serving().await?;
    let member = world.join().await?;
    world.expect(&member, "initialized").await?;
    let replace = async {
        world.api.delete(&member.path()).await?;
        member.kubelet.register().await.map(drop)
    };
    world.interrupt(&member, admit(&server, &member.name), replace).await?;
    world.api.released(&member.name).await.map(drop)
}

#[tokio::test]
async fn a_stop_waits_for_the_work_that_was_handed_on() -> Result<()> {
    let (world, mut server) = serving().await?;
    let member = world.boot(|machine| machine)?;
    admit(&server, &member.name).await?;
    admit(&server, "never-appears").await?;
    server.process.signal(Signal::TERM)?;
    logged(&mut server.process, &["stopping"]).await?;
    member.kubelet.register().await?;
    server.process.wait().await?.exited(0)?;
    assert!(world.node(&member).await?.is_released());
    Ok(())
}

#[tokio::test]
async fn a_machine_that_comes_up_late_is_tried_again() -> Result<()> {
    let (mut world, webhook) = (World::new().await?, Webhook::new()?);
    open(&mut world)?;
    let mut server = world.product.serve_webhook(&webhook, &[]).await?;
    install(&world, &webhook, true).await?;
    let member = world.boot(|machine| machine)?;
    world.talos.set(&member.ip, Fault::Down);
    member.kubelet.register().await?;
    logged(&mut server.process, &[&member.name, "failed"]).await?;
    world.talos.set(&member.ip, Fault::None);
    world.api.released(&member.name).await.map(drop)
}

#[tokio::test]
async fn a_stuck_certificate_request_fails_only_its_own_message() -> Result<()> {
    let world = World::running(Cluster::shared().await?, "node-csr-approval").await?;
    let (stuck, healthy) = (world.join().await?, world.join().await?);
    world.talos.set(&stuck.ip, Fault::Down);
    let mut messages = Vec::new();
    for member in [&stuck, &healthy] {
        let name = member.kubelet.ask_for(&[&member.ip]).await?;
        let uid = &world.api.get(&format!("{CSRS}/{name}")).await?["metadata"]["uid"];
        let arrival = json!({"kind": "CertificateSigningRequest", "name": name, "uid": uid});
        messages.push(reconciler_events::cloudevents::arrival(&serde_json::from_value(arrival)?));
    }
    let answer = world.product.lambda().await?.invoke(&sqs(&messages)).await?;
    assert_eq!(answer["batchItemFailures"], json!([{"itemIdentifier": "0"}]));
    let mut writes = world.writes()?;
    writes.sort();
    assert_eq!(writes, ["certificatesigningrequests/approval", "events"]);
    Ok(())
}

#[tokio::test]
async fn reviews_beyond_the_bound_are_still_allowed() -> Result<()> {
    let mut world = World::new().await?;
    open(&mut world)?;
    // With an apiserver that never answers, every Node stays in the queue.
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let url = format!("https://{}", silent.local_addr()?);
    let kubeconfig = world.account.kubeconfig.replace(&world.cluster.url(), &url);
    world.product.home.write("kubeconfig", kubeconfig)?;
    let mut server = world.product.serve(&[]).await?;
    let reviews = stream::iter(0..10_100).map(async |n| admit(&server, &format!("n{n}")).await);
    reviews.buffer_unordered(16).try_collect::<()>().await?;
    logged(&mut server.process, &["left to the sweep", "10000"]).await
}

#[tokio::test]
async fn each_token_opens_only_its_own_routes_and_is_in_no_log_or_reply() -> Result<()> {
    let (world, mut server) = serving().await?;
    let bearer = format!("/admission/{}", server.token);
    let post = |path, token| server.request(Method::POST, path).bearer_auth(token);
    for (request, status) in [
        (post("/audit", TOKEN).json(&batch([])), 401),
        (post("/reconcile", TOKEN).json(&json!({"all": true})), 401),
        (post("/", TOKEN), 401),
        (post(&bearer, &server.token).json(&review("a")), 401),
        (post("/admission/", &server.token).json(&review("a")), 401),
        (post(&format!("{PATH}/more"), "").json(&review("a")), 401),
        (post(PATH, "").body("{"), 400),
        (server.request(Method::GET, PATH), 405),
    ] {
        let reply = Reply::to(request).await?;
        assert!(reply.status == status && !reply.body.contains(TOKEN), "{reply:?}");
    }
    let log = server.stop().await?.exited(0)?.stderr;
    assert_mentions(&log, &["refused", "/admission"]);
    assert!(!log.contains(TOKEN) && !log.contains(&server.token), "{log}");
    world.assert_nothing_was_called();
    Ok(())
}

#[tokio::test]
async fn serve_starts_with_an_admission_token_alone_and_keeps_the_other_routes_shut() -> Result<()>
{
    let mut world = World::new().await?;
    open(&mut world)?;
    let process = world.product.spawn(&["serve", "--listen", "127.0.0.1:0"])?;
    let server = Server::attach(process, TOKEN, None).await?;
    admit(&server, "a").await?;
    assert_eq!(server.post("/audit", &batch([])).await?.status, 401);
    Ok(())
}
