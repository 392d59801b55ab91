//! What the stores that speak HTTP share: connections, waiting for a request, retrying a put, and reading a download.

mod download;
mod put_id;
mod transport;

use std::time::Duration;

use super::{RUNTIME, Result};
use crate::clock::Stop;
pub(super) use download::{DownloadBody, blob_size, past_the_end};
pub(super) use put_id::PutId;
pub(super) use transport::{ConnectionMode, FENCED_DELIVERY_TIMEOUT, Pool, Request, Transport, TransportError};

/// How often a request under way looks at the stop signal.
const POLL: Duration = Duration::from_millis(100);

/// Waits for `request`. It starts, and goes on, only while `guard` succeeds and a stop's grace has not run out.
pub(super) fn wait_while<T>(
    stop: &Stop,
    guard: impl Fn() -> Result<()>,
    request: impl Future<Output = T>,
) -> Result<T> {
    RUNTIME.block_on(async {
        let mut request = std::pin::pin!(request);
        loop {
            stop.check_grace()?;
            guard()?;
            if let Ok(outcome) = tokio::time::timeout(POLL, &mut request).await {
                return Ok(outcome);
            }
        }
    })
}

/// Whether a request that got this status is worth making again.
pub(super) fn is_transient_status(status: u16) -> bool {
    matches!(status, 408 | 429 | 500 | 502 | 503 | 504)
}
