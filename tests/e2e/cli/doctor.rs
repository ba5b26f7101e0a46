//! `doctor`: each fault is named with its remedy, and none hides another.

use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use reconciler_model::{keys, rbac};
use serde_json::{Value, json};
use talos_sim::{Credentials, Role, Simulator};
use test_bed::{
    Cluster, Options, Process, Product, Webhook, binary, eventually, free_address, unique,
};

use crate::world::{World, assert_mentions};

const DAY: Duration = Duration::from_hours(24);
const IPAM: &str = "--controllers=*,node-ipam-controller --allocate-node-cidrs";

pub struct Checks(Vec<Value>);

impl Checks {
    pub fn all(&self, check: &str, status: &str) -> Vec<&Value> {
        self.0.iter().filter(|it| it["check"] == check && it["status"] == status).collect()
    }

    /// Asserts that there is one such line, and that it has each of `words`.
    #[track_caller]
    pub fn has(&self, check: &str, status: &str, words: &[&str]) -> &Value {
        let lines = self.all(check, status);
        assert_eq!(lines.len(), 1, "{check} {status} in {:#}", json!(self.0));
        assert_mentions(lines[0], words);
        lines[0]
    }
}

/// A world in which the other tests' Nodes are not selected.
pub async fn world() -> Result<World<'static>> {
    let mut world = World::new().await?;
    world.product.configure(&format!("reconciler: {{nodeSelector: '{}'}}", world.selector()))?;
    Ok(world)
}

/// Runs `doctor`, and asserts what must hold of every report.
pub async fn doctor(product: &Product, args: &str) -> Result<Checks> {
    let args = ["doctor", "-o", "json"].into_iter().chain(args.split_whitespace());
    let output = product.run(&Vec::from_iter(args)).await?;
    let checks = output.json()?["checks"].as_array().cloned().context("no checks")?;
    for check in &checks {
        let is_problem = check["status"] == "failed" || check["status"] == "warning";
        assert_eq!(
            check["remedy"].as_str().is_some_and(|it| !it.is_empty()),
            is_problem,
            "{check}"
        );
    }
    output.exited(checks.iter().any(|check| check["status"] == "failed").into())?;
    Ok(Checks(checks))
}

#[tokio::test]
async fn a_sound_installation_passes_and_nothing_is_written() -> Result<()> {
    let world = world().await?;
    let (member, server) = (world.join().await?, world.product.serve(&[]).await?);
    let before = world.node(&member).await?;
    let checks =
        doctor(&world.product, &format!("--url={} --token-file=tokens", server.url)).await?;

    checks.has("kubernetes", "ok", &[&world.account.user]);
    checks.has("talos-endpoint", "ok", &["v1.12.6"]);
    checks.has("function-dry-run", "ok", &[&member.name, "initialized"]);
    for check in ["config", "talosconfig", "rights", "nodes", "function", "function-token"] {
        checks.has(check, "ok", &[]);
    }
    assert!(world.writes()?.iter().all(|resource| resource.starts_with("selfsubject")));
    assert_eq!(world.node(&member).await?, before);
    Ok(())
}

#[tokio::test]
async fn an_expired_certificate_and_a_broken_config_do_not_hide_a_missing_right() -> Result<()> {
    let mut world = world().await?;
    let mut rights = rbac::to_reconcile(&"*".parse().unwrap());
    rights.retain(|it, _| it.resource != "nodes/status");
    world.product.home.write("kubeconfig", world.cluster.account(&rights).await?.kubeconfig)?;
    let not_after = Some(SystemTime::now() - DAY);
    world.issue_talosconfig(Credentials { not_after, ..Credentials::default() })?;
    world.product.configure("{")?;

    let checks = doctor(&world.product, "").await?;
    checks.has("config", "failed", &["ccm-config.yaml"]);
    checks.has("talosconfig", "failed", &["expired", "talosctl config new"]);
    checks.has("rights", "failed", &["patch nodes/status", "setup rbac"]);
    let table = world.product.run(&["doctor"]).await?.exited(1)?.stdout;
    assert_mentions(table, &["may not patch nodes/status\n", "remedy: apply", " failed\n"]);
    Ok(())
}

#[tokio::test]
async fn the_rights_follow_the_controllers_and_the_relay() -> Result<()> {
    let world = world().await?;
    let checks = doctor(&world.product, "--relay --controllers=node-csr-approval").await?;
    let missing = json!(checks.all("rights", "failed"));
    assert_mentions(missing, &["watch certificatesigningrequests", "--relay"]);
    let checks = doctor(&world.product, "--controllers=*,node-csr-approval").await?;
    let missing = checks.all("rights", "failed");
    assert_eq!(missing.len(), 4);
    assert_mentions(json!(missing), &["approve signers kubernetes.io/kubelet-serving"]);
    Ok(())
}

#[tokio::test]
async fn each_endpoint_gets_its_own_line() -> Result<()> {
    let (world, foreign) = (world().await?, Simulator::start().await?);
    let worker = world.talos.add_endpoint(Role::Worker(&world.boot(|it| it)?.ip)).await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let bad = [
        (free_address()?, "refused"),
        (silent.local_addr()?, "in time"),
        (worker, "is a worker"),
        (foreign.endpoint(), "another cluster's"),
    ];
    let list = bad.map(|(address, _)| address.to_string()).join(",");
    let flag = format!("--talos-endpoints={list},{}", world.talos.endpoint());

    let checks = doctor(&world.product, &flag).await?;
    checks.has("talos-endpoint", "ok", &[&world.talos.endpoint().to_string()]);
    let failed = checks.all("talos-endpoint", "failed");
    assert_eq!(failed.len(), bad.len());
    for (line, (address, fault)) in failed.iter().zip(bad) {
        assert_mentions(line, &[&address.to_string(), fault]);
    }
    Ok(())
}

#[tokio::test]
async fn a_role_that_cannot_read_and_credentials_near_their_end_are_named() -> Result<()> {
    let world = world().await?;
    let (role, not_after) = (Some("os:etcd:backup".into()), Some(SystemTime::now() + 7 * DAY));
    world.issue_talosconfig(Credentials { role, not_after, ..Credentials::default() })?;
    let checks = doctor(&world.product, "").await?;
    checks.has("talos-endpoint", "failed", &["denied", "os:reader"]);
    checks.has("talosconfig", "warning", &["expires"]);
    checks.has("kubeconfig", "warning", &["expire", "setup kubeconfig"]);
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_from_omni_is_renewed_in_omni() -> Result<()> {
    let world = world().await?;
    let now = Timestamp::now();
    for (end, status) in [(now + 7 * DAY, "warning"), (now - DAY, "failed")] {
        let claims = json!({"iss": "omni-acme-service-account-issuer", "exp": end.as_second()});
        let token = format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
        world.product.home.write("kubeconfig", world.cluster.token_kubeconfig(&token))?;
        let checks = doctor(&world.product, "").await?;
        let line =
            checks.has("kubeconfig", status, &["omnictl kubeconfig --service-account", "--groups"]);
        assert!(!line.to_string().contains("setup kubeconfig"));
    }
    Ok(())
}

#[tokio::test]
async fn a_crash_behind_knatives_sidecar_and_a_failed_revision_are_seen() -> Result<()> {
    // Without a status Lease, `doctor` looks in every namespace, so the cluster cannot be shared.
    let cluster = Cluster::start(Options::default()).await?;
    cluster.define_kind("serving.knative.dev", "v1", "Service").await?;
    let world = World::on(&cluster).await?;

    world.product.home.write("kubeconfig", std::fs::read(cluster.admin_kubeconfig()?)?)?;
    let labels = json!({"app.kubernetes.io/name": "talos-reconciler", "app.kubernetes.io/component": "function"});
    let metadata = json!({"name": "ours", "labels": labels});

    let account = json!({"metadata": {"name": "default"}});
    world.api.create("/api/v1/namespaces/default/serviceaccounts", &account).await?;
    let pods = "/api/v1/namespaces/default/pods";
    let containers = ["queue-proxy", "reconciler"].map(|name| json!({"name": name, "image": "a"}));
    world
        .api
        .create(pods, &json!({"metadata": metadata, "spec": {"containers": containers}}))
        .await?;
    let sidecar = json!({"name": "queue-proxy", "state": {"running": {}}});
    let crashing = json!({
        "name": "reconciler",
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 2, "message": "error: no token"}},
    });
    let status = json!({"status": {"phase": "Running", "containerStatuses": [sidecar, crashing]}});
    world.api.patch(&format!("{pods}/ours/status"), &status).await?;

    let services = "/apis/serving.knative.dev/v1/namespaces/default/services";
    let service =
        json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": metadata});
    world.api.create(services, &service).await?;
    let message = r#"Revision "ours-00002" failed with message: Initial scale was never achieved."#;
    for (ready, status, detail) in [
        ("False", "failed", "ours-00002"),
        ("Unknown", "warning", "not ready"),
        ("True", "ok", "is ready"),
    ] {
        let conditions = json!([{"type": "Ready", "status": ready, "message": message}]);
        world
            .api
            .patch(&format!("{services}/ours"), &json!({"status": {"conditions": conditions}}))
            .await?;
        let checks = doctor(&world.product, "").await?;
        checks.has("pods", "failed", &["default/ours exited with 2: error: no token"]);
        checks.has("knative", status, &["default/ours", detail]);
    }
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_that_does_not_work_does_not_hide_talos() -> Result<()> {
    let (world, cluster) = (world().await?, Cluster::shared().await?);
    let dead =
        world.account.kubeconfig.replace(&cluster.url(), &format!("https://{}", free_address()?));
    let expired = cluster.certificate_kubeconfig(&cluster.authority().expired_client("old")?);
    for (kubeconfig, check, fault) in [
        (expired, "kubeconfig", "expired at 2020"),
        (cluster.token_kubeconfig("wrong"), "kubernetes", "401"),
        (dead, "kubernetes", "cannot reach"),
    ] {
        world.product.home.write("kubeconfig", kubeconfig)?;
        let checks = doctor(&world.product, "").await?;
        checks.has(check, "failed", &[fault]);
        checks.has("rights", "skipped", &[]);
        checks.has("talos-endpoint", "ok", &[]);
    }
    Ok(())
}

#[tokio::test]
async fn an_administrators_rights_are_warned_of() -> Result<()> {
    let mut world = world().await?;
    world.product.set("KUBECONFIG", world.cluster.admin_kubeconfig()?);
    let checks = doctor(&world.product, "").await?;
    checks.has("rights", "warning", &["administrator"]);
    Ok(())
}

#[tokio::test]
async fn nodes_in_trouble_are_listed_by_kind() -> Result<()> {
    let world = world().await?;
    let (stuck, no_id, done) = (world.join().await?, world.join().await?, world.join().await?);
    world.patch(&no_id, json!({"spec": {"taints": []}})).await?;
    world.expect(&done, "initialized").await?;
    let (mut no_flag, mut foreign) = (world.boot(|it| it)?, world.boot(|it| it)?);
    no_flag.kubelet.manifest["metadata"]["annotations"].take();
    no_flag.kubelet.manifest["spec"].take();
    foreign.kubelet.manifest["status"]["nodeInfo"]["osImage"] = "Debian".into();
    tokio::try_join!(no_flag.kubelet.register(), foreign.kubelet.register())?;

    let checks = doctor(&world.product, "--stuck-after=1ms").await?;
    for (check, status, member) in [
        ("stuck-nodes", "failed", stuck),
        ("stuck-nodes", "warning", foreign),
        ("provider-id", "warning", no_id),
        ("external-provider", "warning", no_flag),
    ] {
        assert_eq!(checks.has(check, status, &[])["objects"], json!([member.name]));
    }
    Ok(())
}

#[tokio::test]
async fn a_healthy_node_with_an_invalid_delete_after_label_is_named() -> Result<()> {
    let world = world().await?;
    let member = world.join().await?;
    world.patch(&member, json!({"metadata": {"labels": {keys::DELETE_AFTER: "2d"}}})).await?;
    let checks = doctor(&world.product, "--controllers=*,cloud-node-lifecycle").await?;
    checks.has("gone-nodes", "warning", &[&member.name, "2d", "such as 15m"]);
    Ok(())
}

#[tokio::test]
async fn pod_cidrs_need_their_namespace_and_no_claim_is_left_in_it() -> Result<()> {
    let (mut world, namespace) = (world().await?, unique("claims"));
    world.product.set("KUBECONFIG", world.cluster.admin_kubeconfig()?);
    let member = world.join().await?;
    let args = format!("{IPAM} --claim-namespace={namespace} --stuck-after=1ms");
    let checks = doctor(&world.product, &args).await?;
    checks.has("claim-namespace", "failed", &[&namespace, "not found"]);
    checks.has("pod-cidrs", "failed", &[&member.name]);

    world.api.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).await?;
    let passes = async || {
        Ok(doctor(&world.product, &args).await?.all("claim-namespace", "ok").first().map(drop))
    };
    eventually("the namespace to be seen", passes).await?;
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    assert_eq!(world.api.list(&leases).await?.len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_request_that_stays_pending_is_listed_and_talos_is_asked_only_if_needed() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::running(&cluster, "node-csr-approval").await?;
    let request = world.join().await?.kubelet.ask_for(&["a.example"]).await?;
    doctor(&world.product, "").await?.has("csrs", "ok", &[]);
    let checks = doctor(&world.product, "--stuck-after=1ms --csr-verify=node").await?;
    checks.has("csrs", "warning", &[&request]);
    checks.has("talosconfig", "skipped", &[]);
    checks.has("rights", "ok", &[]);
    Ok(())
}

#[tokio::test]
async fn the_token_may_come_from_a_pipe() -> Result<()> {
    let world = world().await?;
    let server = world.product.serve(&[]).await?;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"echo "$1" | "$0" doctor --url "$2" --token-file /dev/stdin"#]);
    shell.arg(binary("talos-reconciler")?).args([&server.token, &server.url]);
    let output = Process::spawn(shell.envs(&world.product.env))?.wait().await?.exited(0)?;
    assert_mentions(&output.stdout, &["accepts it", "no Node is known"]);
    assert_eq!(output.stderr, "");
    Ok(())
}

#[tokio::test]
async fn each_fault_of_the_function_is_named() -> Result<()> {
    let (world, webhook) = (world().await?, Webhook::new()?);
    let (member, dead) = (world.join().await?, free_address()?);
    let flags = ["--allow-unauthenticated", "--kubeconfig=stranger"];
    world
        .product
        .home
        .write("stranger", world.cluster.account(&Default::default()).await?.kubeconfig)?;
    let server = world.product.serve_webhook(&webhook, &flags).await?;
    world.product.home.write("ca", webhook.authority.certificate())?;
    world.product.home.write("other-ca", world.cluster.authority().certificate())?;
    world.product.home.write("wrong", "s3cret-0123456789")?;
    let (url, silent) = (&server.url, std::net::TcpListener::bind("127.0.0.1:0")?);

    for (args, check, fault) in [
        (format!("--url=http://{dead}"), "function", "refused"),
        (format!("--url=http://{} --timeout=1s", silent.local_addr()?), "function", "in time"),
        (format!("--url={url} --ca-file=other-ca"), "function", "--ca-file"),
        (format!("--url={url}/v1 --ca-file=ca"), "function", "404"),
        (format!("--url={url} --ca-file=ca --token-file=absent"), "function-token", "absent"),
        (format!("--url={url} --ca-file=ca --token-file=wrong"), "function-token", "401"),
        (format!("--url={url} --ca-file=ca --token-file=tokens"), "function-dry-run", &member.name),
    ] {
        let checks = doctor(&world.product, &args).await?;
        let line = checks.has(check, "failed", &[fault]).to_string();
        assert!(!line.contains("s3cret") && !line.contains(&webhook.token));
    }
    world.product.run(&["doctor", "--url=function"]).await?.exited(2).map(drop)
}

#[tokio::test]
async fn a_misspelt_config_key_fails() -> Result<()> {
    let mut world = World::new().await?;
    let selector = world.selector();
    world.product.configure(&format!(
        "global: {{clustrName: a}}\nreconciler: {{nodeSelector: '{selector}'}}"
    ))?;
    doctor(&world.product, "").await?.has("config", "failed", &["clustrName", "clusterName"]);
    Ok(())
}

#[tokio::test]
async fn a_certificate_that_is_not_valid_yet_is_a_clock_problem() -> Result<()> {
    let world = world().await?;
    let not_before = Some(SystemTime::now() + DAY);
    world.issue_talosconfig(Credentials { not_before, ..Credentials::default() })?;
    let early = world.cluster.authority().future_client("early")?;
    world.product.home.write("kubeconfig", world.cluster.certificate_kubeconfig(&early))?;
    let checks = doctor(&world.product, "").await?;
    for check in ["talosconfig", "kubeconfig"] {
        checks.has(check, "warning", &["not valid until", "clocks"]);
    }
    let endpoint = checks.has("talos-endpoint", "failed", &["clocks"]);
    assert!(!endpoint.to_string().contains("another cluster"));
    Ok(())
}
