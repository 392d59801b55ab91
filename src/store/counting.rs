//! Counts requests and bytes on the monitor.

use std::io::{self, Read};
use std::sync::Arc;

use super::Result;
use super::layer::{Call, Layer, Origin};
use crate::monitor::{Counter, Monitor};

pub(super) struct Counting(pub Monitor);

impl Layer for Counting {
    fn around<T>(&self, call: Call, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let counter = match call {
            Call::Upkeep => return attempt(),
            Call::List => Counter::ListRequests,
            Call::Head => Counter::HeadRequests,
            Call::Read => Counter::ReadRequests,
            Call::Write { .. } => Counter::WriteRequests,
            Call::Delete => Counter::DeleteRequests,
            Call::Rehydrate => Counter::RehydrateRequests,
        };
        self.0.add(counter, 1);
        let value = attempt()?;
        if let Call::Write { bytes } = call {
            self.0.add(Counter::BytesUploaded, bytes);
        }
        Ok(value)
    }

    fn body(self: Arc<Self>, body: Box<dyn Read + Send>, _: Origin<'_>) -> Box<dyn Read + Send> {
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
        self.counting.0.add(Counter::BytesDownloaded, count as u64);
        Ok(count)
    }
}
