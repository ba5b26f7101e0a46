//! Reading request bodies within bounds of size, time and memory.
//!
//! A library's limit is for one body. With that alone, 512 requests of 16 MiB could hold 8 GiB.

use std::time::Duration;

use axum::body::Body;
use http::StatusCode;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit, TryAcquireError};
use tokio::time::{Instant, timeout_at};

use crate::reply::{self, Reply};

const MAX_BYTES: usize = 16 << 20;
/// For all large requests together.
const SHARED_BYTES: usize = 3 * MAX_BYTES;
/// What each request may hold without asking, so that large bodies cannot crowd out a small hint.
const OWN_BYTES: usize = 32 << 10;
/// What the work on one named object holds until the answer: its future and its verdict.
const OBJECT_BYTES: usize = 4 << 10;
/// A slow sender holds memory, and uses up the time that the work needs.
const READ_TIME: Duration = Duration::from_secs(10);

/// The memory that request bodies share.
pub(crate) struct Bodies(Semaphore);

/// A body's share of that memory. Keep it for as long as the body.
pub(crate) type Share<'a> = Option<SemaphorePermit<'a>>;

impl Bodies {
    pub(crate) fn new() -> Self {
        Self(Semaphore::new(SHARED_BYTES))
    }

    /// Reads all of `body`, or gives the answer that refuses it.
    pub(crate) async fn read(
        &self,
        mut body: Body,
        deadline: Instant,
    ) -> Result<(Vec<u8>, Share<'_>), Reply> {
        let too_large = || reply::error(StatusCode::PAYLOAD_TOO_LARGE, "the body is above 16 MiB");
        if body.size_hint().lower() > MAX_BYTES as u64 {
            return Err(too_large());
        }
        let deadline = deadline.min(Instant::now() + READ_TIME);
        let too_slow = |_| reply::error(StatusCode::REQUEST_TIMEOUT, "the body came too slowly");
        let (mut bytes, mut share) = (Vec::new(), Share::None);
        while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? {
            let frame = frame
                .map_err(|_| reply::error(StatusCode::BAD_REQUEST, "the body was cut short"))?;
            let Some(data) = frame.data_ref() else { continue };
            let length = bytes.len() + data.len();
            if length > MAX_BYTES {
                return Err(too_large());
            }
            // Only what has arrived is counted: announcing a large body must not be enough to hold it.
            if length > OWN_BYTES {
                let more = self.0.try_acquire_many(data.len() as u32).map_err(no_room)?;
                match &mut share {
                    Some(share) => share.merge(more),
                    None => share = Some(more),
                }
            }
            bytes.extend_from_slice(data);
        }
        Ok((bytes, share))
    }

    /// Trades a body that has been decoded for room to work on the `objects` that it names.
    pub(crate) fn trade(
        &self,
        body: (Vec<u8>, Share<'_>),
        objects: usize,
    ) -> Result<SemaphorePermit<'_>, Reply> {
        drop(body);
        let bytes = (objects * OBJECT_BYTES).saturating_sub(OWN_BYTES);
        self.0.try_acquire_many(bytes as u32).map_err(no_room)
    }
}

fn no_room(_: TryAcquireError) -> Reply {
    reply::unavailable("there is no room for this request now")
}
