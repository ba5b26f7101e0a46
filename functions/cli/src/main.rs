//! The `talos-reconciler` command.
//!
//! Results go to standard output, logs and progress to standard error. The exit status is 0 when
//! all is well, 1 when an object failed or time ran out, and 2 for bad usage or config.

mod check;
mod doctor;
mod explain;
mod function_url;
mod installation;
mod output;
mod reconcile;
mod relay;
mod serve;
mod setup;
mod signal;
mod wake;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use clap_complete::Shell;
use reconciler_host::{LogFlags, print_error};

use crate::output::progress::AboveBar;
use crate::output::{OutputError, print_verbatim};

/// A serverless cloud controller manager for Talos Linux
#[derive(Parser)]
#[command(name = "talos-reconciler", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    log: LogFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Reconcile the named Nodes, or all of them, and exit
    Reconcile(reconcile::Args),
    /// Run an HTTP server that reconciles when a webhook or a CloudEvent arrives
    Serve(serve::Args),
    /// Print the Talos patches, webhook configuration, RBAC or kubeconfig for an installation
    #[command(subcommand)]
    Setup(setup::Command),
    /// Check an installation, and say how to fix each problem
    Doctor(doctor::Args),
    /// Watch the cluster and reconcile changes, or forward them to a URL or an SQS queue
    Relay(relay::Args),
    /// Scale a Deployment up, repeatedly, until stopped. The Helm chart runs this on each new Node
    Wake(wake::Args),
    /// Validate a config file, without connecting to a cluster
    Check(check::Args),
    /// Show which rules match a Node, and where each of its values comes from
    Explain(explain::Args),
    /// Print a shell's completion script
    Completions {
        /// The shell to write the script for
        shell: Shell,
    },
}

// The work is almost all network I/O, and a single thread starts sooner and uses less memory.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli: Cli = reconciler_host::args::parse();
    reconciler_host::crypto();
    let prints_table = matches!(&cli.command, Command::Reconcile(args) if args.prints_table());
    cli.log.start(|| AboveBar, prints_table);
    let succeeded = match cli.command {
        Command::Reconcile(args) => reconcile::run(args).await,
        Command::Serve(args) => serve::run(args).await,
        Command::Setup(command) => setup::run(command).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Relay(args) => relay::run(args).await,
        Command::Wake(args) => wake::run(args).await,
        Command::Check(args) => check::run(args).await,
        Command::Explain(args) => explain::run(args).await,
        Command::Completions { shell } => print_completions(shell),
    };
    match succeeded {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            print_error(&format!("{error:#}"));
            // Status 2 promises that nothing was written to the cluster.
            if error.is::<OutputError>() { ExitCode::FAILURE } else { ExitCode::from(2) }
        }
    }
}

fn print_completions(shell: Shell) -> anyhow::Result<bool> {
    let mut command = reconciler_host::args::command::<Cli>();
    let name = command.get_name().to_owned();
    // The generator panics when it cannot write, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    // Its bash script spells the dash in our name in two ways, and so finds no subcommand's flags.
    let script = String::from_utf8(script)?;
    print_verbatim(&script.replace("talos__subcmd__reconciler", "talos__reconciler"))?;
    Ok(true)
}
