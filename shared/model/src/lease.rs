//! A kubelet's heartbeat.

use jiff::Timestamp;

/// What is known of a Node's Lease in `kube-node-lease`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeLease {
    /// The kubelet last renewed it at this time.
    Renewed(Timestamp),
    /// There is none. A running kubelet would make one within seconds.
    Missing,
    /// We lack the right to read it.
    Forbidden,
}
