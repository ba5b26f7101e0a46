//! What people and log pipelines get to read.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::Value;
use test_bed::{Output, Process, Product, binary};

use super::RULE;
use crate::world::{World, assert_mentions};

/// Runs the product with a shell's `redirection`.
async fn redirected(product: &Product, redirection: &str, args: &[&str]) -> Result<Output> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!(r#"exec "$0" "$@" {redirection}"#)]);
    shell.arg(binary("talos-reconciler")?).args(args).envs(&product.env);
    Process::spawn(&shell)?.wait().await
}

/// What the product shows on a terminal. It must fit in the terminal's buffer.
async fn on_a_terminal(product: &Product, args: &[&str]) -> Result<String> {
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    grantpt(&terminal).and_then(|()| unlockpt(&terminal))?;
    let path = ptsname(&terminal, Vec::new())?.into_string()?;
    redirected(product, &format!(">{path} 2>&1"), args).await?.exited(0)?;
    let mut shown = Vec::new();
    // Linux ends the input with an error, once the other side is closed.
    _ = File::from(terminal).read_to_end(&mut shown);
    Ok(String::from_utf8(shown)?)
}

#[tokio::test]
async fn a_terminal_is_told_the_cluster_first_and_is_spared_unchanged_nodes() -> Result<()> {
    let world = World::new().await?;
    let (old, new) = (world.join().await?, world.join().await?);
    world.expect(&old, "initialized").await?;
    let sweep = ["reconcile", "-l", &world.selector()];
    let shown = on_a_terminal(&world.product, &sweep).await?;
    let first = shown.lines().next().unwrap_or_default();
    assert_mentions(first, &[&world.cluster.url(), &world.talos.endpoint().to_string()]);
    assert_mentions(&shown, &[&new.name, "1 initialized, 1 unchanged"]);
    assert!(!shown.contains(&old.name), "{shown}");
    assert_mentions(world.product.run(&sweep).await?.stdout, &[&old.name]);

    let json = [&sweep[..], &["--log-format=json", "--quiet"]].concat();
    let shown = on_a_terminal(&world.product, &json).await?;
    assert_mentions(&serde_json::from_str::<Value>(&shown)?["message"], &["writing to"]);
    Ok(())
}

#[tokio::test]
async fn the_record_is_one_short_line_and_a_failure_is_printed_once() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(RULE)?;
    let (good, bad) = (world.join().await?, world.join_as(|it| it.named("other")).await?);
    for args in [&["reconcile", "--dry-run", &good.name][..], &["explain", &good.name]] {
        let shown = world.product.run(args).await?.exited(0)?.stdout;
        assert_eq!(shown.matches("+ the ownership record\n").count(), 1, "{shown}");
        assert!(!shown.contains("owned"), "{shown}");
    }
    for flag in ["--quiet=false", "--quiet"] {
        let output = world.product.run(&["reconcile", &bad.name, flag]).await?.exited(1)?;
        assert_eq!(format!("{output:?}").matches("has the nodename").count(), 1, "{output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn json_logs_are_all_json_and_name_the_node_and_its_changed_fields() -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    let logs = async |args: &[&str], code| -> Result<Vec<Value>> {
        let args = [args, &["--log-format", "json"]].concat();
        let output = world.product.run(&args).await?.exited(code)?;
        assert_eq!(output.stdout, "");
        Ok(output.stderr.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    };
    let lines = logs(&["reconcile", "-q", &member.name], 0).await?;
    let done = lines.iter().find(|line| line["outcome"] == "initialized").context("no line")?;
    assert_eq!(done["span"]["object"], member.name);
    assert_mentions(&done["fields"], &["spec.providerID", "status.addresses"]);

    for args in [&["reconcile", "--al"][..], &["reconcile"], &["relay", "--cloud-config=absent"]] {
        let lines = logs(args, 2).await?;
        assert_eq!((lines.len(), &lines[0]["level"]), (1, &"ERROR".into()), "{args:?}");
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_standard_output_does_not_say_that_nothing_was_written() -> Result<()> {
    let world = World::new().await?;
    let member = world.join().await?;
    let output = redirected(&world.product, ">/dev/full", &["reconcile", &member.name]).await?;
    assert_mentions(output.exited(1)?.stderr, &["cannot write the result"]);
    assert!(world.node(&member).await?.is_released());
    Ok(())
}
