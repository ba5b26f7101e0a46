//! Standard error: logs, and messages that are printed at every log level.

pub(crate) mod backlog;
pub(crate) mod escape;

use std::env;
use std::io::{self, Write};

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use reconciler_model::keys::REPORT_LOG;
use serde_json::json;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use self::escape::escape;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Logs")]
pub struct LogFlags {
    /// The log format
    #[arg(long, global = true, value_name = "FORMAT", value_enum, default_value_t = Format::Text)]
    log_format: Format,

    /// The log level: off, error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogFlags {
    /// Starts logging to `writer`. Call it once. If the command `prints_table`, text logs leave out
    /// what the table shows, because both go to the same terminal.
    pub fn start<W: Write + 'static>(&self, writer: fn() -> W, prints_table: bool) {
        let report_level = match self.log_format {
            Format::Text if prints_table => LevelFilter::OFF,
            _ => self.log_level,
        };
        // Only our own crates: we report libraries' errors ourselves, and at low levels they log
        // headers and bodies, which hold tokens.
        let ours = Targets::new()
            .with_targets(
                ["talos_reconciler", "reconciler_"].map(|prefix| (prefix, self.log_level)),
            )
            .with_target(REPORT_LOG, report_level);
        let registry = tracing_subscriber::registry().with(ours);
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(move || Lines(writer()))
            .with_target(false)
            .log_internal_errors(false);
        match self.log_format {
            Format::Text => registry.with(layer).init(),
            Format::Json => {
                registry.with(layer.json().flatten_event(true).with_span_list(false)).init()
            }
        }
    }
}

/// Makes one escaped line of each write. tracing's formatter writes each event in a single call.
struct Lines<W>(W);

impl<W: Write> Write for Lines<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line =
            escape(&String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event))) + "\n";
        backlog::write(&line, &mut self.0)?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Prints why a command failed.
pub fn print_error(message: &str) {
    _ = Lines(io::stderr()).write(format("error", "ERROR", message).as_bytes());
}

/// Prints what an operator should know.
pub fn print_note(message: &str) {
    _ = Lines(io::stderr()).write(format("note", "INFO", message).as_bytes());
}

fn format(prefix: &str, level: &str, message: &str) -> String {
    if logs_json() {
        json!({"timestamp": Timestamp::now(), "level": level, "message": message}).to_string()
    } else {
        format!("{prefix}: {message}")
    }
}

/// Whether `--log-format` is `json`. It reads the arguments without clap, because it is also needed
/// to print clap's own errors.
pub fn logs_json() -> bool {
    let args = Vec::from_iter(env::args_os().map(|arg| arg.to_string_lossy().into_owned()));
    let given = args.iter().enumerate().rev().find_map(|(index, arg)| {
        match arg.strip_prefix("--log-format")? {
            "" => args.get(index + 1).cloned(),
            rest => rest.strip_prefix('=').map(str::to_owned),
        }
    });
    given
        .or_else(|| env::var("TALOS_RECONCILER_LOG_FORMAT").ok())
        .is_some_and(|format| format == "json")
}
