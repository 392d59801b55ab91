//! Turns a sorted walk of a source into filetrees and attribute segments.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::reader::MAX_SPLIT_FILES;
use super::upload::TreeUploader;
use crate::format::attributes::{self, Record, Segment};
use crate::format::filetree::{self, Child, FileLine, Form};
use crate::format::path::{self, PathKey, TreePath, compare_names};
use crate::format::{SegmentHash, TreeHash};
use crate::platform::{FileTime, Kind};
use crate::repository::{BlobId, Error, Reader, Result, refuse};
use crate::spool::{Spill, Spool};

/// What a snapshot needs to name all that was added.
#[derive(Clone, Debug)]
pub(crate) struct TreeRoots {
    pub tree: TreeHash,
    pub segment_list: SegmentHash,
    /// Of the attributes without the times of folders, which move too easily to be worth a snapshot.
    pub attributes_checksum: String,
}

pub(crate) struct TreeWriter {
    reader: Arc<Reader>,
    uploader: Arc<TreeUploader>,
    /// From the root down to the latest entry's folder.
    open_folders: Vec<OpenFolder>,
    /// A buffer for one line of a filetree.
    line: Vec<u8>,
    segment: Vec<u8>,
    segment_start: PathKey,
    segment_list: Vec<u8>,
    /// New segments wait here until it is clear that there will be a snapshot.
    waiting_segments: Spool<(SegmentHash, Vec<u8>)>,
    checksum: Xxh3Default,
}

struct OpenFolder {
    stored_name: String,
    filetree: Spill,
    /// The split files whose lines must wait for their stand-ins' turn, in the order of those.
    waiting: VecDeque<(String, Vec<u8>)>,
    split_files: usize,
}

impl OpenFolder {
    fn new(stored_name: String, scratch: &Path) -> Self {
        Self { stored_name, filetree: Spill::new(scratch), waiting: VecDeque::new(), split_files: 0 }
    }

    /// Children come in the order of their stored names.
    fn add(&mut self, child: Child, stored_name: &str, line: &[u8]) -> Result<()> {
        let sorts_before = |stand_in: &str, name: &str| compare_names(stand_in.as_bytes(), name.as_bytes()).is_lt();
        while let Some((_, earlier)) = self.waiting.pop_front_if(|(stand_in, _)| sorts_before(stand_in, stored_name)) {
            self.filetree.push(&earlier)?;
        }
        if !matches!(child, Child::File(FileLine { form: Form::Split, .. })) {
            return Ok(self.filetree.push(line)?);
        }
        self.split_files += 1;
        if self.split_files > MAX_SPLIT_FILES {
            refuse!("a folder has too many split files: the limit is {MAX_SPLIT_FILES}");
        }
        let stand_in = path::split_stand_in(stored_name);
        let position = self.waiting.partition_point(|(other, _)| sorts_before(other, &stand_in));
        self.waiting.insert(position, (stand_in, line.to_vec()));
        Ok(())
    }

    /// The text of its filetree.
    fn finish(mut self) -> Result<Spill> {
        for (_, line) in self.waiting {
            self.filetree.push(&line)?;
        }
        Ok(self.filetree)
    }
}

impl TreeWriter {
    pub(crate) fn new(uploader: &Arc<TreeUploader>) -> Self {
        let reader: &Arc<Reader> = &uploader.chunks.writer;
        Self {
            reader: reader.clone(),
            uploader: uploader.clone(),
            open_folders: Vec::new(),
            line: Vec::new(),
            segment: Vec::new(),
            segment_start: PathKey::default(),
            segment_list: Vec::new(),
            waiting_segments: Spool::new(reader.state.scratch()),
            checksum: Xxh3Default::new(),
        }
    }

    /// Entries come in the order of their keys, from the root on.
    pub(crate) fn add(
        &mut self,
        key: &PathKey,
        path: &TreePath,
        record: &Record,
        file: Option<FileLine>,
    ) -> Result<()> {
        let depth = key.depth();
        self.close_folders_from(depth)?;
        let name = path.file_name();
        let is_at_top = depth == 1;
        if record.kind == Kind::Folder {
            let stored_name = path::stored_name(name, true, is_at_top).into_owned();
            self.open_folders.push(OpenFolder::new(stored_name, self.reader.state.scratch()));
        } else if let Some(file) = file {
            self.add_child(Child::File(file), &path::stored_name(name, false, is_at_top))?;
        }
        self.add_attributes(key, path, record)
    }

    /// Ends the walk. The filetrees are then on their way, and some attributes may wait for `store_attributes`.
    pub(crate) fn finish(&mut self) -> Result<TreeRoots> {
        self.close_folders_from(1)?;
        let Some(root) = self.open_folders.pop() else { return Err(Error::Local("the walk had no root".to_owned())) };
        let tree = self.add_tree(root.finish()?)?;
        self.close_segment()?;
        let list_text = std::mem::take(&mut self.segment_list);
        let segment_list = self.add_segment(list_text)?;
        self.uploader.send_batch()?;
        Ok(TreeRoots { tree, segment_list, attributes_checksum: format!("{:032x}", self.checksum.digest128()) })
    }

    /// Starts the upload of the segments that waited.
    pub(crate) fn store_attributes(&mut self) -> Result<()> {
        let waiting = std::mem::replace(&mut self.waiting_segments, Spool::new(self.reader.state.scratch()));
        for segment in waiting.into_items()? {
            let (hash, text) = segment?;
            self.uploader.store_segment(hash, text)?;
        }
        self.uploader.send_batch()
    }

    fn add_child(&mut self, child: Child, stored_name: &str) -> Result<()> {
        let Some(folder) = self.open_folders.last_mut() else {
            return Err(Error::Local("an entry came before its folder".to_owned()));
        };
        self.line.clear();
        child.write(stored_name, &mut self.line);
        folder.add(child, stored_name, &self.line)
    }

    /// Closes the open folders of this depth and deeper. The root has depth zero.
    fn close_folders_from(&mut self, depth: usize) -> Result<()> {
        while self.open_folders.len() > depth
            && let Some(mut folder) = self.open_folders.pop()
        {
            // As in Arius, a folder with no file beneath it has no filetree. The attributes keep it.
            let stored_name = std::mem::take(&mut folder.stored_name);
            let filetree = folder.finish()?;
            if filetree.length() > 0 {
                let tree = self.add_tree(filetree)?;
                self.add_child(Child::Folder(tree), &stored_name)?;
            }
        }
        Ok(())
    }

    fn add_tree(&mut self, text: Spill) -> Result<TreeHash> {
        if text.length() > filetree::LIMIT {
            refuse!("a folder has too many files: the limit is about seven million");
        }
        self.uploader.add_tree(text)
    }

    fn add_attributes(&mut self, key: &PathKey, path: &TreePath, record: &Record) -> Result<()> {
        if self.segment.is_empty() {
            self.segment_start = key.clone();
        }
        let line_start = self.segment.len();
        record.write(path, &mut self.segment);
        if record.kind == Kind::Folder {
            let mut without_time = record.clone();
            without_time.attributes.mtime = FileTime::default();
            self.line.clear();
            without_time.write(path, &mut self.line);
            self.checksum.update(&self.line);
        } else {
            self.checksum.update(&self.segment[line_start..]);
        }
        if attributes::ends_segment(key, self.segment.len()) {
            self.close_segment()?;
        }
        Ok(())
    }

    fn close_segment(&mut self) -> Result<()> {
        if self.segment.is_empty() {
            return Ok(());
        }
        let text = std::mem::take(&mut self.segment);
        let hash = self.add_segment(text)?;
        let first = std::mem::take(&mut self.segment_start);
        Segment { hash, first }.write(&mut self.segment_list);
        Ok(())
    }

    fn add_segment(&mut self, text: Vec<u8>) -> Result<SegmentHash> {
        if text.len() as u64 > attributes::LIMIT {
            refuse!("the source has too many attributes for one snapshot");
        }
        let hash = self.reader.hasher().hash(&text);
        if self.uploader.has(&BlobId::Segment(hash)) {
            return Ok(hash);
        }
        // A new filetree shows that there will be a snapshot.
        if self.uploader.blobs_stored() > 0 {
            self.uploader.store_segment(hash, text)?;
        } else {
            self.waiting_segments.push(&(hash, text))?;
        }
        Ok(hash)
    }
}
