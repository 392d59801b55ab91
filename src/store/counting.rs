//! Counts requests and bytes on the monitor.

use std::io::{self, Read};
use std::sync::Arc;

use super::Result;
use super::layer::{Call, DownloadSource, Layer, Method};
use crate::monitor::{Counter, Monitor};

pub(super) struct Counting {
    pub(super) monitor: Monitor,
}

/// `None` for calls about the whole store and its lock, and for those that most stores answer with no request.
fn counter_of(method: Method) -> Option<Counter> {
    match method {
        Method::ListPage => Some(Counter::ListRequests),
        Method::Head | Method::RehydrationOf | Method::ReviewSettings => Some(Counter::HeadRequests),
        Method::Read => Some(Counter::ReadRequests),
        Method::Put | Method::Stage | Method::Commit => Some(Counter::WriteRequests),
        Method::Delete | Method::AbortUpload => Some(Counter::DeleteRequests),
        Method::Copy | Method::Rehydrate => Some(Counter::RehydrateRequests),
        Method::ClearAbandonedBlocks | Method::BeginUpload | Method::UnfinishedUploads => None,
        Method::Create | Method::Flush | Method::TryLock | Method::ConfirmLock => None,
    }
}

impl Layer for Counting {
    fn around<T>(&self, call: Call<'_>, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        if let Some(counter) = counter_of(call.method) {
            self.monitor.add(counter, 1);
        }
        let value = attempt()?;
        self.monitor.add(Counter::BytesUploaded, call.upload_bytes);
        Ok(value)
    }

    fn body(self: Arc<Self>, body: Box<dyn Read + Send>, _: DownloadSource<'_>) -> Box<dyn Read + Send> {
        Box::new(CountedBody { counting: self, body })
    }
}

struct CountedBody {
    counting: Arc<Counting>,
    body: Box<dyn Read + Send>,
}

impl Read for CountedBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.body.read(buffer)?;
        self.counting.monitor.add(Counter::BytesDownloaded, count as u64);
        Ok(count)
    }
}
