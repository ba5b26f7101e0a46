//! Each workload does its job, with nothing but what `helm install` gave it.

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};
use test_bed::{CSRS, Cluster, Options, Reply, Server, Webhook, eventually};

use super::pod::Pod;
use super::{ADMISSION_TOKEN, Release, pod_spec, text};
use crate::credentials::omni::behind_omni;
use crate::world::{World, assert_mentions};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const JOBS: &str = "/apis/batch/v1/namespaces/kube-system/jobs";

/// Installs the chart in the world's cluster.
pub(super) async fn install(world: &World<'_>, mut values: Value) -> Result<Release> {
    let port = world.cluster.address().port();
    (values["daemonSet"]["k8s"]["servicePort"], values["kubePrism"]["port"]) =
        (port.into(), port.into());
    let release = Release::new(values);
    release.install(world.cluster).await?;
    Ok(release)
}

/// The same, and prepares the pod of its workload of this kind.
async fn installed(world: &World<'_>, kind: &str, values: Value) -> Result<Pod> {
    Pod::prepare(world, pod_spec(&install(world, values).await?.object(kind).await?)).await
}

async fn approved(world: &World<'_>, request: &str) -> Result<()> {
    eventually("the request to be approved", async || {
        let request = world.api.get(&format!("{CSRS}/{request}")).await?;
        Ok((request["status"]["conditions"][0]["type"] == "Approved").then_some(()))
    })
    .await
}

#[tokio::test]
async fn both_jobs_initialise_a_node_and_approve_its_certificate() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    for kind in ["Job", "CronJob"] {
        let member = world.join().await?;
        let request = member.kubelet.ask_for(&[&member.name, &member.ip]).await?;
        let output = installed(&world, kind, json!({})).await?.start()?.wait().await?.exited(0)?;

        assert_eq!(world.node(&member).await?.provider_id(), Some(&*member.metal_id()));
        approved(&world, &request).await?;
        assert!(!output.stderr.contains("WARN"), "{output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_job_fails_for_the_installations_fault_and_not_for_a_nodes() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let renamed = world.join_as(|machine| machine.named("other")).await?;
    let release = install(&world, json!({"sweep": {"timeoutSeconds": 10}})).await?;
    let pod = Pod::prepare(&world, pod_spec(&release.object("CronJob").await?)).await?;
    let output = pod.start()?.wait().await?.exited(0)?;
    assert_mentions(output.stdout, &[&renamed.name, "1 failed"]);
    let leases = "/apis/coordination.k8s.io/v1/leases?labelSelector=talos-reconciler/status";
    let lease = world.api.list(leases).await?.remove(0);
    assert_eq!(lease["spec"]["holderIdentity"], "talos-reconciler/failed");

    world.talos.stop().await;
    pod.start()?.wait().await?.exited(1)?;
    world.talos.restart().await;

    let name = release.object("ClusterRole").await?["metadata"]["name"].take();
    let role = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{}", text(&name));
    let reads = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]});
    world.api.patch(&role, &json!({"rules": [reads]})).await?;
    eventually("a sweep that may not write to fail", async || {
        Ok(pod.start()?.wait().await?.exited(1).ok().map(drop))
    })
    .await
}

#[tokio::test]
async fn both_relays_do_the_work_of_every_controller_as_it_comes() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    for kind in ["Deployment", "DaemonSet"] {
        let values = json!({
            "relay": {"enabled": true},
            "useDaemonSet": kind == "DaemonSet",
            "enabledControllers": ["*", "node-csr-approval", "nodeipam", "cloud-node-lifecycle"],
            "extraArgs": ["--allocate-node-cidrs", "--cluster-cidr", "10.244.0.0/16"],
            "claimNamespace": {"name": "claims", "create": kind == "Deployment"},
        });
        let pod = installed(&world, kind, values).await?;
        let _relay = pod.start()?;

        let member = world.join().await?;
        assert_eq!(world.api.released(&member.name).await?.pod_cidrs().len(), 1);
        approved(&world, &member.kubelet.ask_for(&[&member.ip]).await?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_job_goes_through_omni_with_the_key_in_its_secret() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let mut world = World::on(&cluster).await?;
    let (omni, key) = behind_omni(&mut world).await?;
    let config = std::fs::read_to_string(world.product.home.join("talosconfig"))?;
    let data = json!({"config": config, "omni-key": key.encoded});
    let secret = json!({"metadata": {"name": "omni"}, "stringData": data});
    world.api.create("/api/v1/namespaces/kube-system/secrets", &secret).await?;
    Release::new("omni: true").helm("template", &[]).await?.exited(1)?;

    let member = world.join().await?;
    let values = json!({"talosconfigSecret": "omni", "omni": true});
    let mut pod = installed(&world, "Job", values).await?;
    pod.product.set("SSL_CERT_FILE", &world.product.env["SSL_CERT_FILE"]);
    pod.start()?.wait().await?.exited(0)?;
    assert!(world.node(&member).await?.is_released() && !omni.take_calls().is_empty());
    Ok(())
}

#[tokio::test]
async fn approving_against_the_node_needs_nothing_of_talos() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let member = world.join().await?;
    let request = member.kubelet.ask_for(&[&member.ip]).await?;
    let values = json!({"enabledControllers": ["node-csr-approval"], "csrVerify": "node"});
    assert!(!Release::new(&values).manifests().await?.contains("talos.dev"));

    installed(&world, "Job", values).await?.start()?.wait().await?.exited(0)?;
    approved(&world, &request).await
}

#[tokio::test]
async fn the_knative_service_takes_its_sources_events_without_a_token() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let mut pod = installed(&world, "Service", json!({"knative": {"enabled": true}})).await?;
    pod.product.set("TALOS_RECONCILER_LISTEN", "127.0.0.1:0");
    let server = Server::attach(pod.start()?, "", None).await?;
    assert_eq!(server.get("/readyz").await?.status, 200);

    for kind in ["dev.knative.apiserver.resource.add", "dev.knative.sources.ping"] {
        let member = world.join().await?;
        let mut event = server.request(Method::POST, "/").header("ce-specversion", "1.0");
        event = event.header("ce-id", "1").header("ce-source", "test").header("ce-type", kind);
        if kind.ends_with("add") {
            event = event.json(&world.node(&member).await?.0);
        }
        assert_eq!(Reply::to(event).await?.status, 200);
        assert!(world.node(&member).await?.is_released());
    }
    Ok(())
}

#[tokio::test]
async fn the_webhook_leads_the_apiserver_to_a_public_knative_service() -> Result<()> {
    let (cluster, route) = (Cluster::start(Options::default()).await?, Webhook::new()?);
    let (world, ca) = (World::on(&cluster).await?, route.authority.certificate());
    let secret = json!({"metadata": {"name": "bearer"}, "stringData": {"token": route.token}});
    world.api.create("/api/v1/namespaces/kube-system/secrets", &secret).await?;
    let url = format!("https://{}/", route.address);
    let values = json!({
        "knative": {"enabled": true, "public": true, "tokenSecret": "bearer"},
        "admission": {"enabled": true, "url": url, "token": ADMISSION_TOKEN, "caBundle": ca},
    });
    let mut pod = installed(&world, "Service", values).await?;
    // Knative's ingress would end the TLS.
    let (pair, product) = (route.authority.server()?, &mut pod.product);
    product.set("TALOS_RECONCILER_LISTEN", route.address.to_string());
    product.set("TALOS_RECONCILER_TLS_CERT_FILE", product.home.write("crt", pair.certificate)?);
    product.set("TALOS_RECONCILER_TLS_PRIVATE_KEY_FILE", product.home.write("key", pair.key)?);
    let server = Server::attach(pod.start()?, &route.token, Some(&ca)).await?;
    assert_eq!(Reply::to(server.request(Method::POST, "/audit")).await?.status, 401);
    assert_eq!(server.post("/reconcile", &json!({"all": true})).await?.status, 200);

    // The apiserver takes a moment to use a new webhook, and tells nobody when it does.
    eventually("a Node to be released through the webhook", async || {
        world.join().await?;
        let nodes = world.api.list("/api/v1/nodes").await?;
        Ok(nodes.into_iter().map(test_bed::Node).find(test_bed::Node::is_released))
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn rules_reach_the_node_as_they_were_written() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let rule =
        json!({"labels": {"size": "9007199254740991", "on": "true", "from": "{{ .Platform }}"}});
    let file = "transformations:\r\n- labels: {agent: 007, release: 1.10}\r\n";
    for (values, labels) in [
        (
            json!({"transformations": [rule]}),
            [("size", "9007199254740991"), ("on", "true"), ("from", "metal")].as_slice(),
        ),
        (json!({"configFile": file}), &[("agent", "007"), ("release", "1.10")]),
    ] {
        let member = world.join().await?;
        installed(&world, "Job", values).await?.start()?.wait().await?.exited(0)?;
        let node = world.node(&member).await?;
        labels.iter().for_each(|(key, value)| assert_eq!(node.label(key), Some(*value)));
    }
    Ok(())
}

#[tokio::test]
async fn the_bootstrap_pod_is_bound_while_every_node_is_tainted_and_not_ready() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    Release::new("").install(&cluster).await?;
    let (_worker, member) = (world.join().await?, world.join().await?);
    let mut taints = world.node(&member).await?.0["spec"]["taints"].take();
    taints.as_array_mut().context("no taints")?.extend([
        json!({"key": CONTROL_PLANE, "effect": "NoSchedule"}),
        json!({"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"}),
        json!({"key": "node.kubernetes.io/network-unavailable", "effect": "NoSchedule"}),
    ]);
    let labels = json!({CONTROL_PLANE: ""});
    world
        .patch(&member, json!({"metadata": {"labels": labels}, "spec": {"taints": taints}}))
        .await?;

    let _jobs = cluster.start_controller_manager(&["job"]).await?;
    let _scheduler = cluster.start_scheduler().await?;
    let bound = eventually("the pod to be bound", async || {
        let pods = world.api.get("/api/v1/namespaces/kube-system/pods").await?;
        Ok(pods.pointer("/items/0/spec/nodeName").cloned())
    });
    assert_eq!(bound.await?, member.name);
    Ok(())
}

#[tokio::test]
async fn every_upgrade_replaces_the_bootstrap_job() -> Result<()> {
    // Other tests' commands would take an installation in the shared cluster for theirs.
    let (cluster, mut release) = (&Cluster::start(Options::default()).await?, Release::new(""));
    let jobs = format!("{JOBS}?labelSelector=app.kubernetes.io/instance={}", release.name);
    let mut seen = Vec::new();
    for values in ["", "", "image: {tag: next}"] {
        release.values = values.into();
        release.install(cluster).await?;
        let mut jobs = cluster.admin()?.list(&jobs).await?;
        assert_eq!(jobs.len(), 1);
        let job = jobs[0]["metadata"]["uid"].take();
        assert!(!seen.contains(&job));
        seen.push(job);
    }
    Ok(())
}

#[tokio::test]
async fn a_sweep_on_a_dead_machine_ends_and_so_lets_the_next_one_start() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let (world, release) =
        (World::on(&cluster).await?, Release::new("bootstrap: {enabled: false}"));
    release.install(&cluster).await?;
    let mut job = release.object("CronJob").await?["spec"]["jobTemplate"].take();
    job["metadata"] = json!({"name": "sweep"});
    job["spec"]["activeDeadlineSeconds"] = 3.into();
    // No kubelet will ever say that this pod has stopped.
    job["spec"]["template"]["spec"]["nodeName"] = world.join().await?.name.into();
    world.api.create(JOBS, &job).await?;

    let _jobs = cluster.start_controller_manager(&["job"]).await?;
    eventually("the Job to fail", async || {
        let conditions =
            world.api.get(&format!("{JOBS}/sweep")).await?["status"]["conditions"].take();
        Ok(conditions
            .as_array()
            .into_iter()
            .flatten()
            .any(|it| it["type"] == "Failed")
            .then_some(()))
    })
    .await
}
