//! Every entry that a run has recorded so far. Another thread can read them while more are added.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::format::attributes::Record;
use crate::format::filetree::FileLine;
use crate::format::path::{PathKey, TreePath, TreePathBuf};
use crate::platform::{FileExt, Kind};
use crate::spool::scratch_error;

const BLOCK_SIZE: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct LoggedEntry {
    pub key: PathKey,
    pub path: TreePathBuf,
    pub record: Record,
    pub file: Option<FileLine>,
}

pub(super) struct EntryLog {
    scratch: PathBuf,
    blocks: Mutex<Blocks>,
}

/// Each block holds whole entries.
#[derive(Clone, Default)]
struct Blocks {
    file: Option<Arc<File>>,
    in_file: Vec<Range<u64>>,
    last: Vec<u8>,
}

impl EntryLog {
    pub(super) fn new(scratch: &Path) -> Self {
        Self { scratch: scratch.to_owned(), blocks: Mutex::default() }
    }

    pub(super) fn add(&self, path: &TreePath, record: &Record, file: Option<FileLine>) -> io::Result<()> {
        let mut blocks = self.blocks.lock();
        // Serde would take the path a byte at a time, and every run logs every entry.
        postcard::to_io(&(path.len(), record, file), &mut blocks.last).map_err(io::Error::other)?;
        blocks.last.extend_from_slice(path);
        if blocks.last.len() >= BLOCK_SIZE {
            blocks.write_last(&self.scratch).map_err(scratch_error)?;
        }
        Ok(())
    }

    /// The entries that have been added by now, in order.
    pub(super) fn read(&self) -> LogReader {
        LogReader { blocks: self.blocks.lock().clone(), next_block: 0, block: Vec::new(), position: 0 }
    }
}

impl Blocks {
    fn write_last(&mut self, scratch: &Path) -> io::Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => Arc::new(tempfile::tempfile_in(scratch)?),
        };
        let start = self.in_file.last().map_or(0, |block| block.end);
        self.file.insert(file).write_all_at(&self.last, start)?;
        self.in_file.push(start..start + self.last.len() as u64);
        self.last.clear();
        Ok(())
    }
}

pub(super) struct LogReader {
    blocks: Blocks,
    next_block: usize,
    block: Vec<u8>,
    position: usize,
}

impl LogReader {
    pub(super) fn next_entry(&mut self) -> io::Result<Option<LoggedEntry>> {
        if self.position == self.block.len() {
            self.read_block().map_err(scratch_error)?;
        }
        if self.block.is_empty() {
            return Ok(None);
        }
        let ((path_length, record, file), rest): ((usize, Record, _), _) =
            postcard::take_from_bytes(&self.block[self.position..]).map_err(io::Error::other)?;
        let (path, rest) = rest.split_at_checked(path_length).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.position = self.block.len() - rest.len();
        let key = PathKey::of(path, record.kind == Kind::Folder);
        Ok(Some(LoggedEntry { key, path: path.to_vec().into(), record, file }))
    }

    fn read_block(&mut self) -> io::Result<()> {
        self.position = 0;
        let (Some(file), Some(range)) = (&self.blocks.file, self.blocks.in_file.get(self.next_block)) else {
            self.block = std::mem::take(&mut self.blocks.last);
            return Ok(());
        };
        self.next_block += 1;
        self.block.resize((range.end - range.start) as usize, 0);
        file.read_exact_at(&mut self.block, range.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_the_entries_so_far_across_blocks() {
        let folder = tempfile::tempdir().unwrap();
        let log = EntryLog::new(folder.path());
        let record = Record::new(Kind::Folder, Default::default());
        let paths: Vec<Vec<u8>> = (0..3000).map(|number| format!("{number:01000}").into_bytes()).collect();
        for path in &paths {
            log.add(TreePath::new(path), &record, None).unwrap();
        }
        let mut reader = log.read();
        log.add(TreePath::new(b"later"), &record, None).unwrap();
        let read = std::iter::from_fn(|| reader.next_entry().unwrap());
        assert!(read.map(|entry| entry.path.into_bytes()).eq(paths));
    }
}
