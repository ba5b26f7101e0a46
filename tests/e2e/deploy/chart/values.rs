//! Values written for upstream's chart, and values that are wrong.

use anyhow::Result;
use serde_json::{Value, json};
use test_bed::{Cluster, Options};

use super::{Release, items, pod_spec, text};
use crate::world::assert_mentions;

#[tokio::test]
async fn upstreams_values_install_and_keep_their_meaning() -> Result<()> {
    let release = Release::new(json!({
        "daemonSet": {"enabled": true, "k8s": {"serviceHost": "localhost", "servicePort": 7445}},
        "replicaCount": 2,
        "logVerbosityLevel": 5,
        "service": {"port": 10458},
        "extraArgs": ["--leader-elect=false", "--cluster-name", "lab", "--concurrency", 8, "-v=3"],
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "urgent",
    }));
    let notes = release.install(&Cluster::start(Options::default()).await?).await?;
    assert_mentions(
        notes,
        &["--leader-elect in", "--cluster-name in", "only upstream", "`service`"],
    );

    let relay = release.object("DaemonSet").await?;
    let pod = pod_spec(&relay);
    let container = &pod["containers"][0];
    let args: Vec<_> = items(&container["args"]).map(text).collect();
    assert!(args.ends_with(&["--log-level=debug", "--concurrency", "8"]), "{args:?}");
    assert_eq!(
        [&container["env"][0]["value"], &container["env"][1]["value"]],
        ["localhost", "7445"]
    );
    let narrowed = json!({"operator": "Exists", "effect": "NoSchedule"});
    assert!(items(&pod["tolerations"]).any(|toleration| *toleration == narrowed));
    assert_eq!(pod["priorityClassName"], "urgent");
    Ok(())
}

#[tokio::test]
async fn a_scalar_that_helm_would_change_is_refused_until_it_is_quoted() -> Result<()> {
    let rule = |rule: &str| Release::new(format!("transformations: [{rule}]"));
    for (template, scalar, path) in [
        ("{labels: {release: X}}", "1.10", "transformations[0].labels.release"),
        ("{labels: {agent: X}}", "007", "labels.agent"),
        ("{labels: {spot: X}}", "yes", "labels.spot"),
        ("{labels: {X: a}}", "on", "labels has the key true"),
        ("{annotations: {mask: X}}", "0x1f", "annotations.mask"),
        ("{taints: {a: X}}", "1e3", "taints.a"),
        ("{startupTaints: {a: X}}", "1_000", "startupTaints.a"),
        ("{platformMetadata: {Zone: X}}", "no", "platformMetadata.Zone"),
        ("{nodeSelector: [{matchExpressions: [{key: a, values: [b, X]}]}]}", "1.20", "values[1]"),
    ] {
        let refusal =
            rule(&template.replace('X', scalar)).helm("template", &[]).await?.exited(1)?;
        assert_mentions(refusal.stderr, &[path, "quote"]);
        let quoted = template.replace('X', &format!("'{scalar}'"));
        assert_eq!(rules_of(&rule(&quoted)).await?[0], serde_saphyr::from_str::<Value>(&quoted)?);
    }
    let switches = "{features: {publicIPDiscovery: true}, platformMetadata: {Spot: true}}";
    assert_eq!(rules_of(&rule(switches)).await?[0], serde_saphyr::from_str::<Value>(switches)?);
    assert_eq!(rules_of(&rule("{labels: {a: 2026-01-02}}")).await?[0]["labels"]["a"], "2026-01-02");
    Ok(())
}

async fn rules_of(release: &Release) -> Result<Value> {
    let config_map = release.object("ConfigMap").await?;
    let mut config: Value = serde_saphyr::from_str(text(&config_map["data"]["ccm-config.yaml"]))?;
    Ok(config["transformations"].take())
}

#[tokio::test]
async fn however_the_last_rule_is_removed_the_config_says_that_there_are_none() -> Result<()> {
    for values in [
        json!({}),
        json!({"transformations": null, "config": null}),
        json!({"configFile": "\u{feff}---\r\n# transformations:\r\n#   - labels: {a: b}\r\n"}),
    ] {
        assert_eq!(rules_of(&Release::new(&values)).await?, json!([]), "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn the_notes_say_that_nodes_wait_until_there_is_a_trigger() -> Result<()> {
    let cluster = &Cluster::start(Options::default()).await?;
    assert!(!Release::new("").install(cluster).await?.contains("next sweep"));
    let notes = Release::new("wake: {enabled: false}").install(cluster).await?;
    assert_mentions(notes, &["waits for the next sweep", "relay.enabled=true", "os:reader"]);
    assert!(!Release::new("relay: {enabled: true}").install(cluster).await?.contains("waits for"));
    Ok(())
}

#[tokio::test]
async fn controllers_are_named_as_for_the_flag() -> Result<()> {
    for (list, meaning) in [
        ("['*', route, service]", "cloud-node"),
        ("['*', -cloud-node-controller, nodeipam]", "node-ipam-controller"),
        ("[certificatesigningrequest-approving-controller]", "node-csr-approval"),
        ("[node-lifecycle-controller, cloud-node-lifecycle-controller]", "cloud-node-lifecycle"),
    ] {
        let manifests = Release::new(format!("enabledControllers: {list}")).manifests().await?;
        assert_mentions(manifests, &[&format!("--controllers={meaning}\n")]);
    }
    Ok(())
}

#[tokio::test]
async fn the_deletion_reasons_and_the_aws_keys_reach_the_sweep() -> Result<()> {
    for (reasons, flag) in [
        (json!(["preempted"]), Some("preempted")),
        (json!(["superseded", "terminated"]), Some("superseded,terminated")),
        (json!([]), Some("none")),
    ] {
        let release = Release::new(json!({
            "enabledControllers": ["cloud-node-lifecycle"],
            "nodeDeletionReasons": reasons,
            "awsCredentialsSecret": "keys",
        }));
        let sweep = release.object("CronJob").await?;
        let container = &pod_spec(&sweep)["containers"][0];
        let mut args = items(&container["args"]).map(text);
        assert_eq!(args.find_map(|arg| arg.strip_prefix("--node-deletion-reasons=")), flag);
        assert_eq!(
            container["envFrom"],
            json!([{"secretRef": {"name": "keys", "optional": true}}])
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_mistake_is_refused_by_name() -> Result<()> {
    for (values, word) in [
        ("image: {repository: ''}", "image.repository"),
        ("image: {repository: example/talos-cloud-controller-manager}", "upstream's image"),
        ("enabledControllers: [cloudnode]", "\"cloudnode\""),
        ("enabledControllers: []", "no controller on"),
        ("extraArgs: [--controllers=nodeipam]", "enabledControllers"),
        ("nodeDeletionReasons: [terminate]", "nodeDeletionReasons"),
        ("nodeDeletionReasons: [terminated]", "needs cloud-node-lifecycle"),
        ("transformation: []", "transformation"),
        ("transformations: [{labels: {serial: 12345678901234567890}}]", "serial"),
        ("{transformations: [{name: a}], configFile: 'global:'}", "configFile"),
        ("{config: {reconciler: {nodeSelector: a}}, configFile: 'global:'}", "replaces config"),
        ("{config: {reconciler: {waitForMetadata: false}}, configFile: '{}'}", "replaces config"),
        ("{extraArgs: [--dry-run], relay: {enabled: true}}", "only a sweep can honour --dry-run"),
        ("{extraArgs: [-lpool=a], knative: {enabled: true}}", "only a sweep can honour -l"),
        ("extraArgs: [--allow-unauthenticated]", "knative.public"),
        ("wake: {replicas: null}", "replicas"),
        ("config: {reconciler: {identity: uuid}}", "identity"),
        ("serviceAccount: {create: false}", "serviceAccount.name"),
        ("knative: {enabled: true, public: true}", "knative.tokenSecret"),
        ("admission: {enabled: true, url: 'http://a.example.com'}", "https://"),
        ("admission: {enabled: true, url: 'https://a.example.com', token: a/b}", "admission.token"),
    ] {
        let refusal = Release::new(values).helm("template", &[]).await?.exited(1)?;
        assert_mentions(refusal.stderr, &[word]);
    }
    Ok(())
}
