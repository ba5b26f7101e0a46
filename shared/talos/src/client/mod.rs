//! The client, and its failover between endpoints.

mod connection;
mod endpoint;
mod error;
mod resources;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::time::Instant;

pub(crate) use self::connection::{Channel, EndpointClient};
pub use self::endpoint::Endpoint;
pub use self::error::{EndpointError, ReadError};
use crate::{Talosconfig, TalosconfigError};

/// An endpoint waits 20 s for a silent machine. We give up sooner, so that there is time to report
/// the failure within one invocation.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for an endpoint before the next is asked as well.
const NEXT_ENDPOINT_DELAY: Duration = Duration::from_secs(1);

/// Receives the name of every call, and its duration if it succeeded.
pub type Observer = Arc<dyn Fn(&'static str, Option<Duration>) + Send + Sync>;

/// A client for one cluster. Keep it: it holds the connections.
pub struct Talos {
    pub(crate) endpoints: Vec<EndpointClient>,
    /// The endpoint that answered last, which is asked first.
    preferred: AtomicUsize,
    pub(crate) config: Arc<Talosconfig>,
    pub(crate) observer: Observer,
}

impl Talos {
    /// Makes a client. It connects when it is first used.
    pub fn new(config: Talosconfig, observer: Observer) -> Result<Self, TalosconfigError> {
        let config = Arc::new(config);
        let client = |endpoint| EndpointClient::new(endpoint, config.clone(), observer.clone());
        let endpoints = config.endpoints.iter().map(client).collect::<Result<_, _>>()?;
        Ok(Self { endpoints, preferred: AtomicUsize::new(0), config, observer })
    }

    /// The endpoints, in the order in which they were given.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().map(EndpointClient::endpoint)
    }

    /// The context's `cluster`, which is usually empty.
    pub fn cluster_name(&self) -> &str {
        &self.config.cluster
    }

    /// When the client certificate is valid. Without a certificate, that is always.
    pub fn validity(&self) -> &Range<Timestamp> {
        &self.config.validity
    }

    /// Runs `work` and meanwhile connects, which takes the handshake off a cold start's path.
    pub async fn connect_during<T>(&self, work: impl Future<Output = T>) -> T {
        let connect = async {
            self.endpoints[self.preferred.load(Relaxed)].connect().await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            value = work => value,
            never = connect => never,
        }
    }

    /// Asks an endpoint for its version, to see how busy it is.
    pub async fn ping(&self, deadline: Instant) -> Result<(), ReadError> {
        self.call(Channel::version, deadline).await.map(drop)
    }

    /// The least time that a call takes. Waiting for that long is no sign of trouble.
    pub(crate) fn latency(&self) -> Duration {
        self.endpoints[self.preferred.load(Relaxed)].latency()
    }

    /// Runs `call` on the first endpoint that can do it.
    ///
    /// Any error moves on to the next: an endpoint may be a worker, or cut off from the machine.
    pub(crate) async fn call<T, F>(
        &self,
        call: impl Fn(Channel) -> F,
        deadline: Instant,
    ) -> Result<T, ReadError>
    where
        F: Future<Output = Result<T, ReadError>>,
    {
        let deadline = deadline.min(Instant::now() + READ_TIMEOUT);
        let first = self.preferred.load(Relaxed);
        let call = &call;
        let attempt = |index: usize| async move {
            let value = self.endpoints[index].call(call, deadline).await?;
            self.preferred.store(index, Relaxed);
            Ok(value)
        };
        let attempts = (first..self.endpoints.len()).chain(0..first).map(attempt).collect();
        first_success(attempts, NEXT_ENDPOINT_DELAY + self.latency()).await.map_err(most_telling)
    }
}

/// Chooses the error to report. An error about the machine wins over an endpoint's own error. A
/// worker's refusal comes last, so that it cannot hide a retryable outage of the control plane.
fn most_telling(errors: Vec<ReadError>) -> ReadError {
    let weight = |error: &ReadError| match error {
        ReadError::Unavailable(_) | ReadError::Other(_) => 0,
        ReadError::Timeout => 1,
        ReadError::Endpoint(..) => 2,
        ReadError::Denied(_) => 3,
    };
    errors.into_iter().min_by_key(weight).unwrap_or(ReadError::Timeout)
}

/// The first success among `attempts`, or every error in their order.
///
/// The next attempt starts when one fails, or when none has ended for `delay`. Running attempts
/// continue, because a slow one may still succeed.
pub(crate) async fn first_success<T, E>(
    attempts: Vec<impl Future<Output = Result<T, E>>>,
    delay: Duration,
) -> Result<T, Vec<E>> {
    let mut waiting = attempts.into_iter().enumerate();
    let mut running = FuturesUnordered::new();
    let mut errors = Vec::new();
    loop {
        if let Some((index, attempt)) = waiting.next() {
            running.push(async move { (index, attempt.await) });
        }
        tokio::select! {
            ended = running.next() => match ended {
                Some((_, Ok(value))) => return Ok(value),
                Some((index, Err(error))) => errors.push((index, error)),
                None => break,
            },
            () = tokio::time::sleep(delay), if waiting.len() > 0 => {}
        }
    }
    errors.sort_by_key(|(index, _)| *index);
    Err(errors.into_iter().map(|(_, error)| error).collect())
}
