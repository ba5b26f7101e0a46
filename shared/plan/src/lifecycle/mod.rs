//! Whether a Node is left over.
//!
//! A kubelet registers only when it starts. If we delete the Node of a running machine, the machine
//! stays out of the cluster until somebody restarts it. So in any doubt the Node is kept.

mod budget;
pub mod disposable;
mod superseded;

use jiff::{SignedDuration, Timestamp};
use reconciler_config::Identity;
use reconciler_model::{Machine, Node};

pub use self::budget::{DELETION_TIME, RecentDeletions};
pub use self::superseded::{claimants, confirm};
use crate::identity::check_name;

/// Every Node is not ready for a while after it registers.
const MIN_NODE_AGE: SignedDuration = SignedDuration::from_secs(30);
/// A Talos endpoint can take 15 s to notice that a machine is back. The kubelet's status shows it
/// sooner.
const MIN_STATUS_AGE: SignedDuration = SignedDuration::from_secs(20);
/// A kubelet renews its Lease every 10 s. This is the Lease's own duration.
const MIN_LEASE_AGE: SignedDuration = SignedDuration::from_secs(40);
/// Most reboots and upgrades are over sooner.
const LONG_SILENCE: SignedDuration = SignedDuration::from_mins(5);

/// What a reason has found out about a Node.
pub enum Evidence {
    None,
    /// Something that proves nothing, but helps an operator to decide.
    Inconclusive(String),
    /// The machine is gone.
    Gone(String),
    /// The machine runs under another name.
    Renamed(String),
}

/// The time for which a kubelet has sent no heartbeat.
#[derive(Clone, Copy, Debug)]
pub struct Silence {
    since: Timestamp,
    now: Timestamp,
}

impl Silence {
    /// The silence of the kubelet of `node`, or `None` if the kubelet may be running. `renewed` is
    /// from its Lease, which a running kubelet makes within seconds. `now` is the API server's time.
    ///
    /// A heartbeat from the future counts as recent: the kubelet's clock is wrong, so its silence
    /// cannot be measured.
    pub fn of(node: &Node, renewed: Option<Timestamp>, now: Timestamp) -> Option<Self> {
        // The Lease may be left from an earlier Node with this name.
        let since =
            renewed.max(node.status.last_heartbeat).max(node.metadata.creation_timestamp)?;
        let has_lapsed = renewed.is_none_or(|renewed| now.duration_since(renewed) > MIN_LEASE_AGE);
        (has_lapsed && !has_just_started(node, now)).then_some(Self { since, now })
    }

    /// When the kubelet was last heard from.
    pub fn since(self) -> Timestamp {
        self.since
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

/// Whether the kubelet has registered, or has posted its status, a moment ago.
fn has_just_started(node: &Node, now: Timestamp) -> bool {
    let created = node.metadata.creation_timestamp;
    let is_recent = |heard| now.duration_since(heard).abs() < MIN_STATUS_AGE;
    node.status.last_heartbeat.is_some_and(is_recent)
        || created.is_none_or(|created| now.duration_since(created) <= MIN_NODE_AGE)
}

/// Whether `machine`, which answered at the address of `node`, could be that Node's. One that is
/// still booting and has no name yet gets the benefit of the doubt. So does a new machine with the
/// old name, whose kubelet is about to take the Node over.
pub fn may_be_its_machine(identity: Identity, node: &Node, machine: &Machine) -> bool {
    check_name(identity, node, machine).err().is_none_or(|failure| failure.is_retryable())
}

#[cfg(test)]
mod tests {
    use reconciler_model::{DeletionReason, keys};

    use super::*;
    use crate::fixtures::node;

    fn after(seconds: i64, change: fn(&mut Node)) -> bool {
        let mut node = node("10.0.0.1");
        node.metadata.creation_timestamp = Some(Timestamp::UNIX_EPOCH);
        node.metadata.labels =
            [(keys::PLATFORM.into(), "gcp".into()), (keys::LIFECYCLE.into(), "spot".into())]
                .into_iter()
                .collect();
        node.spec.provider_id = "gce://a/b/c".into();
        node.spec.taints[0].key = keys::LOST[1].into();
        node.spec.taints[0].effect = "NoExecute".into();
        change(&mut node);
        let now = Timestamp::from_second(seconds).unwrap();
        DeletionReason::Preempted.applies_to(&node) && Silence::of(&node, None, now).is_some()
    }

    #[test]
    fn silence_is_judged_by_the_lease() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        let mut node = node("10.0.0.1");
        node.metadata.creation_timestamp = Some(at(0));
        for (renewed, is_silent) in
            [(Some(990), false), (Some(2000), false), (Some(950), true), (None, true)]
        {
            let silence = Silence::of(&node, renewed.map(at), at(1000));
            assert_eq!(silence.is_some(), is_silent, "{renewed:?}");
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
        assert!(!after(31, |changed| changed.spec.taints.extend(node("").spec.taints)));
    }
}
