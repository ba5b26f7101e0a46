//! An adaptive limit on concurrent reads of machines, which keeps the endpoint's queue short.
//!
//! The limit grows while answers are prompt, and shrinks when they come late.
//!
//! A read of a silent machine costs the endpoint nothing, so it must not count towards the limit.
//! It differs from a read that is queued at a busy endpoint in only one way: later calls are
//! answered before it. We say that such a read is overtaken, and stop counting it. If no read is
//! answered, we send a ping to overtake them.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

/// An endpoint that serves only 20 calls a second still answers this many reads in time.
const INITIAL_LIMIT: usize = 16;
const MIN_LIMIT: usize = 2;
const MAX_LIMIT: usize = 128;
/// An answer that takes this much longer than the quickest has waited in the endpoint's queue.
const MAX_QUEUE_DELAY: Duration = Duration::from_millis(500);
/// How long all reads may be silent before the first ping, and before later ones.
const PING_DELAYS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));
const MIN_PATIENCE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct TalosLimit {
    /// Held by the first waiter. The mutex is fair, so reads are sent in the order of their
    /// arrival.
    line: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    released: Notify,
}

struct State {
    limit: usize,
    /// When each read that counts was sent, by its number.
    counted: BTreeMap<u64, Instant>,
    next_number: u64,
    min_latency: Duration,
    last_latency: Duration,
    ping_delay: Duration,
    /// What the next [`Permit`] gets.
    patience: Duration,
}

/// The right to send one read.
pub struct Permit<'a> {
    limit: &'a TalosLimit,
    number: u64,
    sent: Instant,
    /// How long a healthy machine may be expected to take.
    pub patience: Duration,
}

impl TalosLimit {
    /// Waits until a read may be sent. `ping` asks the endpoint itself, and says if it answered.
    pub async fn acquire<F>(&self, ping: impl Fn() -> F) -> Permit<'_>
    where
        F: Future<Output = bool>,
    {
        let _first = self.line.lock().await;
        loop {
            let released = self.released.notified();
            let delay = {
                let mut state = self.state.lock();
                if state.counted.len() < state.limit {
                    let number = state.next_number;
                    let sent = Instant::now();
                    state.next_number += 1;
                    state.counted.insert(number, sent);
                    return Permit { limit: self, number, sent, patience: state.patience };
                }
                state.ping_delay.max(state.last_latency).min(PING_DELAYS.1)
            };
            tokio::select! {
                () = released => {}
                () = self.ping_after(delay, &ping) => {}
            }
        }
    }

    async fn ping_after<F: Future<Output = bool>>(&self, delay: Duration, ping: impl Fn() -> F) {
        sleep(delay).await;
        let (number, sent) = {
            let mut state = self.state.lock();
            state.ping_delay = delay * 2;
            (state.next_number, Instant::now())
        };
        if ping().await {
            let mut state = self.state.lock();
            let overtaken = state.answered(number, sent);
            state.adjust(overtaken);
            if overtaken > 0 {
                // The reads that take their place may be silent too.
                state.ping_delay = PING_DELAYS.0;
                state.patience = MIN_PATIENCE;
            }
        }
    }
}

impl Permit<'_> {
    /// Records that the endpoint answered this read, with a result or with an error.
    pub fn answered(self) {
        let mut state = self.limit.state.lock();
        // An overtaken read was slow because of its machine, so it says nothing about the endpoint.
        if state.counted.contains_key(&self.number) {
            let others_wait = self.limit.line.try_lock().is_err();
            state.answered(self.number, self.sent);
            state.adjust(others_wait.into());
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.limit.state.lock();
        let has_counted = state.counted.remove(&self.number).is_some();
        if state.counted.is_empty() && self.limit.line.try_lock().is_ok() {
            // Reset the limit when idle, because the endpoint may be slower by the next burst.
            *state = State { next_number: state.next_number, ..State::default() };
        }
        if has_counted {
            self.limit.released.notify_waiters();
        }
    }
}

impl State {
    /// Notes the answer to the call `number`, and says how many reads it has overtaken.
    fn answered(&mut self, number: u64, sent: Instant) -> usize {
        let (latency, before) = (sent.elapsed(), self.counted.len());
        (self.last_latency, self.min_latency) = (latency, self.min_latency.min(latency));
        self.patience = (latency * 2).clamp(MIN_PATIENCE, MAX_QUEUE_DELAY);
        // Reads that were sent at about the same time may end in any order.
        self.counted.retain(|other, sent| *other >= number || sent.elapsed() <= latency * 2);
        before - self.counted.len()
    }

    fn adjust(&mut self, growth: usize) {
        let is_late = self.last_latency - self.min_latency > MAX_QUEUE_DELAY;
        let limit = if is_late { self.limit - 1 } else { self.limit + growth };
        self.limit = limit.clamp(MIN_LIMIT, MAX_LIMIT);
    }
}

impl Default for State {
    fn default() -> Self {
        Self {
            limit: INITIAL_LIMIT,
            counted: BTreeMap::new(),
            next_number: 0,
            min_latency: Duration::MAX,
            last_latency: Duration::ZERO,
            ping_delay: PING_DELAYS.0,
            patience: MIN_PATIENCE,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// An endpoint that serves one read at a time, a round trip away.
    struct Endpoint {
        limit: TalosLimit,
        busy: tokio::sync::Mutex<()>,
        service_time: Duration,
        round_trip: Duration,
    }

    impl Endpoint {
        fn new(service_time: Duration, round_trip: Duration) -> Self {
            Self { limit: TalosLimit::default(), busy: ().into(), service_time, round_trip }
        }

        async fn call(&self) -> bool {
            let busy = self.busy.lock().await;
            if !self.service_time.is_zero() {
                sleep(self.service_time).await;
            }
            drop(busy);
            sleep(self.round_trip).await;
            true
        }

        /// Reads a machine that needs `delay`, and says how long that took once it was sent.
        async fn read(&self, delay: Duration) -> Duration {
            let (permit, sent) = (self.limit.acquire(|| self.call()).await, Instant::now());
            self.call().await;
            sleep(delay).await;
            permit.answered();
            sent.elapsed()
        }

        /// The longest of `count` reads, and the time for all.
        async fn burst(&self, count: usize) -> (Duration, Duration) {
            let started = Instant::now();
            let times = join_all((0..count).map(|_| self.read(Duration::ZERO))).await;
            (times.into_iter().max().unwrap(), started.elapsed())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_endpoint_is_kept_busy_and_never_gets_a_long_queue() {
        for service_time in [30 * MS, 300 * MS] {
            let (longest, all) = Endpoint::new(service_time, MS).burst(600).await;
            assert!(longest < (20 * service_time).max(1500 * MS), "{longest:?}");
            assert!(all < 900 * service_time, "{all:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_distant_endpoint_gets_more_reads_at_once() {
        let (_, all) = Endpoint::new(Duration::ZERO, 100 * MS).burst(2000).await;
        assert!(all < 3000 * MS, "{all:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn silent_or_slow_machines_hold_up_no_healthy_one() {
        for delay in [2000 * MS, 10_000 * MS] {
            let (endpoint, started) = (Endpoint::new(Duration::ZERO, MS), Instant::now());
            let healthy = async {
                sleep(MS).await;
                endpoint.read(Duration::ZERO).await;
                started.elapsed()
            };
            let (_, took) = tokio::join!(join_all((0..100).map(|_| endpoint.read(delay))), healthy);
            assert!(took < 100 * MS, "{took:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn reads_that_follow_silent_ones_get_little_patience_until_a_machine_answers() {
        let endpoint = Endpoint::new(Duration::ZERO, 20 * MS);
        let acquire = || endpoint.limit.acquire(|| endpoint.call());
        let _silent = join_all((0..INITIAL_LIMIT).map(|_| acquire())).await;
        sleep(100 * MS).await;
        let next = acquire().await;
        assert_eq!(next.patience, 10 * MS);
        endpoint.read(Duration::ZERO).await;
        assert_eq!(acquire().await.patience, 40 * MS);
    }

    #[tokio::test(start_paused = true)]
    async fn an_endpoint_that_answers_no_ping_gets_no_more_reads() {
        let limit = TalosLimit::default();
        let acquire = || limit.acquire(|| async { false });
        let _sent = join_all((0..INITIAL_LIMIT).map(|_| acquire())).await;
        assert!(tokio::time::timeout(9000 * MS, acquire()).await.is_err());
    }
}
