//! The two calls that we make to AWS: reading a secret, and sending a message.
//!
//! The SDK would double the binary for them. Credentials, region and endpoints come from its usual
//! variables and from nowhere else, so instance metadata is never asked.

mod client;
mod queue;
mod secrets;

pub use client::Aws;
pub use queue::Queue;
