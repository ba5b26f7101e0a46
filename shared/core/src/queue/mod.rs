//! A work queue like client-go's, which also decides when work may begin.
//!
//! - A key is never worked on twice at once. Items that are added while it waits are merged, and
//!   those added during a pass cause one more pass.
//! - Only a few passes are busy at once, so work that has begun finishes before more begins. A
//!   pass that only waits, for example for a silent machine, [gives up its place](Slot::park).
//! - Keys begin in the order of their [`Priority`].
//! - Each key has its own backoff. A new item ends the pause, since the object may be fixed now.

mod backoff;
mod entry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

pub use self::backoff::{Backoff, Retries};
use self::entry::{Entry, Place};
pub use self::entry::{Item, Priority, Requeue, Ticket};

/// Bounds the memory of passes that are parked.
pub(crate) const MAX_RUNNING: usize = 1024;
/// New work that arrives within this time begins in a random order, so that two processes with the
/// same backlog rarely take the same Node. Nothing is overtaken by what arrives later than that.
const SHUFFLE_WINDOW: Duration = Duration::from_secs(5);

/// What a [`WorkQueue`] does with its keys.
pub trait Worker: Sized + Send + Sync + 'static {
    type Key: Clone + Eq + Hash + Send + Sync;
    type Item: Item + Send;
    /// What a pass tells those who wait for it.
    type Output: Send + Sync;

    /// Makes one pass over `key`. It may add other keys to `queue`, but must not wait for them.
    fn work(
        queue: &WorkQueue<Self>,
        slot: &Slot<'_>,
        key: &Self::Key,
        item: Self::Item,
    ) -> impl Future<Output = (Self::Output, Requeue<Self::Item>)> + Send;
}

pub struct WorkQueue<W: Worker>(Arc<Inner<W>>);

struct Inner<W: Worker> {
    worker: W,
    max_busy: usize,
    state: Mutex<State<W>>,
    /// Whether no pass runs, which means that none is due either.
    is_idle: watch::Sender<bool>,
}

struct State<W: Worker> {
    entries: HashMap<W::Key, Entry<W::Item, W::Output>>,
    /// The keys that are due, in the order in which they begin.
    due: BTreeMap<Place, W::Key>,
    sequence: u64,
    running: usize,
    /// The running passes that are not parked.
    busy: usize,
    is_draining: bool,
}

impl<W: Worker> WorkQueue<W> {
    pub fn new(worker: W, max_busy: usize) -> Self {
        let state = Mutex::new(State {
            entries: HashMap::new(),
            due: BTreeMap::new(),
            sequence: 0,
            running: 0,
            busy: 0,
            is_draining: false,
        });
        Self(Arc::new(Inner { worker, max_busy, state, is_idle: watch::Sender::new(true) }))
    }

    pub fn worker(&self) -> &W {
        &self.0.worker
    }

    /// Requests a pass over `key` that starts after this call. Dropping the ticket does not cancel
    /// the pass.
    pub fn add(&self, key: W::Key, item: W::Item) -> Ticket<W::Output> {
        let mut state = self.0.state.lock();
        let ticket = state.entries.entry(key.clone()).or_default().add(item);
        self.schedule(&mut state, &key);
        ticket
    }

    /// Changes what is still to be done for `key`. A pass that has begun goes on.
    pub fn amend(&self, key: &W::Key, change: impl Fn(&mut W::Item)) {
        if let Some(entry) = self.0.state.lock().entries.get_mut(key) {
            entry.waiting_items().for_each(change);
        }
    }

    /// How many keys are being worked on, or will be.
    pub fn unfinished(&self) -> usize {
        self.0.state.lock().entries.values().filter(|entry| entry.is_unfinished()).count()
    }

    /// Before the process exits: waits up to `limit` for the passes that have been asked for, and
    /// begins no more retries. Returns how many keys were left unfinished.
    pub async fn drain(&self, limit: Duration) -> usize {
        self.0.state.lock().is_draining = true;
        _ = timeout(limit, self.0.is_idle.subscribe().wait_for(|is_idle| *is_idle)).await;
        self.unfinished()
    }

    /// Puts `key` where its entry says that it belongs: among the keys that are due, under a timer,
    /// or out of the queue. Then begins what may begin.
    fn schedule(&self, state: &mut State<W>, key: &W::Key) {
        if let Some(entry) = state.entries.get_mut(key).filter(|entry| !entry.is_running) {
            let place = entry.place.take().inspect(|place| _ = state.due.remove(place));
            if let Some(priority) = entry.priority_if_due(state.is_draining) {
                state.sequence += 1;
                let share = if priority < Priority::Routine { fastrand::f64() } else { 0. };
                let last = (Instant::now() + SHUFFLE_WINDOW.mul_f64(share), state.sequence);
                let place = (priority, place.map_or(last, |(_, rank)| rank));
                state.due.insert(*entry.place.insert(place), key.clone());
            } else if let Some(time) = entry.next_change() {
                if entry.timer.replace(time) != Some(time) {
                    tokio::spawn(self.handle().schedule_at(time, key.clone()));
                }
            } else {
                state.entries.remove(key);
            }
        }
        self.admit(state);
    }

    async fn schedule_at(self, time: Instant, key: W::Key) {
        sleep_until(time).await;
        self.schedule(&mut self.0.state.lock(), &key);
    }

    fn admit(&self, state: &mut State<W>) {
        while state.busy < self.0.max_busy
            && let Some(next) = state.due.first_entry()
            // Half of the room is kept for new work, even if every other machine hangs.
            && state.running < if next.key().0 < Priority::Routine { MAX_RUNNING } else { MAX_RUNNING / 2 }
        {
            let key = next.remove();
            let Some((item, ticket)) = state.entries.get_mut(&key).and_then(Entry::start) else {
                continue;
            };
            state.running += 1;
            state.busy += 1;
            tokio::spawn(self.handle().run(key, item, ticket));
        }
        self.0.is_idle.send_replace(state.running == 0);
    }

    async fn run(self, key: W::Key, item: W::Item, ticket: Ticket<W::Output>) {
        // This ends the pass, also after a panic.
        let mut requeue =
            scopeguard::guard(Requeue { retry: None, cools_down: false }, |requeue| {
                _ = ticket.set(None);
                let mut state = self.0.state.lock();
                if let Some(entry) = state.entries.get_mut(&key) {
                    entry.finish(requeue);
                }
                state.running -= 1;
                state.busy -= 1;
                self.schedule(&mut state, &key);
            });
        let count_as_busy = |change| {
            let mut state = self.0.state.lock();
            state.busy = state.busy.saturating_add_signed(change);
            self.admit(&mut state);
        };
        let slot = Slot { count_as_busy: &count_as_busy, parks: Mutex::new(0) };
        let output;
        (output, *requeue) = W::work(&self, &slot, &key, item).await;
        _ = ticket.set(Some(output));
    }

    fn handle(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A pass's place among those that are busy.
pub struct Slot<'a> {
    count_as_busy: &'a (dyn Fn(isize) + Sync),
    parks: Mutex<usize>,
}

impl Slot<'_> {
    /// Lets another pass begin until the guard is dropped. This one then goes on at once.
    #[must_use]
    pub fn park(&self) -> impl Sized {
        self.count_parks(1);
        scopeguard::guard(self, |slot| slot.count_parks(-1))
    }

    fn count_parks(&self, change: isize) {
        let mut parks = self.parks.lock();
        let was_parked = *parks > 0;
        *parks = parks.saturating_add_signed(change);
        if was_parked != (*parks > 0) {
            (self.count_as_busy)(-change);
        }
    }
}
