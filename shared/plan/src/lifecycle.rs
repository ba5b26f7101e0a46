//! Whether to delete a Node.
//!
//! A preempted GCP spot machine comes back under its old name with new addresses, and is only
//! initialised again if it registers afresh. But a kubelet that is still running never registers
//! again, so deleting the Node of a machine that is alive loses it until it is restarted.

use jiff::{SignedDuration, Timestamp};
use reconciler_config::Identity;
use reconciler_model::{Machine, Node, keys};

use crate::check_identity;

/// Every Node is not ready for a while after it registers.
const YOUTH: SignedDuration = SignedDuration::from_secs(30);
/// A Talos endpoint can take 15 s to notice that a machine is back. Its kubelet says so sooner.
const SILENCE: SignedDuration = SignedDuration::from_secs(20);

/// Whether `node` is an initialised GCP spot Node whose pods are being evicted.
///
/// The labels are ours: NodeRestriction keeps a kubelet from setting them.
pub(crate) fn is_lost_spot(node: &Node) -> bool {
    let has = |key, value| node.metadata.labels.get(key).is_some_and(|held| held == value);
    has(keys::PLATFORM, "gcp")
        && has(keys::LIFECYCLE, "spot")
        && !node.is_uninitialized()
        && !node.spec.provider_id.is_empty()
        && node
            .spec
            .taints
            .iter()
            .any(|taint| keys::LOST.contains(&&*taint.key) && taint.effect == "NoExecute")
}

/// Whether `node` is to be deleted unless its machine still answers.
pub fn looks_preempted(node: &Node, now: Timestamp) -> bool {
    let created = node.metadata.creation_timestamp;
    let is_recent = |heard| now.duration_since(heard).abs() < SILENCE;
    is_lost_spot(node)
        && !node.status.last_heartbeat.is_some_and(is_recent)
        && created.is_some_and(|created| now.duration_since(created) > YOUTH)
}

/// Whether `machine`, which answered at the address of `node`, could be that Node's. One that is
/// still booting and has no name yet gets the benefit of the doubt.
pub fn may_be_its_machine(identity: Identity, node: &Node, machine: &Machine) -> bool {
    check_identity(identity, node, machine).err().is_none_or(|failure| failure.is_retryable())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::node;

    fn after(seconds: i64, change: fn(&mut Node)) -> bool {
        let mut node = node("10.0.0.1");
        node.metadata.creation_timestamp = Some(Timestamp::UNIX_EPOCH);
        node.metadata.labels =
            [(keys::PLATFORM.into(), "gcp".into()), (keys::LIFECYCLE.into(), "spot".into())].into();
        node.spec.provider_id = "gce://a/b/c".into();
        (node.spec.taints[0].key, node.spec.taints[0].effect) =
            (keys::LOST[1].into(), "NoExecute".into());
        change(&mut node);
        looks_preempted(&node, Timestamp::from_second(seconds).unwrap())
    }

    #[test]
    fn every_condition_is_needed() {
        assert!(after(31, |_| {}));
        assert!(!after(30, |_| {}));
        assert!(after(31, |node| node.status.last_heartbeat = Timestamp::from_second(5).ok()));
        assert!(!after(31, |node| node.status.last_heartbeat = Timestamp::from_second(25).ok()));
        assert!(
            !after(31, |node| _ = node.metadata.labels.insert(keys::PLATFORM.into(), "aws".into()))
        );
        assert!(!after(31, |node| _ = node.metadata.labels.remove(keys::LIFECYCLE)));
        assert!(!after(31, |node| node.spec.provider_id.clear()));
        assert!(!after(31, |node| node.spec.taints[0].effect = "NoSchedule".into()));
        assert!(!after(31, |it| it.spec.taints.extend(node("").spec.taints)));
    }
}
