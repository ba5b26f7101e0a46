//! `talos-reconciler check`: validates a config offline, and reports every problem.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use reconciler_config::{Config, ConfigError, Problem};
use reconciler_core::Source;
use reconciler_host::{ConfigFlag, File};
use reconciler_model::names::quoted;
use serde_json::{Value, json};

use crate::output::{Format, OutputFlag, print_json, print_lines};

const VALUES_SCHEMA: &str = include_str!("../../../infra/chart/values.schema.json");

#[derive(clap::Args)]
pub struct Args {
    /// The config file to validate [default: --cloud-config]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,

    #[command(flatten)]
    config: ConfigFlag,

    /// Read FILE as a values file for the Helm chart
    #[arg(long)]
    values: bool,

    /// Fail on warnings too
    #[arg(long)]
    strict: bool,

    /// Print the JSON Schema of the config file, instead of validating a file
    #[arg(long)]
    schema: bool,

    #[command(flatten)]
    output: OutputFlag,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    if args.schema {
        return print_json(&reconciler_config::schema()).map(|()| true);
    }
    let path = args.file.or(args.config.cloud_config);
    let file = File::new(path.context("name the config to check, as FILE or with --cloud-config")?);
    let name = file.name();
    let bytes = file.read().await.map_err(|cause| anyhow!("config {name}: {cause}"))?;
    let parse = if args.values { Config::parse_values } else { Config::parse };
    let (rules, mut errors, warnings) = match parse(&bytes) {
        Ok(config) => (config.rules.len(), Vec::new(), config.warnings),
        Err(ConfigError { errors, warnings }) => (0, errors, warnings),
    };
    if args.values && errors.is_empty() {
        let values = serde_saphyr::from_slice(&bytes).with_context(|| format!("values {name}"))?;
        errors = unknown_values("", &values, &serde_json::from_str(VALUES_SCHEMA)?);
    }

    let error_count = counted(errors.len(), "error");
    let warning_count = counted(warnings.len(), "warning");
    let passes = errors.is_empty() && (warnings.is_empty() || !args.strict);
    match args.output.format {
        Format::Json => print_json(&json!({"file": name, "errors": errors, "warnings": warnings}))?,
        Format::Table => {
            let result = format!("{name} is valid: {}, {warning_count}", counted(rules, "rule"));
            let problems = lines(&name, &errors, &warnings);
            print_lines(problems.into_iter().chain(passes.then_some(result)))?;
        }
    }
    ensure!(errors.is_empty(), "{name} has {error_count}");
    ensure!(passes, "{name} has {warning_count}, and --strict allows none");
    Ok(true)
}

/// The keys below `prefix` that the chart's schema refuses. Upstream's chart ignores unknown keys,
/// so values that come from there often have some.
fn unknown_values(prefix: &str, values: &Value, schema: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (key, value) in values.as_object().into_iter().flatten() {
        let path = format!("{prefix}{key}");
        if let Some(schema) = schema["properties"].get(key) {
            problems.extend(unknown_values(&format!("{path}."), value, schema));
        } else if schema["additionalProperties"] == false {
            let message = format!("the chart has no value {}", quoted(&path));
            let hint = "remove it, or Helm refuses the file".into();
            problems.push(Problem { line: None, rule: None, message, hint });
        }
    }
    problems
}

/// A line for each problem, in the file's order.
fn lines(file: &str, errors: &[Problem], warnings: &[Problem]) -> Vec<String> {
    let errors = errors.iter().map(|problem| (problem, "error"));
    let mut all: Vec<_> =
        errors.chain(warnings.iter().map(|problem| (problem, "warning"))).collect();
    all.sort();
    all.iter().map(|(problem, severity)| format!("{severity}: {file}: {problem}")).collect()
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
