//! A split file under its temporary name. Unlike other unfinished files, it outlives the restore that began it.

use std::fs::File;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::platform::{self, Dir, FileExt, Kind, Staged, Stat};
use crate::steps::restore::Session;
use crate::steps::restore::output_file::{WRITEBACK_EVERY, write_sparse};
use crate::steps::restore::plan::RestoreItem;

const GROUP_AND_OTHERS: u32 = 0o077;

pub(super) struct PartialFile {
    file: File,
    dir: Arc<Dir>,
    layout: Layout,
    /// It may hold other bytes, such as those of another version, where a piece is still to be written.
    is_resumed: bool,
    unsent: Mutex<Unsent>,
}

/// What has been written since the disk was last told to start on it.
#[derive(Default)]
struct Unsent {
    bytes: u64,
    start: u64,
    end: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub size: u64,
    pub is_sparse: bool,
}

impl Layout {
    /// Whether the file is worth a sync of its own, so that an interruption cannot cost all of it.
    pub(super) fn is_big(self) -> bool {
        self.size >= 64 << 20
    }
}

/// What an earlier restore has left of the file `name`.
pub(super) struct Leftover {
    pub file: File,
    pub stat: Stat,
}

impl Leftover {
    /// `None` unless it is a file of ours that has no other name, and that no other user can have opened.
    pub(super) fn find(session: &Session, dir: &Arc<Dir>, name: &[u8]) -> Option<Self> {
        let temporary = platform::partial_name(name);
        if dir.stat(&temporary).ok()?.kind != Kind::File {
            return None;
        }
        let file = dir.open_file_to_update(&temporary).ok()?;
        let stat = Stat::of(&file).ok()?;
        let is_private = stat.uid == platform::user_id() && stat.mode & GROUP_AND_OTHERS == 0;
        let is_usable =
            stat.kind == Kind::File && stat.links == 1 && (is_private || !session.file_systems.limits(dir).keeps_modes);
        is_usable.then_some(Self { file, stat })
    }
}

/// How to know a partial file again after it has been closed.
#[derive(Clone, Copy)]
pub(super) struct ClosedFile {
    stat: Stat,
    is_resumed: bool,
}

impl ClosedFile {
    pub(super) fn left_over(leftover: &Leftover) -> Self {
        Self { stat: leftover.stat, is_resumed: true }
    }

    fn is(&self, found: &Stat, dir: &Dir) -> bool {
        if dir.keeps_attributes() {
            return self.stat.same_signals(found);
        }
        // FUSE and network mounts may renumber a file that is not open, and round its times.
        self.stat.size == found.size
    }
}

impl PartialFile {
    pub(super) fn create(dir: Arc<Dir>, name: &[u8], layout: Layout) -> io::Result<Self> {
        let file = dir.create_temporary(name, |temporary| dir.create_file(temporary))?;
        // Without room that is set aside, pieces that come out of order would lie scattered over the disk.
        if !layout.is_sparse && dir.keeps_attributes() {
            platform::reserve(&file, layout.size)?;
        }
        Ok(Self { file, dir, layout, is_resumed: false, unsent: Mutex::default() })
    }

    pub(super) fn reopen(
        session: &Session,
        dir: Arc<Dir>,
        name: &[u8],
        layout: Layout,
        closed: ClosedFile,
    ) -> io::Result<Self> {
        match Leftover::find(session, &dir, name) {
            Some(found) if closed.is(&found.stat, &dir) => {
                Ok(Self { file: found.file, dir, layout, is_resumed: closed.is_resumed, unsent: Mutex::default() })
            }
            _ => Err(io::Error::other("another program has changed its unfinished file; restore it again")),
        }
    }

    pub(super) fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let length = bytes.len() as u64;
        if self.layout.is_sparse && self.make_hole(offset, length) {
            write_sparse(&self.file, bytes, offset)?;
        } else {
            self.file.write_all_at(bytes, offset)?;
        }
        self.write_behind(offset, length);
        Ok(())
    }

    /// Sending each small piece to the disk by itself would take half as long again.
    fn write_behind(&self, offset: u64, length: u64) {
        let mut unsent = self.unsent.lock();
        unsent.start = if unsent.bytes == 0 { offset } else { unsent.start.min(offset) };
        unsent.end = unsent.end.max(offset + length);
        unsent.bytes += length;
        if unsent.bytes >= WRITEBACK_EVERY {
            let Unsent { start, end, .. } = std::mem::take(&mut *unsent);
            drop(unsent);
            platform::write_behind(&self.file, start, end - start);
        }
    }

    /// Returns whether the range is now sure to read as zeros.
    fn make_hole(&self, offset: u64, length: u64) -> bool {
        !self.is_resumed || platform::punch_hole(&self.file, offset, length).is_ok()
    }

    pub(super) fn close(self) -> io::Result<ClosedFile> {
        // A later sync, through another descriptor, might not report a write that has failed by then.
        if !self.dir.has_reliable_syncfs() {
            platform::sync_file(&self.file)?;
        }
        Ok(ClosedFile { stat: Stat::of(&self.file)?, is_resumed: self.is_resumed })
    }

    /// Call it once every piece has been written. From then on, a failure removes the file.
    pub(super) fn finish(self, item: &RestoreItem) -> io::Result<Staged> {
        let name = item.path.file_name();
        // This adds a hole at the end, or cuts off the rest of a longer version.
        if Stat::of(&self.file)?.size != self.layout.size {
            self.file.set_len(self.layout.size)?;
        }
        // Once the file has its own mode it may not be resumed, so the long wait for the disk comes before that.
        if self.layout.is_big() {
            platform::sync_file(&self.file)?;
            platform::uncache(&self.file);
        }
        if self.is_resumed
            && let Some(record) = item.wanted.record()
        {
            // An earlier restore may have got as far as the attributes of another version.
            record.attributes.remove_surplus_xattrs(&self.dir, &platform::partial_name(name))?;
        }
        Ok(Staged::adopt(self.file, self.dir, name))
    }
}
