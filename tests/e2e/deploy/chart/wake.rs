//! The wake trigger, without a kubelet. The system test has one.

use anyhow::Result;
use serde_json::{Value, json};
use talos_sim::Fault;
use test_bed::{Cluster, Options, eventually};

use super::pod::Pod;
use super::workloads::install;
use super::{Release, items, pod_spec, text};
use crate::cli::doctor::doctor;
use crate::world::World;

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
        ("relay: {enabled: true}", "1.34.0", false, "* * * * *"),
        ("extraArgs: [--dry-run]", "1.34.0", false, "* * * * *"),
        ("extraArgs: [-l, pool=a]", "1.34.0", false, "* * * * *"),
        ("extraArgs: [--allocate-node-cidrs, --log-level=warn]", "1.34.0", true, "*/5 * * * *"),
        ("useDaemonSet: true", "1.34.0", false, "* * * * *"),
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
    assert_eq!(world.node(&unlabelled).await?.label(crate::world::PLATFORM), Some("metal"));

    // It was woken again before its pod was stopped.
    world.api.patch(&scale, &json!({"spec": {"replicas": 2}})).await?;
    world.api.released(&world.join().await?.name).await?;
    scaled_to(&world, &scale, Value::Null).await
}

#[tokio::test]
async fn nodes_that_we_leave_alone_get_no_wake_pod_or_doctor_names_them() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = World::on(&cluster).await?;
    let config = "reconciler: {nodeSelector: 'pool notin (edge, gpu), !skip'}";
    world.product.configure(config)?;
    let join = async |os: &str, labels: Value| {
        let mut member = world.boot(|machine| machine)?;
        member.kubelet.manifest["status"]["nodeInfo"]["osImage"] = os.into();
        member.kubelet.register().await?;
        world.patch(&member, json!({"metadata": {"labels": labels}})).await?;
        anyhow::Ok(member.name)
    };
    let (ours, ubuntu) = (join("Talos", json!({})).await?, join("Ubuntu", json!({})).await?);
    join("Windows Server", json!({"kubernetes.io/os": "windows"})).await?;
    join("Talos", json!({"pool": "gpu"})).await?;
    join("Talos", json!({"skip": ""})).await?;
    join("Debian", json!({"rack": "7"})).await?;

    let _manager = cluster.start_controller_manager(&["daemonset"]).await?;
    let woken_by = async |expected: &[&String]| {
        let node = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/\
                    nodeSelectorTerms/0/matchFields/0/values/0";
        eventually(&format!("pods for {expected:?} alone"), async || {
            let pods = world.api.list("/api/v1/namespaces/kube-system/pods").await?;
            let mut nodes =
                Vec::from_iter(pods.iter().filter_map(|pod| pod.pointer(node)?.as_str()));
            nodes.sort_unstable();
            Ok((nodes == expected).then_some(()))
        })
        .await
    };
    let mut values = json!({"configFile": config, "wake": {"nodeSelector": "rack!=7"}});
    let mut release = Release::new(&values);
    release.install(&cluster).await?;
    woken_by(&[&ours, &ubuntu]).await?;

    doctor(&world.product, "").await?.has("wake-nodes", "skipped", &[&ubuntu, "wake.excludeNodes"]);
    let as_admin = format!("--kubeconfig={}", cluster.admin_kubeconfig()?);
    let checks = doctor(&world.product, &as_admin).await?;
    assert_eq!(
        checks.has("wake-nodes", "warning", &["wake.excludeNodes"])["objects"],
        json!([ubuntu])
    );

    values["wake"]["excludeNodes"] = json!([ubuntu]);
    release.values = values.to_string();
    release.install(&cluster).await?;
    woken_by(&[&ours]).await?;
    assert!(doctor(&world.product, &as_admin).await?.all("wake-nodes", "warning").is_empty());
    Ok(())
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
    assert_eq!(Vec::from_iter(items(&term["matchExpressions"]).skip(2).cloned()), expected);
    Ok(())
}
