//! The state of one key.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::Backoff;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(20);
const FIRST_COOLDOWN: Duration = Duration::from_millis(500);
const LONGEST_COOLDOWN: Duration = Duration::from_secs(60);
/// How long the length of a cooldown is remembered once it is over.
const COOLDOWN_MEMORY: Duration = Duration::from_secs(60);

/// What is asked for a key.
pub trait Item {
    /// An item that does all that `self` and `newer` ask for.
    #[must_use]
    fn merge(self, newer: Self) -> Self;

    fn priority(&self) -> Priority;

    /// Whether the item only says that its object has changed, which our own write causes too.
    fn is_change_notice(&self) -> bool {
        false
    }
}

/// Lower values begin first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    NewNode,
    NewRequest,
    /// A change to a known Node, or a retry.
    Routine,
    Sweep,
}

/// What becomes of a key after a pass.
pub struct Requeue<I> {
    /// The item for another pass after a pause, if this one failed.
    pub retry: Option<I>,
    /// Whether the pass wrote in answer to a change. The next change notice then has to wait, longer
    /// each time, so that two writers who disagree cannot keep each other busy.
    pub cools_down: bool,
}

/// Gets the output of one pass, or `None` if the pass panicked.
pub type Ticket<Output> = Arc<SetOnce<Option<Output>>>;

/// The number makes it unique.
pub(super) type Place = (Priority, (Instant, u64));

/// A sweep makes thousands at once, in a table that has room for up to twice as many. So all that is
/// large is boxed.
pub(super) struct Entry<I, Output> {
    /// Its place among the keys that are due.
    pub(super) place: Option<Place>,
    /// The time for which a timer was last set.
    pub(super) timer: Option<Instant>,
    /// What has been added since the last pass began.
    added: Option<(Box<I>, Ticket<Output>)>,
    /// What the last pass left to do.
    retry: Option<Box<I>>,
    backoff: Option<Box<Pause>>,
    cooldown: Option<Box<Pause>>,
    pub(super) is_running: bool,
}

struct Pause {
    lengths: Backoff,
    until: Instant,
}

impl<I, Output> Default for Entry<I, Output> {
    fn default() -> Self {
        Self {
            place: None,
            timer: None,
            added: None,
            retry: None,
            backoff: None,
            cooldown: None,
            is_running: false,
        }
    }
}

impl<I: Item, Output> Entry<I, Output> {
    pub(super) fn add(&mut self, item: I) -> Ticket<Output> {
        let (item, ticket) = match self.added.take() {
            Some((older, ticket)) => (older.merge(item), ticket),
            None => (item, Ticket::default()),
        };
        self.added.insert((Box::new(item), ticket)).1.clone()
    }

    pub(super) fn waiting_items(&mut self) -> impl Iterator<Item = &mut I> {
        self.added.iter_mut().map(|(item, _)| &mut **item).chain(self.retry.as_deref_mut())
    }

    pub(super) fn start(&mut self) -> Option<(I, Ticket<Output>)> {
        self.place = None;
        let pass = match (self.retry.take(), self.added.take()) {
            (Some(retry), Some((item, ticket))) => (retry.merge(*item), ticket),
            (Some(retry), None) => (*retry, Ticket::default()),
            (None, added) => added.map(|(item, ticket)| (*item, ticket))?,
        };
        self.is_running = true;
        Some(pass)
    }

    pub(super) fn finish(&mut self, requeue: Requeue<I>) {
        self.is_running = false;
        self.retry = requeue.retry.map(Box::new);
        match self.retry {
            Some(_) => lengthen(&mut self.backoff, FIRST_RETRY, LONGEST_RETRY),
            None => self.backoff = None,
        }
        if requeue.cools_down {
            lengthen(&mut self.cooldown, FIRST_COOLDOWN, LONGEST_COOLDOWN);
        }
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.is_running || self.added.is_some() || self.retry.is_some()
    }

    pub(super) fn priority_if_due(&self, is_draining: bool) -> Option<Priority> {
        let added = self.added.as_ref().map(|(item, _)| &**item);
        let added = added.filter(|item| !item.is_change_notice() || is_over(&self.cooldown));
        let retry = self.retry.as_deref().filter(|_| !is_draining && is_over(&self.backoff));
        added.or(retry).map(I::priority)
    }

    /// When a key that is not due must be looked at again. `None` if it can be dropped.
    pub(super) fn next_change(&self) -> Option<Instant> {
        let backoff = self.backoff.iter().map(|pause| pause.until);
        let cooldown =
            self.cooldown.iter().flat_map(|pause| [pause.until, pause.until + COOLDOWN_MEMORY]);
        let now = Instant::now();
        let next = backoff.chain(cooldown).filter(|time| *time > now).min();
        // A pause may have ended just now, or a drain holds the retry back.
        next.or(self.is_unfinished().then(|| now + FIRST_RETRY))
    }
}

fn is_over(pause: &Option<Box<Pause>>) -> bool {
    pause.as_ref().is_none_or(|pause| pause.until <= Instant::now())
}

fn lengthen(pause: &mut Option<Box<Pause>>, first: Duration, longest: Duration) {
    let now = Instant::now();
    let pause = pause.get_or_insert_with(|| {
        Box::new(Pause { lengths: Backoff::new(first, longest), until: now })
    });
    pause.until = now + pause.lengths.pause();
}
