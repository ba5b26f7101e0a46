//! Kubeconfigs as people have them. The real kubectl is run on each, as the measure of what works.

mod certificates;
mod plugins;

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use test_bed::programs::{self, KUBECTL};
use test_bed::{Output, Process};

use crate::world::{World, assert_mentions, outcomes};

/// Writes the account's kubeconfig, after `edit` has changed its cluster and its user.
fn write(world: &World<'_>, edit: impl FnOnce(&mut Value, &mut Value)) -> Result<Value> {
    let mut config: Value = serde_json::from_str(&world.account.kubeconfig)?;
    let (mut cluster, mut user) =
        (config["clusters"][0]["cluster"].take(), config["users"][0]["user"].take());
    edit(&mut cluster, &mut user);
    (config["clusters"][0]["cluster"], config["users"][0]["user"]) = (cluster, user);
    world.product.home.write("kubeconfig", config.to_string())?;
    Ok(config)
}

/// Asks kubectl who it is, with the product's files and environment.
async fn kubectl(world: &World<'_>) -> Result<Output> {
    let mut command = Command::new(programs::find(&KUBECTL).await?);
    command.current_dir(world.product.home.path()).envs(&world.product.env);
    Process::spawn(command.args(["auth", "whoami"]))?.wait().await
}

async fn assert_kubectl_works(world: &World<'_>) -> Result<()> {
    assert_mentions(kubectl(world).await?.exited(0)?.stdout, &[&world.account.user]);
    Ok(())
}

async fn assert_both_work(world: &World<'_>) -> Result<()> {
    assert_kubectl_works(world).await?;
    world.expect(&world.join().await?, "initialized").await.map(drop)
}

/// Expects the product to stop at once, with one line that has the file's name and `words`.
async fn refusal(world: &World<'_>, words: &[&str]) -> Result<String> {
    let output = world.reconcile(&["a"]).await?.exited(2)?;
    assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
    assert_mentions(&output.stderr, &[&world.product.home.join("kubeconfig")]);
    assert_mentions(&output.stderr, words);
    Ok(output.stderr)
}

#[tokio::test]
async fn a_token_file_may_end_in_a_newline_and_wins_over_a_token() -> Result<()> {
    let world = World::new().await?;
    for (ending, stanza) in [
        ("\n", json!({"tokenFile": "token"})),
        ("\r\n", json!({"tokenFile": "token", "token": "outdated"})),
        ("", json!({"tokenFile": "missing", "token": world.account.token})),
    ] {
        world.product.home.write("token", format!("{}{ending}", world.account.token))?;
        write(&world, |_, user| *user = stanza)?;
        assert_both_work(&world).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_token_file_is_read_again_when_its_token_is_refused() -> Result<()> {
    let world = World::new().await?;
    write(&world, |_, user| *user = json!({"tokenFile": "token"}))?;
    world.product.home.write("token", "outdated\n")?;
    kubectl(&world).await?.exited(1)?;
    let server = world.product.serve(&[]).await?;

    world.product.home.write("token", format!("{}\n", world.account.token))?;
    assert_kubectl_works(&world).await?;
    let reply = server.post("/reconcile", &json!({"nodes": [world.join().await?.name]})).await?;
    assert_eq!(outcomes(&reply.json()?), ["initialized"]);
    Ok(())
}

#[tokio::test]
async fn empty_fields_are_absent_and_base64_may_be_wrapped() -> Result<()> {
    let world = World::new().await?;
    write(&world, |cluster, user| {
        let mut data = cluster["certificate-authority-data"].as_str().unwrap().to_owned();
        data.insert(76, '\n');
        cluster["certificate-authority-data"] = data.into();
        cluster["tls-server-name"] = "".into();
        for field in ["client-certificate-data", "client-key", "tokenFile", "username", "password"]
        {
            user[field] = "".into();
        }
    })?;
    assert_both_work(&world).await
}

#[tokio::test]
async fn an_empty_current_context_does_not_hide_the_next_files() -> Result<()> {
    let mut world = World::new().await?;
    let home = &world.product.home;
    let first = home.write("first", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\n")?;
    world.product.set("KUBECONFIG", format!("{first}:{}", home.join("kubeconfig")));
    assert_both_work(&world).await
}

#[tokio::test]
async fn what_kubectl_cannot_use_either_is_refused_with_the_cause() -> Result<()> {
    let world = World::new().await?;
    let (url, token) = (world.cluster.url(), &world.account.token);
    world.product.home.write("empty", "\n")?;
    for (server, stanza, words) in [
        (url.trim_start_matches("https://"), json!({"token": token}), &["server", "https://"]),
        (&url, json!({"token": format!("{token}\n")}), &["token", "line break"]),
        (&url, json!({"tokenFile": "missing"}), &["missing", "no such file"]),
        (&url, json!({"tokenFile": "empty"}), &["tokenFile", "is empty"]),
    ] {
        write(&world, |cluster, user| (cluster["server"], *user) = (server.into(), stanza))?;
        kubectl(&world).await?.exited(1)?;
        assert!(!refusal(&world, words).await?.contains(token));
    }
    Ok(())
}
