//! Whether a Node that was declared disposable has been gone for as long as its label allows.
//!
//! The time is worked out from what Kubernetes stores, so every process and every trigger arrives at
//! the same answer, and none has to have seen the Node go.

use jiff::Timestamp;
use reconciler_model::names::quoted;
use reconciler_model::{Node, Warning, keys, parse_delete_after};

use super::{Evidence, Silence};

pub fn evidence(node: &Node, silence: Silence) -> Evidence {
    let Some(value) = node.delete_after() else { return Evidence::None };
    let since = gone_since(node, silence);
    match parse_delete_after(value) {
        Ok(limit) if silence.now.duration_since(since) > limit => Evidence::Gone(format!(
            "it is disposable after {value}, and has been unreachable since {since:.0}"
        )),
        Ok(_) => Evidence::Inconclusive(format!(
            "it is disposable, and will be deleted {value} after {since:.0}"
        )),
        Err(remedy) => Evidence::Inconclusive(format!("{} ({remedy})", problem(value))),
    }
}

pub fn invalid_label(node: &Node) -> Option<Warning> {
    let value = node.delete_after()?;
    Some(Warning {
        remedy: parse_delete_after(value).err()?.into(),
        reason: "InvalidDeleteAfter",
        check: "gone-nodes",
        detail: problem(value),
        nodes: vec![node.name().into()],
    })
}

fn problem(value: &str) -> String {
    format!("the label {} is ignored, because {} is not valid", keys::DELETE_AFTER, quoted(value))
}

/// Since when `node` has been both silent and unreachable.
///
/// The last heartbeat is not enough. No kubelet is heard while the control plane is down, so after
/// an outage or a restore of etcd, a machine that is merely rebooting would seem long gone.
fn gone_since(node: &Node, silence: Silence) -> Timestamp {
    let taints = node.spec.taints.iter().filter(|taint| taint.key == keys::UNREACHABLE);
    // Kubernetes adds the taint with the effect `NoExecute` later, at a limited rate.
    let tainted = taints.filter_map(|taint| taint.time_added()).min();
    tainted.map_or(silence.since, |tainted| tainted.max(silence.since))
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
            "metadata": {"creationTimestamp": at(created), "labels": {keys::DELETE_AFTER: limit}},
            "spec": {"taints": Vec::from_iter(tainted.iter().map(taint))},
        }))
        .unwrap();
        let silence = Silence::of(&node, Some(at(heard)), at(now)).unwrap();
        matches!(evidence(&node, silence), Evidence::Gone(_))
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
