//! Standard output.

use std::io::{ErrorKind, Write};

use clap::{Args, ValueEnum};
use reconciler_host::escape;
use serde::Serialize;

/// `-o` alone.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct OutputFlag {
    /// The form of the result
    #[arg(long = "output", short = 'o', value_name = "FORMAT", value_enum, default_value_t)]
    pub format: Format,
}

/// The value of `-o`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

/// Prints `lines`, which may quote anybody: no control character gets through.
pub fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> anyhow::Result<()> {
    print_verbatim(&String::from_iter(lines.into_iter().map(|line| escape(line.as_ref()) + "\n")))
}

/// Prints `value` as JSON. Even that needs escaping, as JSON allows some control characters.
pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print_lines(serde_json::to_string_pretty(value)?.lines())
}

/// Standard output did not take the result.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the result")]
pub struct OutputError(#[source] std::io::Error);

/// Prints a file that we made. A reader that has had enough, such as `head`, is no error.
pub fn print_verbatim(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result.map_err(OutputError)?),
    }
}
