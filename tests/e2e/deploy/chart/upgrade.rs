//! `helm upgrade`, as far as it goes without a kubelet. The system test has one.

use anyhow::Result;
use test_bed::programs::{HELM, KUBECTL};
use test_bed::{Cluster, Options, Scratch};

use super::{INFRA, Release, define_foreign_kinds, pod_spec, run, text};
use crate::world::assert_mentions;

const BATCH: &str = "/apis/batch/v1/namespaces/kube-system";

#[tokio::test]
async fn a_new_image_replaces_nothing_until_it_has_checked_the_unchanged_config() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    let release = Release::new("fullnameOverride: ours");
    release.install(&cluster).await?;

    // Nothing runs the hook's pod, so the check never passes.
    let flags =
        ["--set=image.tag=next", "--timeout=2s", "--kubeconfig", &cluster.admin_kubeconfig()?];
    release.helm("upgrade", &flags).await?.exited(1)?;

    let checks = format!("{BATCH}/jobs?labelSelector=app.kubernetes.io/component=config-check");
    let check = cluster.admin()?.list(&checks).await?.remove(0);
    let container = &pod_spec(&check)["containers"][0];
    assert_eq!(container["args"][0], "check");
    assert!(text(&container["image"]).ends_with(":next"));
    let sweep = cluster.admin()?.get(&format!("{BATCH}/cronjobs/ours-sweep")).await?;
    assert!(text(&pod_spec(&sweep)["containers"][0]["image"]).ends_with(env!("CARGO_PKG_VERSION")));
    Ok(())
}

#[tokio::test]
async fn values_are_reused_only_within_a_version() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    define_foreign_kinds(&cluster).await?;
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig()?);
    let release = Release::new("");

    // Of the installed chart, only its defaults matter.
    let earlier = Scratch::new()?;
    let defaults = std::fs::read_to_string(format!("{INFRA}/chart/values.yaml"))?;
    earlier.write("values.yaml", defaults.replace("defaultsVersion:", "#"))?;
    earlier.write("Chart.yaml", "{apiVersion: v2, name: talos-reconciler, version: 0.1.1}")?;
    let chart = earlier.join("");
    let install = ["install", &release.name, &chart, "--namespace=kube-system", &kubeconfig];
    run(&HELM, &install).await?.exited(0)?;

    let reuse = ["--reuse-values", "--no-hooks", &kubeconfig];
    let refusal = release.helm("upgrade", &reuse).await?.exited(1)?;
    assert_mentions(refusal.stderr, &["without --reuse-values", "helm get values"]);
    release.install(&cluster).await?;
    release.helm("upgrade", &reuse).await?.exited(0).map(drop)
}

#[tokio::test]
async fn rendered_manifests_can_be_applied_over_earlier_ones() -> Result<()> {
    let cluster = Cluster::start(Options::default()).await?;
    define_foreign_kinds(&cluster).await?;
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig()?);
    let files = Scratch::new()?;
    let mut release = Release::new("");
    // `helm get values` prints the null of `--set transformations=null`.
    for values in ["transformations: null", "transformations: [labels: {a: b}]", "image: {tag: b}"]
    {
        release.values = values.into();
        let manifests = files.write("all.yaml", release.manifests().await?)?;
        run(&KUBECTL, &["apply", &kubeconfig, "-f", &manifests]).await?.exited(0)?;
    }
    Ok(())
}
