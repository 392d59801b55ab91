//! Writes the pieces that need no download: zeros, and what the files that are being replaced have.

use std::fs::File;
use std::io;
use std::path::Path;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::MAX_THREADS;
use super::assembly::{FileNumber, Placement};
use crate::format::ContentHash;
use crate::monitor::Counter;
use crate::parallel::in_flight;
use crate::platform::{self, FileExt, Root};
use crate::repository::{Error, Index, Result};
use crate::spool::Spool;
use crate::steps::restore::Session;
use crate::steps::restore::download_list::DownloadList;
use crate::steps::restore::file_writer::FileWriter;

pub(in crate::steps::restore) struct LocalPieces {
    pieces: Spool<LocalPiece>,
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct LocalPiece {
    pub placement: Placement,
    pub source: LocalSource,
}

#[derive(Serialize, Deserialize)]
pub(super) enum LocalSource {
    Zeros,
    OlderCopy { content: ContentHash, offset: u64 },
}

/// A piece that its older copy no longer has, since that has changed since the plan.
#[derive(Serialize, Deserialize)]
struct VanishedPiece {
    placement: Placement,
    content: ContentHash,
}

impl LocalPieces {
    pub(crate) fn new(scratch: &Path) -> Self {
        Self { pieces: Spool::new(scratch), bytes: 0 }
    }

    pub(super) fn add(&mut self, piece: &LocalPiece) -> Result<()> {
        self.bytes += piece.placement.size;
        Ok(self.pieces.push(piece)?)
    }

    /// Returns the pieces that have to be downloaded after all.
    pub(crate) fn write(self, session: &Session, root: &Root) -> Result<Option<DownloadList>> {
        let Self { pieces, bytes } = self;
        if pieces.count() > 0 {
            session.monitor().begin("reusing local data");
            session.monitor().set(Counter::BytesTotal, bytes);
        }
        let threads = platform::cores().min(MAX_THREADS).min(pieces.count() as usize);
        let queue = Mutex::new(pieces.into_items()?);
        let vanished = Mutex::new(Spool::new(session.reader.state.scratch()));
        in_flight(threads, 0..threads, |_thread| {
            FileWriter::scoped(session, root, |writer| {
                let mut copier = Copier { writer, vanished: &vanished, older_copy: None, buffer: Vec::new() };
                loop {
                    let Some(piece) = queue.lock().next() else { return Ok(()) };
                    session.monitor().stop.check()?;
                    copier.write(piece?)?;
                }
            })
        })?;
        FileWriter::scoped(session, root, |writer| session.split_files.finish_whole_files(writer))?;
        list_downloads(session, root, vanished.into_inner())
    }
}

fn list_downloads(session: &Session, root: &Root, pieces: Spool<VanishedPiece>) -> Result<Option<DownloadList>> {
    if pieces.count() == 0 {
        return Ok(None);
    }
    let index = Index::open(&session.reader)?;
    let mut downloads = DownloadList::new()?;
    for piece in pieces.into_items()? {
        let VanishedPiece { placement, content } = piece?;
        match index.require(content) {
            Ok(indexed) => downloads.add_piece(placement, indexed)?,
            Err(Error::Damage(damage)) => session.split_files.fail(session, root, placement, damage),
            Err(error) => return Err(error),
        }
    }
    downloads.sort()?;
    Ok(Some(downloads))
}

/// One thread's share of the work.
struct Copier<'a, 'b> {
    writer: &'a mut FileWriter<'b>,
    vanished: &'a Mutex<Spool<VanishedPiece>>,
    /// The one that was read last.
    older_copy: Option<OpenCopy>,
    buffer: Vec<u8>,
}

struct OpenCopy {
    replaced_by: FileNumber,
    file: File,
}

impl Copier<'_, '_> {
    fn write(&mut self, piece: LocalPiece) -> Result<()> {
        let session = self.writer.session;
        let LocalPiece { placement, source } = piece;
        self.buffer.resize(placement.size as usize, 0);
        match source {
            LocalSource::Zeros => self.buffer.fill(0),
            LocalSource::OlderCopy { content, offset } => {
                let is_intact = self.read_older_copy(placement.file, offset).is_ok()
                    && session.reader.hasher().hash::<ContentHash>(&self.buffer) == content;
                if !is_intact {
                    return Ok(self.vanished.lock().push(&VanishedPiece { placement, content })?);
                }
            }
        }
        session.split_files.write(self.writer, placement, &self.buffer)
    }

    fn read_older_copy(&mut self, number: FileNumber, offset: u64) -> io::Result<()> {
        let copy = match self.older_copy.take() {
            Some(copy) if copy.replaced_by == number => copy,
            _ => {
                let split_file = self.writer.session.split_files.get(number);
                let (dir, name) = self.writer.parent_for_new(&split_file.item.path)?;
                OpenCopy { replaced_by: number, file: dir.open_file(name)? }
            }
        };
        self.older_copy.insert(copy).file.read_exact_at(&mut self.buffer, offset)
    }
}
