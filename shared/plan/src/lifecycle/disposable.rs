//! Whether a Node that was declared disposable has been gone for as long as its label allows.
//!
//! The time is worked out from what Kubernetes stores, so every process and every trigger arrives at
//! the same answer, and none has to have seen the Node go.

use jiff::Timestamp;
use reconciler_model::{DeleteAfter, Node, keys};

use super::Silence;

/// Since when `node` has been both silent and unreachable.
///
/// The last heartbeat is not enough. No kubelet is heard while the control plane is down, so after
/// an outage or a restore of etcd, a machine that is merely rebooting would seem long gone.
pub fn gone_since(node: &Node, silence: Silence) -> Timestamp {
    let taints = node.spec.taints.iter().filter(|taint| taint.key == keys::UNREACHABLE);
    // Kubernetes adds the taint with the effect `NoExecute` later, at a limited rate.
    let tainted = taints.filter_map(|taint| taint.time_added()).min();
    tainted.map_or(silence.since, |tainted| tainted.max(silence.since))
}

/// Whether `node` has been gone for longer than `limit`.
pub fn is_overdue(node: &Node, silence: Silence, limit: DeleteAfter) -> bool {
    silence.now.duration_since(gone_since(node, silence)) > limit.duration()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn is_overdue_at(now: i64, limit: &str, created: i64, heard: i64, tainted: &[i64]) -> bool {
        let taint = |second: &i64| json!({"key": keys::UNREACHABLE, "timeAdded": at(*second)});
        let node = serde_json::from_value(json!({
            "metadata": {"creationTimestamp": at(created)},
            "spec": {"taints": Vec::from_iter(tainted.iter().map(taint))},
        }))
        .unwrap();
        let silence = Silence::of(&node, Some(at(heard)), at(now)).unwrap();
        is_overdue(&node, silence, limit.parse().unwrap())
    }

    #[test]
    fn the_time_counts_from_the_last_sign_of_life() {
        for (case, created, heard, tainted, start) in [
            ("a taint without a time", 0, 100, &[][..], 100),
            ("both of Kubernetes's taints", 0, 100, &[150, 400], 150),
            ("an outage of the control plane", 0, 100, &[9000], 9000),
            ("a heartbeat since the taint", 0, 500, &[150], 500),
            ("the Lease of an earlier Node with its name", 700, 100, &[], 700),
        ] {
            let overdue =
                [900, 901].map(|time| is_overdue_at(start + time, "15m", created, heard, tainted));
            assert_eq!(overdue, [false, true], "{case}");
        }
    }

    #[test]
    fn a_duration_beyond_the_calendar_never_ends() {
        assert!(!is_overdue_at(Timestamp::MAX.as_second(), "1000000000h", 0, 0, &[]));
    }
}
