//! The bound on how many objects are worked on at once.
//!
//! With one plain limit, enough silent machines would take every slot and hold up the healthy ones.
//! So an object that is only waiting moves to a larger waiting room, and frees its slot.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// A healthy machine answers well within this, even across a continent.
const PATIENCE: Duration = Duration::from_millis(200);
/// The waiting room's size, for each slot.
const SEATS_PER_SLOT: usize = 8;

pub(crate) struct Slots {
    working: Semaphore,
    waiting: Semaphore,
}

/// The right to work on one object.
pub(crate) struct Slot<'a> {
    /// Where to move to. `None` once there.
    waiting: Option<&'a Semaphore>,
    permit: Option<SemaphorePermit<'a>>,
}

impl Slots {
    pub(crate) fn new(count: usize) -> Self {
        Self { working: Semaphore::new(count), waiting: Semaphore::new(count * SEATS_PER_SLOT) }
    }

    /// Waits for a slot. They are given in turn, so a hint never queues behind a whole sweep.
    pub(crate) async fn take(&self) -> Slot<'_> {
        // The semaphore is never closed.
        Slot { waiting: Some(&self.waiting), permit: self.working.acquire().await.ok() }
    }
}

impl Slot<'_> {
    /// Waits for something that costs the API server nothing, and steps aside if it takes long.
    pub(crate) async fn wait<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let mut wait = pin!(wait);
        if let Ok(value) = timeout(PATIENCE, &mut wait).await {
            return value;
        }
        if let Some(Ok(seat)) = self.waiting.map(Semaphore::try_acquire) {
            (self.waiting, self.permit) = (None, Some(seat));
        }
        wait.await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_slot_that_only_waits_is_given_to_the_next() {
        let slots = Slots::new(1);
        let mut stuck = slots.take().await;
        tokio::select! {
            () = stuck.wait(std::future::pending()) => unreachable!(),
            next = slots.take() => assert!(next.permit.is_some()),
        }
        assert_eq!(slots.waiting.available_permits(), SEATS_PER_SLOT - 1);
    }
}
