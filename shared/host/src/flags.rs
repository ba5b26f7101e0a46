//! The flags that make a reconciler, and where credentials are looked for without them.

use std::env;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use clap::Args;
use reconciler_core::{
    File, Kubeconfig, Options, Overrides, ReadOnce, Reconciler, Source, Sources,
};

use crate::controllers::ControllerFlags;

/// Where Talos mounts the Secret of a `talos.dev` ServiceAccount.
const POD_TALOSCONFIG: &str = "/var/run/secrets/talos.dev/config";

/// Everything that a reconciler is made from.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Reconciler", about = None, long_about = None)]
pub struct ReconcilerFlags {
    #[command(flatten)]
    config: ConfigFlag,

    #[command(flatten)]
    kubeconfig: KubeconfigFlag,

    /// Credentials for Talos [default: $TALOSCONFIG, ~/.talos/config, then the pod's]
    #[arg(long, value_name = "FILE")]
    talosconfig: Option<PathBuf>,

    /// The talosconfig's context to use, instead of its current one
    #[arg(long, value_name = "NAME")]
    talos_context: Option<String>,

    /// Talos endpoints, separated by commas [default: $TALOS_ENDPOINTS, then the talosconfig's]
    #[arg(long, value_name = "LIST")]
    talos_endpoints: Option<String>,

    #[command(flatten)]
    controllers: ControllerFlags,
}

/// `--cloud-config` alone.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct ConfigFlag {
    /// The config file: upstream's ccm-config.yaml
    #[arg(long, value_name = "FILE")]
    pub cloud_config: Option<PathBuf>,
}

/// `--kubeconfig` alone.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct KubeconfigFlag {
    /// Credentials for Kubernetes [default: $KUBECONFIG, ~/.kube/config, then the pod's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl ReconcilerFlags {
    /// A reconciler that reads the files which the flags and the environment name.
    pub fn reconciler(&self) -> Reconciler {
        Reconciler::new(self.sources(), self.options())
    }

    /// The same, for a process that only watches for what the controllers of another need.
    pub fn watcher(&self) -> Reconciler {
        Reconciler::new(self.sources(), self.controllers.watching())
    }

    /// The files which the flags and the environment name.
    pub fn sources(&self) -> Sources {
        let endpoints = self.talos_endpoints.clone().or_else(|| env::var("TALOS_ENDPOINTS").ok());
        Sources {
            config: self.config.cloud_config.clone().map(file),
            kubeconfig: self.kubeconfig.find(),
            talosconfig: file(self.talosconfig.clone().unwrap_or_else(find_talosconfig)),
            overrides: Overrides {
                context: self.talos_context.clone(),
                endpoints: endpoints.unwrap_or_default().split(',').map(str::to_owned).collect(),
            },
        }
    }

    /// How to work. Warns about what will be ignored.
    pub fn options(&self) -> Options {
        self.controllers.options()
    }
}

impl KubeconfigFlag {
    /// Looks where kubectl does.
    pub fn find(&self) -> Kubeconfig {
        if let Some(path) = &self.kubeconfig {
            return if is_pipe(path) {
                Kubeconfig::Document(file(path.clone()))
            } else {
                Kubeconfig::Files(vec![path.clone()])
            };
        }
        if let Some(list) = path_in("KUBECONFIG") {
            let (found, missing): (Vec<_>, _) =
                env::split_paths(&list).partition(|path| path.exists());
            return Kubeconfig::Files(if found.is_empty() { missing } else { found });
        }
        let usual = home().join(".kube/config");
        if !usual.exists() && is_in_pod() {
            return Kubeconfig::InCluster;
        }
        Kubeconfig::Files(vec![usual])
    }
}

fn file(path: PathBuf) -> Box<dyn Source> {
    if is_pipe(&path) { Box::new(ReadOnce::new(path)) } else { Box::new(File(path)) }
}

fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())
}

/// As talosctl, the first that exists. If none does, the likeliest, for the error to name.
fn find_talosconfig() -> PathBuf {
    let usual = path_in("TALOS_HOME").unwrap_or_else(|| home().join(".talos")).join("config");
    let (named, pods) = (path_in("TALOSCONFIG"), PathBuf::from(POD_TALOSCONFIG));
    let found = named.iter().chain([&usual, &pods]).find(|path| path.exists()).cloned();
    found.or(named).unwrap_or(if is_in_pod() { pods } else { usual })
}

fn is_in_pod() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn home() -> PathBuf {
    env::home_dir().unwrap_or_default()
}
