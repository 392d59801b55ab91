//! One file that is being filled under its temporary name.

use std::fs::File;
use std::io;

use crate::clock::Stopped;
use crate::monitor::{Counter, Monitor};
use crate::platform::{self, FileExt, Staged};

pub(super) const WRITEBACK_EVERY: u64 = 4 << 20;
const COPY_PIECE: usize = 1 << 20;
const PAGE: usize = 4096;

/// After a failure it writes nothing more, and keeps the error for `finish`. The download that feeds it can then go
/// on to the other files of its chunk.
pub(super) struct OutputFile<'a> {
    monitor: &'a Monitor,
    staged: Staged,
    is_sparse: bool,
    length: u64,
    outcome: io::Result<()>,
}

impl<'a> OutputFile<'a> {
    pub(crate) fn new(staged: Staged, is_sparse: bool, monitor: &'a Monitor) -> Self {
        Self { monitor, staged, is_sparse, length: 0, outcome: Ok(()) }
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn write(&mut self, piece: &[u8]) {
        let file = &self.staged.file;
        let start = self.length;
        if self.outcome.is_ok() {
            self.outcome =
                if self.is_sparse { write_sparse(file, piece, start) } else { file.write_all_at(piece, start) };
        }
        self.length += piece.len() as u64;
        let stretch = start / WRITEBACK_EVERY;
        if self.length / WRITEBACK_EVERY != stretch {
            platform::write_behind(file, stretch * WRITEBACK_EVERY, WRITEBACK_EVERY);
        }
        self.monitor.add(Counter::BytesDone, piece.len() as u64);
    }

    /// If the original could not be written, the copy fails with the same error.
    pub(crate) fn copy_output(&mut self, original: &Self) -> Result<(), Stopped> {
        if let Err(error) = &original.outcome {
            self.outcome = Err(io::Error::new(error.kind(), error.to_string()));
            return Ok(());
        }
        self.copy_file(&original.staged.file)
    }

    /// After a stop the copy is not whole, and must be dropped.
    pub(crate) fn copy_file(&mut self, original: &File) -> Result<(), Stopped> {
        let mut buffer = Vec::new();
        while self.outcome.is_ok() {
            self.monitor.stop.check()?;
            buffer.clear();
            match platform::append_read_at(original, self.length, COPY_PIECE, &mut buffer) {
                Ok(0) => break,
                Ok(_) => self.write(&buffer),
                Err(error) => self.outcome = Err(error),
            }
        }
        Ok(())
    }

    /// Gives a sparse file its full length, since no write does that for a hole at the end.
    pub(crate) fn extend_over_last_hole(&mut self) {
        if self.is_sparse && self.outcome.is_ok() {
            self.outcome = self.staged.file.set_len(self.length);
        }
    }

    pub(crate) fn finish(mut self) -> io::Result<Staged> {
        self.extend_over_last_hole();
        self.outcome?;
        Ok(self.staged)
    }
}

/// Writes `piece` at `offset`, except for its pages that hold only zeros.
pub(super) fn write_sparse(file: &File, piece: &[u8], offset: u64) -> io::Result<()> {
    static ZEROS: [u8; PAGE] = [0; PAGE];
    let to_page_boundary = (offset.next_multiple_of(PAGE as u64) - offset) as usize;
    let (first_page, rest) = piece.split_at(to_page_boundary.min(piece.len()));
    let mut position = 0;
    let mut data_start = 0;
    for page in std::iter::once(first_page).chain(rest.chunks(PAGE)) {
        if *page == ZEROS[..page.len()] {
            file.write_all_at(&piece[data_start..position], offset + data_start as u64)?;
            data_start = position + page.len();
        }
        position += page.len();
    }
    file.write_all_at(&piece[data_start..], offset + data_start as u64)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::platform::Dir;

    #[test]
    fn a_stop_during_a_copy_is_no_failure_of_the_file_and_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let dir = Arc::new(Dir::open(folder.path()).unwrap());
        let monitor = Monitor::default();
        let mut output = OutputFile::new(Staged::create(dir, b"copy").unwrap(), false, &monitor);
        monitor.stop.request();
        assert!(matches!(output.copy_file(&tempfile::tempfile().unwrap()), Err(Stopped::Requested)));
        drop(output);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
