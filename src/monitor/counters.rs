//! The counts and the progress of running work, cheap to change from any thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use strum::{Display, EnumCount, EnumIter, IntoEnumIterator};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumCount, EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Counter {
    /// These four are the progress of the current phase. A total of zero means that it is not known.
    FilesDone,
    FilesTotal,
    BytesDone,
    BytesTotal,
    SourceFilesOpened,
    SourceBytesRead,
    ChunksRead,
    /// Chunks that the store has committed. They are not uploaded again, even if the run is then stopped.
    ChunksCommitted,
    BytesUploaded,
    BytesDownloaded,
    /// These count calls to the store, retries included.
    ListRequests,
    HeadRequests,
    ReadRequests,
    WriteRequests,
    DeleteRequests,
    /// Copies and changes of tier.
    RehydrateRequests,
    Retries,
}

impl Counter {
    const PROGRESS: [Self; 4] = [Self::FilesDone, Self::FilesTotal, Self::BytesDone, Self::BytesTotal];
}

#[derive(Default)]
pub(super) struct Counters {
    values: [AtomicU64; Counter::COUNT],
    /// Bytes that were given to an upload, and that the store has not yet taken.
    unsent: AtomicU64,
    /// The highest value of `BytesDone` that has been read in this phase.
    bytes_shown: AtomicU64,
}

impl Counters {
    pub(super) fn add(&self, counter: Counter, amount: u64) {
        self.values[counter as usize].fetch_add(amount, Release);
    }

    pub(super) fn set(&self, counter: Counter, value: u64) {
        self.values[counter as usize].store(value, Relaxed);
    }

    pub(super) fn get(&self, counter: Counter) -> u64 {
        let value = self.values[counter as usize].load(Acquire);
        if counter != Counter::BytesDone {
            return value;
        }
        // Bytes become unsent a moment before they are counted as done. Progress must not go backwards meanwhile.
        let sent = value.saturating_sub(self.unsent.load(Relaxed));
        let shown_before = self.bytes_shown.fetch_max(sent, Relaxed);
        shown_before.max(sent)
    }

    pub(super) fn reset_progress(&self) {
        for counter in Counter::PROGRESS {
            self.set(counter, 0);
        }
        self.bytes_shown.store(0, Relaxed);
    }

    pub(super) fn by_name(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for counter in Counter::iter() {
            if !Counter::PROGRESS.contains(&counter) {
                counts.insert(counter.to_string(), self.get(counter));
            }
        }
        counts
    }
}

/// Bytes that are left out of `BytesDone` until this is dropped, so that progress follows what the store has taken.
pub(crate) struct Unsent {
    counters: Arc<Counters>,
    bytes: u64,
}

impl Unsent {
    pub(super) fn new(counters: Arc<Counters>) -> Self {
        Self { counters, bytes: 0 }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn add(&mut self, bytes: u64) {
        self.bytes += bytes;
        self.counters.unsent.fetch_add(bytes, Relaxed);
    }

    /// Moves up to `bytes` to a tally of their own.
    pub(crate) fn split_off(&mut self, bytes: u64) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { counters: self.counters.clone(), bytes }
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.counters.unsent.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_leaves_out_unsent_bytes_and_never_goes_backwards() {
        let counters = Arc::new(Counters::default());
        counters.add(Counter::BytesDone, 100);
        assert_eq!(counters.get(Counter::BytesDone), 100);

        let mut unsent = Unsent::new(counters.clone());
        unsent.add(50);
        assert_eq!(counters.get(Counter::BytesDone), 100);
        counters.add(Counter::BytesDone, 50);
        drop(unsent.split_off(20));
        assert_eq!(counters.get(Counter::BytesDone), 120);
        drop(unsent);
        assert_eq!(counters.get(Counter::BytesDone), 150);
    }
}
