//! The Helm chart, through the real `helm`.

mod doctor;
mod generated;
mod knative;
mod migration;
mod monitoring;
mod placement;
mod pod;
mod rendering;
mod upgrade;
mod values;
mod wake;
mod workloads;

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use test_bed::programs::{self, HELM, KUBECTL, Program};
use test_bed::{Cluster, Output, Process, Scratch, unique};

const INFRA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../infra");
const ADMISSION_TOKEN: &str = "0123456789abcdef";

/// A release in `kube-system`, and the values that it is given besides an image.
struct Release {
    name: String,
    values: String,
}

impl Release {
    fn new(values: impl ToString) -> Self {
        Self { name: unique("test"), values: values.to_string() }
    }

    /// Runs `helm VERB` for this release.
    async fn helm(&self, verb: &str, flags: &[&str]) -> Result<Output> {
        let files = Scratch::new()?;
        let image = files.write("image", "image: {repository: registry.example.com/reconciler}")?;
        let chart = format!("{INFRA}/chart");
        let values = files.write("values", &self.values)?;
        let release = if verb == "lint" { vec![verb] } else { vec![verb, &self.name] };
        let rest = [&chart, "--namespace", "kube-system", "-f", &image, "-f", &values];
        run(&HELM, &[&release, &rest[..], flags].concat()).await
    }

    async fn manifests(&self) -> Result<String> {
        Ok(self.helm("template", &[]).await?.exited(0)?.stdout)
    }

    /// The objects that stay, which a hook's do not.
    async fn objects(&self) -> Result<Vec<Value>> {
        let manifests = self.helm("template", &["--no-hooks"]).await?.exited(0)?.stdout;
        Ok(serde_saphyr::from_multiple(&manifests)?)
    }

    async fn object(&self, kind: &str) -> Result<Value> {
        let found = self.objects().await?.into_iter().find(|object| object["kind"] == kind);
        found.with_context(|| format!("the chart gives no {kind}"))
    }

    /// Installs or upgrades it, and gives Helm's notes. No kubelet would run the upgrade's hook.
    async fn install(&self, cluster: &Cluster) -> Result<String> {
        define_foreign_kinds(cluster).await?;
        let flags = ["--install", "--no-hooks", "--kubeconfig", &cluster.admin_kubeconfig()?];
        Ok(self.helm("upgrade", &flags).await?.exited(0)?.stdout)
    }
}

async fn run(program: &Program, args: &[&str]) -> Result<Output> {
    let home = Scratch::new()?;
    let mut command = Command::new(programs::find(program).await?);
    Process::spawn(command.env("HOME", home.path()).args(args))?.wait().await
}

/// Has the apiserver check `manifests` strictly, and store nothing.
async fn assert_accepted(cluster: &Cluster, manifests: &str) -> Result<()> {
    define_foreign_kinds(cluster).await?;
    let files = Scratch::new()?;
    let file = files.write("all.yaml", manifests)?;
    let kubeconfig = cluster.admin_kubeconfig()?;
    let strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"];
    let args = [&["create", "--kubeconfig", &kubeconfig, "-f", &file], &strictly[..]].concat();
    run(&KUBECTL, &args).await?.exited(0).map(drop)
}

/// Stand-ins for Talos's and Knative's definitions, which check an object's metadata alone.
async fn define_foreign_kinds(cluster: &Cluster) -> Result<()> {
    for (group, version, kind) in [
        ("talos.dev", "v1alpha1", "ServiceAccount"),
        ("monitoring.coreos.com", "v1", "PodMonitor"),
        ("monitoring.coreos.com", "v1", "PrometheusRule"),
        ("serving.knative.dev", "v1", "Service"),
        ("sources.knative.dev", "v1", "ApiServerSource"),
        ("sources.knative.dev", "v1", "PingSource"),
    ] {
        cluster.define_kind(group, version, kind).await?;
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The pod spec of a workload of any kind.
fn pod_spec(workload: &Value) -> &Value {
    let job = workload.pointer("/spec/jobTemplate").unwrap_or(workload);
    &job["spec"]["template"]["spec"]
}
