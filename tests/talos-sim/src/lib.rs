//! A simulated Talos API: a real gRPC server on loopback, with mutual TLS and Talos's error codes.
//!
//! Start a [`Simulator`], [`add`](Simulator::add) a [`Machine`] for each Node, and hand
//! [`talosconfig`](Simulator::talosconfig) to the client. The machines' addresses are only keys for
//! the `node` header: nothing listens on them and nothing dials them.
//!
//! An [`Omni`] can stand in front of the machines. A [`Replay`] serves recorded replies of the real server instead.
//!
//! This is test support, so a malformed address in a fixture panics.

mod api;
mod credentials;
mod endpoint;
mod fleet;
mod gateway;
mod lock;
mod machine;
mod omni;
mod rate;
mod replay;
mod resources;
mod simulator;
#[cfg(test)]
mod tests;
mod yaml;

pub use api::Role;
pub use credentials::Credentials;
pub use fleet::Fault;
pub use machine::{Address, Machine, PciScan, Vip};
pub use omni::{Omni, OmniRole, SignedCall};
pub use replay::{Call, CallStatus, Replay, Script};
pub use resources::CLUSTER_ENDPOINT;
pub use simulator::{ArgEncoding, Simulator};
pub use talos_proto::specs;
