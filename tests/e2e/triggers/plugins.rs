//! Nothing that a kubeconfig's credential plugin prints is passed on.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use test_bed::{Listener, Product};

use super::{fenced, forwarder, logged, wire_to_apiserver};
use crate::world::{World, assert_mentions, outcomes, registrations};

const VERSION: &str = "client.authentication.k8s.io/v1";
const SECRET: &str = "s3cret";

/// Ways to fail, each with what we should say of it.
const FAILURES: [(&str, &str); 3] = [
    ("echo s3cret; echo s3cret >&2; exit 3", "plugin failed with exit status: 3"),
    (r#"echo '{"status": "s3cret"}'"#, "plugin printed no ExecCredential"),
    (
        r#"echo '{"status": {"token": "a", "expirationTimestamp": "s3cret"}}'"#,
        "plugin printed an invalid expiry time",
    ),
];

/// Makes the product get its token from the shell script `plugin` in its home directory, and gives
/// a script that works. The token is so near its end that every request asks for a new one.
fn use_plugin(product: &Product) -> Result<String> {
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(product.home.join("kubeconfig"))?)?;
    let user = &mut config["users"][0]["user"];
    let end = Timestamp::now() + SignedDuration::from_secs(5);
    let status = json!({"token": user["token"], "expirationTimestamp": end.to_string()});
    *user = json!({"exec": {"apiVersion": VERSION, "command": "/bin/sh", "args": ["plugin"]}});
    product.home.write("kubeconfig", config.to_string())?;
    let credential = json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status});
    Ok(format!("echo '{credential}'"))
}

#[track_caller]
fn assert_secret_is_kept(text: &str) {
    let as_numbers = format!("{:?}", SECRET.as_bytes());
    assert!(!text.contains(SECRET), "{text}");
    assert!(!text.contains(as_numbers.trim_matches(['[', ']'])), "{text}");
}

#[tokio::test]
async fn when_it_fails_at_the_start() -> Result<()> {
    let world = World::new().await?;
    use_plugin(&world.product)?;
    let key_on_one_line = json!({"status": {
        "clientCertificateData": "",
        "clientKeyData": "-----BEGIN PRIVATE KEY----- s3cret",
    }});
    let script = format!("echo '{key_on_one_line}'");
    for (script, words) in FAILURES.into_iter().chain([(script.as_str(), "not valid PEM")]) {
        world.product.home.write("plugin", script)?;
        let output = world.reconcile(&["a", "--log-level=trace"]).await?.exited(2)?;
        assert_mentions(&output.stderr, &[words]);
        assert_secret_is_kept(&format!("{output:?}"));
    }
    Ok(())
}

#[tokio::test]
async fn when_it_fails_on_refresh() -> Result<()> {
    let world = World::new().await?;
    let working = use_plugin(&world.product)?;
    world.product.home.write("plugin", &working)?;
    let mut server = world.product.serve(&["--log-level=trace"]).await?;
    let member = world.join().await?;
    let call = json!({"nodes": [member.name]});
    assert_eq!(outcomes(&server.post("/reconcile", &call).await?.json()?), ["initialized"]);

    for (script, words) in FAILURES {
        world.product.home.write("plugin", script)?;
        let reply = server.post("/reconcile", &call).await?;
        assert_mentions(&reply.body, &[words]);
        assert_secret_is_kept(&reply.body);
    }
    world.product.home.write("plugin", &working)?;
    let late = world.join().await?;
    server.post("/audit", &registrations(&[&late])).await?;
    world.api.released(&late.name).await?;
    let events = world.api.warnings(&member.name).await?;
    assert_secret_is_kept(&format!("{:?}{events:?}", server.stop().await?));
    Ok(())
}

#[tokio::test]
async fn when_it_fails_as_a_watch_starts_again() -> Result<()> {
    let world = fenced().await?;
    let product = forwarder(world.cluster, "*").await?;
    let wire = wire_to_apiserver(world.cluster, &product).await?;
    product.home.write("plugin", use_plugin(&product)?)?;
    let target = Listener::start(None, async |_| Ok(http::Response::default())).await?;
    let (url, member) = (format!("http://{}/", target.address), world.join().await?);
    let mut relay = product.spawn(&["relay", "--to", &url, "--log-level=trace"])?;
    logged(&mut relay, &[&member.name]).await?;

    let (script, words) = FAILURES[0];
    product.home.write("plugin", script)?;
    drop(wire);
    logged(&mut relay, &[words]).await?;
    assert_secret_is_kept(&relay.stderr());
    Ok(())
}
