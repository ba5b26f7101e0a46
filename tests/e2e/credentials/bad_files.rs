//! A file that is missing, expired or malformed gives one line with its name and the cause.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::json;
use talos_sim::Credentials;

use crate::world::{World, assert_mentions};

/// Expects `reconcile` to stop before any write, with one line that has the file's path and `words`.
async fn refuses(world: &World<'_>, file: &str, words: &[&str]) -> Result<String> {
    let output = world.reconcile(&[&world.join().await?.name]).await?.exited(2)?;
    assert_eq!((output.stdout.as_str(), output.stderr.lines().count()), ("", 1), "{output:?}");
    assert_mentions(&output.stderr, &[&world.product.home.join(file)]);
    assert_mentions(&output.stderr, words);
    assert!(world.writes()?.is_empty());
    Ok(output.stderr)
}

const FILES: [&str; 3] = ["kubeconfig", "talosconfig", "ccm-config.yaml"];

async fn configured() -> Result<World<'static>> {
    let mut world = World::new().await?;
    world.product.configure("")?;
    Ok(world)
}

#[tokio::test]
async fn a_missing_file_is_named() -> Result<()> {
    for file in FILES {
        let world = configured().await?;
        std::fs::remove_file(world.product.home.join(file))?;
        refuses(&world, file, &["no such file"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_malformed_file_is_named_with_the_line_but_not_quoted() -> Result<()> {
    for file in FILES {
        let world = configured().await?;
        world.product.home.write(file, "key: hunter2\nmore: {hunter2\n")?;
        assert!(!refuses(&world, file, &["line"]).await?.contains("hunter2"));
    }
    Ok(())
}

#[tokio::test]
async fn an_empty_or_binary_credentials_file_is_named() -> Result<()> {
    for file in ["kubeconfig", "talosconfig"] {
        let world = World::new().await?;
        for contents in [&b""[..], b"\x80\x00", b"\xff\xfe\x00\x01\x80", b"\xfe\xff\x00"] {
            world.product.home.write(file, contents)?;
            refuses(&world, file, &[]).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_expired_kubeconfig_says_so() -> Result<()> {
    let world = World::new().await?;
    let expired = world.cluster.authority().expired_client("operator")?;
    world.product.home.write("kubeconfig", world.cluster.certificate_kubeconfig(&expired))?;
    refuses(&world, "kubeconfig", &["expired", "2020-01-01"]).await.map(drop)
}

#[tokio::test]
async fn a_token_that_the_apiserver_refuses_points_at_the_kubeconfig() -> Result<()> {
    let world = World::new().await?;
    let path = world.product.home.write("kubeconfig", world.cluster.token_kubeconfig("hunter2"))?;
    let error = world.expect_failure(&world.join().await?).await?.to_string();
    assert_mentions(&error, &[&path]);
    assert!(!error.contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn an_expired_talosconfig_says_so() -> Result<()> {
    let world = World::new().await?;
    let not_after = Some(SystemTime::now() - Duration::from_hours(1));
    world.issue_talosconfig(Credentials { not_after, ..Credentials::default() })?;
    refuses(&world, "talosconfig", &["expired"]).await.map(drop)
}

#[tokio::test]
async fn a_talosconfig_without_endpoints_says_how_to_add_them() -> Result<()> {
    let world = World::new().await?;
    world.issue_talosconfig(Credentials { endpoints: Some(vec![]), ..Credentials::default() })?;
    refuses(&world, "talosconfig", &["talosctl", "config endpoint", "TALOS_ENDPOINTS"])
        .await
        .map(drop)
}

#[tokio::test]
async fn an_omni_talosconfig_must_name_its_cluster() -> Result<()> {
    let world = World::new().await?;
    let context = json!({
        "endpoints": [format!("https://{}", world.talos.endpoint())],
        "auth": {"siderov1": {"identity": "operator@example.com"}},
    });
    world
        .product
        .home
        .write("talosconfig", json!({"context": "a", "contexts": {"a": context}}).to_string())?;
    refuses(&world, "talosconfig", &["Omni", "names no `cluster`"]).await.map(drop)
}

#[tokio::test]
async fn a_wrong_setting_is_quoted() -> Result<()> {
    let mut world = World::new().await?;
    for (config, word) in [
        ("reconciler: {identity: nickname}", "nickname"),
        ("reconciler: {nodeSelector: 'pool in ours'}", "pool"),
    ] {
        world.product.configure(config)?;
        refuses(&world, "ccm-config.yaml", &[word]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_config_of_which_a_part_would_be_ignored_writes_nothing() -> Result<()> {
    let mut world = World::new().await?;
    let rule = |selector: &str, test: &str| {
        format!(
            "transformations:\n- taints: {{a: NoSchedule}}\n  \
             {selector}: [matchExpressions: [{{{test}}}]]\n"
        )
    };
    let test = "key: hostname, operator: In, values: [db-1]";
    let valid = rule("nodeSelector", test);
    for (config, words) in [
        (rule("nodeSelectors", test), ["line 3", "did you mean nodeSelector?"]),
        (valid.replace("transformations", "transformation"), ["line 1", "mean transformations?"]),
        (format!("global: {{}}\n---\n{valid}"), ["line 3", "remove the ---"]),
        (
            rule("nodeSelector", "key: hostnam, operator: DoesNotExist"),
            ["line 3", "did you mean Hostname?"],
        ),
    ] {
        world.product.configure(&config)?;
        refuses(&world, "ccm-config.yaml", &words).await?;
        world.product.run(&["check"]).await?.exited(2)?;
    }
    Ok(())
}

#[tokio::test]
async fn serve_does_not_start_with_a_bad_file() -> Result<()> {
    for file in FILES {
        let world = configured().await?;
        let path = world.product.home.write(file, "{")?;
        let output = world
            .product
            .run(&["serve", "--listen=127.0.0.1:0", "--allow-unauthenticated"])
            .await?;
        assert_mentions(output.exited(2)?.stderr, &[&path]);
    }
    Ok(())
}
