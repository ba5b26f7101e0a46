//! Reaching Kubernetes and Talos: kubeconfigs, talosconfigs, proxies and Omni.

pub mod bad_files;
pub mod failover;
pub mod kubeconfigs;
pub mod omni;
pub mod proxies;
pub mod rotation;
