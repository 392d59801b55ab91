//! Totals for the progress display. A scan streams, so they are not known until it ends.

use std::sync::mpsc::{RecvTimeoutError, Sender, TryRecvError, channel};
use std::time::Duration;

use super::context::Context;
use crate::monitor::Counter;
use crate::repository::history::Stored;
use crate::source::scan::Found;

/// Counts the source on the side if the run turns out to be a long one. Dropping it ends the count.
pub struct Estimate {
    _running: Sender<()>,
}

impl Estimate {
    pub fn start(context: &Context, previous: Option<&Stored>) -> Self {
        let (source, monitor) = (context.source.clone(), context.monitor().clone());
        if let Some(previous) = previous {
            monitor.set(Counter::FilesTotal, previous.snapshot.file_count);
            monitor.set(Counter::BytesTotal, previous.snapshot.original_size);
        }
        let patience = Duration::from_secs(if previous.is_some() { 30 } else { 5 });
        let (running, ended) = channel();
        let count = move || {
            if ended.recv_timeout(patience) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            let (mut files, mut bytes) = (0, 0u64);
            for (location, found) in source.scan(None).into_iter().flatten() {
                if ended.try_recv() != Err(TryRecvError::Empty) {
                    return;
                }
                if let Found::Leaf(_) = found
                    && let Ok(stat) = location.dir.stat(location.name())
                {
                    (files, bytes) = (files + 1, bytes.saturating_add(stat.size));
                }
            }
            monitor.set(Counter::FilesTotal, files);
            monitor.set(Counter::BytesTotal, bytes);
        };
        // Without the thread, the display merely lacks a time left.
        let _ = std::thread::Builder::new().spawn(count);
        Self { _running: running }
    }
}
