//! Reads request bodies, with limits on size, time and total memory.
//!
//! A limit for each body is not enough: 512 requests of 16 MiB could hold 8 GiB.

use std::time::Duration;

use axum::body::Body;
use http::StatusCode;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit, TryAcquireError};
use tokio::time::{Instant, timeout_at};

use super::reply::{self, Reply};

const MAX_BYTES: usize = 16 << 20;
/// The memory budget that all large requests share.
const SHARED_BYTES: usize = 3 * MAX_BYTES;
/// Each request may use this much outside the shared budget, so that large bodies cannot starve
/// small ones.
const FREE_BYTES: usize = 32 << 10;
/// The memory that each object named in a request uses until the response: its future and result.
const OBJECT_BYTES: usize = 4 << 10;
/// A slow sender ties up memory, and uses up the time that the work needs.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct BodyBudget(Semaphore);

/// The part of the budget that one body uses. Keep it for as long as the body.
pub(crate) type Reservation<'a> = Option<SemaphorePermit<'a>>;

impl BodyBudget {
    pub(crate) fn new() -> Self {
        Self(Semaphore::new(SHARED_BYTES))
    }

    /// Reads all of `body`, or returns the error response.
    pub(crate) async fn read(
        &self,
        mut body: Body,
        deadline: Instant,
    ) -> Result<(Vec<u8>, Reservation<'_>), Reply> {
        let too_large =
            || reply::error(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 16 MiB");
        if body.size_hint().lower() > MAX_BYTES as u64 {
            return Err(too_large());
        }
        let deadline = deadline.min(Instant::now() + READ_TIMEOUT);
        let too_slow = |_| reply::error(StatusCode::REQUEST_TIMEOUT, "timed out reading the body");
        let mut bytes = Vec::new();
        let mut reserved = Reservation::None;
        while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? {
            let frame = frame
                .map_err(|_| reply::error(StatusCode::BAD_REQUEST, "the body was cut short"))?;
            let Some(data) = frame.data_ref() else { continue };
            let length = bytes.len() + data.len();
            if length > MAX_BYTES {
                return Err(too_large());
            }
            // Count only the bytes that have arrived, so that a large `Content-Length` reserves
            // nothing.
            if length > FREE_BYTES {
                let more = self.0.try_acquire_many(data.len() as u32).map_err(no_room)?;
                match &mut reserved {
                    Some(reserved) => reserved.merge(more),
                    None => reserved = Some(more),
                }
            }
            bytes.extend_from_slice(data);
        }
        Ok((bytes, reserved))
    }

    /// Frees a decoded body, and reserves memory for working on the `objects` that it names.
    pub(crate) fn reserve_objects(
        &self,
        body: (Vec<u8>, Reservation<'_>),
        objects: usize,
    ) -> Result<SemaphorePermit<'_>, Reply> {
        drop(body);
        let bytes = (objects * OBJECT_BYTES).saturating_sub(FREE_BYTES);
        self.0.try_acquire_many(bytes as u32).map_err(no_room)
    }
}

fn no_room(_: TryAcquireError) -> Reply {
    reply::unavailable("there is no room for this request now")
}
