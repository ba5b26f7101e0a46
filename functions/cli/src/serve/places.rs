//! The bound on connections.
//!
//! Anyone can open a connection, and a probe that is turned away gets the pod killed. So when all
//! places are taken, a newcomer gets that of the connection that has longest had no request in hand.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

pub struct Places {
    free: Arc<Semaphore>,
    idle: Arc<Mutex<Idle>>,
}

/// The connections that have no request in hand, by when that began.
#[derive(Default)]
struct Idle {
    queue: BTreeMap<u64, CancellationToken>,
    turns: u64,
}

/// The right to keep a connection open.
pub struct Place {
    /// Says that the connection is to be closed.
    pub lost: CancellationToken,
    idle: Arc<Mutex<Idle>>,
    /// Its key in the queue, unless it is busy.
    turn: Mutex<u64>,
    _permit: OwnedSemaphorePermit,
}

impl Places {
    pub fn new(count: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), idle: Arc::default() }
    }

    /// A place, unless every connection is busy.
    pub async fn take(&self) -> Option<Place> {
        if self.free.available_permits() == 0 {
            self.idle.lock().queue.pop_first()?.1.cancel();
        }
        let place = Place {
            _permit: self.free.clone().acquire_owned().await.ok()?,
            lost: CancellationToken::new(),
            idle: self.idle.clone(),
            turn: Mutex::default(),
        };
        place.rest();
        Some(place)
    }
}

impl Place {
    /// Does `work`, during which the place cannot be lost.
    pub async fn busy<T>(&self, work: impl Future<Output = T>) -> T {
        self.leave_queue();
        let done = work.await;
        self.rest();
        done
    }

    fn rest(&self) {
        let mut idle = self.idle.lock();
        let turn = idle.turns;
        idle.turns += 1;
        idle.queue.insert(turn, self.lost.clone());
        *self.turn.lock() = turn;
    }

    fn leave_queue(&self) {
        let turn = *self.turn.lock();
        self.idle.lock().queue.remove(&turn);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave_queue();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_newcomer_takes_the_place_of_an_idle_connection_and_never_of_a_busy_one() {
        let places = Places::new(2);
        let (older, idle) = (places.take().await.unwrap(), places.take().await.unwrap());
        let close = async move { idle.lost.cancelled().await };
        let (newcomer, ()) = older.busy(async { tokio::join!(places.take(), close) }).await;
        let newcomer = newcomer.unwrap();
        assert!(older.busy(newcomer.busy(places.take())).await.is_none());
        assert!(!older.lost.is_cancelled());
    }
}
