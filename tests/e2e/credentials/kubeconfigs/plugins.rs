//! Credential plugins.

use std::fs;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use test_bed::{KeyPair, eventually};

use super::{assert_both_work, assert_kubectl_works, kubectl, refusal, write};
use crate::triggers::fence;
use crate::world::{World, outcomes};

const VERSION: &str = "client.authentication.k8s.io/v1";

fn stanza(script: &str) -> Value {
    json!({
        "apiVersion": VERSION,
        "interactiveMode": "IfAvailable",
        "command": "/bin/sh",
        "args": ["-c", script],
    })
}

/// Uses a plugin that counts its runs, runs `script`, and prints what [`issue`] was last given.
fn use_plugin(world: &World<'_>, script: &str) -> Result<()> {
    let script = format!("echo >>runs; {script}; /bin/cat credential");
    write(world, |_, user| *user = json!({"exec": stanza(&script)})).map(drop)
}

fn issue(world: &World<'_>, status: Value) -> Result<()> {
    let credential = json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status});
    world.product.home.write("credential", credential.to_string()).map(drop)
}

fn certificate(pair: KeyPair) -> Value {
    json!({"clientCertificateData": pair.certificate, "clientKeyData": pair.key})
}

fn runs(world: &World<'_>) -> usize {
    fs::read(world.product.home.join("runs")).map_or(0, |runs| runs.len())
}

#[tokio::test]
async fn a_plugin_gets_what_kubectl_gives_it_and_runs_once() -> Result<()> {
    let world = World::new().await?;
    issue(&world, json!({"token": world.account.token}))?;
    let mut plugin = stanza(r#"echo "$KUBERNETES_EXEC_INFO" >>"$LOG"; /bin/cat credential"#);
    plugin["env"] = json!([{"name": "LOG", "value": "requests"}]);
    plugin["provideClusterInfo"] = true.into();
    write(&world, |_, user| *user = json!({"exec": plugin}))?;
    assert_both_work(&world).await?;

    let requests = fs::read_to_string(world.product.home.join("requests"))?;
    let requests: Vec<Value> =
        serde_json::Deserializer::from_str(&requests).into_iter().collect::<Result<_, _>>()?;
    let [kubectls, ours] = &requests[..] else { panic!("each should run it once: {requests:?}") };
    let cluster = ["/spec/cluster/server", "/spec/cluster/certificate-authority-data"];
    for field in ["/apiVersion", "/kind", "/spec/interactive"].into_iter().chain(cluster) {
        assert_eq!(ours.pointer(field).expect(field), kubectls.pointer(field).expect(field));
    }
    Ok(())
}

#[tokio::test]
async fn a_plugin_is_not_run_beside_a_token() -> Result<()> {
    let world = World::new().await?;
    write(&world, |_, user| user["exec"] = stanza("exit 1"))?;
    assert_both_work(&world).await
}

#[tokio::test]
async fn a_missing_plugin_is_named_with_its_install_hint() -> Result<()> {
    let world = World::new().await?;
    let mut plugin = stanza("");
    (plugin["command"], plugin["installHint"]) = ("no-such-login".into(), "Ask\nus.\n".into());
    write(&world, |_, user| *user = json!({"exec": plugin}))?;
    kubectl(&world).await?.exited(1)?;
    refusal(&world, &["no-such-login", "no such file", "Ask us."]).await.map(drop)
}

#[tokio::test]
async fn a_certificate_is_renewed_before_it_expires() -> Result<()> {
    let world = World::new().await?;
    let pair = |user| world.cluster.authority().client(user, None);
    use_plugin(&world, ":")?;
    // It has no rights, so only the next one can release a Node.
    let mut first = certificate(pair("nobody")?);
    let end = Timestamp::now() + SignedDuration::from_secs(5);
    first["expirationTimestamp"] = format!("{end:.0}").into();
    issue(&world, first)?;
    let server = world.product.serve(&[]).await?;

    issue(&world, certificate(pair(&world.account.user)?))?;
    assert_kubectl_works(&world).await?;
    let before = runs(&world);
    for _ in 0..2 {
        let call = json!({"nodes": [world.join().await?.name]});
        assert_eq!(outcomes(&server.post("/reconcile", &call).await?.json()?), ["initialized"]);
    }
    assert_eq!(runs(&world), before + 1);
    Ok(())
}

#[tokio::test]
async fn a_relay_asks_again_when_its_credentials_are_refused() -> Result<()> {
    let mut world = World::new().await?;
    world.product.configure(&fence(&world))?;
    world.run_as(world.cluster.relay_account_for("*").await?)?;
    use_plugin(&world, ":")?;
    let stranger = test_bed::Authority::new()?.client(&world.account.user, None)?;
    let ours = world.cluster.authority().client(&world.account.user, None)?;
    for (refused, good) in [
        (certificate(stranger), certificate(ours)),
        (json!({"token": "revoked"}), json!({"token": world.account.token})),
    ] {
        issue(&world, refused)?;
        kubectl(&world).await?.exited(1)?;
        let mut relay = world.product.spawn(&["relay"])?;
        relay.ready(async |relay| relay.stderr().contains("401").then_some(())).await?;

        issue(&world, good)?;
        assert_kubectl_works(&world).await?;
        world.api.released(&world.join().await?.name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_slow_plugin_holds_up_only_those_who_need_it() -> Result<()> {
    let world = World::new().await?;
    use_plugin(&world, "while [ -e hold ]; do /bin/sleep 0.05; done")?;
    issue(&world, json!({"token": "revoked"}))?;
    let server = world.product.serve(&[]).await?;

    let hold = world.product.home.write("hold", "")?;
    issue(&world, json!({"token": world.account.token}))?;
    let call = json!({"nodes": [world.join().await?.name, world.join().await?.name]});
    let meanwhile = async {
        eventually("a second run", async || Ok((runs(&world) > 1).then_some(()))).await?;
        assert_eq!(server.get("/healthz").await?.status, 200);
        // For longer than the API server may be silent.
        tokio::time::sleep(std::time::Duration::from_secs(4)).await;
        Ok(fs::remove_file(hold)?)
    };
    let (reply, ()) = tokio::try_join!(server.post("/reconcile", &call), meanwhile)?;
    assert_eq!(outcomes(&reply.json()?), ["initialized"; 2]);
    assert_eq!(runs(&world), 2);
    assert_kubectl_works(&world).await
}
