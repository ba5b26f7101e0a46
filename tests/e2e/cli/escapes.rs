//! Other people's text cannot act on a terminal, or forge a row or a log line.

use anyhow::Result;
use serde_json::{Value, json};
use test_bed::{CSRS, Cluster, Listener, Options, Output, Product};

use crate::cli::explain::offline;
use crate::world::{World, result_for};

/// Clears the screen in both ways, rings, reverses what follows, and starts a line of its own.
const HOSTILE: &str = "x\x1b[2J\u{9b}2J\x07\u{202e}\r\nforged";

/// Asserts that the hostile text was shown, and harmlessly.
#[track_caller]
fn assert_escaped(output: &Output) {
    let text = format!("{}\n{}", output.stdout, output.stderr);
    assert!(text.contains("forged"), "the text is not shown: {output:?}");
    for line in text.split('\n') {
        assert!(!line.contains(|it: char| it.is_control() || it == '\u{202e}'), "{line:?}");
        assert!(!line.starts_with("forged"), "{output:?}");
    }
}

/// Runs a command with each form of result and of log, and gives the result as JSON.
async fn in_every_format(product: &Product, args: &[&str]) -> Result<Value> {
    let table = product.run(&[args, &["--log-level=debug"]].concat()).await?;
    assert_escaped(&table);
    let flags = ["--log-level=debug", "--log-format=json", "-o=json"];
    let json = product.run(&[args, &flags].concat()).await?;
    assert_escaped(&json);
    for line in json.stderr.lines() {
        serde_json::from_str::<Value>(line)?;
    }
    json.json()
}

#[tokio::test]
async fn a_certificate_requests_name_is_escaped() -> Result<()> {
    // The API server takes any name for these, so the request must stay out of the shared cluster.
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::running(&cluster, "node-csr-approval").await?;
    let member = world.join().await?;
    let mut request = member.kubelet.serving_request(&[&member.ip, "192.0.2.99"])?;
    request["metadata"] = json!({"name": HOSTILE});
    member.kubelet.api.create(CSRS, &request).await?;

    let report = in_every_format(&world.product, &["reconcile", "--all"]).await?;
    result_for(&report, HOSTILE)?;
    in_every_format(&world.product, &["doctor", "--stuck-after=1ms"]).await.map(drop)
}

#[tokio::test]
async fn a_machines_facts_are_escaped() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure("transformations: [annotations: {serial: '{{ .SerialNumber }}'}]")?;
    let member = world
        .join_as(|machine| {
            let machine = machine.address(HOSTILE, "192.0.2.1/24");
            machine.system(|it| it.serial_number = HOSTILE.into()).platform(|it| {
                it.zone = HOSTILE.into();
                it.tags.insert(HOSTILE.into(), HOSTILE.into());
            })
        })
        .await?;
    let explanation = in_every_format(&world.product, &["explain", &member.name]).await?;
    assert_eq!(explanation["facts"]["SerialNumber"], HOSTILE);
    in_every_format(&world.product, &["reconcile", "--dry-run", &member.name]).await.map(drop)
}

#[tokio::test]
async fn a_servers_message_is_escaped() -> Result<()> {
    let server = Listener::start(None, async |_| {
        Ok(http::Response::builder().status(422).body(json!({"message": HOSTILE}).to_string())?)
    })
    .await?;
    let world = World::new().await?;
    let url = format!("http://{}", server.address);
    let kubeconfig = world.account.kubeconfig.replace(&world.cluster.url(), &url);
    world.product.home.write("kubeconfig", kubeconfig)?;
    in_every_format(&world.product, &["reconcile", "a"]).await?;
    in_every_format(&world.product, &["explain", "a"]).await?;
    in_every_format(&world.product, &["doctor"]).await?;
    assert_escaped(
        &world.product.run(&["setup", "kubeconfig", "--server=https://127.0.0.1"]).await?,
    );
    assert_escaped(&world.product.run(&["relay", "--for=3s"]).await?);
    Ok(())
}

#[tokio::test]
async fn a_files_name_and_text_are_escaped() -> Result<()> {
    let product = Product::new("", "")?;
    let config = json!({"transformations": [{"name": HOSTILE, "labels": {HOSTILE: "a"}}]});
    let file = product.home.write(HOSTILE, config.to_string())?;
    in_every_format(&product, &["check", &file]).await?;
    assert_escaped(&offline("", "", &["a", "--facts", HOSTILE]).await?);
    Ok(())
}
