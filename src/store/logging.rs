//! Logs every try of every request: failures at `debug`, and successes, of which there can be millions, at `trace`.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Instant;

use tracing::{debug, trace};

use super::Result;
use super::layer::{Call, DownloadSource, Layer};

pub(super) struct Logging;

impl Layer for Logging {
    fn around<T>(&self, call: Call<'_>, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let Call { method, name, upload_bytes } = call;
        let start = Instant::now();
        let outcome = attempt();
        match &outcome {
            Ok(_) => trace!(?method, name, upload_bytes, elapsed = ?start.elapsed(), "request succeeded"),
            Err(error) => debug!(?method, name, upload_bytes, elapsed = ?start.elapsed(), ?error, "request failed"),
        }
        outcome
    }

    fn body(self: Arc<Self>, body: Box<dyn Read + Send>, source: DownloadSource<'_>) -> Box<dyn Read + Send> {
        if !tracing::enabled!(tracing::Level::DEBUG) {
            return body;
        }
        Box::new(LoggedBody { body, name: source.name.to_owned(), offset: source.offset, bytes: 0 })
    }
}

struct LoggedBody {
    body: Box<dyn Read + Send>,
    name: String,
    offset: u64,
    bytes: u64,
}

impl Read for LoggedBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = self.body.read(buffer);
        match &outcome {
            Ok(count) => self.bytes += *count as u64,
            Err(error) => debug!(name = self.name, bytes = self.bytes, ?error, "download failed"),
        }
        outcome
    }
}

impl Drop for LoggedBody {
    fn drop(&mut self) {
        trace!(name = self.name, offset = self.offset, bytes = self.bytes, "download ended");
    }
}
