//! Writes files under temporary names, and gives many their real names for the price of one sync.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Session;
use super::output_file::OutputFile;
use super::plan::RestoreItem;
use super::set_attributes::set_attributes;
use crate::clock::Stopped;
use crate::format::path::TreePath;
use crate::monitor::Counter;
use crate::platform::{self, Dir, FolderCursor, Publisher, Root, Staged};
use crate::repository::{Context, Result};

/// From this size on, a file is sent to the disk at once and then dropped from the page cache.
const WRITE_BEHIND_FROM: u64 = 64 << 10;
/// Of the descriptors that the process may have, one writer keeps at most one in this many open for that.
const CACHED_FILES_SHARE: usize = 128;
const FILES_PER_SYNC: usize = 20_000;
const PATH_BYTES_PER_SYNC: usize = 4 << 20;
const SYNC_INTERVAL: Duration = Duration::from_secs(2);

/// Each thread has its own. Call `publish` at the end, or the files that still wait are removed.
pub(super) struct FileWriter<'a> {
    pub session: &'a Session,
    pub root: Root,
    cursor: FolderCursor,
    publisher: Publisher,
    /// In the publisher's order.
    unpublished: Vec<UnpublishedFile>,
    unpublished_path_bytes: usize,
    sync_due: Instant,
    /// The latest big files, until they have had time to reach the disk.
    cached: VecDeque<CachedFile>,
}

struct UnpublishedFile {
    size: u64,
    has_hard_links: bool,
}

struct CachedFile {
    file: File,
    size: u64,
}

impl<'a> FileWriter<'a> {
    pub(crate) fn new(session: &'a Session, root: &Root) -> Self {
        Self {
            session,
            root: root.clone(),
            cursor: FolderCursor::new(root.clone()),
            publisher: Publisher::new(root.clone()),
            unpublished: Vec::new(),
            unpublished_path_bytes: 0,
            sync_due: Instant::now() + SYNC_INTERVAL,
            cached: VecDeque::new(),
        }
    }

    /// Lends `work` a writer. The files that are whole get their names, however the work ends.
    pub(crate) fn scoped(session: &'a Session, root: &Root, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut writer = Self::new(session, root);
        let outcome = work(&mut writer);
        let published = writer.publish();
        outcome?;
        published
    }

    /// Makes this writer, one of several, sync at other moments than the rest, so that they never all wait for the disk.
    pub(crate) fn take_turn(&mut self, number: usize, writers: usize) {
        self.sync_due = Instant::now() + SYNC_INTERVAL.mul_f64((number + 1) as f64 / writers as f64);
    }

    /// The folder in which to make `path`, and its name there.
    pub(crate) fn parent_for_new<'p>(&mut self, path: &'p TreePath) -> io::Result<(Arc<Dir>, &'p [u8])> {
        self.session.parent_for_new(&mut self.cursor, path)
    }

    /// Creates a file, has `fill` write it, and finishes it. A failure that concerns this file alone is only reported.
    pub(crate) fn write_file(
        &mut self,
        item: &RestoreItem,
        fill: impl FnOnce(&mut OutputFile<'a>) -> Result<(), Stopped>,
    ) -> Result<()> {
        match self.create(item) {
            Ok(mut output) => {
                fill(&mut output)?;
                self.finish(item, output)
            }
            Err(error) => {
                self.session.fail_to_write(&item.path, error)?;
                self.count_and_publish_if_due()
            }
        }
    }

    pub(crate) fn create(&mut self, item: &RestoreItem) -> io::Result<OutputFile<'a>> {
        let (dir, name) = self.parent_for_new(&item.path)?;
        let is_sparse = item.wanted.record().is_some_and(|record| record.sparse);
        Ok(OutputFile::new(Staged::create(dir, name)?, is_sparse, self.session.monitor()))
    }

    /// The content must have been verified. The file gets its attributes now, and its name at the next `publish`.
    pub(crate) fn finish(&mut self, item: &RestoreItem, output: OutputFile<'_>) -> Result<()> {
        let size = output.length();
        match output.finish() {
            Ok(staged) => self.finish_staged(item, staged, size),
            Err(error) => {
                self.session.fail_to_write(&item.path, error)?;
                self.count_and_publish_if_due()
            }
        }
    }

    /// The same for a file that was filled in another way.
    pub(crate) fn finish_staged(&mut self, item: &RestoreItem, staged: Staged, size: u64) -> Result<()> {
        if let Err(error) = self.enqueue(item, staged, size) {
            self.session.fail_to_write(&item.path, error)?;
        }
        self.count_and_publish_if_due()
    }

    fn enqueue(&mut self, item: &RestoreItem, staged: Staged, size: u64) -> io::Result<()> {
        set_attributes(self.session, item, &staged.dir, &staged.file);
        if platform::CAN_UNCACHE && size >= WRITE_BEHIND_FROM {
            self.write_behind(&staged.file, size);
        }
        self.publisher.add(staged, item.path.to_vec(), item.replace)?;
        let has_hard_links = item.wanted.record().is_some_and(|record| record.link.is_some());
        self.unpublished.push(UnpublishedFile { size, has_hard_links });
        self.unpublished_path_bytes += item.path.len();
        Ok(())
    }

    fn write_behind(&mut self, file: &File, size: u64) {
        platform::write_behind(file, 0, size);
        let most_files = platform::open_file_limit() / CACHED_FILES_SHARE;
        let mut cached_bytes: u64 = self.cached.iter().map(|cached| cached.size).sum();
        while (cached_bytes > platform::WRITE_LAG || self.cached.len() >= most_files)
            && let Some(oldest) = self.cached.pop_front()
        {
            platform::uncache(&oldest.file);
            cached_bytes -= oldest.size;
        }
        if let Ok(file) = file.try_clone() {
            self.cached.push_back(CachedFile { file, size });
        }
    }

    fn count_and_publish_if_due(&mut self) -> Result<()> {
        self.session.monitor().add(Counter::FilesDone, 1);
        let is_full = is_batch_full(self.unpublished.len(), self.unpublished_path_bytes);
        if is_full || Instant::now() >= self.sync_due {
            self.publish()?;
        }
        Ok(())
    }

    /// Syncs the finished files, and gives them their names.
    pub(crate) fn publish(&mut self) -> Result<()> {
        let session = self.session;
        let mut unpublished = self.unpublished.drain(..);
        let mut fatal_error = None;
        let synced = self.publisher.publish(|path, renamed| {
            let path = TreePath::new(path);
            let file = unpublished.next().expect("the publisher has the same files");
            match renamed {
                Ok(()) => note_restored(session, path, &file),
                Err(error) => {
                    if let Err(error) = session.fail_to_write(path, error) {
                        fatal_error = Some(error);
                    }
                }
            }
        });
        self.sync_due = Instant::now() + SYNC_INTERVAL;
        self.unpublished_path_bytes = 0;
        if let Err(error) = synced {
            // A failed sync may have lost data, and a later one would not say so. These files must never be named.
            self.publisher = Publisher::new(self.root.clone());
            return Err(error).with_context(|| session.cannot_sync());
        }
        match fatal_error {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}

fn note_restored(session: &Session, path: &TreePath, file: &UnpublishedFile) {
    session.report.lock().restored.add(file.size);
    session.monitor().explain(path, "restored");
    if file.has_hard_links {
        session.linkable_files.lock().insert(path.to_owned());
    }
}

/// There is a limit because the paths of unpublished files are held in memory.
pub(super) fn is_batch_full(files: usize, path_bytes: usize) -> bool {
    files >= FILES_PER_SYNC || path_bytes >= PATH_BYTES_PER_SYNC
}
