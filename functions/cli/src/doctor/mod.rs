//! `talos-reconciler doctor`: tests an installation, and changes nothing.

mod checks;
mod credentials;
mod finding;
mod function;
mod installation;
mod nodes;
mod rbac;
mod release;
mod workloads;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use reconciler_host::args::duration;
use reconciler_host::{File, ReconcilerFlags};
use reconciler_model::names::abridged;
use serde_json::json;
use tokio::time::Instant;

use self::checks::{Diagnosis, Doctor};
use self::finding::{Finding, Health};
use self::function::Remote;
pub use self::rbac::has_permissions;
use crate::function_url::FunctionUrl;
use crate::installation::InstallationFlag;
use crate::output::{Format, OutputFlag, print_json, print_lines};

/// The maximum number of object names in one line of the table. The JSON output has all of them.
const MAX_NAMES: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Also test the reconciler that is served at this URL, such as a Lambda Function URL
    #[arg(long)]
    url: Option<String>,

    /// A file with the bearer token for --url. The first token in it is used
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// A file with the CA certificates to trust for --url, instead of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    #[command(flatten)]
    options: DoctorOptions,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    installation: InstallationFlag,

    #[command(flatten)]
    reconciler: ReconcilerFlags,
}

#[derive(clap::Args, Clone, Copy)]
#[command(about = None, long_about = None)]
struct DoctorOptions {
    /// Also check the RBAC permissions that `relay` needs in order to watch
    #[arg(long)]
    relay: bool,

    /// How long a Node or a certificate request may wait before it counts as stuck
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = duration)]
    stuck_after: Duration,

    /// Report a problem if no sweep has succeeded for this long
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = duration)]
    sweep_overdue_after: Duration,

    /// The time limit for each check
    #[arg(long, value_name = "DURATION", default_value = "35s", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let url = args.url.as_deref().map(FunctionUrl::parse).transpose()?;
    let limit = args.options.timeout;
    let (context, lookup) =
        args.installation.follow(&args.reconciler, Instant::now() + limit).await;
    let doctor =
        Doctor { context: context.dry_run(), lookup, options: args.options, now: Timestamp::now() };
    let Diagnosis { mut findings, sample } = doctor.examine().await;
    match url {
        Some(url) => {
            let token_file = args.token_file.map(File::new);
            let ca_file = args.ca_file.map(File::new);
            findings.extend(Remote { url, token_file, ca_file, limit }.examine(sample).await);
        }
        None => findings.push(Finding::skipped("function", "no --url was given")),
    }
    match args.output.format {
        Format::Table => print_lines(table(&findings))?,
        Format::Json => print_json(&json!({"checks": findings}))?,
    }
    Ok(findings.iter().all(|finding| finding.status != Health::Failed))
}

fn table(findings: &[Finding]) -> Vec<String> {
    let width = findings.iter().map(|finding| finding.check.len()).max().unwrap_or_default();
    let mut lines = Vec::new();
    let mut counts = BTreeMap::new();
    for Finding { check, status, detail, objects, remedy, .. } in findings {
        let colon = if objects.is_empty() { "" } else { ": " };
        lines.push(format!(
            "{status:7}  {check:width$}  {detail}{colon}{}",
            abridged(objects, MAX_NAMES)
        ));
        if let Some(remedy) = remedy {
            lines.push(format!("{:7}  {:width$}  remedy: {remedy}", "", ""));
        }
        *counts.entry(status).or_insert(0) += 1;
    }
    let counts = counts.iter().map(|(status, count)| format!("{count} {status}"));
    lines.push(counts.collect::<Vec<_>>().join(", "));
    lines
}
