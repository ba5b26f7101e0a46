//! How a command finds the installation, and says which cluster it is about to change.

use std::io::IsTerminal;

use reconciler_core::{InstallationChoice, Reconciler};
use reconciler_host::args::object_name;
use reconciler_host::{ReconcilerFlags, print_note};
use tokio::time::Instant;

/// `--installation` alone.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct InstallationFlag {
    /// The installation to go by, named as its status Lease is, or `none` [default: the cluster's]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    installation: Option<String>,
}

impl InstallationFlag {
    /// A reconciler that goes by the installation wherever `flags` are silent.
    pub async fn reconciler(&self, flags: &ReconcilerFlags, deadline: Instant) -> Reconciler {
        let choice = match self.installation.as_deref() {
            None => InstallationChoice::Any,
            Some("none") => InstallationChoice::None,
            Some(name) => InstallationChoice::Named(name.into()),
        };
        let merge = |own, installed| flags.options_over(own, installed);
        flags.builder(flags.sources()).build_beside_installation(&choice, merge, deadline).await
    }
}

/// Loads a reconciler that is going to write. On a terminal, it names the two APIs first.
pub async fn start(reconciler: &Reconciler) -> anyhow::Result<()> {
    reconciler.start().await?;
    if std::io::stderr().is_terminal() {
        print_note(&format!("writing to {}", reconciler.describe_connections().await?));
    }
    Ok(())
}
