//! Reads and patches Kubernetes objects. It decides nothing, and retries only when the server asks
//! for that with `Retry-After`.
//!
//! Create a [`Cluster`] once, with [`kubeconfig`]. Each piece of work then gets an [`Api`] from
//! it, which applies that work's deadline to every request.

mod client;
pub mod kubeconfig;
mod resources;

pub use client::Cluster;
pub use client::api::Api;
pub use client::watch::{Collection, Watch, WatchEvent};
pub use resources::csrs::Decision;
pub use resources::leases::{ClaimCache, DeletionsLease, StatusLease};
pub use resources::nodes::NodeCache;
