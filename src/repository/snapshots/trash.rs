//! Moving snapshots into the trash, out of it and away for good, and the two lists that record what was done on purpose.

use std::collections::BTreeSet;

use super::StoredSnapshot;
use super::publish::{copy_body, rewrite};
use crate::format::{Malformed, layout};
use crate::parallel::in_flight;
use crate::repository::{BlobId, Damage, Error, Reader, Result, Writer};
use crate::store::{Condition, WriteOptions};

const LIST_LIMIT: u64 = 64 << 20;

/// The names of the snapshots that were deleted on purpose.
pub(crate) fn read_purged_list(reader: &Reader) -> Result<BTreeSet<String>> {
    read_list(reader, layout::PURGED)
}

pub(crate) fn write_purged_list(writer: &Writer, names: &BTreeSet<String>) -> Result<()> {
    write_list(writer, layout::PURGED, names)
}

/// The names of the snapshots that belong in the trash.
pub(crate) fn read_trashed_list(reader: &Reader) -> Result<BTreeSet<String>> {
    match read_list(reader, layout::TRASHED) {
        // A damaged list counts as empty. Repair then restores a lost snapshot as a kept one, which loses nothing.
        Err(Error::Damage(_)) => Ok(BTreeSet::new()),
        outcome => outcome,
    }
}

/// Add a name only once its snapshot is in the trash, so that the list never names a kept one.
pub(crate) fn update_trashed_list(writer: &Writer, change: impl FnOnce(&mut BTreeSet<String>)) -> Result<()> {
    let before = read_trashed_list(writer)?;
    let mut names = before.clone();
    change(&mut names);
    if names != before {
        write_list(writer, layout::TRASHED, &names)?;
    }
    Ok(())
}

/// A snapshot that is in both places counts as kept, so a crash between the copy and the delete is safe.
pub(crate) fn move_to_trash(writer: &Writer, names: &[String]) -> Result<()> {
    writer.state.forget_holdings_in(names)?;
    in_flight(writer.profile.small_requests, names, |name| {
        copy_body(writer, &BlobId::Snapshot(name.clone()), &BlobId::TrashedSnapshot(name.clone()))
    })?;
    writer.delete_all(names.iter().cloned().map(BlobId::Snapshot))
}

pub(crate) fn take_out_of_trash(writer: &Writer, stored: &StoredSnapshot) -> Result<()> {
    update_trashed_list(writer, |names| {
        names.remove(&stored.name);
    })?;
    // A cleanup that was interrupted may have listed it as purged without deleting it.
    let mut purged = read_purged_list(writer)?;
    if purged.remove(&stored.name) {
        write_purged_list(writer, &purged)?;
    }
    if !stored.is_live() {
        rewrite(writer, &BlobId::Snapshot(stored.name.clone()), &stored.snapshot)?;
    }
    writer.delete_all([BlobId::TrashedSnapshot(stored.name.clone())])
}

/// Deletes snapshots for good. They are listed first, after `already_purged`, so that nobody takes them for lost.
pub(crate) fn purge(writer: &Writer, names: &BTreeSet<String>, already_purged: &BTreeSet<String>) -> Result<()> {
    write_purged_list(writer, &already_purged.union(names).cloned().collect())?;
    // A crash on the way to the trash leaves a snapshot in both places, and neither may outlive its data.
    let mut blobs = Vec::new();
    for name in names {
        blobs.push(BlobId::Snapshot(name.clone()));
        blobs.push(BlobId::TrashedSnapshot(name.clone()));
    }
    writer.delete_all(blobs)
}

/// A list that was never written is empty.
fn read_list(reader: &Reader, name: &str) -> Result<BTreeSet<String>> {
    let parse = |bytes| String::from_utf8(bytes).map_err(Malformed::new);
    match reader.read_blob(&BlobId::parse(name), LIST_LIMIT, parse) {
        Ok((text, _etag)) => Ok(text.lines().map(str::to_owned).collect()),
        Err(Error::Damage(Damage::Missing(_))) => Ok(BTreeSet::new()),
        Err(error) => Err(error),
    }
}

fn write_list(writer: &Writer, name: &str, snapshots: &BTreeSet<String>) -> Result<()> {
    let text: String = snapshots.iter().map(|snapshot| format!("{snapshot}\n")).collect();
    let options = WriteOptions { fenced: true, ..writer.write_options(Condition::Always) };
    writer.write_blob(&BlobId::parse(name), text, &options)?;
    Ok(())
}
