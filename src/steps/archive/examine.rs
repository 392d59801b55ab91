//! The first parallel stage: stat each entry, and settle all that can be settled without opening a file.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::batch::{BATCH_ENTRIES, Batch, Entry, Examined, HashedFile, Load, StaleRows, UnreadFile};
use super::context::Context;
use crate::format::attributes::Record;
use crate::format::path::PathKey;
use crate::parallel::Ordered;
use crate::platform::{self, Attributes, FileSystem, Kind, Stat};
use crate::source::hash_cache::Row;
use crate::source::pointers::PointerFile;
use crate::source::scan::{Found, Leaf, Location, Scan};
use crate::source::verdict::Verdict;

/// Entries of a scan, with the range of keys that they cover.
struct Scanned {
    after: PathKey,
    last: PathKey,
    items: Vec<(Location, Found)>,
}

pub fn batches(context: &Arc<Context>, mut scan: Scan) -> impl Iterator<Item = Result<Batch<Examined>>> + use<> {
    let mut last_key = PathKey::default();
    let scanned = std::iter::from_fn(move || {
        let items = next_items(&mut scan);
        let last = items.last()?.0.key.clone();
        let after = std::mem::replace(&mut last_key, last.clone());
        Some((1, Scanned { after, last, items }))
    });
    let context = context.clone();
    let read_ahead = (platform::cores() * 3).min(24) as u64;
    Ordered::new(scanned, read_ahead, move |scanned| examine_batch(&context, scanned))
}

fn next_items(scan: &mut Scan) -> Vec<(Location, Found)> {
    let mut items = Vec::with_capacity(BATCH_ENTRIES);
    let mut load = Load::default();
    while !load.fills_batch()
        && let Some((location, found)) = scan.next()
    {
        load.add(&location, matches!(found, Found::Folder { .. }));
        items.push((location, found));
    }
    items
}

fn examine_batch(context: &Context, Scanned { after, last, items }: Scanned) -> Result<Batch<Examined>> {
    context.monitor().stop.check()?;
    let leaves = items.iter().filter(|(_, found)| matches!(found, Found::Leaf(_)));
    let leaf_keys: Vec<_> = leaves.map(|(location, _)| &location.key).collect();
    let (mut rows, has_stale_rows) = context.cache.range(&after, &last, &leaf_keys);
    let mut batch = Batch { items: Vec::with_capacity(items.len()), stale_rows: Vec::new() };
    if has_stale_rows {
        batch.stale_rows.push(StaleRows { after, last, present: leaf_keys.into_iter().cloned().collect() });
    }
    for (location, found) in items {
        let examined = match found {
            Found::Leaf(leaf) => examine_leaf(context, &location, leaf, rows.pop_front().flatten())?,
            Found::LonePointer(pointer) => Examined::Settled(examine_pointer(context, &location, pointer)?),
            Found::LoneBadPointer(error) => Examined::Settled(Entry::LoneBadPointer(error)),
            Found::Folder { record, is_mount } => Examined::Settled(Entry::Folder { record, is_mount }),
            Found::ExcludedFolder => Examined::Settled(Entry::ExcludedFolder),
            Found::SkippedMount(record) => Examined::Settled(Entry::SkippedMount(record)),
            Found::UnreadableFolder(error) => Examined::Settled(Entry::Unreadable(Kind::Folder, error)),
        };
        batch.items.push((location, examined));
    }
    Ok(batch)
}

fn settled(entry: io::Result<Entry>) -> Examined {
    Examined::Settled(entry.unwrap_or_else(|error| Entry::Unreadable(Kind::File, error)))
}

fn examine_leaf(context: &Context, location: &Location, leaf: Leaf, cached: Option<Row>) -> Result<Examined> {
    match location.dir.stat(location.name()) {
        Ok(stat) if stat.kind == Kind::File => examine_file(context, location, leaf, stat, cached),
        Ok(stat) => Ok(settled(examine_special(location, &stat))),
        Err(error) => Ok(settled(Err(error))),
    }
}

fn examine_file(
    context: &Context,
    location: &Location,
    leaf: Leaf,
    stat: Stat,
    cached: Option<Row>,
) -> Result<Examined> {
    let is_native = location.file_system == FileSystem::Native;
    let mut verdict = context.ladder.judge(&location.key, &stat, is_native, cached.as_ref());
    let path = Path::new(OsStr::from_bytes(&location.path));
    if verdict.reuses() && context.options.watched_changes.as_ref().is_some_and(|changed| changed.contains(path)) {
        verdict = Verdict::SeenChanging;
    }
    let seems_stored = match cached {
        Some(row) if verdict.reuses() || !row.racy && row.stat.same_signals(&stat) => {
            context.writer.holds(row.content)?
        }
        _ => false,
    };
    if verdict.reuses() && !seems_stored {
        verdict = Verdict::NotInRepository;
    }
    let Some(row) = cached.filter(|_| verdict == Verdict::SignalsMatch) else {
        return Ok(Examined::Unread(UnreadFile { leaf, stat, cached, verdict, seems_stored }));
    };
    // Changing an extended attribute moves the ctime, so a file that had none still has none.
    let xattrs = if row.has_xattrs { location.dir.xattrs_of(location.name()) } else { Ok(Vec::new()) };
    Ok(settled(xattrs.map(|xattrs| Entry::File(leaf, HashedFile::new(Row { stat, ..row }, xattrs, verdict)))))
}

pub fn examine_pointer(context: &Context, location: &Location, pointer: Box<PointerFile>) -> Result<Entry> {
    let Some(size) = context.writer.size_of(pointer.content)? else { return Ok(Entry::UnknownPointer(pointer)) };
    let name = PointerFile::name_for(location.name(), Some(&pointer));
    let entry = location.dir.stat(&name).and_then(|stat| {
        let record = Record::new(Kind::File, Attributes::new(&stat, location.dir.xattrs_of(&name)?));
        Ok(Entry::LonePointer { pointer, stat, record: Record { size, ..record } })
    });
    Ok(entry.unwrap_or_else(|error| Entry::Unreadable(Kind::File, error)))
}

fn examine_special(location: &Location, stat: &Stat) -> io::Result<Entry> {
    let mut record = Record::new(stat.kind, Attributes::new(stat, location.dir.xattrs_of(location.name())?));
    match stat.kind {
        Kind::Symlink => record.target = location.dir.read_link(location.name())?,
        Kind::CharacterDevice | Kind::BlockDevice => record.size = stat.rdev,
        Kind::Folder => return Err(io::Error::other("it became a folder while it was being scanned")),
        _ => {}
    }
    Ok(Entry::Special(record))
}
