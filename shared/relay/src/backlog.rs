//! What is still to be delivered, and when. There is one entry per object, however often it changes.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use reconciler_core::retry::Backoff;
use reconciler_model::NodeName;
use tokio::time::Instant;

/// Deliveries at once of objects that have not failed, and as many again of those that have. Each
/// kind has its own places, so that no number of failing objects holds up a new one.
const PLACES: usize = 32;

/// What a hint is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    /// All pending certificate requests, since one hint makes the reconciler list them all.
    Csrs,
    Node(NodeName),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Csrs => f.write_str("certificatesigningrequests"),
            Self::Node(name) => write!(f, "node/{name}"),
        }
    }
}

#[derive(Default)]
pub(crate) struct Backlog(BTreeMap<Subject, Entry>);

#[derive(Default)]
struct Entry {
    /// When to deliver next. `None` if the delivery under way is enough.
    due: Option<Instant>,
    is_under_way: bool,
    /// Whether the object has stopped needing work since that delivery began.
    is_settled: bool,
    /// Set by the first failure.
    backoff: Option<Backoff>,
}

impl Backlog {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Notes that `subject` may need work. A change may have mended it, so any pause ends.
    pub(crate) fn want(&mut self, subject: Subject, now: Instant) {
        let entry = self.0.entry(subject).or_default();
        (entry.due, entry.is_settled) = (Some(entry.due.map_or(now, |due| due.min(now))), false);
    }

    /// Notes that `subject` needs no work, or is gone.
    pub(crate) fn settle(&mut self, subject: &Subject) {
        match self.0.get_mut(subject) {
            Some(entry) if entry.is_under_way => entry.is_settled = true,
            _ => _ = self.0.remove(subject),
        }
    }

    /// Starts what is due and has a place, longest waiting first.
    pub(crate) fn take(&mut self, now: Instant) -> Vec<Subject> {
        let mut free = self.free_places();
        let is_due = |entry: &Entry| entry.waits_until().is_some_and(|due| due <= now);
        let mut due: Vec<_> = self.0.iter_mut().filter(|(_, entry)| is_due(entry)).collect();
        due.sort_by_key(|(_, entry)| entry.due);
        let mut taken = Vec::new();
        for (subject, entry) in due {
            if let Some(left) = free[entry.lane()].checked_sub(1) {
                free[entry.lane()] = left;
                (entry.due, entry.is_under_way) = (None, true);
                taken.push(subject.clone());
            }
        }
        taken
    }

    /// When [`Self::take`] will have more, unless something else happens first.
    pub(crate) fn next_due(&self) -> Option<Instant> {
        let free = self.free_places();
        self.0.values().filter(|entry| free[entry.lane()] > 0).filter_map(Entry::waits_until).min()
    }

    /// Ends a delivery.
    pub(crate) fn finish(&mut self, subject: &Subject, is_delivered: bool, now: Instant) {
        let Some(entry) = self.0.get_mut(subject) else { return };
        entry.is_under_way = false;
        if entry.is_settled || (is_delivered && entry.due.is_none()) {
            self.0.remove(subject);
        } else if is_delivered {
            entry.backoff = None;
        } else {
            let fresh = || Backoff::new(Duration::from_millis(250), Duration::from_secs(20));
            entry.due = Some(now + entry.backoff.get_or_insert_with(fresh).pause());
        }
    }

    fn free_places(&self) -> [usize; 2] {
        let mut free = [PLACES; 2];
        self.0
            .values()
            .filter(|entry| entry.is_under_way)
            .for_each(|entry| free[entry.lane()] -= 1);
        free
    }
}

impl Entry {
    fn waits_until(&self) -> Option<Instant> {
        self.due.filter(|_| !self.is_under_way)
    }

    fn lane(&self) -> usize {
        self.backoff.is_some().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn node(number: usize) -> Subject {
        Subject::Node(number.to_string().parse().unwrap())
    }

    /// A backlog in which the delivery of `node(0)` has begun.
    fn under_way() -> (Backlog, Instant) {
        let (mut backlog, now) = (Backlog::default(), Instant::now());
        backlog.want(node(0), now);
        assert_eq!(backlog.take(now), [node(0)]);
        (backlog, now)
    }

    #[test]
    fn changes_during_a_delivery_give_one_more_after_it() {
        let (mut backlog, now) = under_way();
        (0..3).for_each(|_| backlog.want(node(0), now));
        assert_eq!((backlog.take(now), backlog.next_due()), (vec![], None));
        backlog.finish(&node(0), true, now);
        assert_eq!(backlog.take(now), [node(0)]);
        backlog.finish(&node(0), true, now);
        assert_eq!(backlog.len(), 0);
    }

    #[test]
    fn a_failed_delivery_comes_again_after_a_pause_until_the_object_settles() {
        let (mut backlog, now) = under_way();
        backlog.finish(&node(0), false, now);
        assert_eq!(backlog.take(now), []);
        assert_eq!(backlog.take(now + MINUTE), [node(0)]);
        backlog.settle(&node(0));
        backlog.finish(&node(0), false, now);
        assert_eq!(backlog.len(), 0);
    }

    #[test]
    fn failing_objects_leave_room_for_a_new_one() {
        let (mut backlog, now) = (Backlog::default(), Instant::now());
        for number in 1..200 {
            backlog.want(node(number), now);
            backlog.take(now);
            backlog.finish(&node(number), false, now);
        }
        assert_eq!((backlog.take(now + MINUTE).len(), backlog.next_due()), (PLACES, None));
        backlog.want(node(0), now + MINUTE);
        assert_eq!(backlog.take(now + MINUTE), [node(0)]);
    }
}
