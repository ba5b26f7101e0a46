//! What every entry point shares: flags, logs, tokens and the HTTP routes.
//!
//! A host (the CLI, the HTTP server, Lambda) adds only the way in which requests reach it.

mod admission;
pub mod args;
mod body;
mod controller_list;
mod controllers;
mod flags;
mod logging;
pub mod reply;
mod routes;
mod tokens;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use admission::{Admission, Handover};
pub use controller_list::ControllersFlag;
pub use controllers::ClaimsFlag;
pub use flags::{ConfigFlag, KubeconfigFlag, ReconcilerFlags};
pub use logging::LogFlags;
pub use routes::{Access, Routes, WORK_TIME, request_for};
pub use tokens::{Tokens, tokens_in};

/// The cryptography behind all TLS: ring, which the first call makes this process's default.
pub fn crypto() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but starts 50 ms sooner")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if there is a default already.
    _ = provider.clone().install_default();
    Arc::new(provider)
}
