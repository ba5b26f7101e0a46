//! Reads and patches Kubernetes objects. It decides nothing, and retries only when the server asks
//! for that with `Retry-After`.
//!
//! Create a [`Cluster`] once, with [`credentials`]. Each piece of work then gets an [`Api`] from
//! it, which applies that work's deadline to every request.

#[path = "resources/access.rs"]
mod access;
#[path = "client/api.rs"]
mod api;
#[path = "resources/leases.rs"]
mod claims;
#[path = "client/mod.rs"]
mod cluster;
#[path = "kubeconfig/mod.rs"]
pub mod credentials;
#[path = "resources/csrs.rs"]
mod csrs;
mod daemon_sets;
#[path = "client/error.rs"]
mod error;
#[path = "resources/events.rs"]
mod events;
mod node_cache;
mod node_lease;
#[path = "resources/nodes.rs"]
mod nodes;
mod normalize;
#[path = "kubeconfig/exec.rs"]
mod plugin;
#[path = "kubeconfig/proxy.rs"]
mod proxied;
mod raw_object;
mod redact;
#[path = "resources/workloads.rs"]
mod release;
#[path = "kubeconfig/renewal.rs"]
mod renewal;
mod scale;
mod status_lease;
mod throttle;
#[path = "kubeconfig/error.rs"]
mod tls;
mod token_secret;
#[path = "client/watch.rs"]
mod watch;

pub use api::Api;
pub use cluster::Cluster;
pub use csrs::Decision;
pub use daemon_sets::NodeAffinity;
pub use events::Subject;
pub use node_cache::NodeCache;
pub use release::{ConfigMap, Workloads};
pub use status_lease::StatusLease;
pub use token_secret::TokenSecret;
pub use watch::{Collection, Seen, Watch};
