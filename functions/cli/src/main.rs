//! The `talos-reconciler` command.
//!
//! Results go to standard output, logs and progress to standard error. The exit status is 0 when
//! all is well, 1 when an object failed or time ran out, and 2 for bad usage or config.

mod check;
mod completions;
mod doctor;
mod explain;
mod function_url;
mod installation;
mod output;
mod progress;
mod reconcile;
mod relay;
mod serve;
mod setup;
mod signal;
mod table;
mod wake;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use reconciler_host::{LogFlags, print_error};

use crate::output::OutputError;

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
    /// Reconcile some Nodes, or all of them, and exit
    Reconcile(reconcile::Args),
    /// Run the HTTP function
    Serve(serve::Args),
    /// Print what an installation needs: Talos patches, webhooks and credentials
    #[command(subcommand)]
    Setup(setup::Command),
    /// Test an installation, and say how to mend it
    Doctor(doctor::Args),
    /// Watch the cluster, and pass on what may need work or reconcile it in place
    Relay(relay::Args),
    /// Scale a Deployment up, again and again: the chart runs this on a Node that is not initialised
    Wake(wake::Args),
    /// Check a config, with no cluster
    Check(check::Args),
    /// Show why a Node gets what it gets
    Explain(explain::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

// The work is waiting for other machines, and one thread starts sooner and takes less memory.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli: Cli = reconciler_host::args::parse();
    reconciler_host::crypto();
    match &cli.command {
        Command::Reconcile(args) if args.prints_table() => {
            cli.log.start_beside_table(progress::stderr)
        }
        _ => cli.log.start(progress::stderr),
    }
    let succeeded = match cli.command {
        Command::Reconcile(args) => reconcile::run(args).await,
        Command::Serve(args) => serve::run(args).await,
        Command::Setup(command) => setup::run(command).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Relay(args) => relay::run(args).await,
        Command::Wake(args) => wake::run(args).await,
        Command::Check(args) => check::run(args).await,
        Command::Explain(args) => explain::run(args).await,
        Command::Completions(args) => completions::run(&args),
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
