//! Trying alternatives in order without waiting out a silent one.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

/// The first success among `attempts`, or every error in their order.
///
/// The next attempt starts when one fails, or when none has ended for `patience`. Those already
/// running go on, since slow is not dead.
pub(crate) async fn first_success<T, E>(
    attempts: Vec<impl Future<Output = Result<T, E>>>,
    patience: Duration,
) -> Result<T, Vec<E>> {
    let mut waiting = attempts.into_iter().enumerate();
    let mut running = FuturesUnordered::new();
    let mut errors = Vec::new();
    loop {
        if let Some((place, attempt)) = waiting.next() {
            running.push(async move { (place, attempt.await) });
        }
        tokio::select! {
            ended = running.next() => match ended {
                Some((_, Ok(value))) => return Ok(value),
                Some((place, Err(error))) => errors.push((place, error)),
                None => break,
            },
            () = tokio::time::sleep(patience), if waiting.len() > 0 => {}
        }
    }
    errors.sort_by_key(|(place, _)| *place);
    Err(errors.into_iter().map(|(_, error)| error).collect())
}
