//! The Lambda binary with all its documents in Secrets Manager.

use anyhow::Result;
use reconciler_model::rbac::Rules;
use serde_json::json;
use talos_sim::{Credentials, OmniRole};
use test_bed::{Cluster, Lambda, Moto, Options, ServiceAccountKey, Webhook, Wire, unique};

use super::payloads::{assert_allows, event_bridge, function_url, hint, review, sqs};
use super::{fence, logged};
use crate::credentials::omni::{KEY_VARIABLE, behind_omni, register};
use crate::world::{World, assert_mentions, batch};

const TOKEN: &str = "the-bearer-token";

/// Moves the world's credentials from files to secrets, and adds a config and `token`.
async fn store(world: &mut World<'_>, moto: &Moto, token: &str) -> Result<()> {
    let config = fence(world) + "global: {clusterName: from-a-secret}";
    for (name, content) in [
        ("KUBECONFIG", world.account.kubeconfig.clone()),
        ("TALOSCONFIG", world.talos.talosconfig()),
        ("CLOUD_CONFIG", config),
        ("TOKEN", token.to_owned()),
    ] {
        world.product.env.remove(name);
        world.product.set(&variable(name), moto.secret(&content).await?);
    }
    moto.serve(&mut world.product);
    Ok(())
}

fn variable(name: &str) -> String {
    format!("TALOS_RECONCILER_{name}_SECRET")
}

async fn stored() -> Result<(World<'static>, &'static Moto)> {
    let (mut world, moto) = (World::new().await?, Moto::shared().await?);
    store(&mut world, moto, TOKEN).await?;
    Ok((world, moto))
}

async fn initialises_a_node(world: &World<'_>, lambda: &Lambda) -> Result<()> {
    let member = world.join().await?;
    lambda.invoke(&json!({"nodes": [member.name]})).await?;
    assert!(world.node(&member).await?.is_released());
    Ok(())
}

async fn status(lambda: &Lambda, token: &str) -> Result<serde_json::Value> {
    Ok(lambda.invoke(&function_url("/audit", token, &batch([]))?).await?["statusCode"].take())
}

#[tokio::test]
async fn the_real_audit_webhook_initialises_a_node_through_a_function_url() -> Result<()> {
    let webhook = Webhook::new()?;
    let cluster = Cluster::start(Options { webhook: Some(&webhook), ..Options::default() }).await?;
    let mut world = World::on(&cluster).await?;
    store(&mut world, Moto::shared().await?, &webhook.token).await?;
    let lambda = world.product.lambda().await?;
    let _url = lambda.function_url(&webhook).await?;

    let node = world.api.released(&world.join().await?.name).await?;
    assert_eq!(node.label("node.cloudprovider.kubernetes.io/clustername"), Some("from-a-secret"));
    assert_eq!(world.writes()?, ["nodes/status", "nodes"]);
    Ok(())
}

#[tokio::test]
async fn secrets_are_fetched_once_and_wrong_tokens_cost_next_to_nothing() -> Result<()> {
    let (mut world, moto) = stored().await?;
    // Each fetch has a connection of its own.
    let fetches = Wire::to(moto.address).await?;
    world.product.set("AWS_ENDPOINT_URL_SECRETS_MANAGER", format!("http://{}", fetches.address));
    let lambda = world.product.lambda().await?;
    for _ in 0..3 {
        initialises_a_node(&world, &lambda).await?;
        assert_eq!(status(&lambda, TOKEN).await?, 200);
    }
    assert_eq!(fetches.connections(), 4);
    for _ in 0..100 {
        assert_eq!(status(&lambda, "wrong").await?, 401);
    }
    assert!(fetches.connections() < 10, "{} fetches", fetches.connections());
    Ok(())
}

#[tokio::test]
async fn a_renewed_omni_key_is_picked_up_within_the_invocation() -> Result<()> {
    let (mut world, moto) = (World::new().await?, Moto::shared().await?);
    let (omni, key) = behind_omni(&mut world).await?;
    let secret = moto.secret(&key.encoded).await?;
    world.product.env.remove(KEY_VARIABLE);
    world.product.set(&variable("OMNI_KEY"), &secret);
    moto.serve(&mut world.product);
    let lambda = world.product.lambda().await?;
    initialises_a_node(&world, &lambda).await?;

    let renewed = ServiceAccountKey::new(300).await?;
    register(&omni, &renewed, OmniRole::Reader);
    moto.rotate(&secret, &renewed.encoded).await?;
    initialises_a_node(&world, &lambda).await
}

#[tokio::test]
async fn rotated_tokens_and_credentials_are_picked_up_within_the_invocation() -> Result<()> {
    let (world, moto) = stored().await?;
    let rotate =
        async |name, content: &str| moto.rotate(&world.product.env[&variable(name)], content).await;
    let lambda = world.product.lambda().await?;
    initialises_a_node(&world, &lambda).await?;

    rotate("TOKEN", "the-next-bearer-token").await?;
    assert_eq!(status(&lambda, "the-next-bearer-token").await?, 200);
    assert_eq!(status(&lambda, TOKEN).await?, 401);
    for _ in 0..2 {
        world.talos.rotate_ca();
        rotate("TALOSCONFIG", &world.talos.talosconfig()).await?;
        initialises_a_node(&world, &lambda).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_kubeconfig_is_fetched_again() -> Result<()> {
    let (world, moto) = stored().await?;
    let secret = &world.product.env[&variable("KUBECONFIG")];
    moto.rotate(secret, &world.cluster.token_kubeconfig("revoked")).await?;
    let lambda = world.product.lambda().await?;
    assert_eq!(status(&lambda, TOKEN).await?, 200);
    moto.rotate(secret, &world.account.kubeconfig).await?;
    initialises_a_node(&world, &lambda).await
}

/// Warms a sandbox with the secret `name` set to `refused`, puts `accepted` in its place, and
/// expects the next message to release a Node.
async fn recovers(world: &World<'_>, name: &str, refused: &str, accepted: &str) -> Result<()> {
    let (moto, secret) = (Moto::shared().await?, &world.product.env[&variable(name)]);
    moto.rotate(secret, refused).await?;
    let (member, lambda) = (world.join().await?, world.product.lambda().await?);
    assert_eq!(status(&lambda, TOKEN).await?, 200);
    moto.rotate(secret, accepted).await?;
    let answer = lambda.invoke(&sqs(&[hint(&[&member.name])])).await?;
    assert!(world.node(&member).await?.is_released(), "{answer}");
    assert_eq!(answer, json!({"batchItemFailures": []}));
    Ok(())
}

#[tokio::test]
async fn the_kubeconfig_of_an_account_without_rights_is_fetched_again() -> Result<()> {
    let (world, _) = stored().await?;
    let unbound = world.cluster.account(&Rules::new()).await?;
    recovers(&world, "KUBECONFIG", &unbound.kubeconfig, &world.account.kubeconfig).await
}

#[tokio::test]
async fn a_talosconfig_with_a_refused_role_is_fetched_again() -> Result<()> {
    let (world, _) = stored().await?;
    let role = Some("os:etcd:backup".into());
    let refused = world.talos.talosconfig_with(Credentials { role, ..Credentials::default() });
    recovers(&world, "TALOSCONFIG", &refused, &world.talos.talosconfig()).await
}

#[tokio::test]
async fn a_missing_secret_is_named_by_each_invocation_until_it_is_there() -> Result<()> {
    let ((mut world, moto), name) = (stored().await?, unique("missing"));
    world.product.set(&variable("TALOSCONFIG"), &name);
    let (lambda, call) = (world.product.lambda().await?, json!({"nodes": ["a"]}));
    for payload in [sqs(&[&call]), event_bridge("Scheduled Event"), call] {
        assert_mentions(lambda.failure(&payload).await?, &["LoadFailed", &name, "NotFound"]);
    }
    moto.named_secret(&name, &world.talos.talosconfig()).await?;
    initialises_a_node(&world, &lambda).await
}

#[tokio::test]
async fn missing_tokens_give_503_and_are_named_in_the_log_alone() -> Result<()> {
    let ((mut world, _), name) = (stored().await?, unique("missing"));
    world.product.set(&variable("TOKEN"), &name);
    let mut lambda = world.product.lambda().await?;
    let answer = lambda.invoke(&function_url("/audit", TOKEN, &batch([]))?).await?;
    assert!(answer["statusCode"] == 503 && !answer.to_string().contains(&name), "{answer}");
    logged(&mut lambda.process, &["token list", &name]).await?;
    initialises_a_node(&world, &lambda).await
}

#[tokio::test]
async fn a_secret_that_makes_no_sense_is_named_and_never_quoted() -> Result<()> {
    for name in ["KUBECONFIG", "TALOSCONFIG"] {
        let (world, moto) = stored().await?;
        let secret = &world.product.env[&variable(name)];
        moto.rotate(secret, "users: s3cret\ncontexts: s3cret").await?;
        let lambda = world.product.lambda().await?;
        let error = lambda.failure(&json!({"all": true})).await?.to_string();
        assert_mentions(&error, &["LoadFailed", secret]);
        assert!(!(error + &lambda.process.stderr()).contains("s3cret"));
    }
    Ok(())
}

#[tokio::test]
async fn a_config_that_is_corrected_is_used_by_the_next_invocation() -> Result<()> {
    let (world, moto) = stored().await?;
    let secret = &world.product.env[&variable("CLOUD_CONFIG")];
    moto.rotate(secret, "global: [").await?;
    let lambda = world.product.lambda().await?;
    assert_mentions(lambda.failure(&json!({"nodes": ["a"]})).await?, &["LoadFailed", secret]);
    moto.rotate(secret, &fence(&world)).await?;
    initialises_a_node(&world, &lambda).await
}

#[tokio::test]
async fn calls_are_signed_and_need_two_actions_alone() -> Result<()> {
    let (mut world, moto) = (World::new().await?, Moto::start().await?);
    store(&mut world, &moto, TOKEN).await?;
    world.product.set(&variable("ADMISSION_TOKEN"), moto.secret("for-admission-alone").await?);
    world.product.set("TALOS_RECONCILER_QUEUE_URL", moto.queue(".fifo").await?);
    moto.restrict(&mut world.product, &["secretsmanager:GetSecretValue", "sqs:SendMessage"])
        .await?;
    let lambda = world.product.lambda().await?;
    initialises_a_node(&world, &lambda).await?;
    let answer =
        lambda.invoke(&function_url("/admission/for-admission-alone", "", &review("a"))?).await?;
    assert_allows(answer["body"].as_str().unwrap_or_default());
    assert!(!lambda.process.stderr().contains("ERROR"), "{}", lambda.process.stderr());

    world.product.set("AWS_SECRET_ACCESS_KEY", "another");
    let error = world.product.lambda().await?.failure(&json!({"all": true})).await?;
    assert_mentions(error, &["LoadFailed", "403"]);
    Ok(())
}
