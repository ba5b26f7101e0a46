//! Talos through a simulated Omni. The real talosctl checks the simulator, and gpg our signatures.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use talos_sim::{Fault, Machine, Omni, OmniRole};
use test_bed::programs::TALOSCTL;
use test_bed::{Cluster, ForwardProxy, Options, Output, ServiceAccountKey};

use crate::credentials::proxies::run_beside;
use crate::node::optional_facts::in_omni;
use crate::world::{AWS_ID, World, assert_mentions, aws, outcomes};

pub const KEY_VARIABLE: &str = "OMNI_SERVICE_ACCOUNT_KEY";
const UUID: &str = "4c4c4544-0042-3510-8052-b4c04f4e3732";

/// Gives the product a talosconfig as Omni writes it, and the key of a Reader in the variable.
pub async fn behind_omni(world: &mut World<'_>) -> Result<(Arc<Omni>, ServiceAccountKey)> {
    let (omni, key) = (Arc::<Omni>::default(), ServiceAccountKey::new(300).await?);
    register(&omni, &key, OmniRole::Reader);
    let context = json!({
        "endpoints": [format!("https://{}", world.talos.add_omni(omni.clone())?)],
        "cluster": Omni::CLUSTER,
        "auth": {"siderov1": {"identity": "someone@example.com"}},
    });
    let talosconfig = json!({"context": "omni", "contexts": {"omni": context}});
    world.product.home.write("talosconfig", talosconfig.to_string())?;
    world.product.set("SSL_CERT_FILE", world.product.home.write("roots", world.talos.ca())?);
    world.product.set(KEY_VARIABLE, &key.encoded);
    Ok((omni, key))
}

pub fn register(omni: &Omni, key: &ServiceAccountKey, role: OmniRole) {
    omni.set_key(&key.fingerprint, &key.point, role);
}

fn set_in_context(world: &World, field: &str, value: &str) -> Result<()> {
    let text = std::fs::read(world.product.home.join("talosconfig"))?;
    let mut talosconfig: Value = serde_json::from_slice(&text)?;
    talosconfig["contexts"]["omni"][field] = value.into();
    world.product.home.write("talosconfig", talosconfig.to_string()).map(drop)
}

async fn talosctl(world: &World<'_>, node: &str) -> Result<Output> {
    run_beside(world, &TALOSCTL, &["--nodes", node, "get", "nodename"]).await
}

/// What `doctor` says of each check that is about Talos, as `STATUS: DETAIL; REMEDY`.
async fn doctor(world: &World<'_>) -> Result<BTreeMap<String, String>> {
    let report = world.product.run(&["doctor", "-o", "json"]).await?.json()?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let checks = report["checks"].as_array().into_iter().flatten().map(|it| {
        let [status, detail, remedy] = ["status", "detail", "remedy"].map(|key| text(&it[key]));
        (text(&it["check"]), format!("{status}: {detail}; {remedy}"))
    });
    Ok(checks.collect())
}

#[tokio::test]
async fn a_node_is_released_with_signatures_that_gpg_accepts() -> Result<()> {
    let mut world = World::new().await?;
    let (omni, key) = behind_omni(&mut world).await?;
    let member = world.join_as(aws).await?;
    world.expect(&member, "initialized").await?;
    assert_eq!(world.node(&member).await?.provider_id(), Some(AWS_ID));

    let calls = omni.take_calls();
    assert!(calls.iter().any(|call| call.node.as_ref() == Some(&member.name)));
    assert!(calls.iter().all(|call| call.node.as_ref() != Some(&member.ip)));
    let signed = BTreeSet::from_iter(calls.into_iter().map(|it| (it.payload, it.signature)));
    assert!(signed.len() >= 2, "Get and List");
    for (payload, signature) in signed {
        key.verify(&payload, &signature).await?.exited(0)?;
        key.verify(&payload.replace("prod", "test"), &signature).await?.exited(1)?;
    }
    assert_mentions(
        world.product.run(&["explain", &member.name]).await?.exited(0)?.stdout,
        &[AWS_ID],
    );
    Ok(())
}

#[tokio::test]
async fn the_simulator_accepts_talosctl_with_the_same_key_and_no_other() -> Result<()> {
    let mut world = World::new().await?;
    let (omni, key) = behind_omni(&mut world).await?;
    let member = world.boot(|machine| machine)?;
    assert_mentions(talosctl(&world, &member.name).await?.exited(0)?.stdout, &[&member.name]);
    assert!(!omni.take_calls().is_empty());
    assert_mentions(talosctl(&world, "nobody").await?.exited(1)?.stderr, &["resolve nodes"]);

    omni.set_key(&key.fingerprint, &ServiceAccountKey::new(1).await?.point, OmniRole::Reader);
    assert_mentions(
        talosctl(&world, &member.name).await?.exited(1)?.stderr,
        &["invalid signature"],
    );
    Ok(())
}

#[tokio::test]
async fn certificates_and_pod_cidrs_work_through_omni_and_a_proxy() -> Result<()> {
    let controllers = "cloud-node,node-csr-approval,node-ipam-controller";
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = World::running(&cluster, controllers).await?;
    behind_omni(&mut world).await?;
    let proxy = ForwardProxy::start(None, None).await?;
    set_in_context(&world, "proxy-url", &format!("socks5://{}", proxy.address))?;
    world.talos.set_ranges("10.214.0.0/16", "10.96.0.0/12");
    world.product.set("TALOS_RECONCILER_ALLOCATE_NODE_CIDRS", "true");
    let member = world.join().await?;
    let csr = member.kubelet.ask_for(&[&member.name, &member.ip]).await?;
    world.expect(&member, "initialized").await?;
    world.api.approved(&csr).await?;
    assert!(world.node(&member).await?.pod_cidrs()[0].starts_with("10.214."));
    assert_eq!(proxy.take_tunnels().len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_unknown_machine_is_not_taken_for_one_that_lacks_a_resource() -> Result<()> {
    let mut world = World::new().await?;
    behind_omni(&mut world).await?;
    let (unknown, bare) = (world.join().await?, world.join().await?);
    world.talos.remove(&unknown.ip);
    let error = world.expect_failure(&unknown).await?;
    assert_mentions(&error, &["Omni knows no such machine", "check in Omni"]);
    assert_eq!(error["retryable"], true);

    world.talos.set(&bare.ip, Fault::Missing("NodeIPConfigs.kubernetes.talos.dev"));
    world.expect(&bare, "initialized").await?;

    world.talos.set(&bare.ip, Fault::Down);
    world.product.set("TALOS_RECONCILER_ALLOW_UNREACHABLE", "true");
    world.expect(&bare, "skipped").await.map(drop)
}

#[tokio::test]
async fn an_earlier_machine_of_the_same_name_is_not_believed() -> Result<()> {
    let mut world = World::new().await?;
    behind_omni(&mut world).await?;
    let member = world.join().await?;
    world.talos.remove(&member.ip);
    world.talos.add("10.9.9.9", aws(Machine::metal(&member.name, &["10.9.9.9/16"])));
    let error = world.expect_failure(&member).await?;
    assert_mentions(&error, &["none of the Node's addresses"]);
    assert_eq!(error["retryable"], true);
    Ok(())
}

#[tokio::test]
async fn a_node_with_a_hostname_override_is_found_by_its_uuid() -> Result<()> {
    let mut world = World::new().await?;
    behind_omni(&mut world).await?;
    let member = world.join_as(|it| it.named("other").system(|it| it.uuid = UUID.into())).await?;
    let status = json!({"status": {"nodeInfo": {"systemUUID": UUID.to_uppercase()}}});
    member.kubelet.api.patch(&format!("{}/status", member.path()), &status).await?;
    assert_mentions(world.expect_failure(&member).await?, &["check-identity", "name-or-uuid"]);
    world.product.configure("reconciler: {identity: name-or-uuid}")?;
    world.expect(&member, "initialized").await.map(drop)
}

#[tokio::test]
async fn a_slow_omni_gets_each_call_once() -> Result<()> {
    let mut world = World::new().await?;
    behind_omni(&mut world).await?;
    let mut reads = Vec::new();
    // The last is also longer than the wait before a machine's next address is tried.
    for (number, latency) in [(1, 0), (2, 1800), (3, 3000)] {
        let uuid = format!("42000000-aaaa-4bbb-8ccc-{number:012}");
        let mut member =
            world.boot(|machine| machine.system(|system| system.uuid.clone_from(&uuid)))?;
        member.kubelet.manifest["status"]["nodeInfo"]["systemUUID"] = uuid.into();
        member.kubelet.register().await?;
        world.talos.set_delay(Duration::from_millis(latency));
        world.expect(&member, "initialized").await?;
        reads.push(world.talos.take_reads());
    }
    assert_eq!(reads[0]["PlatformMetadatas.talos.dev"], 1);
    assert_eq!(reads[1], reads[0]);
    assert_eq!(reads[2], reads[0]);
    Ok(())
}

#[tokio::test]
async fn a_timeout_of_omnis_own_api_is_not_taken_for_a_machine_that_is_off() -> Result<()> {
    let mut world = World::new().await?;
    let (omni, _key) = behind_omni(&mut world).await?;
    world.product.configure("transformations: [labels: {site: '{{ .OmniLabels.site }}'}]")?;
    world.product.set("TALOS_RECONCILER_ALLOW_UNREACHABLE", "true");
    let member = world.join_as(in_omni(1, &[("site", "ams-1")])).await?;
    world.expect(&member, "initialized").await?;

    omni.time_out_own_api();
    let error = world.expect_failure(&member).await?;
    assert_mentions(&error, &["labels in Omni", "no answer in time", "Omni is healthy"]);

    world.talos.set(&member.ip, Fault::Down);
    world.expect(&member, "skipped").await.map(drop)
}

#[tokio::test]
async fn doctor_tells_apart_what_omni_does_not() -> Result<()> {
    let mut world = World::new().await?;
    let (omni, key) = behind_omni(&mut world).await?;
    let checks = doctor(&world).await?;
    assert_mentions(&checks["omni-key"], &["ok:", &key.not_after.to_string()]);
    for check in ["talosconfig", "omni-clock", "talos-endpoint"] {
        assert!(checks[check].starts_with("ok:"), "{checks:?}");
    }

    omni.set_clock_ahead(Duration::from_mins(10));
    let checks = doctor(&world).await?;
    assert_mentions(&checks["omni-clock"], &["failed:", "behind Omni's"]);
    assert_mentions(&checks["talos-endpoint"], &["failed:", "invalid signature"]);
    omni.set_clock_ahead(Duration::from_mins(2));
    assert_mentions(&doctor(&world).await?["omni-clock"], &["warning:"]);

    let ending = ServiceAccountKey::new(10).await?;
    world.product.set(KEY_VARIABLE, &ending.encoded);
    let checks = doctor(&world).await?;
    assert_mentions(&checks["omni-key"], &["warning:", "serviceaccount renew"]);
    assert_mentions(&checks["talos-endpoint"], &["failed:", "key was removed"]);
    register(&omni, &ending, OmniRole::None);
    assert_mentions(&doctor(&world).await?["talos-endpoint"], &["failed:", "role Reader"]);
    Ok(())
}

#[tokio::test]
async fn credentials_that_cannot_work_stop_the_run_with_their_cause() -> Result<()> {
    let mut world = World::new().await?;
    let (_, key) = behind_omni(&mut world).await?;
    for (value, words) in [
        (String::new(), ["browser login", "omnictl serviceaccount create"]),
        (key.encoded[..400].to_owned(), [KEY_VARIABLE, "not a whole"]),
        (ServiceAccountKey::new(-2).await?.encoded, ["expired at", "serviceaccount renew"]),
        (ServiceAccountKey::with_algorithm("nistp256", 9).await?.encoded, ["not a", "Ed25519"]),
    ] {
        world.product.set(KEY_VARIABLE, &value);
        let said = world.reconcile(&["a"]).await?.exited(2)?.stderr;
        assert_mentions(&said, &words);
        assert!(!said.contains(&key.encoded[..20]) && !said.contains("BEGIN PGP"), "{said}");
    }
    let said = world.reconcile(&["a", "--omni-key-file", &key.encoded]).await?.exited(2)?.stderr;
    assert!(said.contains("the key itself") && !said.contains(&key.encoded[..20]), "{said}");
    world.product.set(KEY_VARIABLE, &key.encoded);
    set_in_context(&world, "cluster", "")?;
    assert_mentions(world.reconcile(&["a"]).await?.exited(2)?.stderr, &["--cluster NAME"]);
    assert_eq!((world.writes()?.len(), world.talos.calls()), (0, 0));

    // A key that is not needed is not read.
    world.product.set(KEY_VARIABLE, "junk");
    world.issue_talosconfig(Default::default())?;
    world.expect(&world.join().await?, "initialized").await.map(drop)
}

#[tokio::test]
async fn a_key_file_wins_and_is_followed_and_nothing_secret_is_logged() -> Result<()> {
    let mut world = World::new().await?;
    let (omni, first) = behind_omni(&mut world).await?;
    world.product.set(KEY_VARIABLE, "junk");
    world.product.set("SIDERO_SERVICE_ACCOUNT_KEY", &first.encoded);
    world.expect(&world.join().await?, "initialized").await?;

    let file = world.product.home.write("key", &first.encoded)?;
    let mut server = world.product.serve(&["--omni-key-file", &file, "--log-level=trace"]).await?;
    let (member, renewed) = (world.join().await?, ServiceAccountKey::new(300).await?);
    register(&omni, &renewed, OmniRole::Reader);
    let request = json!({"nodes": [member.name]});
    let refused = server.post("/reconcile", &request).await?;
    assert_eq!(outcomes(&refused.json()?), ["failed"]);
    let printed = format!("OMNI_ENDPOINT=https://a\r\n{KEY_VARIABLE}={}\r\n", renewed.encoded);
    world.product.home.write("key", printed)?;
    assert_eq!(outcomes(&server.post("/reconcile", &request).await?.json()?), ["initialized"]);

    let events = world.api.warnings(&member.name).await?;
    let said = format!("{refused:?}{:?}{events:?}", server.stop().await?);
    let signatures = omni.take_calls().into_iter().map(|it| BASE64_STANDARD.encode(it.signature));
    let markers = [&first.encoded[..20], "BEGIN PGP", "siderov1"].map(String::from);
    for secret in signatures.chain(markers) {
        assert!(!said.contains(&secret), "{secret} is in: {said}");
    }
    Ok(())
}
