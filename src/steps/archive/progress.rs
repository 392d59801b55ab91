//! Totals for the progress display. A scan streams, so they are not known until it ends.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::time::Duration;

use super::context::RunContext;
use crate::cost::Volume;
use crate::monitor::Counter;
use crate::repository::snapshots::StoredSnapshot;
use crate::source::Source;
use crate::source::scan::ScanEntry;

/// The delay before the counting scan. It is longer where the last snapshot gives an estimate meanwhile.
const DELAY: Duration = Duration::from_secs(5);
const DELAY_WITH_SNAPSHOT: Duration = Duration::from_secs(30);

/// Counts the source on the side if the run turns out to be a long one. Dropping it ends the count.
pub(super) struct TotalsEstimate {
    _running: Sender<()>,
}

impl TotalsEstimate {
    pub(super) fn start(context: &RunContext, previous: Option<&StoredSnapshot>) -> Self {
        let source = context.source.clone();
        let monitor = context.monitor().clone();
        let mut delay = DELAY;
        if let Some(previous) = previous {
            monitor.set(Counter::FilesTotal, previous.snapshot.file_count);
            monitor.set(Counter::BytesTotal, previous.snapshot.original_size);
            delay = DELAY_WITH_SNAPSHOT;
        }
        let (running, ended) = channel();
        let estimate = move || {
            let is_still_running = ended.recv_timeout(delay) == Err(RecvTimeoutError::Timeout);
            if is_still_running && let Some(total) = count_files(&source, &ended) {
                monitor.set(Counter::FilesTotal, total.count);
                monitor.set(Counter::BytesTotal, total.bytes);
            }
        };
        // Without the thread, the display merely lacks a time left.
        let _ = std::thread::Builder::new().spawn(estimate);
        Self { _running: running }
    }
}

/// `None` if the run ends first.
fn count_files(source: &Source, ended: &Receiver<()>) -> Option<Volume> {
    let mut total = Volume::default();
    for (location, entry) in source.scan(None).ok()? {
        if ended.try_recv() != Err(TryRecvError::Empty) {
            return None;
        }
        if let ScanEntry::Leaf(_) = entry
            && let Ok(stat) = location.dir.stat(location.name())
        {
            total.add(stat.size);
        }
    }
    Some(total)
}
