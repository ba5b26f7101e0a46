//! Results on standard output, and progress on standard error.

pub mod progress;
pub mod table;

use std::io::{ErrorKind, Write};

use clap::{Args, ValueEnum};
use reconciler_host::escape;
use serde::Serialize;

#[derive(Args)]
pub struct OutputFlag {
    /// The output format
    #[arg(long = "output", short = 'o', value_name = "FORMAT", value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

/// Prints `lines` with control characters escaped, because they may contain untrusted text.
pub fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> anyhow::Result<()> {
    print_verbatim(&String::from_iter(lines.into_iter().map(|line| escape(line.as_ref()) + "\n")))
}

/// Prints `value` as JSON. Even that needs escaping, as JSON allows some control characters.
pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print_lines(serde_json::to_string_pretty(value)?.lines())
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write the result")]
pub struct OutputError(#[source] std::io::Error);

/// Prints text that we generated, without escaping. A closed pipe, as with `head`, is not an error.
pub fn print_verbatim(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result.map_err(OutputError)?),
    }
}
