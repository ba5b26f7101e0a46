//! A real etcd and kube-apiserver, and on request a scheduler or controller manager.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::pki::new_key;
use crate::ports::retry_port_races;
use crate::programs::{
    self, ETCD, KUBE_APISERVER, KUBE_CONTROLLER_MANAGER, KUBE_SCHEDULER, Program,
};
use crate::{
    Api, Authority, KeyPair, Process, Scratch, Webhook, api, audit, eventually, free_address,
};

/// How a [`Cluster`] differs from the default.
#[derive(Default)]
pub struct Options<'a> {
    /// Sends audit events there, in batches as `setup talos` has them made.
    pub webhook: Option<&'a Webhook>,
    /// More flags for the apiserver. They come last, so they win.
    pub apiserver_flags: Vec<String>,
    /// Has etcd wait for the disk as in production. Only a benchmark wants that.
    pub fsync: bool,
}

impl Options<'_> {
    /// With MutatingAdmissionPolicy, which is off by default before Kubernetes 1.36.
    pub fn with_mutating_policies() -> Self {
        let apiserver_flags = vec![
            "--feature-gates=MutatingAdmissionPolicy=true".into(),
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true".into(),
        ];
        Self { apiserver_flags, ..Self::default() }
    }
}

/// A control plane with `Node,RBAC` and NodeRestriction. Dropping it stops it and removes its files.
pub struct Cluster {
    apiserver: Process,
    apiserver_command: Command,
    _etcd: Process,
    address: SocketAddr,
    authority: Authority,
    pub(crate) files: Scratch,
}

impl Cluster {
    /// The cluster that all tests of this process share, started at the first call. Those that use
    /// it keep to their own names and their own [`Account`](crate::Account).
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Result<Cluster>> = OnceCell::const_new();
        let shared = SHARED.get_or_init(|| Self::start(Options::default())).await;
        shared.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Starts a private cluster, which takes some seconds.
    pub async fn start(options: Options<'_>) -> Result<Self> {
        retry_port_races(async || Self::start_once(&options).await).await
    }

    async fn start_once(options: &Options<'_>) -> Result<Self> {
        let (files, authority) = (Scratch::new()?, Authority::new()?);
        let (etcd, etcd_url) = start_etcd(&files, options.fsync).await?;
        let address = free_address()?;
        let mut command = go_program(&KUBE_APISERVER).await?;
        command.args(apiserver_flags(&files, &authority, address)?);
        command.arg(format!("--etcd-servers={etcd_url}")).args(audit::log_flags(&files)?);
        if let Some(webhook) = options.webhook {
            command.args(webhook.flags(&files)?);
        }
        command.args(&options.apiserver_flags);
        let apiserver = Process::spawn(&command)?;
        let mut cluster =
            Self { apiserver, apiserver_command: command, _etcd: etcd, address, authority, files };
        cluster.ready().await?;
        Ok(cluster)
    }

    async fn ready(&mut self) -> Result<()> {
        let api = self.admin()?;
        let answers = async |path| {
            let response =
                api.request(Method::GET, path).timeout(Duration::from_secs(5)).send().await;
            response.ok()?.error_for_status().ok()
        };
        self.apiserver.ready(async |_| answers("/readyz").await).await?;
        // The system namespaces are made in the background, whatever /readyz says.
        for path in ["/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
            eventually(path, async || Ok(answers(path).await)).await?;
        }
        Ok(())
    }

    /// Kills the apiserver. etcd keeps its data.
    pub fn stop_apiserver(&mut self) {
        self.apiserver.kill();
    }

    /// Gives the apiserver another flag, from its next start on.
    pub fn add_apiserver_flag(&mut self, flag: &str) {
        self.apiserver_command.arg(flag);
    }

    /// Starts the apiserver again on the same port, killing it first if it runs.
    pub async fn restart_apiserver(&mut self) -> Result<()> {
        self.stop_apiserver();
        retry_port_races(async || {
            self.apiserver = Process::spawn(&self.apiserver_command)?;
            self.ready().await
        })
        .await
    }

    /// Starts kube-scheduler, which runs until the result is dropped.
    pub async fn start_scheduler(&self) -> Result<Process> {
        Process::spawn(&self.component(&KUBE_SCHEDULER).await?)
    }

    /// Starts kube-controller-manager with these controllers alone. It signs with the cluster's
    /// authority, and runs until the result is dropped.
    pub async fn start_controller_manager(&self, controllers: &[&str]) -> Result<Process> {
        let mut command = self.component(&KUBE_CONTROLLER_MANAGER).await?;
        command.args([
            format!("--controllers={}", controllers.join(",")),
            format!("--service-account-private-key-file={}", self.files.join("tokens.key")),
            format!("--root-ca-file={}", self.files.join("ca.crt")),
            format!("--cluster-signing-cert-file={}", self.files.join("ca.crt")),
            format!(
                "--cluster-signing-key-file={}",
                self.files.write("ca.key", self.authority.key())?
            ),
        ]);
        Process::spawn(&command)
    }

    async fn component(&self, program: &Program) -> Result<Command> {
        let mut command = go_program(program).await?;
        command.arg(format!("--kubeconfig={}", self.admin_kubeconfig()?));
        command.args(["--secure-port=0", "--leader-elect=false"]);
        Ok(command)
    }

    /// Where the apiserver listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The apiserver's URL.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The authority behind the apiserver's certificate and its clients'.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// A client that may do anything.
    pub fn admin(&self) -> Result<Api> {
        self.user("admin", "system:masters")
    }

    /// A client with a certificate for `name` in `group`.
    pub fn user(&self, name: &str, group: &str) -> Result<Api> {
        Api::new(
            self.url(),
            &self.authority.certificate(),
            &self.authority.client(name, Some(group))?,
        )
    }

    /// The path of a kubeconfig that may do anything.
    pub fn admin_kubeconfig(&self) -> Result<String> {
        let admin = self.authority.client("admin", Some("system:masters"))?;
        self.files.write("admin.kubeconfig", self.certificate_kubeconfig(&admin))
    }

    /// The text of a kubeconfig with a client certificate.
    pub fn certificate_kubeconfig(&self, user: &KeyPair) -> String {
        let user = json!({
            "client-certificate-data": BASE64_STANDARD.encode(&user.certificate),
            "client-key-data": BASE64_STANDARD.encode(&user.key),
        });
        api::kubeconfig(&self.url(), &self.authority.certificate(), &user)
    }

    /// The text of a kubeconfig with a bearer token.
    pub fn token_kubeconfig(&self, token: &str) -> String {
        api::kubeconfig(&self.url(), &self.authority.certificate(), &json!({"token": token}))
    }
}

async fn go_program(program: &Program) -> Result<Command> {
    let mut command = Command::new(programs::find(program).await?);
    // Collecting less often saves much of the CPU that a start takes.
    command.env("GOGC", "400");
    Ok(command)
}

async fn start_etcd(files: &Scratch, fsync: bool) -> Result<(Process, String)> {
    let (url, peer) =
        (format!("http://{}", free_address()?), format!("http://{}", free_address()?));
    let mut command = go_program(&ETCD).await?;
    command.args([
        format!("--data-dir={}", files.join("etcd")),
        format!("--listen-client-urls={url}"),
        format!("--advertise-client-urls={url}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
    ]);
    // A lone member still waits for an election.
    command.args(["--heartbeat-interval=20", "--election-timeout=100"]);
    // An etcd too old for this setting ignores the variable, but would refuse the flag.
    command.env("ETCD_UNSAFE_NO_FSYNC", (!fsync).to_string());
    let mut etcd = Process::spawn(&command)?;
    etcd.ready(async |etcd| etcd.stderr().contains("ready to serve client requests").then_some(()))
        .await?;
    Ok((etcd, url))
}

fn apiserver_flags(
    files: &Scratch,
    authority: &Authority,
    address: SocketAddr,
) -> Result<Vec<String>> {
    let serving = authority.server()?;
    let (token_key, client) = (new_key()?, authority.client("apiserver", Some("system:masters"))?);
    Ok(vec![
        format!("--bind-address={}", address.ip()),
        format!("--advertise-address={}", address.ip()),
        format!("--secure-port={}", address.port()),
        format!("--tls-cert-file={}", files.write("apiserver.crt", serving.certificate)?),
        format!("--tls-private-key-file={}", files.write("apiserver.key", serving.key)?),
        format!("--client-ca-file={}", files.write("ca.crt", authority.certificate())?),
        format!(
            "--service-account-key-file={}",
            files.write("tokens.pub", token_key.public_key_pem())?
        ),
        format!(
            "--service-account-signing-key-file={}",
            files.write("tokens.key", token_key.serialize_pem())?
        ),
        format!("--service-account-issuer=https://{address}"),
        format!("--kubelet-certificate-authority={}", files.join("ca.crt")),
        format!("--kubelet-client-certificate={}", files.write("client.crt", client.certificate)?),
        format!("--kubelet-client-key={}", files.write("client.key", client.key)?),
        "--kubelet-preferred-address-types=InternalIP".into(),
        "--service-cluster-ip-range=10.96.0.0/12".into(),
        "--authorization-mode=Node,RBAC".into(),
        "--enable-admission-plugins=NodeRestriction".into(),
        // The `kubernetes` Service may not point at loopback.
        "--endpoint-reconciler-type=none".into(),
    ])
}
