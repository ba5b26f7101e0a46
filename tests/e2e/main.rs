//! The real binaries against a real kube-apiserver and a simulated Talos, one folder per subject.
//!
//! A test starts from a [`world::World`].

mod cli;
mod credentials;
mod csr;
mod deploy;
mod docs;
mod harness;
mod ipam;
mod lifecycle;
mod load;
mod node;
mod triggers;
mod world;
