//! The first parallel stage: stat each entry, and finish with all that need no file to be opened.

use std::io;
use std::sync::Arc;

use super::context::RunContext;
use super::stages::{BATCH_ENTRIES, Batch, BatchSize, Examined, HashedFile, Ingested, StaleRows, UnreadFile};
use crate::format::TreeHash;
use crate::format::attributes::Record;
use crate::format::path::PathKey;
use crate::format::pieces::PieceSize;
use crate::parallel::OrderedMap;
use crate::platform::{self, Attributes, FileSystem, Kind, Stat};
use crate::repository::Result;
use crate::source::hash_cache::CacheRow;
use crate::source::pointers::PointerFile;
use crate::source::scan::{EntryLocation, Leaf, Scan, ScanEntry};
use crate::source::verdict::Verdict;

const BATCHES_AHEAD_PER_CORE: usize = 2;
const MAX_BATCHES_AHEAD: usize = 24;

/// Entries of a scan, with the range of keys that they cover.
struct Scanned {
    after: PathKey,
    last: PathKey,
    items: Vec<(EntryLocation, ScanEntry)>,
}

pub(super) fn batches(
    context: &Arc<RunContext>,
    mut listed: impl Iterator<Item = Vec<(EntryLocation, ScanEntry)>>,
) -> impl Iterator<Item = Result<Batch<Examined>>> {
    let mut last_key = PathKey::default();
    let scanned = std::iter::from_fn(move || {
        let items = listed.next()?;
        let (last_location, _) = items.last()?;
        let last = last_location.key.clone();
        let after = std::mem::replace(&mut last_key, last.clone());
        Some(Scanned { after, last, items })
    });
    let weighed = scanned.map(|batch| (1, batch));
    let batches_ahead = (platform::cores() * BATCHES_AHEAD_PER_CORE).min(MAX_BATCHES_AHEAD);
    let context = context.clone();
    OrderedMap::new(weighed, batches_ahead as u64, move |scanned| examine_batch(&context, scanned))
}

/// The batch is empty at the end of the scan.
pub(super) fn next_items(scan: &mut Scan) -> Vec<(EntryLocation, ScanEntry)> {
    let mut items = Vec::with_capacity(BATCH_ENTRIES);
    let mut batch_size = BatchSize::default();
    while !batch_size.fills_batch()
        && let Some((location, entry)) = scan.next()
    {
        batch_size.add(&location, matches!(entry, ScanEntry::Folder { .. }));
        items.push((location, entry));
    }
    items
}

fn examine_batch(context: &RunContext, scanned: Scanned) -> Result<Batch<Examined>> {
    context.monitor().stop.check()?;
    let Scanned { after, last, items } = scanned;
    let leaves = items.iter().filter(|(_, entry)| matches!(entry, ScanEntry::Leaf(_)));
    // The system calls go together, since each pushes our own tables out of the processor's cache.
    let stats: Vec<_> = leaves.clone().map(|(location, _)| location.dir.stat(location.name())).collect();
    let mut stats = stats.into_iter();
    let leaf_keys: Vec<_> = leaves.map(|(location, _)| &location.key).collect();
    let mut cached = context.hash_cache.lookup(&after, &last, &leaf_keys);
    let mut batch = Batch { items: Vec::with_capacity(items.len()), stale_rows: Vec::new() };
    if cached.has_stale_rows {
        batch.stale_rows.push(StaleRows { after, last, present: leaf_keys.into_iter().cloned().collect() });
    }
    for (location, entry) in items {
        let examined = match entry {
            ScanEntry::Leaf(leaf) => {
                let stat = stats.next().expect("each leaf has a stat");
                examine_leaf(context, &location, leaf, stat, cached.rows.pop_front().flatten())?
            }
            ScanEntry::LonePointer(pointer) => {
                Examined::Done(lone_pointer(&location, pointer).unwrap_or_else(unreadable))
            }
            ScanEntry::LoneBadPointer(error) => Examined::Done(Ingested::LoneBadPointer(error)),
            ScanEntry::Folder { record, is_mount } => Examined::Done(Ingested::Folder { record, is_mount }),
            ScanEntry::ExcludedFolder => Examined::Done(Ingested::ExcludedFolder),
            ScanEntry::SkippedMount(record) => Examined::Done(Ingested::SkippedMount(record)),
            ScanEntry::UnreadableFolder(error) => Examined::Done(Ingested::Unreadable(Kind::Folder, error)),
        };
        batch.items.push((location, examined));
    }
    Ok(batch)
}

fn unreadable(error: io::Error) -> Ingested {
    Ingested::Unreadable(Kind::File, error)
}

fn examine_leaf(
    context: &RunContext,
    location: &EntryLocation,
    leaf: Leaf,
    stat: io::Result<Stat>,
    cached: Option<CacheRow>,
) -> Result<Examined> {
    let stat = match stat {
        Ok(stat) => stat,
        Err(error) => return Ok(Examined::Done(unreadable(error))),
    };
    if stat.kind == Kind::File {
        return examine_file(context, location, leaf, stat, cached);
    }
    Ok(Examined::Done(match location.record(&stat) {
        Ok(record) => Ingested::Special(Box::new(record)),
        Err(error) => unreadable(error),
    }))
}

fn examine_file(
    context: &RunContext,
    location: &EntryLocation,
    leaf: Leaf,
    stat: Stat,
    cached: Option<CacheRow>,
) -> Result<Examined> {
    let is_native = location.file_system == FileSystem::Native;
    let mut verdict = context.reuse_policy.judge(&location.key, &stat, is_native, cached.as_ref());
    if verdict.reuses()
        && let Some(changed) = &context.options.watched_changes
        && changed.contains(&*platform::os_path(&location.path))
    {
        verdict = Verdict::SeenChanging;
    }
    let mut seems_stored = false;
    let mut cached_piece_size = None;
    if let Some(row) = cached
        && (verdict.reuses() || (!row.racy && row.stat.same_signals(&stat)))
    {
        cached_piece_size = piece_size_if_stored(context, &row)?;
        seems_stored = cached_piece_size.is_some() || context.chunks.has(row.content)?;
    }
    if verdict.reuses() && !seems_stored {
        verdict = Verdict::NotInRepository;
    }
    let row = match cached {
        Some(row) if verdict == Verdict::SignalsMatch => row,
        _ => {
            let file = UnreadFile { leaf, stat, cached, verdict, seems_stored, cached_piece_size, last: None };
            return Ok(Examined::Unread(Box::new(file)));
        }
    };
    // Changing an extended attribute moves the ctime, so a file that had none still has none.
    let xattrs = if row.has_xattrs { location.dir.xattrs_of(location.name()) } else { Ok(Vec::new()) };
    Ok(Examined::Done(match xattrs {
        Ok(xattrs) => {
            let file = HashedFile::from_cache(CacheRow { stat, ..row }, cached_piece_size, xattrs, verdict);
            Ingested::File(leaf, Box::new(file))
        }
        Err(error) => unreadable(error),
    }))
}

/// `None` unless the row names a split file of which nothing need be stored again.
fn piece_size_if_stored(context: &RunContext, row: &CacheRow) -> Result<Option<PieceSize>> {
    if !context.split_policy.may_split(row.stat.size) {
        return Ok(None);
    }
    let split = context.trees.find_split(TreeHash(row.content.0), |piece| context.chunks.has(piece))?;
    Ok(split.filter(|split| split.size == row.stat.size).map(|split| split.piece_size))
}

fn lone_pointer(location: &EntryLocation, pointer: Box<PointerFile>) -> io::Result<Ingested> {
    let name = PointerFile::name_for(location.name(), Some(&pointer));
    let stat = location.dir.stat(&name)?;
    let xattrs = location.dir.xattrs_of(&name)?;
    let record = Record::new(Kind::File, Attributes::new(&stat, xattrs));
    Ok(Ingested::LonePointer { pointer, stat: Box::new(stat), record: Box::new(record) })
}
