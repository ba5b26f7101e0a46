//! Where the credentials are looked for, and that they stay secret.

use anyhow::Result;
use serde_json::Value;
use talos_sim::{Credentials, Fault};

use crate::world::{World, assert_mentions, outcomes};

#[tokio::test]
async fn without_variables_the_files_in_the_home_directory_are_used() -> Result<()> {
    let mut world = World::new().await?;
    world.product.env.retain(|key, _| key == "HOME");
    world.product.home.write(".kube/config", &world.account.kubeconfig)?;
    world.product.home.write(".talos/config", world.talos.talosconfig())?;
    world.expect(&world.join().await?, "initialized").await.map(drop)
}

#[tokio::test]
async fn flags_win_over_variables() -> Result<()> {
    let mut world = World::new().await?;
    for variable in ["KUBECONFIG", "TALOSCONFIG"] {
        world.product.set(variable, world.product.home.write("junk", "{")?);
    }
    let name = world.join().await?.name;
    let output = world
        .reconcile(&[&name, "--kubeconfig", "kubeconfig", "--talosconfig", "talosconfig"])
        .await?;
    assert_eq!(outcomes(&output.json()?), ["initialized"]);
    Ok(())
}

#[tokio::test]
async fn talos_endpoints_supplies_the_endpoints_in_any_spelling() -> Result<()> {
    let mut world = World::new().await?;
    world.issue_talosconfig(Credentials { endpoints: Some(vec![]), ..Credentials::default() })?;
    let port = world.talos.endpoint().port();
    for endpoints in ["127.0.0.1:PORT", "https://127.0.0.1:PORT", "localhost:PORT,127.0.0.1:PORT"] {
        world.product.set("TALOS_ENDPOINTS", endpoints.replace("PORT", &port.to_string()));
        world.expect(&world.join().await?, "initialized").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_talosconfig_of_another_cluster_fails_on_the_certificate() -> Result<()> {
    let world = World::new().await?;
    world.talos.rotate_ca();
    assert_mentions(world.expect_failure(&world.join().await?).await?, &["certificate"]);
    Ok(())
}

#[tokio::test]
async fn no_key_or_token_is_in_the_most_detailed_log_or_in_a_reply() -> Result<()> {
    let world = World::new().await?;
    let talosconfig = world.talos.talosconfig();
    world.product.home.write("talosconfig", &talosconfig)?;
    let (good, down) = (world.join().await?, world.join().await?);
    world.talos.set(&down.ip, Fault::Down);
    let mut server = world.product.serve(&["--log-level", "trace"]).await?;
    let reply =
        server.post("/reconcile", &serde_json::json!({"nodes": [good.name, down.name]})).await?;
    assert_eq!(outcomes(&reply.json()?), ["initialized", "failed"]);

    let said =
        format!("{reply:?}{:?}{:?}", server.stop().await?, world.api.warnings(&down.name).await?);
    let talosconfig: Value = serde_saphyr::from_str(&talosconfig)?;
    let key = talosconfig["contexts"]["simulator"]["key"].as_str().unwrap();
    for secret in [&server.token, &world.account.token, key, "PRIVATE KEY"] {
        assert!(!said.contains(secret), "{secret} is in: {said}");
    }
    Ok(())
}

#[tokio::test]
async fn credentials_may_come_through_pipes() -> Result<()> {
    let world = World::new().await?;
    let (member, binary) = (world.join().await?, test_bed::binary("talos-reconciler")?);
    let script = r#""$0" reconcile "$1" --kubeconfig <(echo "$(<kubeconfig)") --talosconfig <(echo "$(<talosconfig)")"#;
    let mut bash = std::process::Command::new("/bin/bash");
    bash.current_dir(world.product.home.path()).args(["-c", script]).arg(binary).arg(&member.name);
    let output = test_bed::Process::spawn(&bash)?.wait().await?.exited(0)?;
    assert!(!output.stderr.contains("ERROR"), "{output:?}");
    assert!(world.node(&member).await?.is_released());
    Ok(())
}
