//! The cluster that the scenarios share: a control plane, Talos, and machines that come and go.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use talos_sim::{Credentials, Fault, Simulator};
use test_bed::{Api, Cluster, Options, Output, Process, Registry, Scratch, eventually, unique};
use tokio_util::task::AbortOnDropHandle;

use crate::assets::Assets;
use crate::machine::{CONTROL_PLANE, Machine, Port};
use crate::publish::Publisher;
use crate::talos_accounts;

pub const RELEASE: &str = "talos-reconciler";
/// The manual's name for it, which leads to [`Site::registry`] in the test's network.
pub const REGISTRY: &str = "registry.example.com";
pub const IMAGE_REPOSITORY: &str = "registry.example.com/talos-reconciler";
pub const CHART: &str = "oci://registry.example.com/charts/talos-reconciler";
/// Helm 4 and Helm 3, which wait for a release by different rules.
pub const HELMS: [&str; 2] = ["helm", "helm3"];
pub const PODS: &str = "/api/v1/namespaces/kube-system/pods";
pub const ON_DEMAND: &str =
    "/apis/apps/v1/namespaces/kube-system/deployments/talos-reconciler-on-demand";
pub const JOBS: &str = "/apis/batch/v1/namespaces/kube-system/jobs";
pub const SWEEP: &str = "/apis/batch/v1/namespaces/kube-system/cronjobs/talos-reconciler-sweep";
/// The control planes' addresses, and their public ones.
const CONTROL_PLANE_IPS: [(&str, &str); 2] =
    [("10.5.0.11", "203.0.113.11"), ("10.5.0.12", "203.0.113.12")];

pub struct Site {
    /// The first is there from the start, tainted and not ready.
    pub control_planes: Vec<Machine>,
    /// The latest worker. They are switched off one by one, to spare the CPU.
    pub worker: Option<Machine>,
    pub api: Api,
    pub cluster: Cluster,
    pub talos: Simulator,
    pub registry: Registry,
    /// The images that a new worker has already. It pulls all others.
    pub worker_images: Vec<String>,
    assets: Assets,
    workers: u8,
    _components: (Process, Process, AbortOnDropHandle<()>),
}

impl Site {
    pub async fn start(assets: Assets, options: Options<'_>) -> Result<Self> {
        Machine::make_network()?;
        let (cluster, talos) = (Cluster::start(options).await?, Simulator::start().await?);
        // As before Talos 1.13.4, the certificate does not name 127.0.0.1.
        talos.set_server_names(&["talos.default", CONTROL_PLANE_IPS[0].0, CONTROL_PLANE_IPS[1].0]);
        let accounts = talos_accounts::serve(&cluster, &talos).await?;
        let manager = cluster.start_controller_manager(&["*"]).await?;
        let _components = (manager, cluster.start_scheduler().await?, accounts);
        let certificate = cluster.authority().server_for(&[REGISTRY])?;
        let registry = Registry::start(([10, 5, 0, 1], 443).into(), &certificate).await?;
        let (api, control_planes) = (cluster.admin()?, Vec::new());
        let mut site = Self {
            control_planes,
            worker: None,
            api,
            cluster,
            talos,
            registry,
            worker_images: Vec::new(),
            assets,
            workers: 0,
            _components,
        };
        site.add_control_plane().await?;
        Ok(site)
    }

    /// Publishes the release that [`Self::install`] installs.
    pub async fn publish(&self) -> Result<()> {
        Publisher::new(self).await?.publish(REGISTRY).await?.exited(0).map(drop)
    }

    pub async fn add_control_plane(&mut self) -> Result<()> {
        let (ip, public_ip) = CONTROL_PLANE_IPS[self.control_planes.len()];
        let name = format!("cp-{}", self.control_planes.len() + 1);
        let facts = talos_sim::Machine::metal(&name, &[&format!("{ip}/24")]);
        self.talos.add(ip, facts.address("eth1", &format!("{public_ip}/24")));
        let mut machine = Machine::new(&name, ip)?;
        machine.open(Port::ApiServer, self.cluster.address())?;
        machine.open(Port::KubePrism, self.cluster.address())?;
        machine.open(Port::Talos, self.talos.endpoint())?;
        machine.boot(&self.cluster, &self.assets, true)?;
        self.control_planes.push(machine);
        self.registered(&name).await?;
        self.patch_node(&name, json!({"metadata": {"labels": {CONTROL_PLANE: ""}}})).await
    }

    /// Replaces the worker with a new one, whose pods reach the API server through `port` alone.
    /// Gives its name as soon as it has registered.
    pub async fn add_worker(&mut self, port: Port) -> Result<String> {
        self.add_worker_with(port, Fault::None).await
    }

    /// The same, for a machine whose Talos API has `fault`.
    pub async fn add_worker_with(&mut self, port: Port, fault: Fault) -> Result<String> {
        self.remove_worker().await?;
        self.workers += 1;
        let (name, ip) =
            (format!("worker-{}", self.workers), format!("10.5.0.{}", 20 + self.workers));
        self.talos.add(&ip, talos_sim::Machine::metal(&name, &[&format!("{ip}/24")]));
        self.talos.set(&ip, fault);
        let machine = self.worker.insert(Machine::new(&name, &ip)?);
        machine.images.clone_from(&self.worker_images);
        machine.open(port, self.cluster.address())?;
        machine.boot(&self.cluster, &self.assets, false)?;
        self.registered(&name).await?;
        Ok(name)
    }

    /// Switches the worker off, and deletes its Node.
    pub async fn remove_worker(&mut self) -> Result<()> {
        if let Some(old) = self.worker.take().map(|machine| machine.name) {
            self.api.delete(&format!("/api/v1/nodes/{old}")).await?;
            // The garbage collector would take 40 s over the pods of a Node that is gone.
            self.api.delete(&format!("{PODS}?fieldSelector=spec.nodeName={old}")).await?;
        }
        Ok(())
    }

    /// How long a new worker waits for its release, if no pod is running and no sweep helps.
    pub async fn wake_by(&mut self, port: Port) -> Result<Duration> {
        self.api.patch(SWEEP, &json!({"spec": {"suspend": true}})).await?;
        self.scale_to_zero().await?;
        let (name, registered) = (self.add_worker(port).await?, Instant::now());
        self.api.released(&name).await?;
        Ok(registered.elapsed())
    }

    /// Does not wait for the idle time.
    pub async fn scale_to_zero(&self) -> Result<()> {
        // A pod without a grace period leaves the API first. Its kubelet kills it within 2 s, and
        // until then it could still wake the Deployment, or release the Node.
        let killed = || tokio::time::sleep(Duration::from_secs(3));
        self.no_pods("wake").await?;
        killed().await;
        self.api.patch(&format!("{ON_DEMAND}/scale"), &json!({"spec": {"replicas": 0}})).await?;
        self.no_pods("on-demand").await?;
        killed().await;
        ensure!(self.pods("on-demand").await?.is_empty(), "it was woken again");
        Ok(())
    }

    /// Starts a sweep as the CronJob would, and gives the Job's name.
    pub async fn start_sweep(&self) -> Result<String> {
        let (mut job, name) =
            (self.api.get(SWEEP).await?["spec"]["jobTemplate"].take(), unique("sweep"));
        job["metadata"] = json!({"name": name});
        self.api.create(JOBS, &job).await?;
        Ok(name)
    }

    /// Runs a sweep to its successful end.
    pub async fn sweep(&self) -> Result<()> {
        let job = format!("{JOBS}/{}", self.start_sweep().await?);
        eventually("the sweep to succeed", async || {
            Ok((self.api.get(&job).await?["status"]["succeeded"] == 1).then_some(()))
        })
        .await?;
        self.api.delete(&format!("{job}?propagationPolicy=Background")).await.map(drop)
    }

    /// The release's pods with this component, or all of them if that is empty. That of a bootstrap
    /// Job that has succeeded is left out: it stays for ten minutes.
    pub async fn pods(&self, component: &str) -> Result<Vec<Value>> {
        let mut pods = self
            .api
            .list(&format!("{PODS}?labelSelector=app.kubernetes.io/instance={RELEASE}"))
            .await?;
        pods.retain(|pod| {
            let its_own = &pod["metadata"]["labels"]["app.kubernetes.io/component"];
            let is_done = its_own == "bootstrap" && pod["status"]["phase"] == "Succeeded";
            !is_done && (component.is_empty() || its_own == component)
        });
        Ok(pods)
    }

    pub async fn no_pods(&self, component: &str) -> Result<()> {
        let what = format!("the {component} pods to go");
        eventually(&what, async || Ok(self.pods(component).await?.is_empty().then_some(()))).await
    }

    pub async fn patch_node(&self, name: &str, patch: Value) -> Result<()> {
        self.api.patch(&format!("/api/v1/nodes/{name}"), &patch).await.map(drop)
    }

    /// Installs or upgrades the published chart, with `flags` as its only values.
    pub async fn install(&self, flags: &[&str]) -> Result<Output> {
        self.install_with("helm", CHART, flags).await
    }

    pub async fn install_with(&self, helm: &str, chart: &str, flags: &[&str]) -> Result<Output> {
        self.run(helm, &[&["upgrade", "--install", RELEASE, chart], flags].concat()).await
    }

    /// The image of the installed release.
    pub async fn image(&self) -> Result<String> {
        let deployment = self.api.get(ON_DEMAND).await?;
        let image = deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
        Ok(image.context("the Deployment has no image")?.to_owned())
    }

    /// Has `bin/` with `helm`, `kubectl` and `talos-reconciler`, and the images of empty pods.
    pub fn assets(&self) -> &Path {
        &self.assets.0
    }

    /// What `infra/package` has made.
    pub fn dist(&self) -> PathBuf {
        self.assets().join("dist")
    }

    /// The variables of an administrator whose home directory is `home`.
    pub fn environment(&self, home: &Scratch) -> Result<[(&str, String); 5]> {
        let cache = env::var("XDG_CACHE_HOME");
        Ok([
            ("HOME", home.path().display().to_string()),
            ("PATH", format!("{}/bin:/usr/bin:/bin", self.assets().display())),
            ("KUBECONFIG", self.cluster.admin_kubeconfig()?),
            ("SSL_CERT_FILE", home.write("ca.crt", self.cluster.authority().certificate())?),
            // `infra/publish` has installed its tools there.
            ("XDG_CACHE_HOME", cache.or_else(|_| env::var("HOME").map(|home| home + "/.cache"))?),
        ])
    }

    /// The text of an administrator's talosconfig.
    pub fn talosconfig(&self) -> String {
        let endpoints = Some(vec![self.control_planes[0].ip.clone()]);
        self.talos.talosconfig_with(Credentials { endpoints, ..Credentials::default() })
    }

    /// Runs `helm` or `kubectl` as the administrator, in `kube-system`.
    pub async fn run(&self, program: &str, args: &[&str]) -> Result<Output> {
        let home = Scratch::new()?;
        let mut command = Command::new(self.assets().join("bin").join(program));
        command.envs(self.environment(&home)?).env("HELM_CACHE_HOME", home.path());
        Process::spawn(command.arg("--namespace=kube-system").args(args))?.wait().await
    }

    async fn registered(&self, name: &str) -> Result<()> {
        let node = eventually("the Node to register", async || Ok(self.api.node(name).await.ok()));
        node.await.map(drop).with_context(|| name.to_owned())
    }

    /// Prints what explains a failure.
    pub async fn describe(&self) {
        let selector = format!("--selector=app.kubernetes.io/instance={RELEASE}");
        for args in [
            &["get", "nodes,csr,pods,deployments,daemonsets,jobs", "--output=wide"][..],
            &["events", "--all-namespaces", "--types=Warning"],
            &["logs", "--prefix", "--tail=20", "--ignore-errors", &selector],
        ] {
            eprintln!("{:?}", self.run("kubectl", args).await);
        }
        for machine in self.control_planes.iter().chain(&self.worker) {
            let log = machine.log();
            let lines = Vec::from_iter(log.lines());
            eprintln!(
                "{} said:\n{}",
                machine.name,
                lines[lines.len().saturating_sub(15)..].join("\n")
            );
        }
    }
}
