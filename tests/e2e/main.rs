//! The real binaries against a real kube-apiserver and a simulated Talos, one module per behaviour.
//!
//! A test starts from a [`world::World`].

mod artifacts;
mod audit;
mod bad_files;
mod bed;
mod cases;
mod certificates;
mod chart;
mod check;
mod cli;
mod conflicts;
mod credentials;
mod doctor;
mod escapes;
mod explain;
mod facts;
mod failover;
mod faults;
mod http;
mod identity;
mod kubeconfigs;
mod lifecycle;
mod manual;
mod omni;
mod operating;
mod optional_facts;
#[cfg(target_os = "linux")]
mod overload;
mod ownership;
mod pod_cidrs;
mod proxies;
mod recipes;
mod recordings;
mod release;
mod rules;
mod scale;
mod scheduler;
mod settings;
mod setup;
mod simulator;
mod sweep;
mod terraform;
mod triggers;
mod world;
