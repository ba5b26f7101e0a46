//! Whether a Node is left over.
//!
//! A kubelet registers only when it starts. If we delete the Node of a running machine, the machine
//! stays out of the cluster until somebody restarts it. So in any doubt the Node is kept.

mod superseded;

use jiff::{SignedDuration, Timestamp};
use reconciler_config::Identity;
use reconciler_model::{DeletionReason, Machine, Node, NodeLease};

pub use self::superseded::{claimants, confirm};
use crate::identity::check_name;

/// Every Node is not ready for a while after it registers.
const MIN_NODE_AGE: SignedDuration = SignedDuration::from_secs(30);
/// A Talos endpoint can take 15 s to notice that a machine is back. The kubelet's status shows it
/// sooner.
const MIN_STATUS_AGE: SignedDuration = SignedDuration::from_secs(20);
/// A kubelet renews its Lease every 10 s. This is the Lease's own duration.
const MIN_LEASE_AGE: SignedDuration = SignedDuration::from_secs(40);
/// A kubelet whose conditions do not change posts its status every five minutes. The margin is for
/// its jitter and for its clock.
const MIN_STATUS_AGE_WITHOUT_LEASE: SignedDuration = SignedDuration::from_secs(5 * 60 + 40);
/// Most reboots and upgrades are over sooner.
const LONG_SILENCE: SignedDuration = SignedDuration::from_mins(5);

/// The time for which a kubelet has sent no heartbeat.
#[derive(Clone, Copy, Debug)]
pub struct Silence {
    since: Timestamp,
    now: Timestamp,
    has_read_lease: bool,
}

impl Silence {
    /// The silence of the kubelet of `node`, or `None` if the kubelet may be running. `now` is the
    /// API server's time.
    pub fn of(node: &Node, lease: NodeLease, now: Timestamp) -> Option<Self> {
        let renewed = if let NodeLease::Renewed(time) = lease { Some(time) } else { None };
        let since = renewed.max(node.status.last_heartbeat).or(node.metadata.creation_timestamp)?;
        let silence = Self { since, now, has_read_lease: lease != NodeLease::Forbidden };
        (!has_just_started(node, now) && is_silent(node, lease, now)).then_some(silence)
    }

    /// When the kubelet was last heard from.
    pub fn since(self) -> Timestamp {
        self.since
    }

    /// Whether [`Self::since`] is exact. Without the Lease it can be five minutes early.
    pub fn is_exact(self) -> bool {
        self.has_read_lease
    }

    /// Whether the silence has lasted longer than a reboot usually does.
    pub fn is_long(self) -> bool {
        self.now.duration_since(self.since) > LONG_SILENCE
    }
}

/// Whether `node` is worth checking for the report of Nodes that look gone.
pub fn may_be_gone(node: &Node) -> bool {
    node.is_unreachable() && !node.is_kept()
}

/// Whether `node` is to be deleted if its kubelet is silent and its machine does not answer.
#[deprecated(note = "use `DeletionReason::applies_to` and `Silence::of`")]
pub fn looks_preempted(node: &Node, now: Timestamp) -> bool {
    DeletionReason::Preempted.applies_to(node) && !has_just_started(node, now)
}

/// Whether the kubelet has registered, or has posted its status, a moment ago.
fn has_just_started(node: &Node, now: Timestamp) -> bool {
    let created = node.metadata.creation_timestamp;
    let is_recent = |heard| now.duration_since(heard).abs() < MIN_STATUS_AGE;
    node.status.last_heartbeat.is_some_and(is_recent)
        || created.is_none_or(|created| now.duration_since(created) <= MIN_NODE_AGE)
}

/// Whether the kubelet of `node` has missed the heartbeats that a running one sends.
///
/// `now` is the API server's time. A heartbeat from the future counts as recent: the kubelet's
/// clock is wrong, so its silence cannot be measured.
fn is_silent(node: &Node, lease: NodeLease, now: Timestamp) -> bool {
    let is_older = |time, limit| now.duration_since(time) > limit;
    match lease {
        NodeLease::Renewed(renewed) => is_older(renewed, MIN_LEASE_AGE),
        NodeLease::Missing => true,
        _ => {
            let posted = node.status.last_heartbeat.or(node.metadata.creation_timestamp);
            posted.is_some_and(|posted| is_older(posted, MIN_STATUS_AGE_WITHOUT_LEASE))
        }
    }
}

/// Whether `machine`, which answered at the address of `node`, could be that Node's. One that is
/// still booting and has no name yet gets the benefit of the doubt. So does a new machine with the
/// old name, whose kubelet is about to take the Node over.
pub fn may_be_its_machine(identity: Identity, node: &Node, machine: &Machine) -> bool {
    check_name(identity, node, machine).err().is_none_or(|failure| failure.is_retryable())
}

#[cfg(test)]
mod tests {
    use reconciler_model::keys;

    use super::*;
    use crate::fixtures::node;

    #[expect(deprecated, reason = "it was released, so it must keep working")]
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
    fn silence_is_judged_by_the_lease_or_else_by_a_status_that_is_overdue() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        let mut node = node("10.0.0.1");
        node.status.last_heartbeat = Some(at(0));
        for (lease, now, expected) in [
            (NodeLease::Renewed(at(990)), 1000, false),
            (NodeLease::Renewed(at(2000)), 1000, false),
            (NodeLease::Renewed(at(950)), 1000, true),
            (NodeLease::Missing, 31, true),
            (NodeLease::Forbidden, 300, false),
            (NodeLease::Forbidden, 341, true),
        ] {
            assert_eq!(is_silent(&node, lease, at(now)), expected, "{lease:?} at {now}");
        }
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
