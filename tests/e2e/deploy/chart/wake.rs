//! The wake trigger, without a kubelet. The system test has one.

use anyhow::Result;
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{Cluster, Options, PROVIDED_IP, eventually, free_address};

use super::pod::Pod;
use super::workloads::install;
use super::{Release, items, pod_spec, text};
use crate::world::{Member, PLATFORM, World};

const WAKE: &str = "talos-reconciler/wake";
const APPS: &str = "/apis/apps/v1/namespaces/kube-system";

async fn scale_of(release: &Release) -> Result<String> {
    let deployment = release.object("Deployment").await?;
    Ok(format!("{APPS}/deployments/{}/scale", text(&deployment["metadata"]["name"])))
}

async fn scaled_to(world: &World<'_>, scale: &str, replicas: Value) -> Result<()> {
    let is_scaled =
        async || Ok((world.api.get(scale).await?["spec"]["replicas"] == replicas).then_some(()));
    eventually(&format!("{replicas} replicas"), is_scaled).await
}

#[tokio::test]
async fn it_is_on_only_where_it_can_work_and_the_schedule_follows() -> Result<()> {
    for (values, version, wakes, schedule) in [
        ("", "1.30.0-eks-1", true, "*/5 * * * *"),
        ("knative: {enabled: true}", "1.34.0", false, "*/5 * * * *"),
        ("knative: {enabled: true, public: true, tokenSecret: a}", "1.34.0", true, "*/5 * * * *"),
        ("extraArgs: [--installation=none]", "1.34.0", false, "* * * * *"),
        ("sweep: {schedule: '* * * * *'}", "1.34.0", true, "* * * * *"),
        ("", "1.29.9", false, "* * * * *"),
        ("wake: {enabled: false}", "1.34.0", false, "* * * * *"),
        ("enabledControllers: [node-csr-approval]", "1.34.0", false, "* * * * *"),
        ("relay: {enabled: true}", "1.34.0", false, "*/5 * * * *"),
        ("extraArgs: [--dry-run]", "1.34.0", false, "* * * * *"),
        ("extraArgs: [-l, pool=a]", "1.34.0", false, "* * * * *"),
        ("extraArgs: [-ql, pool=a]", "1.34.0", false, "* * * * *"),
        ("extraArgs: [-ojson]", "1.34.0", true, "*/5 * * * *"),
        ("extraArgs: [--allocate-node-cidrs, --log-level=warn]", "1.34.0", true, "*/5 * * * *"),
        ("useDaemonSet: true", "1.34.0", false, "*/5 * * * *"),
        // What Terraform's `helm_template` claims by default.
        ("", "1.20.0", true, "*/5 * * * *"),
    ] {
        let rendered = Release::new(values).helm("template", &["--kube-version", version]).await?;
        let manifests = rendered.exited(0)?.stdout;
        assert_eq!(manifests.contains("deployments/scale"), wakes, "{values} on {version}");
        assert!(manifests.contains(&format!("schedule: {schedule:?}")), "{values} on {version}");
    }
    Ok(())
}

#[tokio::test]
async fn a_lost_wake_up_is_repeated_and_a_failing_node_does_not_keep_it_up() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let release = install(&world, json!({"wake": {"idleSeconds": 2}})).await?;
    let scale = scale_of(&release).await?;
    assert_eq!(release.object("Deployment").await?["spec"].get("replicas"), None);
    let pod = async |kind| Pod::prepare(&world, pod_spec(&release.object(kind).await?)).await;

    let (wake, on_demand) = (pod("DaemonSet").await?, pod("Deployment").await?);
    let waking = wake.start()?;
    scaled_to(&world, &scale, json!(2)).await?;
    world.api.patch(&scale, &json!({"spec": {"replicas": 0}})).await?;
    scaled_to(&world, &scale, json!(2)).await?;
    drop(waking);

    // Only a sweep finds the first. The second never answers.
    let (unlabelled, failing) = (world.join().await?, world.join().await?);
    world.patch(&unlabelled, json!({"spec": {"taints": null, "providerID": "own://1"}})).await?;
    world.talos.set(&failing.ip, Fault::Down);
    let _running = on_demand.start()?;
    let heartbeats = async {
        for beat in 0.. {
            let annotations = json!({"metadata": {"annotations": {"beat": beat.to_string()}}});
            world.patch(&failing, annotations).await?;
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        result = scaled_to(&world, &scale, Value::Null) => result?,
        result = heartbeats => result?,
    }
    assert_eq!(world.node(&unlabelled).await?.label(PLATFORM), Some("metal"));

    // It was woken again before its pod was stopped.
    world.api.patch(&scale, &json!({"spec": {"replicas": 2}})).await?;
    world.api.released(&world.join().await?.name).await?;
    scaled_to(&world, &scale, Value::Null).await
}

/// Waits until the DaemonSet has pods for these Nodes alone.
async fn woken_by(world: &World<'_>, expected: &[&Member]) -> Result<()> {
    let expected = Vec::from_iter(expected.iter().map(|member| &member.name));
    let node = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/\
                nodeSelectorTerms/0/matchFields/0/values/0";
    eventually(&format!("pods for {expected:?} alone"), async || {
        let pods = world.api.list("/api/v1/namespaces/kube-system/pods").await?;
        let mut nodes = Vec::from_iter(pods.iter().filter_map(|pod| pod.pointer(node)?.as_str()));
        nodes.sort_unstable();
        Ok((nodes == expected).then_some(()))
    })
    .await
}

async fn sweep(world: &World<'_>, release: &Release) -> Result<()> {
    let pod = Pod::prepare(world, pod_spec(&release.object("CronJob").await?)).await?;
    pod.start()?.wait().await?.exited(0).map(drop)
}

#[tokio::test]
async fn nodes_that_we_leave_alone_get_no_wake_pod_or_lose_it() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let join = async |os: &str, labels: Value| {
        let mut member = world.boot(|machine| machine)?;
        member.kubelet.manifest["status"]["nodeInfo"]["osImage"] = os.into();
        member.kubelet.register().await?;
        world.patch(&member, json!({"metadata": {"labels": labels}})).await?;
        anyhow::Ok(member)
    };
    let ours = join("Talos", json!({})).await?;
    let ubuntu = join("Ubuntu", json!({})).await?;
    // A virtual Node looks the same.
    let unpatched = join("", json!({})).await?;
    let internal = json!({"metadata": {"annotations": null}, "spec": {"taints": null}});
    world.patch(&unpatched, internal).await?;
    join("Windows Server", json!({"kubernetes.io/os": "windows"})).await?;
    join("Talos", json!({"pool": "gpu"})).await?;
    join("Talos", json!({"skip": ""})).await?;
    join("Debian", json!({"rack": "7"})).await?;
    let excluded = join("Debian", json!({})).await?;

    let _manager = cluster.start_controller_manager(&["daemonset"]).await?;
    let _scheduler = cluster.start_scheduler().await?;
    let values = json!({
        "configFile": "reconciler: {nodeSelector: 'pool notin (edge, gpu), !skip'}",
        "wake": {"nodeSelector": "rack!=7", "excludeNodes": [excluded.name]},
    });
    let release = install(&world, values).await?;
    woken_by(&world, &[&ours, &ubuntu, &unpatched]).await?;
    sweep(&world, &release).await?;
    woken_by(&world, &[]).await?;

    let labelled = world.node(&ubuntu).await?;
    let external = json!({"metadata": {"annotations": {PROVIDED_IP: unpatched.ip}}});
    world.patch(&unpatched, external).await?;
    sweep(&world, &release).await?;
    assert_eq!(world.node(&ubuntu).await?, labelled);
    let node = world.node(&unpatched).await?;
    assert_eq!((node.label(WAKE), node.label(PLATFORM)), (None, Some("metal")));
    Ok(())
}

#[tokio::test]
async fn a_boot_or_a_new_address_brings_a_wake_pod_and_nothing_else_does() -> Result<()> {
    let cluster = Cluster::start(Options::with_mutating_policies()).await?;
    let world = World::on(&cluster).await?;
    let member = world.join().await?;
    let idle = world.join().await?;
    let release = install(&world, json!({})).await?;
    sweep(&world, &release).await?;
    let _manager = cluster.start_controller_manager(&["daemonset"]).await?;
    let _scheduler = cluster.start_scheduler().await?;
    let report = async |member: &Member, patch: Value| {
        let node = member.kubelet.api.patch(&format!("{}/status", member.path()), &patch).await?;
        anyhow::Ok(node["metadata"]["labels"][WAKE] == "requested")
    };
    let boot = || json!({"status": {"nodeInfo": {"bootID": test_bed::unique("boot")}}});
    let is_marked = async || Ok(report(&member, boot()).await?.then_some(()));
    eventually("the policy to be in force", is_marked).await?;

    // Two addresses of one type break a merge by key.
    let ips = format!("{},fd00::1", member.ip);
    for change in [json!({"metadata": {"annotations": {PROVIDED_IP: ips}}}), boot()] {
        woken_by(&world, &[&member]).await?;
        sweep(&world, &release).await?;
        woken_by(&world, &[]).await?;
        assert!(report(&member, change).await?);
    }
    let heartbeat = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    assert!(!report(&idle, heartbeat).await?);

    let mut windows = world.boot(|machine| machine)?;
    windows.kubelet.manifest["status"]["nodeInfo"]["osImage"] = "Windows Server".into();
    windows.kubelet.register().await?;
    assert!(!report(&windows, boot()).await?);

    // The policy's patch fails on a Node without labels, and the kubelet's write is stored.
    world.patch(&idle, json!({"metadata": {"labels": null}})).await?;
    assert!(!report(&idle, boot()).await?);
    assert!(text(&world.node(&idle).await?.0["status"]["nodeInfo"]["bootID"]).starts_with("boot"));
    Ok(())
}

#[tokio::test]
async fn a_node_whose_last_write_is_refused_still_selects_its_wake_pod() -> Result<()> {
    const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let world = World::new().await?;
    let member = world.join().await?;
    world.patch(&member, json!({"metadata": {"labels": {WAKE: "requested"}}})).await?;
    let webhook = json!({
        "name": "nodes.policy.example.com",
        "clientConfig": {"url": format!("https://{}", free_address()?)},
        "objectSelector": {"matchLabels": {"kubernetes.io/hostname": member.name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["UPDATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let policy = json!({"metadata": {"name": member.name}, "webhooks": [webhook]});
    world.api.create(WEBHOOKS, &policy).await?;
    let is_refused = async || Ok(world.patch(&member, json!({})).await.err());
    eventually("the webhook to be in force", is_refused).await?;

    world.expect(&member, "failed").await?;
    let node = world.node(&member).await?;
    assert!(!node.addresses().is_empty(), "the first write was made");
    assert_eq!((node.label(WAKE), node.label(PLATFORM)), (Some("requested"), None));
    world.api.delete(&format!("{WEBHOOKS}/{}", member.name)).await.map(drop)
}

#[tokio::test]
async fn a_release_that_leaves_all_to_a_function_gets_no_pod_on_the_host_network() -> Result<()> {
    let values = "{knative: {enabled: true}, sweep: {enabled: false}, bootstrap: {enabled: false}}";
    let manifests = Release::new(values).manifests().await?;
    assert!(!manifests.contains("hostNetwork") && !manifests.contains("DaemonSet"));
    Ok(())
}

#[tokio::test]
async fn a_bad_selector_is_named() -> Result<()> {
    let release = Release::new("wake: {nodeSelector: 'a=b c=d'}");
    let output = release.helm("template", &[]).await?.exited(1)?;
    crate::world::assert_mentions(output.stderr, &["wake.nodeSelector", "not a label selector"]);
    Ok(())
}

#[tokio::test]
async fn the_configs_selector_may_be_structured() -> Result<()> {
    let selector =
        "{matchLabels: {a: b, release: 1.10}, matchExpressions: [{key: c, operator: Exists}]}";
    let values = json!({"configFile": format!("reconciler: {{nodeSelector: {selector}}}")});
    let daemon_set = Release::new(values).object("DaemonSet").await?;
    let affinity = &pod_spec(&daemon_set)["affinity"]["nodeAffinity"];
    let term = &affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"][0];
    let expected = [
        json!({"key": "a", "operator": "In", "values": ["b"]}),
        json!({"key": "c", "operator": "Exists"}),
    ];
    assert_eq!(Vec::from_iter(items(&term["matchExpressions"]).skip(3).cloned()), expected);
    Ok(())
}
