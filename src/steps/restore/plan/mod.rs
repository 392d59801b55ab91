//! Compares a snapshot with the target, and lists what to do. It writes nothing there, and keeps its lists on disk.

mod conflicts;
mod entries;
mod inspect;
mod link_groups;
mod moved_pointers;
mod planner;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Session;
use super::download_list::DownloadList;
use super::split::{LocalPieces, SplitPlanner};
use super::wanted::WantedAttributes;
use crate::format::ContentHash;
use crate::format::path::TreePathBuf;
use crate::parallel::{OrderedMap, join, prefetch};
use crate::platform::{self, Replace, Root};
use crate::repository::snapshots::{History, StoredSnapshot};
use crate::repository::trees::{BATCH_PATH_BYTES, Entry, Selection};
use crate::repository::{Index, Reader, Result};
use crate::spool::Spool;
use entries::{Entries, Scope};
use inspect::{ContentLocation, ExistingEntry, Inspector};
use planner::Planner;

pub(crate) use entries::compile_excludes;

const BATCH_ENTRIES: usize = 256;
const BATCH_BYTES: u64 = 8 << 20;

pub(super) struct Plan {
    pub folders: Spool<FolderItem>,
    pub downloads: DownloadList,
    pub local_pieces: LocalPieces,
    /// What the target has already with the right content, and perhaps with other attributes.
    pub existing: Spool<RestoreItem>,
    /// Symlinks, FIFOs, sockets and device nodes.
    pub special_files: Spool<RestoreItem>,
    pub hard_links: Spool<LinkItem>,
    pub pointers: Spool<PointerItem>,
    /// Every regular file of an in-place restore.
    pub files: Spool<TreePathBuf>,
}

/// One path to write.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RestoreItem {
    pub path: TreePathBuf,
    pub wanted: WantedAttributes,
    /// What has exactly this name, and is to be replaced.
    pub replace: Replace,
}

#[derive(Serialize, Deserialize)]
pub(super) struct FolderItem {
    pub item: RestoreItem,
    /// It was asked for, and does not merely lead to something that was.
    pub is_selected: bool,
    pub exists: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct LinkItem {
    pub item: RestoreItem,
    /// The file to link to.
    pub original: TreePathBuf,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PointerItem {
    /// The file that the pointer stands for.
    pub file: TreePathBuf,
    pub content: ContentHash,
}

impl Plan {
    fn new(reader: &Reader) -> Result<Self> {
        let scratch = reader.state.scratch();
        Ok(Self {
            folders: Spool::new(scratch),
            downloads: DownloadList::new()?,
            local_pieces: LocalPieces::new(scratch),
            existing: Spool::new(scratch),
            special_files: Spool::new(scratch),
            hard_links: Spool::new(scratch),
            pointers: Spool::new(scratch),
            files: Spool::new(scratch),
        })
    }

    fn add_existing(&mut self, session: &Session, item: &RestoreItem, existing: ExistingEntry) -> Result<()> {
        if existing.has_same_attributes && !existing.needs_own_sync && !existing.has_leftover {
            session.note_identical(&item.path);
        } else {
            self.existing.push(item)?;
        }
        Ok(())
    }

    fn add_download(
        &mut self,
        session: &Session,
        inspector: &Inspector,
        item: &RestoreItem,
        location: ContentLocation,
    ) -> Result<()> {
        match location {
            ContentLocation::Known(indexed) => {
                let size = self.downloads.add(item, indexed)?;
                session.note_planned_download(&item.path, size);
            }
            ContentLocation::InPieces(list) => {
                let planner = SplitPlanner {
                    session,
                    index: &inspector.index,
                    root: inspector.root.as_ref(),
                    downloads: &mut self.downloads,
                    local_pieces: &mut self.local_pieces,
                };
                planner.add(item, list)?;
            }
            ContentLocation::Lost(damage) => {
                session.fail(&item.path, format!("{damage}; `arius-run repair` rebuilds the index"));
            }
        }
        Ok(())
    }
}

/// `root` is `None` if the target does not exist yet.
pub(super) fn make(
    session: &Arc<Session>,
    history: &History,
    stored: &StoredSnapshot,
    root: Option<Root>,
) -> Result<Plan> {
    let reader = &session.reader;
    let mut scope = Scope::new(session, history, stored)?;
    let selection = Selection::of(&scope.paths);
    let extra_entries = std::mem::take(&mut scope.extra_entries);
    let index = Index::open(reader)?;
    let (loaded, entries) =
        join(|| load_if_all_needed(&index, &selection), || Entries::new(reader, stored, &scope, extra_entries));
    loaded?;
    let mut entries = entries?;
    let inspector = Arc::new(Inspector { reader: reader.clone(), index, root });
    let mut planner = Planner::new(session, &inspector, stored, selection)?;

    let shared_inspector = inspector.clone();
    let inspect = move |batch| shared_inspector.inspect_batch(batch);
    let next_batch = || next_batch(&mut entries);
    prefetch(next_batch, |batches| {
        // Every batch has the same weight, so the budget is a number of batches.
        let weighed = batches.map(|batch| (1, batch));
        for batch in OrderedMap::new(weighed, batches_ahead(reader), inspect) {
            for inspected in batch? {
                planner.add(inspected)?;
            }
        }
        Ok(())
    })?;
    entries.require_every_path()?;
    let plan = planner.finish()?;
    tracing::debug!(folders = plan.folders.count(), chunks = plan.downloads.chunks.len(), "planned the restore");
    Ok(plan)
}

fn load_if_all_needed(index: &Index, selection: &Selection) -> Result<()> {
    if selection.is_everything() {
        // A damaged shard is reported later, with each file that needs it.
        index.load_all()?;
    }
    Ok(())
}

fn batches_ahead(reader: &Reader) -> u64 {
    let fewest_threads = if reader.profile.remote { 8 } else { 2 };
    let threads = platform::cores().max(fewest_threads);
    2 * threads as u64
}

/// The batch is empty at the end of the walk.
fn next_batch(entries: &mut Entries<'_>) -> Result<Vec<Entry>> {
    let mut batch = Vec::new();
    let mut bytes = 0u64;
    let mut path_bytes = 0;
    while batch.len() < BATCH_ENTRIES && bytes < BATCH_BYTES && path_bytes < BATCH_PATH_BYTES {
        let Some(entry) = entries.next_entry()? else { break };
        if let Some(record) = &entry.record {
            bytes = bytes.saturating_add(record.size);
        }
        path_bytes += entry.path.len();
        batch.push(entry);
    }
    Ok(batch)
}
