//! The real binaries against a real kube-apiserver and a simulated Talos, one module per behaviour.

mod bed;
mod simulator;
