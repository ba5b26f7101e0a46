//! What every entry point shares: flags, logs, tokens and the HTTP routes.
//!
//! Each entry point (the CLI, the HTTP server, Lambda) adds only its own transport.

mod crypto;
mod files;
mod flags;
mod http;
mod log;

pub use self::crypto::crypto;
pub use self::files::{File, Files};
pub use self::flags::controllers::{ClaimsFlag, ControllersFlag};
pub use self::flags::{ConfigFlag, KubeconfigFlag, ReconcilerFlags, parse as args};
pub use self::http::admission::Admission;
pub use self::http::auth::{Access, Tokens, tokens_in};
pub use self::http::{Lifetime, WORK_TIME, monitoring_routes, reply, respond, routes};
pub use self::log::backlog::NonBlockingLogs;
pub use self::log::escape::escape;
pub use self::log::{LogFlags, logs_json, print_error, print_note};
pub use axum::Router;
