//! Reads and patches Kubernetes objects. It decides nothing and retries nothing.
//!
//! Make a [`Cluster`] once, from [`credentials`]. Each piece of work then takes an [`Api`] from it,
//! which holds every request to that work's deadline.

mod access;
mod api;
mod claims;
pub mod credentials;
mod csrs;
mod events;
mod nodes;
mod redact;
mod token_secret;
mod watch;

pub use api::{Api, Cluster};
pub use csrs::Decision;
pub use events::Subject;
pub use token_secret::TokenSecret;
pub use watch::{Collection, Seen, Watch};
