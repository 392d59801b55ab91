//! Reads the chunks that are online, several at a time, and writes the files that they hold.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};

use parking_lot::Mutex;

use super::Session;
use super::download_list::{ChunkNumber, DownloadList, RestoreItems, Rows};
use super::file_writer::FileWriter;
use super::output_file::OutputFile;
use super::plan::RestoreItem;
use super::split::{self, Placement};
use crate::cost::Volume;
use crate::format::ContentHash;
use crate::format::pieces::MAX_PIECE;
use crate::monitor::Counter;
use crate::parallel::in_flight;
use crate::platform::Root;
use crate::repository::chunks::{self, ChunkSource, Content};
use crate::repository::{Damage, Error, Result};

/// A content up to this size is verified in memory before any file is made.
const MAX_IN_MEMORY: u64 = 1 << 20;
/// Such contents are written in batches. Decoding, looking up and writing are each quicker when nothing comes between.
const BATCH_BYTES: usize = 512 << 10;
const BATCH_CONTENTS: usize = 64;
/// A restore of this size frees the page cache behind it. It would push everything else out, and reusing is quicker.
const UNCACHE_FROM: u64 = 8 << 30;

#[derive(Clone, Copy)]
pub(super) struct OnlineChunk {
    pub number: ChunkNumber,
    pub source: ChunkSource,
}

/// Returns the chunks that turned out to be archived after all.
pub(super) fn run(
    session: &Session,
    root: &Root,
    downloads: &DownloadList,
    online: VecDeque<OnlineChunk>,
) -> Result<Vec<ChunkNumber>> {
    let mut total = Volume::default();
    for chunk in &online {
        let needed = &downloads.chunks[chunk.number];
        total = total.plus(needed.files).plus(Volume { count: 0, bytes: needed.piece_bytes });
    }
    let monitor = session.monitor();
    monitor.begin("restoring");
    monitor.set(Counter::FilesTotal, total.count + session.split_files.unfinished().count);
    monitor.set(Counter::BytesTotal, total.bytes);

    let mut threads = session.reader.profile.large_requests.min(online.len());
    if online.iter().any(|chunk| downloads.chunks[chunk.number].piece_bytes > 0) {
        threads = threads.min(split::MAX_THREADS);
    }
    let uncaches = total.bytes >= UNCACHE_FROM;
    let queue = Mutex::new(online);
    let offline = Mutex::new(Vec::new());
    in_flight(threads, 0..threads, |thread| {
        FileWriter::scoped(session, root, |writer| {
            writer.take_turn(thread, threads);
            let mut extractor =
                Extractor { session, downloads, offline: &offline, writer, uncaches, batch: Batch::default() };
            let extracted = extractor.extract_all(&queue);
            if extracted.is_err() {
                queue.lock().clear();
            }
            extracted
        })
    })?;
    Ok(offline.into_inner())
}

/// One thread's share of the work.
struct Extractor<'a, 'w> {
    session: &'a Session,
    downloads: &'a DownloadList,
    offline: &'a Mutex<Vec<ChunkNumber>>,
    writer: &'w mut FileWriter<'a>,
    uncaches: bool,
    batch: Batch,
}

/// Verified contents of one chunk, whose files have not been written yet.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    contents: Vec<(ContentHash, Range<usize>)>,
}

impl<'a> Extractor<'a, '_> {
    fn extract_all(&mut self, queue: &Mutex<VecDeque<OnlineChunk>>) -> Result<()> {
        loop {
            let Some(chunk) = queue.lock().pop_front() else { return Ok(()) };
            self.extract_chunk(chunk)?;
            if self.uncaches {
                chunks::uncache(&self.session.reader, chunk.source);
            }
        }
    }

    /// Damage to the chunk costs only the files that it reaches.
    fn extract_chunk(&mut self, chunk: OnlineChunk) -> Result<()> {
        let mut unread = self.downloads.contents(chunk.number)?;
        let outcome = chunks::read(&self.session.reader, chunk.source, |content| {
            let hash = content.hash;
            if unread.contains(&hash) {
                self.extract_content(chunk, content)?;
                unread.remove(&hash);
            }
            if unread.is_empty() { Ok(ControlFlow::Break(())) } else { Ok(ControlFlow::Continue(())) }
        });
        self.write_batch(chunk)?;
        let cause = match outcome {
            Ok(()) => format!("{} lacks its content", chunk.source.blob()),
            Err(Error::Offline(_)) => {
                self.offline.lock().push(chunk.number);
                return Ok(());
            }
            // The target or the plan has failed, and not the chunk.
            Err(error @ Error::Local(_)) => return Err(error),
            Err(error) if error.is_fatal() => return Err(error),
            Err(error @ Error::Damage(Damage::Corrupt { .. })) => {
                self.note_damaged(chunk);
                error.to_string()
            }
            Err(error) => error.to_string(),
        };
        self.downloads.note_unread(chunk.number, unread, cause);
        Ok(())
    }

    fn extract_content(&mut self, chunk: OnlineChunk, content: Content<'_>) -> Result<()> {
        let mut placements = self.downloads.placements(chunk.number, content.hash);
        let limit = match content.size {
            _ if !placements.is_empty()? => MAX_PIECE as u64,
            Some(size) if size <= MAX_IN_MEMORY => size,
            _ => return self.extract_streaming(chunk, content),
        };
        self.extract_in_memory(chunk, content, limit, placements)
    }

    fn extract_in_memory(
        &mut self,
        chunk: OnlineChunk,
        content: Content<'_>,
        limit: u64,
        mut placements: Rows<'_, Placement>,
    ) -> Result<()> {
        let session = self.session;
        let hash = content.hash;
        let start = self.batch.contents.last().map_or(0, |(_, range)| range.end);
        let bytes = &mut self.batch.bytes;
        bytes.truncate(start);
        let is_intact = content.read_verified(limit, |piece| bytes.extend_from_slice(piece))?;
        while let Some(placement) = placements.next_item()? {
            session.monitor().stop.check()?;
            if is_intact {
                session.split_files.write(self.writer, placement, &bytes[start..])?;
            } else {
                session.split_files.fail(session, &self.writer.root, placement, wrong_hash(chunk));
            }
        }
        if !is_intact {
            return self.fail_all_for_wrong_hash(chunk, self.downloads.items(chunk.number, hash));
        }
        self.batch.contents.push((hash, start..bytes.len()));
        if bytes.len() >= BATCH_BYTES || self.batch.contents.len() >= BATCH_CONTENTS {
            self.write_batch(chunk)?;
        }
        Ok(())
    }

    fn write_batch(&mut self, chunk: OnlineChunk) -> Result<()> {
        let mut wanted = Vec::with_capacity(self.batch.contents.len());
        for (hash, range) in self.batch.contents.drain(..) {
            let mut items = self.downloads.items(chunk.number, hash);
            if !items.is_empty()? {
                wanted.push((items, &self.batch.bytes[range]));
            }
        }
        for (mut items, bytes) in wanted {
            while let Some(item) = items.next_item()? {
                self.session.monitor().stop.check()?;
                self.writer.write_file(&item, |output| {
                    output.write(bytes);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// The content goes straight into one file. Once it is verified, its other files are copied from that one.
    fn extract_streaming(&mut self, chunk: OnlineChunk, content: Content<'_>) -> Result<()> {
        let mut items = self.downloads.items(chunk.number, content.hash);
        let Some((first_item, mut first_output)) = self.create_first(&mut items)? else { return Ok(()) };
        // A size that came from Arius's index can be that of a symlink, so a tar's own header goes first.
        let known_size = content.size.or(first_item.wanted.recorded_size());
        let limit = known_size.unwrap_or(self.downloads.chunks[chunk.number].size_bound);
        let is_intact = content.read_verified(limit, |piece| first_output.write(piece))?;
        if !is_intact {
            self.fail_for_wrong_hash(chunk, &first_item);
            return self.fail_all_for_wrong_hash(chunk, items);
        }
        first_output.extend_over_last_hole();
        while let Some(item) = items.next_item()? {
            self.session.monitor().stop.check()?;
            self.writer.write_file(&item, |output| output.copy_output(&first_output))?;
        }
        self.writer.finish(&first_item, first_output)
    }

    /// Creates the first of the files that can be created, and reports those before it.
    fn create_first(&mut self, items: &mut RestoreItems<'_>) -> Result<Option<(RestoreItem, OutputFile<'a>)>> {
        while let Some(item) = items.next_item()? {
            match self.writer.create(&item) {
                Ok(output) => return Ok(Some((item, output))),
                Err(error) => self.session.fail_to_write(&item.path, error)?,
            }
        }
        Ok(None)
    }

    fn fail_all_for_wrong_hash(&self, chunk: OnlineChunk, mut items: RestoreItems<'_>) -> Result<()> {
        self.note_damaged(chunk);
        while let Some(item) = items.next_item()? {
            self.fail_for_wrong_hash(chunk, &item);
        }
        Ok(())
    }

    fn note_damaged(&self, chunk: OnlineChunk) {
        // A rehydrated copy says nothing certain about its chunk.
        if !chunk.source.from_copy {
            self.session.report.lock().damaged_chunks.insert(chunk.source.hash);
        }
    }

    fn fail_for_wrong_hash(&self, chunk: OnlineChunk, item: &RestoreItem) {
        self.session.fail(&item.path, wrong_hash(chunk));
    }
}

fn wrong_hash(chunk: OnlineChunk) -> String {
    format!("its content in {} has the wrong hash", chunk.source.blob())
}
