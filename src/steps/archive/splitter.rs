//! Stores a file or a stream as pieces, with the lists that name them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::context::RunContext;
use super::failure::Failure;
use crate::format::ContentHash;
use crate::format::pieces::{ListBuilder, PieceSize};
use crate::repository::Result;
use crate::repository::blobs::Threads;
use crate::source::splitting::{self, HashedPiece, Input};

/// A content whose pieces and lists are in the repository, or on their way there.
pub(super) struct SplitContent {
    /// The hash of its top list.
    pub content: ContentHash,
    pub size: u64,
}

#[derive(Default)]
pub(super) struct Splitter {
    /// One content takes every core, and a second would only double the memory and the tars in flight.
    busy: Mutex<()>,
    /// How many contents had a piece that the repository lacked.
    new_contents: AtomicU64,
}

impl Splitter {
    /// Reads the input once, and shows `observe` each piece in order. `None` if the input is empty.
    pub(super) fn store(
        &self,
        context: &RunContext,
        input: &mut dyn Input,
        piece_size: PieceSize,
        mut observe: impl FnMut(&HashedPiece) + Send,
    ) -> Result<Option<SplitContent>, Failure> {
        let _busy = self.busy.lock();
        let writer = context.writer();
        let tars_in_parallel = writer.settings.tars_in_parallel;
        let is_new = AtomicBool::new(false);
        let pack = |pieces: &[HashedPiece], threads| -> Result<()> {
            let mut tar = context.packer.tar_writer(threads);
            for hashed in pieces {
                if tar.add_piece_if_new(hashed.piece.content, hashed.bytes.clone())? {
                    is_new.store(true, Relaxed);
                }
            }
            Ok(())
        };
        let mut lists = ListBuilder::new(writer.hasher(), piece_size);
        let in_parallel = |pieces: &[HashedPiece]| -> Result<(), Failure> {
            if tars_in_parallel {
                pack(pieces, Threads::One)?;
            }
            Ok(())
        };
        let in_order = |pieces: &[HashedPiece]| -> Result<(), Failure> {
            if !tars_in_parallel {
                pack(pieces, Threads::All)?;
            }
            for hashed in pieces {
                lists.add(hashed.piece.content, hashed.piece.size);
                observe(hashed);
            }
            Ok(context.trees.add_piece_lists(lists.take_finished())?)
        };
        let size = splitting::split(input, writer.cutter(), piece_size, in_parallel, in_order)?;

        let top_list = lists.finish();
        context.trees.add_piece_lists(lists.take_finished())?;
        if is_new.into_inner() {
            self.new_contents.fetch_add(1, Relaxed);
        }
        Ok(top_list.map(|list| SplitContent { content: ContentHash(list.0), size }))
    }

    pub(super) fn new_contents(&self) -> u64 {
        self.new_contents.load(Relaxed)
    }
}
