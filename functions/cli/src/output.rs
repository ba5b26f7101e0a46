//! Standard output, and messages on standard error that are not logs.

use std::io::{ErrorKind, Write};

use anyhow::Context;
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

/// Prints one line on standard error.
pub fn print_message(line: &str) {
    _ = writeln!(std::io::stderr(), "{}", escape(line));
}

/// Prints a file that we made. A reader that has had enough, such as `head`, is no error.
pub fn print_verbatim(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the result"),
    }
}
