//! Finds the programs that tests run, and installs those that are missing. Start at [`find`].

mod conda;
mod envtest;
mod python;

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub use envtest::Archive;
pub use python::python;

/// A program, and where it can be had.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// The name of the executable.
    pub name: &'static str,
    /// The conda-forge packages that provide it.
    pub packages: &'static [&'static str],
}

const SERVER: &[&str] = &["kubernetes-server=1.34"];

/// The store behind the apiserver.
pub const ETCD: Program = Program { name: "etcd", packages: &["etcd"] };
/// The Kubernetes API.
pub const KUBE_APISERVER: Program = Program { name: "kube-apiserver", packages: SERVER };
/// Binds pods to Nodes.
pub const KUBE_SCHEDULER: Program = Program { name: "kube-scheduler", packages: SERVER };
/// Signs certificates and collects garbage.
pub const KUBE_CONTROLLER_MANAGER: Program =
    Program { name: "kube-controller-manager", packages: SERVER };
/// Runs pods, in the system test.
pub const KUBELET: Program = Program { name: "kubelet", packages: SERVER };
/// The Kubernetes client.
pub const KUBECTL: Program = Program { name: "kubectl", packages: &["kubernetes-client=1.34"] };
/// The Talos client.
pub const TALOSCTL: Program = Program { name: "talosctl", packages: &["talosctl=1.12"] };
/// Makes OpenPGP keys, and verifies signatures.
pub const GPG: Program = Program { name: "gpg", packages: &["gnupg=2.5"] };
/// Renders and installs the chart.
pub const HELM: Program = Program { name: "helm", packages: &["kubernetes-helm=4.2"] };
/// Waits for a release by other rules. It has the same name, so get it with [`Finder::fetch`].
pub const HELM_3: Program = Program { name: "helm", packages: &["kubernetes-helm=3.19"] };
/// Evaluates the Terraform module.
pub const TOFU: Program = Program { name: "tofu", packages: &["opentofu=1.11"] };
/// Pushes and pulls images, and serves a registry.
pub const CRANE: Program = Program { name: "crane", packages: &["crane=0.21"] };
/// Makes the certificates that rcgen cannot.
pub const OPENSSL: Program = Program { name: "openssl", packages: &["openssl"] };
/// Unpacks the Lambda function.
pub const UNZIP: Program = Program { name: "unzip", packages: &["unzip"] };

/// The path of `program`, from the places that [`Finder::from_env`] names.
pub async fn find(program: &Program) -> Result<PathBuf> {
    Finder::from_env()?.find(program).await
}

/// The places in which to look, in order.
#[derive(Debug)]
pub struct Finder {
    /// Where programs, micromamba, mamba and conda among them, may be installed already.
    pub directories: Vec<PathBuf>,
    /// Where to install the others.
    pub cache: PathBuf,
    /// The last resort, if there is one for this platform.
    pub archive: Option<Archive>,
}

impl Finder {
    /// `KUBEBUILDER_ASSETS` and `PATH`, the user's cache directory, and the pinned envtest archive.
    pub fn from_env() -> Result<Self> {
        let assets = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
        let path = env::var_os("PATH").unwrap_or_default();
        let cache =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|cache| cache.is_absolute());
        let cache = cache
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .context("set HOME or XDG_CACHE_HOME")?;
        Ok(Self {
            directories: assets.into_iter().chain(env::split_paths(&path)).collect(),
            cache: cache.join("talos-reconciler-tests"),
            archive: Archive::pinned(),
        })
    }

    /// The path of `program`. The error says what was tried and how to install it by hand.
    pub async fn find(&self, program: &Program) -> Result<PathBuf> {
        match self.installed(program.name) {
            Some(path) => Ok(path),
            None => self.fetch(program).await,
        }
    }

    /// The same, in the version that `program` names, whatever is installed.
    pub async fn fetch(&self, program: &Program) -> Result<PathBuf> {
        if let Some(path) = self.cached(program) {
            return Ok(path);
        }
        let _lock = self.lock().await?;
        if let Some(path) = self.cached(program) {
            return Ok(path);
        }
        let conda = match conda::install(self, program).await {
            Ok(path) => return Ok(path),
            Err(error) => error,
        };
        let envtest = match envtest::install(self, program).await {
            Ok(path) => return Ok(path),
            Err(error) => error,
        };
        bail!(
            "{} is needed, and is neither in KUBEBUILDER_ASSETS nor on PATH.\n\
             conda-forge: {conda:#}\n\
             envtest: {envtest:#}\n\
             Put it on PATH, or install micromamba and run again, which fetches {} from conda-forge.",
            program.name,
            program.packages.join(" ")
        )
    }

    fn installed(&self, name: &str) -> Option<PathBuf> {
        self.directories.iter().find_map(|directory| executable(directory, name))
    }

    fn cached(&self, program: &Program) -> Option<PathBuf> {
        conda::cached(self, program).or_else(|| envtest::cached(self, program))
    }

    /// Keeps other threads and processes from installing at the same time.
    async fn lock(&self) -> Result<File> {
        fs::create_dir_all(&self.cache)
            .with_context(|| format!("cannot create {}", self.cache.display()))?;
        let file = File::create(self.cache.join("lock"))?;
        Ok(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??)
    }
}

fn executable(directory: &Path, name: &str) -> Option<PathBuf> {
    let path = std::path::absolute(directory.join(name)).ok()?;
    let metadata = path.metadata().ok()?;
    (metadata.is_file() && metadata.permissions().mode() & 0o111 != 0).then_some(path)
}

/// Runs an installer in the user's own environment, which has their mirrors and proxies.
async fn run(command: &mut tokio::process::Command) -> Result<()> {
    let program = command.as_std().get_program().display().to_string();
    let output = command
        .kill_on_drop(true)
        .output()
        .await
        .with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        bail!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(())
}
