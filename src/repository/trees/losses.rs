//! Which paths of which snapshots cannot be restored, and the list of those that a repair leaves for each job.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Entry, ListSurvey, Selection, Usage, Walk, WalkItem};
use crate::format::filetree::FileLine;
use crate::format::path::TreePath;
use crate::format::{ContentHash, Malformed, TreeHash, layout};
use crate::repository::snapshots::{StoredSnapshot, job_blob};
use crate::repository::{BlobId, Context, Damage, Error, Reader, Result, Writer};
use crate::store::Condition;

/// A list names at most this many paths.
const MAX_LOSSES: usize = 100_000;
const LIST_LIMIT: u64 = 64 << 20;
const SNAPSHOTS_NAMED: usize = 5;

/// A file, folder or stretch of attributes that some snapshots cannot restore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Loss {
    /// Escaped for display.
    pub path: String,
    pub missing: LostPart,
    /// The first few of the snapshots that need it.
    pub snapshots: Vec<String>,
    pub snapshot_count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LostPart {
    Content(ContentHash),
    /// Some pieces of the split file that has this top list.
    Pieces(TreeHash),
    /// A filetree, a piece list or an attribute segment.
    Blob(BlobId),
}

impl Loss {
    pub(crate) fn affected_snapshots(&self) -> String {
        let noun = if self.snapshot_count == 1 { "snapshot" } else { "snapshots" };
        let named = self.snapshots.join(", ");
        match self.snapshot_count.saturating_sub(self.snapshots.len() as u64) {
            0 => format!("{noun} {named}"),
            more => format!("{noun} {named} and {more} more"),
        }
    }
}

/// The files whose content `is_lost`, and the paths that the damage in `usage` hits. `usage` is that of `snapshots`.
pub(crate) fn find(
    reader: &Arc<Reader>,
    snapshots: &[&StoredSnapshot],
    usage: &Usage,
    is_lost: impl Fn(ContentHash) -> Result<bool>,
) -> Result<Vec<Loss>> {
    let mut losses = Losses::default();
    let mut split_files = HashMap::new();
    let mut intact = IntactTrees::default();
    // Skipping a folder skips its attributes too, so none is skipped where attributes are lost.
    let may_skip = usage.damage.iter().all(|damage| matches!(damage.blob(), BlobId::Tree(_)));
    for stored in snapshots {
        let mut walk = Walk::new(reader, &stored.snapshot, Selection::default())?;
        while let Some(item) = walk.next_item()? {
            let entry = match item {
                WalkItem::Entry(entry) => entry,
                WalkItem::Damaged { path, damage } => {
                    intact.note_loss();
                    losses.add(&path, LostPart::Blob(damage.blob().clone()), &stored.name);
                    continue;
                }
            };
            let is_intact_folder = intact.visit(&entry);
            if is_intact_folder && may_skip {
                walk.skip_folder();
            }
            if let Some(file) = entry.file()
                && let Some(missing) = lost_part_of(reader, file, &is_lost, &mut split_files)?
            {
                intact.note_loss();
                losses.add(&entry.path, missing, &stored.name);
            }
        }
        intact.leave_folders_from(0);
    }
    Ok(losses.0.into_values().collect())
}

/// `split_files` remembers the answer for each top list, since many snapshots share one.
fn lost_part_of(
    reader: &Reader,
    file: FileLine,
    is_lost: &impl Fn(ContentHash) -> Result<bool>,
    split_files: &mut HashMap<TreeHash, Option<LostPart>>,
) -> Result<Option<LostPart>> {
    let Some(list) = file.piece_list() else {
        return Ok(is_lost(file.content)?.then_some(LostPart::Content(file.content)));
    };
    if let Some(known) = split_files.get(&list) {
        return Ok(known.clone());
    }
    let missing = lost_part_of_split_file(reader, list, is_lost)?;
    split_files.insert(list, missing.clone());
    Ok(missing)
}

/// A damaged piece list comes before any lost piece. `None` if the file is whole.
pub(crate) fn lost_part_of_split_file(
    reader: &Reader,
    list: TreeHash,
    is_lost: impl Fn(ContentHash) -> Result<bool>,
) -> Result<Option<LostPart>> {
    let mut has_lost_piece = false;
    let surveyed = ListSurvey::new(reader).add_file(list, |piece, _size| {
        has_lost_piece = has_lost_piece || is_lost(piece)?;
        Ok(())
    });
    match surveyed {
        Ok(_size) => Ok(has_lost_piece.then_some(LostPart::Pieces(list))),
        Err(Error::Damage(damage)) => Ok(Some(LostPart::Blob(damage.blob().clone()))),
        Err(error) => Err(error),
    }
}

/// The trees under which nothing is lost. Snapshots share most of theirs, so each is walked only once.
#[derive(Default)]
struct IntactTrees {
    finished: HashSet<TreeHash>,
    /// The folders being walked in which nothing has been found lost so far, each with its depth.
    open: Vec<(usize, TreeHash)>,
}

impl IntactTrees {
    /// Returns whether the entry is a folder that is known to be intact.
    fn visit(&mut self, entry: &Entry) -> bool {
        let depth = entry.key.depth();
        self.leave_folders_from(depth);
        let Some(tree) = entry.tree() else { return false };
        self.open.push((depth, tree));
        self.finished.contains(&tree)
    }

    fn leave_folders_from(&mut self, depth: usize) {
        while let Some((_, tree)) = self.open.pop_if(|(folder_depth, _)| *folder_depth >= depth) {
            self.finished.insert(tree);
        }
    }

    fn note_loss(&mut self) {
        self.open.clear();
    }
}

#[derive(Default)]
struct Losses(BTreeMap<(String, LostPart), Loss>);

impl Losses {
    fn add(&mut self, path: &TreePath, missing: LostPart, snapshot: &str) {
        let path = if path.is_root() { ".".to_owned() } else { path.display() };
        let key = (path.clone(), missing.clone());
        if self.0.len() >= MAX_LOSSES && !self.0.contains_key(&key) {
            return;
        }
        let loss = self.0.entry(key).or_insert(Loss { path, missing, snapshots: Vec::new(), snapshot_count: 0 });
        if loss.snapshots.len() < SNAPSHOTS_NAMED {
            loss.snapshots.push(snapshot.to_owned());
        }
        loss.snapshot_count += 1;
    }
}

/// Leaves the list for the job's next archive, which says what it could not store again.
pub(crate) fn write(writer: &Writer, job: &str, losses: &[Loss]) -> Result<()> {
    let json = serde_json::to_vec(losses).context("cannot encode the list of lost files")?;
    writer.write_blob(&job_blob(writer, layout::LOST, job), json, &writer.write_options(Condition::Always))?;
    Ok(())
}

/// `None` if the job has no list.
pub(crate) fn read(reader: &Reader, job: &str) -> Result<Option<Vec<Loss>>> {
    let parse = |text: Vec<u8>| serde_json::from_slice(&text).map_err(Malformed::new);
    match reader.read_blob(&job_blob(reader, layout::LOST, job), LIST_LIMIT, parse) {
        Ok((losses, _etag)) => Ok(Some(losses)),
        Err(Error::Damage(Damage::Missing(_))) => Ok(None),
        // Nothing depends on the list: `check` can always tell what is lost.
        Err(Error::Damage(Damage::Corrupt { .. })) => Ok(Some(Vec::new())),
        Err(error) => Err(error),
    }
}

pub(crate) fn delete(writer: &Writer, job: &str) -> Result<()> {
    writer.delete_all([job_blob(writer, layout::LOST, job)])
}
