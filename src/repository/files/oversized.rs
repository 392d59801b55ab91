//! A content that is stored whole, and is too big for the cache.
//!
//! Its hash is known to be right only at its end, so it is downloaded twice. The first pass keeps nothing but a
//! checkpoint for each window of bytes. Later passes give out each window once it agrees with its checkpoint.

use std::collections::VecDeque;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use parking_lot::Mutex;

use super::content_reader::{from_chunk_or_copy, wrong_hash};
use crate::format::ContentHash;
use crate::format::shard::IndexEntry;
use crate::monitor::Counter;
use crate::repository::chunks::ChunkSource;
use crate::repository::{Context, Error, Reader, Result};

const WINDOW_SIZE: u64 = 2 << 20;
/// The kernel's reads ahead can arrive a little out of order, and going back any further starts a new pass.
const WINDOWS_KEPT: usize = 3;
/// Readers at different places each need a pass, or they would keep starting over. Each holds about ten megabytes.
const MAX_PASSES: usize = 4;

pub(super) struct OversizedContent {
    reader: Arc<Reader>,
    pub indexed: IndexEntry,
    checkpoints: Mutex<Option<Arc<Checkpoints>>>,
    /// The one that was used last comes first.
    passes: Mutex<VecDeque<Pass>>,
}

struct Checkpoints {
    /// For each window, the hash of the content up to its end.
    hashes: Vec<ContentHash>,
    size: u64,
}

struct Window {
    bytes: Vec<u8>,
    /// Of the content up to the end of this window.
    hash: ContentHash,
}

/// A download that goes on as its windows are taken.
struct Pass {
    windows: Receiver<Result<Window>>,
    /// The verified windows that were taken last.
    kept: VecDeque<Vec<u8>>,
    /// The number of the first of those.
    first_kept: usize,
}

impl OversizedContent {
    pub(super) fn new(reader: &Arc<Reader>, indexed: IndexEntry) -> Self {
        Self { reader: reader.clone(), indexed, checkpoints: Mutex::default(), passes: Mutex::default() }
    }

    /// Makes the first pass, unless that has been done.
    pub(super) fn verified_size(&self) -> Result<u64> {
        Ok(self.checkpoints()?.size)
    }

    /// Appends a range of the content to `out`. The range must lie within the content.
    pub(super) fn read(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        let checkpoints = self.checkpoints()?;
        let mut passes = self.passes.lock();
        for number in range.start / WINDOW_SIZE..range.end.div_ceil(WINDOW_SIZE) {
            // A pass that fails is not put back, so the next read starts afresh.
            let mut pass = match take_nearest_before(&mut passes, number as usize) {
                Some(pass) => pass,
                None => self.start_pass()?,
            };
            let window = self.advance(&mut pass, &checkpoints, number as usize)?;
            let window_start = number * WINDOW_SIZE;
            let start = range.start.saturating_sub(window_start) as usize;
            let end = (range.end - window_start).min(WINDOW_SIZE) as usize;
            out.extend_from_slice(&window[start..end]);
            passes.push_front(pass);
            passes.truncate(MAX_PASSES);
        }
        Ok(())
    }

    fn checkpoints(&self) -> Result<Arc<Checkpoints>> {
        let mut known = self.checkpoints.lock();
        if let Some(checkpoints) = &*known {
            return Ok(checkpoints.clone());
        }
        let mut checkpoints = Checkpoints { hashes: Vec::new(), size: 0 };
        for_each_window(&self.reader, self.indexed, |window| {
            checkpoints.hashes.push(window.hash);
            checkpoints.size += window.bytes.len() as u64;
            if checkpoints.size > self.indexed.size_bound() { Err(wrong_hash(self.indexed.chunk)) } else { Ok(()) }
        })?;
        if checkpoints.hashes.last() != Some(&self.indexed.content) {
            return Err(wrong_hash(self.indexed.chunk));
        }
        Ok(known.insert(Arc::new(checkpoints)).clone())
    }

    fn start_pass(&self) -> Result<Pass> {
        let (sender, windows) = sync_channel(1);
        let reader = self.reader.clone();
        let indexed = self.indexed;
        let work = move || {
            let send = |window| sender.send(Ok(window)).map_err(|_| Error::Local("the reader has left".to_owned()));
            if let Err(error) = for_each_window(&reader, indexed, send) {
                // Nobody listens if the pass has been given up.
                let _ = sender.send(Err(error));
            }
        };
        std::thread::Builder::new().spawn(work).context("cannot start a download")?;
        Ok(Pass { windows, kept: VecDeque::new(), first_kept: 0 })
    }

    fn advance<'p>(&self, pass: &'p mut Pass, checkpoints: &Checkpoints, number: usize) -> Result<&'p [u8]> {
        for next in pass.first_kept + pass.kept.len()..=number {
            let window = pass.windows.recv().map_err(|_| wrong_hash(self.indexed.chunk))??;
            if checkpoints.hashes.get(next) != Some(&window.hash) {
                return Err(wrong_hash(self.indexed.chunk));
            }
            pass.kept.push_back(window.bytes);
            if pass.kept.len() > WINDOWS_KEPT {
                pass.kept.pop_front();
                pass.first_kept += 1;
            }
        }
        Ok(&pass.kept[number - pass.first_kept])
    }
}

/// Takes out the pass that has the least to download before it can give this window.
fn take_nearest_before(passes: &mut VecDeque<Pass>, window: usize) -> Option<Pass> {
    let usable = passes.iter().enumerate().filter(|(_, pass)| pass.first_kept <= window);
    let (position, _) = usable.max_by_key(|(_, pass)| pass.first_kept + pass.kept.len())?;
    passes.remove(position)
}

/// Downloads the content. Its windows are not verified.
fn for_each_window(reader: &Reader, indexed: IndexEntry, mut visit: impl FnMut(Window) -> Result<()>) -> Result<()> {
    reader.monitor.add(Counter::ChunksRead, 1);
    let mut plaintext = from_chunk_or_copy(ChunkSource::of(&indexed), |source| reader.open_blob(&source.blob()))?;
    let mut hasher = reader.hasher().clone();
    loop {
        reader.monitor.stop.check()?;
        let mut bytes = Vec::with_capacity(WINDOW_SIZE as usize);
        let read = plaintext.reader.by_ref().take(WINDOW_SIZE).read_to_end(&mut bytes);
        if read.map_err(|error| plaintext.failures.classify(error))? == 0 {
            return Ok(());
        }
        hasher.update(&bytes);
        visit(Window { bytes, hash: hasher.clone().finish() })?;
    }
}
