//! The limit on open connections.
//!
//! Anyone can open a connection, and the kubelet kills a pod whose liveness probe is refused. So at
//! the limit, a new connection replaces the one that has been idle longest.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

pub struct ConnectionLimit {
    free: Arc<Semaphore>,
    idle: Arc<Mutex<Idle>>,
}

/// The connections that are idle, oldest first.
#[derive(Default)]
struct Idle {
    queue: BTreeMap<u64, CancellationToken>,
    next_key: u64,
}

/// The right to keep a connection open.
pub struct Permit {
    /// Cancelled when the connection must close to make room for a new one.
    pub revoked: CancellationToken,
    idle: Arc<Mutex<Idle>>,
    /// Its key in the queue, unless it is busy.
    key: Mutex<u64>,
    _permit: OwnedSemaphorePermit,
}

impl ConnectionLimit {
    pub fn new(count: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), idle: Arc::default() }
    }

    /// A permit, unless every connection is busy.
    pub async fn acquire(&self) -> Option<Permit> {
        if self.free.available_permits() == 0 {
            self.idle.lock().queue.pop_first()?.1.cancel();
        }
        let permit = Permit {
            _permit: self.free.clone().acquire_owned().await.ok()?,
            revoked: CancellationToken::new(),
            idle: self.idle.clone(),
            key: Mutex::default(),
        };
        permit.mark_idle();
        Some(permit)
    }
}

impl Permit {
    /// Does `work`, during which the permit cannot be revoked.
    pub async fn busy<T>(&self, work: impl Future<Output = T>) -> T {
        self.leave_queue();
        let done = work.await;
        self.mark_idle();
        done
    }

    fn mark_idle(&self) {
        let mut idle = self.idle.lock();
        let key = idle.next_key;
        idle.next_key += 1;
        idle.queue.insert(key, self.revoked.clone());
        *self.key.lock() = key;
    }

    fn leave_queue(&self) {
        let key = *self.key.lock();
        self.idle.lock().queue.remove(&key);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.leave_queue();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_new_connection_replaces_an_idle_one_and_never_a_busy_one() {
        let limit = ConnectionLimit::new(2);
        let older = limit.acquire().await.unwrap();
        let idle = limit.acquire().await.unwrap();
        let close = async move { idle.revoked.cancelled().await };
        let (newcomer, ()) = older.busy(async { tokio::join!(limit.acquire(), close) }).await;
        let newcomer = newcomer.unwrap();
        assert!(older.busy(newcomer.busy(limit.acquire())).await.is_none());
        assert!(!older.revoked.is_cancelled());
    }
}
