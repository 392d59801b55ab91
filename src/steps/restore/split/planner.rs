//! Decides where each piece of a split file is to come from. It writes nothing in the target.

use serde::{Deserialize, Serialize};

use super::assembly::Placement;
use super::comparison;
use super::local_pieces::{LocalPiece, LocalPieces, LocalSource};
use super::older_copy::OlderCopy;
use super::partial_file::{ClosedFile, Layout, Leftover};
use crate::bits::BitSet;
use crate::format::TreeHash;
use crate::format::pieces::{Piece, PieceSize};
use crate::format::shard::IndexEntry;
use crate::platform::{FolderCursor, Root};
use crate::repository::trees::{ListSurvey, Pieces};
use crate::repository::{BlobId, Damage, Error, Index, Result};
use crate::spool::Spool;
use crate::steps::restore::Session;
use crate::steps::restore::download_list::DownloadList;
use crate::steps::restore::plan::RestoreItem;

pub(in crate::steps::restore) struct SplitPlanner<'a> {
    pub session: &'a Session,
    pub index: &'a Index,
    /// `None` if the target does not exist yet.
    pub root: Option<&'a Root>,
    pub downloads: &'a mut DownloadList,
    pub local_pieces: &'a mut LocalPieces,
}

/// A piece that is still to be written.
#[derive(Serialize, Deserialize)]
enum LackingPiece {
    Local(LocalPiece),
    Stored(Placement, IndexEntry),
}

struct FilePlan {
    layout: Layout,
    leftover: Option<ClosedFile>,
    lacking: Spool<LackingPiece>,
}

/// What the target has that may spare a download.
#[derive(Default)]
struct LocalFiles<'a> {
    leftover: Option<Leftover>,
    /// The file that is to be replaced.
    older_copy: Option<OlderCopy<'a>>,
}

impl SplitPlanner<'_> {
    /// A file that damage keeps from being whole is reported, and nothing of it is downloaded.
    pub(crate) fn add(self, item: &RestoreItem, list: TreeHash) -> Result<()> {
        let FilePlan { layout, leftover, lacking } = match self.plan(item, list) {
            Ok(plan) => plan,
            Err(Error::Damage(damage)) => {
                self.session.fail(&item.path, format!("{damage}; {}", damage.advice()));
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        self.session.split_files.add(item.clone(), layout, lacking.count(), leftover);
        for piece in lacking.into_items()? {
            match piece? {
                LackingPiece::Local(piece) => self.local_pieces.add(&piece)?,
                LackingPiece::Stored(placement, indexed) => self.downloads.add_piece(placement, indexed)?,
            }
        }
        self.session.note_planned_download(&item.path, layout.size);
        Ok(())
    }

    fn plan(&self, item: &RestoreItem, list: TreeHash) -> Result<FilePlan> {
        let reader = &self.session.reader;
        let layout = self.layout(item, list)?;
        self.index.prefetch_for_pieces(layout.size)?;
        let mut pieces = Pieces::open(reader, list)?;
        let LocalFiles { leftover, mut older_copy } = self.local_files(item, pieces.piece_size());
        let in_place = match &leftover {
            Some(leftover) => comparison::pieces_in_place(reader, list, &leftover.file)?,
            None => BitSet::default(),
        };
        let leftover_size = leftover.as_ref().map_or(0, |leftover| leftover.stat.size);

        let mut lacking = Spool::new(reader.state.scratch());
        let file = self.session.split_files.next_number();
        for number in 0.. {
            reader.monitor.stop.check()?;
            let Some(piece) = pieces.next_piece()? else { break };
            let is_new_hole = layout.is_sparse && piece.offset >= leftover_size && reader.cutter().is_zeros(&piece);
            if !is_new_hole && !in_place.contains(number) {
                let placement = Placement { file, number, offset: piece.offset, size: piece.size };
                lacking.push(&self.find_source(&piece, placement, older_copy.as_mut())?)?;
            }
        }
        Ok(FilePlan { layout, leftover: leftover.as_ref().map(ClosedFile::left_over), lacking })
    }

    fn layout(&self, item: &RestoreItem, list: TreeHash) -> Result<Layout> {
        let size = ListSurvey::new(&self.session.reader).add_file(list, |_content, _size| Ok(()))?;
        // Where the attributes are lost, holes are the choice that cannot fill the disk.
        let Some(record) = item.wanted.record() else { return Ok(Layout { size, is_sparse: true }) };
        if record.size != size {
            let cause = format!("it lists {size} bytes for a file of {}", record.size);
            return Err(Damage::corrupt(BlobId::Tree(list), cause).into());
        }
        Ok(Layout { size, is_sparse: record.sparse })
    }

    /// Whatever cannot be opened only costs a download.
    fn local_files(&self, item: &RestoreItem, piece_size: PieceSize) -> LocalFiles<'_> {
        let Some(root) = self.root else { return LocalFiles::default() };
        let Ok((dir, name)) = FolderCursor::new(root.clone()).parent_of(&item.path) else {
            return LocalFiles::default();
        };
        let older_copy = if item.replace.is_allowed() {
            OlderCopy::open(&self.session.reader, &dir, name, piece_size)
        } else {
            None
        };
        LocalFiles { leftover: Leftover::find(self.session, &dir, name), older_copy }
    }

    fn find_source(
        &self,
        piece: &Piece,
        placement: Placement,
        older_copy: Option<&mut OlderCopy<'_>>,
    ) -> Result<LackingPiece> {
        if self.session.reader.cutter().is_zeros(piece) {
            return Ok(LackingPiece::Local(LocalPiece { placement, source: LocalSource::Zeros }));
        }
        if let Some(older_copy) = older_copy
            && let Some(offset) = older_copy.find(piece)?
        {
            let source = LocalSource::OlderCopy { content: piece.content, offset };
            return Ok(LackingPiece::Local(LocalPiece { placement, source }));
        }
        Ok(LackingPiece::Stored(placement, self.index.require(piece.content)?))
    }
}
