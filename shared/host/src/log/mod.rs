//! Logs, on standard error.

use clap::{Args, ValueEnum};
use reconciler_model::keys::REPORT_LOG;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::escape::Escaping;

/// How to log.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Logs", about = None, long_about = None)]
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
    /// Starts logging to `writer`. Call it once.
    pub fn start(&self, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
        self.start_with(self.log_level, writer);
    }

    /// Like [`Self::start`], for a command that prints its report as a table. Text logs then leave
    /// out what the table shows, because both go to the same terminal.
    pub fn start_beside_table(&self, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
        match self.log_format {
            Format::Text => self.start_with(LevelFilter::OFF, writer),
            Format::Json => self.start(writer),
        }
    }

    fn start_with(
        &self,
        report_level: LevelFilter,
        writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
    ) {
        // Only our own crates: we report libraries' errors ourselves, and at low levels they log
        // headers and bodies, which hold tokens.
        let ours = Targets::new()
            .with_targets(["talos_reconciler", "reconciler_"].map(|t| (t, self.log_level)))
            .with_target(REPORT_LOG, report_level);
        let registry = tracing_subscriber::registry().with(ours);
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(Escaping(writer))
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
