//! The split files that a restore is putting together. Any thread may bring any piece.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::partial_file::{ClosedFile, Layout, PartialFile};
use crate::bits::BitSet;
use crate::cost::Volume;
use crate::monitor::{Counter, printable};
use crate::platform::{self, FolderCursor, Root};
use crate::repository::Result;
use crate::steps::restore::Session;
use crate::steps::restore::file_writer::FileWriter;
use crate::steps::restore::plan::RestoreItem;

/// Any number of files can be unfinished at once, and a process can hold only so many open.
const MAX_OPEN: usize = 64;

/// A position in [`SplitFiles`].
pub(super) type FileNumber = usize;

/// Where one piece is to be written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::steps::restore) struct Placement {
    pub(super) file: FileNumber,
    /// Its position among the pieces of its file.
    pub(super) number: u32,
    pub(super) offset: u64,
    pub size: u64,
}

#[derive(Default)]
pub(in crate::steps::restore) struct SplitFiles {
    files: RwLock<Vec<Arc<SplitFile>>>,
    /// The files that were opened last. All others are closed.
    opened: Mutex<VecDeque<Arc<SplitFile>>>,
}

pub(super) struct SplitFile {
    pub item: RestoreItem,
    layout: Layout,
    progress: Mutex<Progress>,
    /// A piece could not be read, which has been reported.
    lacks_a_piece: AtomicBool,
    /// Writing a piece takes only the read lock.
    state: RwLock<State>,
}

struct Progress {
    missing: u64,
    /// A tar that goes offline while it is read is read again, so a piece can come twice.
    written: BitSet,
}

enum State {
    NotCreated,
    Closed(ClosedFile),
    Open(PartialFile),
    /// It is whole, or has been removed.
    Ended,
}

impl SplitFiles {
    /// The number that the next file gets.
    pub(super) fn next_number(&self) -> FileNumber {
        self.files.read().len()
    }

    pub(super) fn add(&self, item: RestoreItem, layout: Layout, missing: u64, leftover: Option<ClosedFile>) {
        let progress = Mutex::new(Progress { missing, written: BitSet::default() });
        let state = RwLock::new(leftover.map_or(State::NotCreated, State::Closed));
        self.files.write().push(Arc::new(SplitFile {
            item,
            layout,
            progress,
            lacks_a_piece: AtomicBool::new(false),
            state,
        }));
    }

    pub(super) fn get(&self, number: FileNumber) -> Arc<SplitFile> {
        self.files.read()[number].clone()
    }

    /// Writes a piece that has been verified, and finishes its file if that was the last.
    pub(crate) fn write(&self, writer: &mut FileWriter<'_>, placement: Placement, bytes: &[u8]) -> Result<()> {
        let file = self.get(placement.file);
        if bytes.len() as u64 != placement.size {
            self.fail(writer.session, &writer.root, placement, "its piece list gives a wrong length for a piece");
            return Ok(());
        }
        writer.session.monitor().add(Counter::BytesDone, placement.size);
        loop {
            let written = match &*file.state.read() {
                State::Open(partial) => Some(partial.write(bytes, placement.offset)),
                State::Ended => return Ok(()),
                State::NotCreated | State::Closed(_) => None,
            };
            match written {
                Some(Ok(())) => break,
                Some(Err(error)) => return file.fail_to_write(writer, error),
                None => self.open(writer, &file)?,
            }
        }
        if file.note_written(placement) {
            file.finish(writer)?;
        }
        Ok(())
    }

    /// Finishes the files that lacked no piece to begin with.
    pub(super) fn finish_whole_files(&self, writer: &mut FileWriter<'_>) -> Result<()> {
        for file in self.files.read().iter() {
            writer.session.monitor().stop.check()?;
            if file.progress.lock().missing == 0 {
                file.finish(writer)?;
            }
        }
        Ok(())
    }

    /// Fails the file that needs this piece. Each file is reported once.
    pub(crate) fn fail(&self, session: &Session, root: &Root, placement: Placement, cause: impl Display) {
        let file = self.get(placement.file);
        if file.has_ended() || file.lacks_a_piece.swap(true, Relaxed) {
            return;
        }
        // A sibling may have the piece. The restore then resumes from there, and downloads only what is lacking.
        if !session.reader.has_siblings() {
            file.end();
            file.remove(session, root);
        }
        session.fail(&file.item.path, cause);
    }

    /// The files that are neither whole nor given up.
    pub(crate) fn unfinished(&self) -> Volume {
        let files = self.files.read();
        let unfinished = files.iter().filter(|file| !file.has_ended() && !file.lacks_a_piece.load(Relaxed));
        unfinished.map(|file| file.layout.size).collect()
    }

    /// Names the unfinished files that stay in the target, since they are hidden and may be huge.
    pub(crate) fn announce_unfinished(&self, session: &Session) {
        for file in self.files.read().iter() {
            if matches!(*file.state.read(), State::Open(_) | State::Closed(_)) {
                let path = &file.item.path;
                let temporary = printable(platform::partial_name(path.file_name()));
                session.monitor().notice(format!(
                    "{} is unfinished; the same command resumes it from {temporary} in its folder",
                    path.display()
                ));
            }
        }
    }

    fn open(&self, writer: &mut FileWriter<'_>, file: &Arc<SplitFile>) -> Result<()> {
        let mut state = file.state.write();
        if matches!(*state, State::Open(_) | State::Ended) {
            return Ok(());
        }
        match file.create_or_reopen(writer, &state) {
            Ok(partial) => *state = State::Open(partial),
            Err(error) => {
                drop(state);
                return file.fail_to_write(writer, error);
            }
        }
        drop(state);

        let mut opened = self.opened.lock();
        opened.push_back(file.clone());
        if opened.len() > MAX_OPEN
            && let Some(oldest) = opened.pop_front()
        {
            drop(opened);
            oldest.close(writer)?;
        }
        Ok(())
    }
}

impl SplitFile {
    fn create_or_reopen(&self, writer: &mut FileWriter<'_>, state: &State) -> io::Result<PartialFile> {
        let (dir, name) = writer.parent_for_new(&self.item.path)?;
        let State::Closed(closed) = state else { return PartialFile::create(dir, name, self.layout) };
        PartialFile::reopen(writer.session, dir, name, self.layout, *closed)
    }

    fn close(&self, writer: &FileWriter<'_>) -> Result<()> {
        let mut state = self.state.write();
        match std::mem::replace(&mut *state, State::Ended) {
            State::Open(partial) => match partial.close() {
                Ok(closed) => *state = State::Closed(closed),
                Err(error) => return self.remove_and_report(writer, error),
            },
            other => *state = other,
        }
        Ok(())
    }

    /// Returns whether this piece has made the file whole.
    fn note_written(&self, placement: Placement) -> bool {
        let mut progress = self.progress.lock();
        if !progress.written.insert(placement.number) {
            return false;
        }
        progress.missing -= 1;
        progress.missing == 0
    }

    fn finish(&self, writer: &mut FileWriter<'_>) -> Result<()> {
        let partial = match self.end() {
            State::Ended => return Ok(()),
            State::Open(partial) => Ok(partial),
            unopened => self.create_or_reopen(writer, &unopened),
        };
        match partial.and_then(|partial| partial.finish(&self.item)) {
            Ok(staged) => writer.finish_staged(&self.item, staged, self.layout.size)?,
            Err(error) => self.remove_and_report(writer, error)?,
        }
        if self.layout.is_big() {
            writer.publish()?;
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        matches!(*self.state.read(), State::Ended)
    }

    /// Returns the state that it had. Only the one thread that gets another than `Ended` may finish or fail the file.
    fn end(&self) -> State {
        std::mem::replace(&mut *self.state.write(), State::Ended)
    }

    fn fail_to_write(&self, writer: &FileWriter<'_>, error: io::Error) -> Result<()> {
        if matches!(self.end(), State::Ended) {
            return Ok(());
        }
        self.remove_and_report(writer, error)
    }

    fn remove_and_report(&self, writer: &FileWriter<'_>, error: io::Error) -> Result<()> {
        self.remove(writer.session, &writer.root);
        writer.session.fail_to_write(&self.item.path, error)
    }

    fn remove(&self, session: &Session, root: &Root) {
        if let Ok((dir, name)) = session.parent_for_new(&mut FolderCursor::new(root.clone()), &self.item.path) {
            let _ = dir.remove_file(&platform::partial_name(name));
        }
    }
}
