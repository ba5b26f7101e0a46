//! The flags that configure a reconciler, and the default locations of its credentials.

pub(crate) mod controllers;
pub mod parse;

use std::env;
use std::path::PathBuf;

use clap::Args;
use reconciler_cluster::Cluster;
use reconciler_cluster::kubeconfig::{self, KubeconfigError, RENEW_IN_OMNI};
use reconciler_core::{Fixed, Reloading, Settings, Source, Sources};
use reconciler_model::causes;
use reconciler_talos::Overrides;

use self::controllers::ControllerFlags;
use self::parse::{label, object_name};
use crate::files::{File, Files, is_pipe};

/// Where Talos mounts the Secret of a `talos.dev` ServiceAccount.
const POD_TALOSCONFIG: &str = "/var/run/secrets/talos.dev/config";

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Reconciler")]
pub struct ReconcilerFlags {
    #[command(flatten)]
    config: ConfigFlag,

    #[command(flatten)]
    pub kubeconfig: KubeconfigFlag,

    /// The talosconfig file [default: $TALOSCONFIG, ~/.talos/config, then the one mounted in the
    /// pod]
    #[arg(long, value_name = "FILE")]
    talosconfig: Option<PathBuf>,

    /// The talosconfig context to use, instead of the current one
    #[arg(long, value_name = "NAME")]
    talos_context: Option<String>,

    /// Talos endpoints, separated by commas [default: $TALOS_ENDPOINTS, then the talosconfig's]
    #[arg(long, value_name = "LIST")]
    talos_endpoints: Option<String>,

    /// A file with an Omni service account key. Needed if the talosconfig is from Omni [default:
    /// the key in $OMNI_SERVICE_ACCOUNT_KEY]
    #[arg(long, value_name = "FILE")]
    omni_key_file: Option<PathBuf>,

    /// If the machine of an initialised Node does not answer, report the Node as skipped instead of
    /// failed
    #[arg(long)]
    allow_unreachable: bool,

    /// Label the Nodes that are skipped, or that fail while unreachable, so that the Helm chart keeps
    /// no wake pod on them
    #[arg(long)]
    label_skipped: bool,

    /// Renew this Lease in kube-system after each successful sweep. The settings of other
    /// installations are then not looked up
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    status_lease: Option<String>,

    /// The ConfigMap from which --cloud-config is mounted. It is recorded in the status Lease, so
    /// that the CLI can find the config
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = namespaced_name)]
    cloud_config_map: Option<String>,

    #[command(flatten)]
    controllers: ControllerFlags,
}

#[derive(Args, Clone, Debug)]
pub struct ConfigFlag {
    /// The config file, in the format of the Talos cloud controller manager's ccm-config.yaml
    #[arg(long, value_name = "FILE")]
    pub cloud_config: Option<PathBuf>,
}

#[derive(Args, Clone, Debug)]
pub struct KubeconfigFlag {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use, instead of the current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ReconcilerFlags {
    /// `base`, which is the defaults or an installation's settings, with the flags over it.
    pub fn settings(&self, base: Settings) -> Settings {
        Settings {
            allow_unreachable: self.allow_unreachable,
            label_skipped: self.label_skipped,
            status_lease: self.status_lease.clone(),
            config_map: self.cloud_config_map.clone(),
            ..self.controllers.over(base)
        }
    }

    /// The settings of a process that only watches, and so does not need `--allocate-node-cidrs`.
    pub fn settings_for_watching(&self) -> Settings {
        Settings {
            controllers: self.controllers.controllers.get(),
            ..self.settings(Settings::default())
        }
    }

    /// Logs a warning for each flag that has no effect under `settings`.
    pub fn warn_of_unused(&self, settings: &Settings) {
        self.controllers.warn_of_unused(settings);
    }

    /// Whether `--status-lease` is set. Such a process is itself an installation, so it does not
    /// look up the settings of another.
    pub fn is_installation(&self) -> bool {
        self.status_lease.is_some()
    }

    /// The files which the flags and the environment name.
    pub fn sources(&self) -> Sources {
        let endpoints = self.talos_endpoints.clone().or_else(|| env::var("TALOS_ENDPOINTS").ok());
        Sources {
            config: self.config.cloud_config.clone().map(File::boxed),
            kubeconfig: self.kubeconfig.find(),
            omni_key: self.omni_key_file.clone().map(File::boxed).or_else(omni_key_in_env),
            talosconfig: File::boxed(self.talosconfig.clone().unwrap_or_else(find_talosconfig)),
            overrides: Overrides {
                context: self.talos_context.clone(),
                endpoints: endpoints.unwrap_or_default().split(',').map(str::to_owned).collect(),
            },
        }
    }
}

impl KubeconfigFlag {
    /// Finds the kubeconfig in the same places as kubectl.
    pub fn find(&self) -> Reloading<Cluster> {
        let paths = match (self.kubeconfig.clone(), path_in("KUBECONFIG")) {
            (Some(path), _) if is_pipe(&path) => return self.read_from(File::boxed(path)),
            (Some(path), _) => vec![path],
            (None, Some(list)) => {
                let (found, missing): (Vec<_>, _) =
                    env::split_paths(&list).partition(|path| path.exists());
                if found.is_empty() { missing } else { found }
            }
            (None, None) => {
                let usual = home().join(".kube/config");
                // A pod's service account has no contexts, so using it would silently ignore
                // `--context`.
                if !usual.exists() && is_in_pod() && self.context.is_none() {
                    return service_account();
                }
                vec![usual]
            }
        };
        self.reloading(Box::new(Files(paths.clone())), Some(paths))
    }

    /// The kubeconfig in one self-contained document.
    pub fn read_from(&self, source: Box<dyn Source>) -> Reloading<Cluster> {
        self.reloading(source, None)
    }

    /// Files are read by their `paths`, because they are merged and may name other files.
    fn reloading(
        &self,
        source: Box<dyn Source>,
        paths: Option<Vec<PathBuf>>,
    ) -> Reloading<Cluster> {
        let origin = format!("kubeconfig {}", source.name());
        let context = self.context.clone();
        Reloading::new("kubeconfig", source, move |bytes| {
            let cluster = match &paths {
                Some(paths) => kubeconfig::from_files(&origin, paths, context.as_deref()),
                None => kubeconfig::from_bytes(&origin, bytes, context.as_deref()),
            };
            cluster.map_err(|error| {
                let remedy = match &error {
                    KubeconfigError::Expired(expiry) if expiry.is_from_omni => RENEW_IN_OMNI,
                    _ => "give a working kubeconfig with --kubeconfig or KUBECONFIG",
                };
                (causes(&error), remedy)
            })
        })
    }
}

/// kube reloads the token by itself.
fn service_account() -> Reloading<Cluster> {
    Reloading::once("the pod's", "service account", || {
        let cluster = kubeconfig::in_cluster("the pod's service account");
        cluster.map_err(|error| (causes(&error), "mount its token, or give --kubeconfig"))
    })
}

fn namespaced_name(text: &str) -> Result<String, &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("write NAMESPACE/NAME")?;
    Ok(format!("{}/{}", label(namespace)?, object_name(name)?))
}

/// talosctl and omnictl read these variables, in this order.
fn omni_key_in_env() -> Option<Box<dyn Source>> {
    ["SIDERO_SERVICE_ACCOUNT_KEY", "OMNI_SERVICE_ACCOUNT_KEY"].into_iter().find_map(|variable| {
        let key = env::var_os(variable).filter(|key| !key.is_empty())?.into_encoded_bytes();
        Some(Box::new(Fixed { name: format!("in {variable}"), content: Ok(key) }) as _)
    })
}

/// talosctl goes on to its usual file if `TALOSCONFIG` names one that is missing. We do not, because
/// that file may be another cluster's.
fn find_talosconfig() -> PathBuf {
    let usual = path_in("TALOS_HOME").unwrap_or_else(|| home().join(".talos")).join("config");
    let pods = PathBuf::from(POD_TALOSCONFIG);
    let is_mounted = !usual.exists() && (pods.exists() || is_in_pod());
    path_in("TALOSCONFIG").unwrap_or(if is_mounted { pods } else { usual })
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
