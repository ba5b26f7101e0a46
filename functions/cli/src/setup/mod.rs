//! `talos-reconciler setup`: prints what an installation needs. It changes nothing.
//!
//! Each subcommand makes a [`Printout`] from plain values. Reading files is left to [`inputs`].

mod admission;
mod data;
mod inputs;
mod kubeconfig;
mod printout;
mod rbac;
mod talos;

use clap::Subcommand;

use self::printout::Printout;
use crate::output::{print_json, print_verbatim};

#[derive(Subcommand)]
pub enum Command {
    /// Print the Talos machine config patch. With --url, it also sets up the audit webhook
    Talos(talos::Args),
    /// Print a ValidatingWebhookConfiguration that reports new Nodes and certificate requests to a
    /// URL
    Admission(admission::Args),
    /// Print a service account and minimal RBAC roles, for a reconciler that runs outside the
    /// cluster
    Rbac(rbac::Args),
    /// Print a kubeconfig for the service account that `setup rbac` created
    Kubeconfig(kubeconfig::Args),
    /// Print what the Helm chart and the Terraform module must know about this program
    #[command(hide = true)]
    Data,
}

pub async fn run(command: Command) -> anyhow::Result<bool> {
    let printout = match command {
        Command::Talos(args) => talos::patch(&args)?,
        Command::Admission(args) => admission::configuration(&args)?,
        Command::Rbac(args) => rbac::objects(&args),
        Command::Kubeconfig(args) => match kubeconfig::fetch(&args).await? {
            Some(printout) => printout,
            None => return Ok(false),
        },
        Command::Data => return print_json(&data::json()).map(|()| true),
    };
    print_verbatim(&printout.yaml()?)?;
    for note in &printout.notes {
        reconciler_host::print_note(note);
    }
    Ok(true)
}
