//! Copies filetrees and attribute segments from one repository into another.
//!
//! A piece list is a filetree like any other, so a split file is copied only with every list and every piece.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::reader::{Folder, Visit, read_in_parallel, read_segment_list, read_verified};
use super::upload::TreeUploader;
use crate::format::attributes::{self, Segment};
use crate::format::filetree::{self, Child, Form};
use crate::format::path::MAX_DEPTH;
use crate::format::{ContentHash, SegmentHash, TreeHash};
use crate::repository::chunks::{ChunkWriter, Renaming};
use crate::repository::{BlobId, Damage, Error, Reader, Result};
use crate::spool::Spill;

/// What a look through some trees has found, besides their contents.
pub(crate) struct Survey {
    pub has_split_files: bool,
}

/// Shows `visit` every whole file and every piece under these trees. Each tree is read once.
pub(crate) fn for_each_content(
    reader: &Reader,
    roots: impl IntoIterator<Item = TreeHash>,
    visit: impl Fn(ContentHash) -> Result<()> + Sync,
) -> Result<Survey> {
    let roots: HashSet<TreeHash> = roots.into_iter().collect();
    let folders = roots.iter().map(|root| Folder::root(*root, ())).collect();
    let seen = Mutex::new(roots);
    let has_split_files = AtomicBool::new(false);
    // Whoever copies or checks these trees afterwards reports their damage.
    read_in_parallel(reader, folders, |(), child, _name| {
        match child {
            Child::File(file) if file.form == Form::Whole => visit(file.content)?,
            Child::File(_) => has_split_files.store(true, Relaxed),
            Child::Folder(_) => {}
        }
        let is_new_tree = child.tree().is_some_and(|tree| seen.lock().insert(tree));
        Ok(if is_new_tree { Visit::Descend(()) } else { Visit::Skip })
    })?;
    Ok(Survey { has_split_files: has_split_files.into_inner() })
}

/// Why a tree, or a snapshot's attributes, cannot be copied.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error(transparent)]
    Damage(Damage),
    #[error("the content of {path} did not arrive")]
    ContentLacking { path: String },
}

pub(crate) type Copied<Hash> = Result<Hash, Obstacle>;

pub(crate) struct TreeTransfer<'a> {
    source: &'a Reader,
    target: Arc<ChunkWriter>,
    renaming: &'a Renaming,
    uploader: Arc<TreeUploader>,
    /// By their hashes in the source.
    trees: HashMap<TreeHash, Copied<TreeHash>>,
    segments: HashMap<SegmentHash, SegmentHash>,
}

impl<'a> TreeTransfer<'a> {
    pub(crate) fn new(source: &'a Reader, uploader: Arc<TreeUploader>, renaming: &'a Renaming) -> Self {
        let target = uploader.chunks.clone();
        Self { source, target, renaming, uploader, trees: HashMap::new(), segments: HashMap::new() }
    }

    /// Copies a tree and all below it, if the target holds every content that they name.
    pub(crate) fn copy_tree(&mut self, tree: TreeHash) -> Result<Copied<TreeHash>> {
        self.copy_tree_at(tree, 0)
    }

    /// Copies a list of segments, and each segment on it.
    pub(crate) fn copy_attributes(&mut self, list: SegmentHash) -> Result<Copied<SegmentHash>> {
        as_obstacle(self.try_copy_attributes(list).map(Ok))
    }

    /// Copies one filetree or segment between siblings, whatever has become of what it names.
    pub(crate) fn copy_blob(&mut self, blob: &BlobId) -> Result<()> {
        match blob {
            BlobId::Tree(tree) => {
                let mut copy = Spill::new(self.target.writer.state.scratch());
                for line in self.lines_of(*tree)? {
                    copy.push(&line?)?;
                }
                self.uploader.add_tree(copy)?;
            }
            BlobId::Segment(segment) => {
                self.copy_segment(*segment)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Makes all that was copied durable, and returns how many blobs that is.
    pub(crate) fn finish(self) -> Result<u64> {
        self.uploader.send_batch()?;
        self.target.writer.wait_for_uploads()?;
        self.target.writer.flush()?;
        Ok(self.uploader.blobs_stored())
    }

    fn copy_tree_at(&mut self, tree: TreeHash, depth: usize) -> Result<Copied<TreeHash>> {
        if let Some(copied) = self.trees.get(&tree) {
            return Ok(copied.clone());
        }
        let copied = as_obstacle(self.rewrite_tree(tree, depth))?;
        self.trees.insert(tree, copied.clone());
        Ok(copied)
    }

    /// Only the hash at the start of a line ever changes, so between siblings the text stays as Arius or we wrote it.
    fn rewrite_tree(&mut self, tree: TreeHash, depth: usize) -> Result<Copied<TreeHash>> {
        if depth > MAX_DEPTH {
            return Err(Damage::corrupt(BlobId::Tree(tree), "it lies deeper than any folder may").into());
        }
        let mut copy = Spill::new(self.target.writer.state.scratch());
        for line in self.lines_of(tree)? {
            let mut line = line?;
            if !line.trim_ascii().is_empty() {
                let (child, name) = Child::parse(&line).map_err(|error| Damage::corrupt(BlobId::Tree(tree), error))?;
                let digits = match self.copy_child(child, name, depth)? {
                    Ok(digits) => digits,
                    Err(obstacle) => return Ok(Err(obstacle)),
                };
                if !self.renaming.keeps_hashes() {
                    line[..digits.len()].copy_from_slice(&digits);
                }
            }
            copy.push(&line)?;
        }
        Ok(Ok(self.uploader.add_tree(copy)?))
    }

    /// Returns the digits of the child's hash in the target.
    fn copy_child(&mut self, child: Child, name: &str, depth: usize) -> Result<Copied<[u8; 64]>> {
        let tree = match child {
            Child::Folder(tree) => tree,
            Child::File(file) => match file.piece_list() {
                Some(list) => list,
                None => {
                    let held = self.renaming.find_in(&self.target, file.content)?;
                    let lacking = || Obstacle::ContentLacking { path: name.to_owned() };
                    return Ok(held.map(|content| content.digits()).ok_or_else(lacking));
                }
            },
        };
        Ok(match self.copy_tree_at(tree, depth + 1)? {
            Ok(copied) => Ok(copied.digits()),
            Err(Obstacle::ContentLacking { path }) => {
                // The names of a split file's pieces mean nothing to a user.
                let is_folder = matches!(child, Child::Folder(_));
                let path = if is_folder { format!("{name}/{path}") } else { name.to_owned() };
                Err(Obstacle::ContentLacking { path })
            }
            Err(obstacle) => Err(obstacle),
        })
    }

    /// Each with its line end.
    fn lines_of(&self, tree: TreeHash) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
        let mut text = read_verified(self.source, &BlobId::Tree(tree), tree.0, filetree::LIMIT)?.into_reader();
        Ok(std::iter::from_fn(move || {
            let mut line = Vec::new();
            match text.by_ref().take(filetree::LINE_LIMIT).read_until(b'\n', &mut line) {
                Ok(0) => None,
                Ok(length) if length as u64 == filetree::LINE_LIMIT => {
                    Some(Err(Damage::corrupt(BlobId::Tree(tree), "a line is over the limit").into()))
                }
                Ok(_) => Some(Ok(line)),
                Err(error) => Some(Err(error.into())),
            }
        }))
    }

    fn try_copy_attributes(&mut self, list: SegmentHash) -> Result<SegmentHash> {
        let mut text = Vec::new();
        for segment in read_segment_list(self.source, list)? {
            Segment { hash: self.copy_segment(segment.hash)?, ..segment }.write(&mut text);
        }
        self.store_segment(text)
    }

    fn copy_segment(&mut self, segment: SegmentHash) -> Result<SegmentHash> {
        let blob = BlobId::Segment(segment);
        if self.renaming.keeps_hashes() && self.uploader.has(&blob) {
            return Ok(segment);
        }
        if let Some(copied) = self.segments.get(&segment) {
            return Ok(*copied);
        }
        let mut text = Vec::new();
        read_verified(self.source, &blob, segment.0, attributes::LIMIT)?.into_reader().read_to_end(&mut text)?;
        let copied = self.store_segment(text)?;
        self.segments.insert(segment, copied);
        Ok(copied)
    }

    fn store_segment(&mut self, text: Vec<u8>) -> Result<SegmentHash> {
        let hash = self.target.writer.hasher().hash(&text);
        if !self.uploader.has(&BlobId::Segment(hash)) {
            self.uploader.store_segment(hash, text)?;
        }
        Ok(hash)
    }
}

/// Damage costs only the snapshots that it reaches.
fn as_obstacle<Hash>(outcome: Result<Copied<Hash>>) -> Result<Copied<Hash>> {
    match outcome {
        Err(Error::Damage(damage)) => Ok(Err(Obstacle::Damage(damage))),
        outcome => outcome,
    }
}
