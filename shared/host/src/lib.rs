//! What every entry point shares: flags, logs, tokens and the HTTP routes.
//!
//! Each entry point (the CLI, the HTTP server, Lambda) adds only its own transport.

mod access;
#[path = "http/admission.rs"]
mod admission;
#[path = "flags/parse.rs"]
pub mod args;
mod background;
#[path = "http/body.rs"]
mod body;
#[path = "flags/controller_list.rs"]
mod controller_list;
#[path = "flags/controllers.rs"]
mod controllers;
mod crypto;
#[path = "log/escape.rs"]
mod escape;
#[path = "flags/mod.rs"]
mod flags;
#[path = "flags/given.rs"]
mod given;
mod handlers;
#[path = "log/mod.rs"]
mod logging;
mod messages;
mod omni_key;
#[path = "http/reply.rs"]
pub mod reply;
#[path = "http/routes.rs"]
mod routes;
#[path = "http/auth.rs"]
mod tokens;

pub use access::Access;
pub use admission::{Admission, Handover};
pub use background::Background;
pub use controller_list::ControllersFlag;
pub use controllers::ClaimsFlag;
pub use crypto::crypto;
pub use escape::escape;
pub use flags::{ConfigFlag, KubeconfigFlag, ReconcilerFlags};
pub use handlers::request_for;
pub use logging::LogFlags;
pub use messages::{logs_json, print_error, print_note};
pub use routes::{Routes, WORK_TIME};
pub use tokens::{Tokens, tokens_in};
