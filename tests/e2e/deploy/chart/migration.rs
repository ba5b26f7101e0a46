//! The procedure in `docs/migration.md`, run by a shell as it is written there.

use std::process::Command;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use test_bed::programs::{self, HELM, KUBECTL};
use test_bed::{Cluster, Options, Output, Process, Product, binary};

use super::pod::Pod;
use super::{INFRA, define_foreign_kinds, pod_spec};
use crate::docs::Page;
use crate::world::{Member, World, assert_mentions, aws};

const UPSTREAMS_CONFIG: &str =
    "/api/v1/namespaces/kube-system/configmaps/talos-cloud-controller-manager";
const PUBLISHED_CHART: &str = "oci://registry.example.com/charts/talos-reconciler";
const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../data");

/// An administrator's shell, with this tree's chart in place of the published one.
struct Shell(Product);

impl Shell {
    async fn open(world: &World<'_>) -> Result<Self> {
        let kubeconfig = std::fs::read_to_string(world.cluster.admin_kubeconfig()?)?;
        let mut product = Product::new(&kubeconfig, &world.talos.talosconfig())?;
        let (helm, kubectl) = (programs::find(&HELM).await?, programs::find(&KUBECTL).await?);
        let path = [binary("talos-reconciler")?, helm, kubectl].map(|it| it.with_file_name(""));
        product.set("PATH", std::env::join_paths(path)?.to_string_lossy());
        Ok(Self(product))
    }

    async fn run(&self, script: &str) -> Result<Output> {
        let mut command = Command::new("/bin/sh");
        let script = script.replace(PUBLISHED_CHART, &format!("{INFRA}/chart"));
        command.args(["-ec", &script]).current_dir(self.0.home.path()).envs(&self.0.env);
        Process::spawn(&command)?.wait().await?.exited(0)
    }

    async fn install_upstream(&self, cluster: &Cluster) -> Result<()> {
        define_foreign_kinds(cluster).await?;
        let port = cluster.address().port();
        let install = format!(
            "helm install talos-cloud-controller-manager {DATA}/upstream-chart --namespace kube-system \
             --values {DATA}/upstream-values.yaml --set daemonSet.k8s.servicePort={port}"
        );
        self.run(&install).await.map(drop)
    }
}

async fn initialised_by_upstream(world: &World<'_>) -> Result<Member> {
    let member = world.join_as(aws).await?;
    let node = include_str!("../../../data/upstream-node.json").replace("NAME", &member.name);
    let node: Value = serde_json::from_str(&node.replace("10.0.0.1", &member.ip))?;
    world.api.patch(&format!("{}/status", member.path()), &node).await?;
    world.patch(&member, node).await?;
    Ok(member)
}

/// Does the kubelet's part for the Job that the chart starts at once.
async fn run_bootstrap_job(world: &World<'_>) -> Result<()> {
    let jobs = world.api.list("/apis/batch/v1/namespaces/kube-system/jobs").await?;
    let spec = pod_spec(&jobs[0]);
    let image = format!("registry.example.com/talos-reconciler:{}", env!("CARGO_PKG_VERSION"));
    assert_eq!(spec["containers"][0]["image"], image);
    assert_eq!(spec["containers"][0]["imagePullPolicy"], "IfNotPresent");
    assert_eq!(spec["containers"][0]["resources"]["limits"], json!({"memory": "128Mi"}));

    let mut pod = Pod::prepare(world, spec).await?;
    // KubePrism's usual port is not the test's to dial.
    pod.product.env.remove("TALOS_RECONCILER_KUBEPRISM_PORT");
    pod.start()?.wait().await?.exited(0).map(drop)
}

#[tokio::test]
async fn the_documented_procedure_replaces_upstream_and_keeps_its_rules() -> Result<()> {
    let blocks = Page::read("docs/migration.md")?.blocks.into_iter();
    let steps: Vec<_> =
        blocks.filter(|block| block.section == "the-procedure").map(|block| block.text).collect();
    let [save, overrides, render, preview, uninstall, install, check] =
        <[String; 7]>::try_from(steps).map_err(|steps| anyhow!("not seven blocks: {steps:?}"))?;

    let cluster = Cluster::start(Options::default()).await?;
    let world = World::on(&cluster).await?;
    let shell = Shell::open(&world).await?;
    shell.install_upstream(&cluster).await?;
    let old = initialised_by_upstream(&world).await?;
    let before = world.node(&old).await?;

    shell.run(&save).await?;
    shell.0.home.write("overrides.yaml", overrides)?;
    shell.run(&render).await?;
    assert_mentions(shell.run(&preview).await?.stdout, &[&old.name, "+ the ownership record"]);
    assert_eq!(world.node(&old).await?, before);

    shell.run(&uninstall).await?;
    assert!(world.api.get(UPSTREAMS_CONFIG).await.is_err());
    let new = world.join_as(|it| it.platform(|it| it.zone = "rack".into())).await?;

    assert_mentions(shell.run(&install).await?.stdout, &["--leader-elect in extraArgs"]);
    run_bootstrap_job(&world).await?;

    let (after, new) = (world.node(&old).await?, world.node(&new).await?);
    assert_eq!((&after.0["spec"], after.addresses()), (&before.0["spec"], before.addresses()));
    for (key, value) in before.0["metadata"]["labels"].as_object().into_iter().flatten() {
        assert_eq!(after.label(key), value.as_str(), "{key}");
    }
    assert!(new.is_released());
    assert_eq!(new.label("example.com/capacity"), Some("steady"));
    assert_mentions(new.taints().join(" "), &["example.com/web"]);

    assert_mentions(shell.run(&check).await?.stdout, &["last-sweep", "0 failed"]);
    Ok(())
}
