//! Brings back from siblings what a repository has lost, whichever snapshot needs it.
//!
//! Every run lists the chunks, and so finds those that are gone or cut short. Anything else shows only when it is
//! read. So once a check, a restore or a removal has noted damage, the next run reads every snapshot's trees.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::donors::Donors;
use crate::format::ContentHash;
use crate::repository::chunks::ChunkWriter;
use crate::repository::chunks::health::CheckedWriter;
use crate::repository::snapshots::{History, LocalCopies, StoredSnapshot, trash};
use crate::repository::trees::transfer::for_each_content;
use crate::repository::trees::{TreeUploader, Usage};
use crate::repository::{BlobId, Damage, Error, Reader, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::steps::archive) enum Healed {
    AtMostContents,
    /// Filetrees and attributes may have come back too.
    AtMostTrees,
    /// A snapshot has come back, so the history is another than it was.
    Snapshots,
}

pub(in crate::steps::archive) fn heal(checked: &CheckedWriter, donors: &Donors) -> Result<Healed> {
    let chunks = &checked.chunks;
    let writer = &chunks.writer;
    if checked.bad_chunks > 0 {
        writer.state.forget_holdings()?;
    }
    // A dry run would read all of it, only to discard it.
    if donors.is_empty() || writer.state.is_read_only() {
        return Ok(Healed::AtMostContents);
    }
    if checked.bad_chunks > 0 || !chunks.damage_flags.blobs().is_empty() {
        writer.monitor.begin("healing");
        donors.supply(chunks, &contents_of_bad_chunks(chunks)?)?;
    }
    if !writer.state.has_noted_damage()? {
        return Ok(Healed::AtMostContents);
    }

    writer.monitor.begin("healing");
    // A cache would hide the damage.
    let reader = writer.without_cache()?;
    let history = History::load_with_trash(&reader)?;
    let snapshots = Vec::from_iter(&history.snapshots);
    let has_all_trees = heal_trees(chunks, &reader, &snapshots, donors)?;
    donors.supply(chunks, &lacking_contents(chunks, &reader, &snapshots)?)?;
    let mut lost = lost_snapshots(&reader, &history)?;
    let lost_before = lost.len();
    // Arius would not notice an index that changed with no new snapshot after it.
    if !writer.settings.shared {
        heal_snapshots(chunks, &mut lost, donors)?;
    }

    // While anything is amiss, every run tries again: a sibling that has it may be away.
    if has_all_trees && lost.is_empty() && lacking_contents(chunks, &reader, &snapshots)?.is_empty() {
        writer.state.note_healed()?;
    }
    Ok(if lost.len() < lost_before { Healed::Snapshots } else { Healed::AtMostTrees })
}

fn contents_of_bad_chunks(chunks: &ChunkWriter) -> Result<Vec<ContentHash>> {
    let mut contents = Vec::new();
    chunks.index.for_each_readable(|_slot, entry| {
        if chunks.damage_flags.contains_chunk(entry.chunk) {
            contents.push(entry.content);
        }
        Ok(())
    })?;
    Ok(contents)
}

fn lacking_contents(chunks: &ChunkWriter, reader: &Reader, snapshots: &[&StoredSnapshot]) -> Result<Vec<ContentHash>> {
    let lacking = Mutex::new(HashSet::new());
    for_each_content(reader, snapshots.iter().map(|stored| stored.snapshot.root_hash), |content| {
        if chunks.locate(content)?.restorable_size().is_none() {
            lacking.lock().insert(content);
        }
        Ok(())
    })?;
    Ok(Vec::from_iter(lacking.into_inner()))
}

/// Returns whether every filetree and attribute segment can now be read.
fn heal_trees(
    chunks: &Arc<ChunkWriter>,
    reader: &Reader,
    snapshots: &[&StoredSnapshot],
    donors: &Donors,
) -> Result<bool> {
    let mut tried = HashSet::new();
    // A tree that comes back can show that one below it is lost too.
    loop {
        let damage = Usage::of_everything(reader, &chunks.index, snapshots)?.damage;
        let mut wanted: Vec<BlobId> = Vec::new();
        for found in damage.iter().filter(|found| tried.insert(found.blob().clone())) {
            // Without the flag, its name in a listing would pass for the blob itself.
            if matches!(found, Damage::Corrupt { .. }) {
                chunks.damage_flags.add(&chunks.writer, found.blob())?;
            }
            wanted.push(found.blob().clone());
        }
        if wanted.is_empty() {
            return Ok(damage.is_empty());
        }
        donors.each_until_done(chunks, |_donor, transfer| {
            let mut trees = transfer.trees(TreeUploader::new(chunks)?);
            for blob in std::mem::take(&mut wanted) {
                match trees.copy_blob(&blob) {
                    Ok(()) => {}
                    Err(Error::Damage(_)) => wanted.push(blob),
                    Err(error) => return Err(error),
                }
            }
            trees.finish()?;
            Ok(wanted.is_empty())
        })?;
    }
}

/// The kept snapshots that cannot be read, or that have vanished.
fn lost_snapshots(reader: &Reader, history: &History) -> Result<Vec<String>> {
    let kept = history.unreadable.iter().filter(|unreadable| unreadable.trashed.is_none());
    let mut lost: Vec<String> = kept.map(|unreadable| unreadable.name.clone()).collect();
    match trash::read_purged_list(reader) {
        Ok(purged) => lost.extend(history.vanished(&LocalCopies::load(reader), &purged)),
        // Without the list, a snapshot that was deleted on purpose could come back.
        Err(Error::Damage(_)) => {}
        Err(error) => return Err(error),
    }
    let trashed = trash::read_trashed_list(reader)?;
    lost.retain(|name| !trashed.contains(name));
    Ok(lost)
}

fn heal_snapshots(chunks: &Arc<ChunkWriter>, lost: &mut Vec<String>, donors: &Donors) -> Result<()> {
    if lost.is_empty() {
        return Ok(());
    }
    donors.each_until_done(chunks, |donor, transfer| {
        let mut snapshots: Vec<_> =
            donor.history.jobs().into_iter().flat_map(|job| donor.history.of_job(job)).collect();
        snapshots.retain(|stored| lost.contains(&stored.name));
        let survey = transfer.want_all_under(snapshots.iter().map(|stored| stored.snapshot.root_hash))?;
        if survey.has_split_files && chunks.writer.why_no_splitting().is_some() {
            return Ok(false);
        }
        transfer.copy_what_is_online()?;
        let history = History::load_with_trash(&*chunks.writer.without_cache()?)?;
        let published = transfer.publish(&snapshots, &donor.history, &history)?;
        lost.retain(|name| !published.names.contains(name));
        Ok(lost.is_empty())
    })
}
