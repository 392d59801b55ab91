//! Turns a sorted walk of a source into filetrees and attribute segments, and stores those that are new.

use std::collections::HashSet;
use std::fs::File;
use std::hash::Hash;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::Xxh3Default;

use super::body::{BodyWriter, Threads};
use super::{ChunkWriter, Repository};
use crate::format::attributes::{self, Record, Segment};
use crate::format::filetree::{self, Child, FileLine};
use crate::format::path::{self, PathKey};
use crate::format::{SegmentHash, TreeHash, layout};
use crate::platform::{FileTime, Kind};
use crate::spool::{Spill, Spilled, Spool, in_scratch};
use crate::store::{Condition, WriteOptions};

/// A longer text goes up by itself.
const LONGEST_BATCHED: usize = 64 * 1024;
const PIECE: usize = 1 << 20;

/// What a snapshot needs to name a walk.
#[derive(Clone, Debug)]
pub struct Trees {
    pub root: TreeHash,
    pub attributes: SegmentHash,
    pub attributes_checksum: String,
}

pub struct TreeWriter {
    writer: Arc<ChunkWriter>,
    trees: HashSet<TreeHash>,
    segments: HashSet<SegmentHash>,
    /// From the root down to the latest entry's folder.
    open: Vec<Listing>,
    line: Vec<u8>,
    /// Folders wait here to go up together, where a request costs less than handing it to another thread.
    batch: Vec<(String, Vec<u8>)>,
    segment: Vec<u8>,
    segment_start: PathKey,
    list: Vec<u8>,
    /// New segments wait until it is clear that more changed than the times of folders.
    new_segments: Spool<(SegmentHash, Vec<u8>)>,
    checksum: Xxh3Default,
    blobs_stored: u64,
}

struct Listing {
    stored_name: String,
    text: Spill,
}

impl TreeWriter {
    pub fn new(writer: &Arc<ChunkWriter>) -> Result<Self> {
        let repository = &writer.repository;
        let mut trees = stored_hashes(repository, layout::TREES)?;
        let mut segments = stored_hashes(repository, layout::SEGMENTS)?;
        for name in writer.tombstones.names() {
            layout::hash_in(&name, layout::TREES).map(|tree: TreeHash| trees.remove(&tree));
            layout::hash_in(&name, layout::SEGMENTS).map(|segment: SegmentHash| segments.remove(&segment));
        }
        Ok(Self {
            writer: writer.clone(),
            trees,
            segments,
            open: Vec::new(),
            line: Vec::new(),
            batch: Vec::new(),
            segment: Vec::new(),
            segment_start: PathKey::default(),
            list: Vec::new(),
            new_segments: Spool::new(repository.state.scratch()),
            checksum: Xxh3Default::new(),
            blobs_stored: 0,
        })
    }

    /// Entries come in the order of their keys, from the root on.
    pub fn add(&mut self, key: &PathKey, path: &[u8], record: &Record, file: Option<FileLine>) -> Result<()> {
        let depth = key.depth();
        self.close_down_to(depth)?;
        let stored_name = || path::stored_name(path::split(path).1, record.kind == Kind::Folder, depth == 1);
        if record.kind == Kind::Folder {
            let text = Spill::new(self.writer.repository.state.scratch());
            self.open.push(Listing { stored_name: stored_name().into_owned(), text });
        } else if let Some(file) = file {
            self.list_child(Child::File(file), &stored_name())?;
        }
        self.add_attributes(key, path, record)
    }

    fn list_child(&mut self, child: Child, name: &str) -> Result<()> {
        let listing = self.open.last_mut().context("an entry came before its folder")?;
        self.line.clear();
        child.write(name, &mut self.line);
        Ok(listing.text.push(&self.line)?)
    }

    fn close_down_to(&mut self, depth: usize) -> Result<()> {
        while self.open.len() > depth
            && let Some(Listing { stored_name, text }) = self.open.pop()
        {
            // As in Arius, a folder with no file beneath it has no tree. The attributes keep it.
            if text.length() > 0 {
                let tree = self.store_tree(text)?;
                self.list_child(Child::Folder(tree), &stored_name)?;
            }
        }
        Ok(())
    }

    fn store_tree(&mut self, text: Spill) -> Result<TreeHash> {
        let (size, text, mut hasher) = (text.length(), text.finish()?, self.writer.repository.hasher().clone());
        ensure!(size <= filetree::LIMIT, "a folder has too many files: the limit is about seven million");
        match &text {
            Spilled::InMemory(text) => hasher.update(text),
            Spilled::OnDisk(file) => {
                pieces(file, size).try_for_each(|piece| piece.map(|piece| hasher.update(&piece)))?
            }
        }
        let tree = hasher.finish();
        if self.trees.insert(tree) {
            match text {
                Spilled::InMemory(text) => self.store(layout::tree(tree), text)?,
                Spilled::OnDisk(file) => self.store_long(layout::tree(tree), &file, size)?,
            }
        }
        Ok(tree)
    }

    fn add_attributes(&mut self, key: &PathKey, path: &[u8], record: &Record) -> Result<()> {
        let start = self.segment.len();
        if start == 0 {
            self.segment_start = key.clone();
        }
        let without_time = (record.kind == Kind::Folder).then(|| {
            let mut record = record.clone();
            record.attributes.mtime = FileTime::default();
            record
        });
        without_time.as_ref().unwrap_or(record).write(path, &mut self.segment);
        self.checksum.update(&self.segment[start..]);
        if without_time.is_some() {
            self.segment.truncate(start);
            record.write(path, &mut self.segment);
        }
        if attributes::ends_segment(key, self.segment.len()) { self.close_segment() } else { Ok(()) }
    }

    fn close_segment(&mut self) -> Result<()> {
        if !self.segment.is_empty() {
            let text = std::mem::take(&mut self.segment);
            let hash = self.hold_segment(text)?;
            Segment { hash, first: std::mem::take(&mut self.segment_start) }.write(&mut self.list);
        }
        Ok(())
    }

    fn hold_segment(&mut self, text: Vec<u8>) -> Result<SegmentHash> {
        ensure!(text.len() as u64 <= attributes::LIMIT, "the source has too many attributes for one snapshot");
        let hash = self.writer.repository.hasher().hash(&text);
        // A new filetree shows that there will be a snapshot.
        match (self.segments.contains(&hash), self.blobs_stored) {
            (true, _) => {}
            (false, 0) => self.new_segments.push(&(hash, text))?,
            (false, _) => self.store_segment(hash, text)?,
        }
        Ok(hash)
    }

    /// Ends the walk. The trees are then on their way, and some attributes may wait for `store_attributes`.
    pub fn finish(&mut self) -> Result<Trees> {
        self.close_down_to(1)?;
        let root = self.open.pop().context("the walk had no root")?;
        let root = self.store_tree(root.text)?;
        self.close_segment()?;
        let list = std::mem::take(&mut self.list);
        let attributes = self.hold_segment(list)?;
        self.send_batch()?;
        Ok(Trees { root, attributes, attributes_checksum: format!("{:032x}", self.checksum.digest128()) })
    }

    pub fn store_attributes(&mut self) -> Result<()> {
        let spool = Spool::new(self.writer.repository.state.scratch());
        for segment in std::mem::replace(&mut self.new_segments, spool).into_items()? {
            let (hash, text) = segment?;
            self.store_segment(hash, text)?;
        }
        self.send_batch()
    }

    fn store_segment(&mut self, hash: SegmentHash, text: Vec<u8>) -> Result<()> {
        self.segments.insert(hash);
        self.store(layout::segment(hash), text)
    }

    /// Whether a tree or segment of this name is stored and not known to be damaged.
    pub fn has_blob(&self, name: &str) -> bool {
        layout::hash_in(name, layout::TREES).is_some_and(|tree: TreeHash| self.trees.contains(&tree))
            || layout::hash_in(name, layout::SEGMENTS)
                .is_some_and(|segment: SegmentHash| self.segments.contains(&segment))
    }

    pub fn blobs_stored(&self) -> u64 {
        self.blobs_stored
    }

    fn store(&mut self, name: String, text: Vec<u8>) -> Result<()> {
        self.blobs_stored += 1;
        let is_long = text.len() > LONGEST_BATCHED;
        self.batch.push((name, text));
        let is_full = is_long || self.writer.repository.profile.remote || self.batch.len() >= 32;
        if is_full { self.send_batch() } else { Ok(()) }
    }

    fn send_batch(&mut self) -> Result<()> {
        let (batch, writer) = (std::mem::take(&mut self.batch), self.writer.clone());
        if batch.is_empty() || writer.dry_run {
            return Ok(());
        }
        self.writer.repository.uploads.submit(batch.iter().map(|(_, text)| text.len()).sum(), move || {
            batch.into_iter().try_for_each(|(name, text)| {
                let repository = &writer.repository;
                // A replacement for a damaged blob must be durable before its tombstone goes.
                let deferred = !writer.tombstones.has(&name);
                repository.write_blob(
                    &name,
                    text,
                    &WriteOptions { deferred, ..repository.write_options(Condition::Always) },
                )?;
                writer.tombstones.clear(repository, &name)
            })
        })
    }

    fn store_long(&mut self, name: String, text: &File, size: u64) -> Result<()> {
        self.blobs_stored += 1;
        if self.writer.dry_run {
            return Ok(());
        }
        let repository = &self.writer.repository;
        let mut body = BodyWriter::new(repository, name.clone(), Some(size), Threads::for_size(size))?;
        pieces(text, size).try_for_each(|piece| body.write(piece?.into()))?;
        body.finish()?.commit(&repository.write_options(Condition::Always))?;
        self.writer.tombstones.clear(repository, &name)
    }
}

/// A blob that was cut to nothing counts as gone, and so is stored again.
fn stored_hashes<H: From<[u8; 32]> + Eq + Hash>(repository: &Repository, prefix: &'static str) -> Result<HashSet<H>> {
    let mut hashes = HashSet::new();
    for listed in repository.list_hashes(prefix) {
        let (hash, blob) = listed?;
        if blob.size > 0 {
            hashes.insert(hash);
        }
    }
    Ok(hashes)
}

fn pieces(file: &File, size: u64) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    (0..size).step_by(PIECE).map(move |start| {
        let mut piece = vec![0; PIECE.min((size - start) as usize)];
        file.read_exact_at(&mut piece, start).map(|()| piece).map_err(in_scratch)
    })
}
