//! Writing snapshots.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::{History, cache_key, sequence};
use crate::format::snapshot::{self, Snapshot};
use crate::repository::blobs::damage_flag_of;
use crate::repository::{BlobId, Context, Result, Writer, refuse};
use crate::store::{Condition, WriteOptions};

/// The commit point of a run. It gives the snapshot its time and its sequence number, and returns its name.
///
/// Everything that the snapshot names must be durable. `history` is that of the kept snapshots, read under this lock.
pub(crate) fn publish(writer: &Writer, history: &History, mut snapshot: Snapshot) -> Result<String> {
    let now = writer.monitor.clock.now();
    snapshot.timestamp = free_timestamp(history, now, writer.settings.shared).context("cannot date the snapshot")?;
    if let Some(origin) = &mut snapshot.arius_run {
        // The number is taken first. A crash in between only skips it.
        origin.sequence = sequence::take_next(writer, history, &origin.job)?;
    }
    let name = snapshot.name();
    write(writer, &BlobId::Snapshot(name.clone()), &snapshot, Condition::Absent)?;
    tracing::info!(snapshot = name, "published a snapshot");
    if writer.clock_is_ahead {
        writer.warn_once(format!(
            "snapshot {name} is dated in the future by the store's clock; check the clock of this host"
        ));
    }
    Ok(name)
}

/// Stores a snapshot that was published before, among the kept ones or in the trash, over whatever is there.
pub(crate) fn rewrite(writer: &Writer, blob: &BlobId, snapshot: &Snapshot) -> Result<()> {
    write(writer, blob, snapshot, Condition::Always)
}

/// Gives up a snapshot that cannot be read. Its bytes are kept among the damage flags.
pub(crate) fn quarantine(writer: &Writer, blob: &BlobId) -> Result<()> {
    copy_body(writer, blob, &damage_flag_of(blob))?;
    writer.delete_all([blob.clone()])
}

/// Copies a snapshot's body as it is, so that this works on a damaged one too.
pub(super) fn copy_body(writer: &Writer, from: &BlobId, to: &BlobId) -> Result<()> {
    let store = writer.store()?;
    let (body, _etag) = store.get(&from.to_string(), 2 * snapshot::LIMIT)?;
    store.put(&to.to_string(), body.into(), &writer.write_options(Condition::Always))?;
    Ok(())
}

pub(super) fn write(writer: &Writer, blob: &BlobId, snapshot: &Snapshot, condition: Condition) -> Result<()> {
    let json = snapshot.to_json();
    if json.len() as u64 > snapshot::LIMIT {
        refuse!("the source has too many mounts for one snapshot");
    }
    let options = WriteOptions { fenced: true, ..writer.write_options(condition) };
    let etag = writer.write_blob(blob, json.clone(), &options)?;
    writer.cache.put(&cache_key(&snapshot.name()), &etag.0, &json);
    writer.cache.save();
    Ok(())
}

/// A time whose name is free, and later than that of every snapshot of Arius. Where Arius writes too, it is later than
/// every name, since Arius takes the greatest name for the latest snapshot.
fn free_timestamp(history: &History, now: Timestamp, is_shared: bool) -> Result<Timestamp, jiff::Error> {
    let millisecond = SignedDuration::from_millis(1);
    let must_follow = if is_shared {
        history.names().max()
    } else {
        let of_arius = history.snapshots.iter().filter(|stored| stored.origin().is_none());
        of_arius.map(|stored| &stored.name).max()
    };
    let mut time = Timestamp::from_millisecond(now.as_millisecond())?;
    if let Some(earlier) = must_follow.and_then(|name| snapshot::time_in_name(name)) {
        time = time.max(earlier.checked_add(millisecond)?);
    }
    let taken: BTreeSet<_> = history.names().filter_map(|name| snapshot::time_in_name(name)).collect();
    while taken.contains(&time) {
        time = time.checked_add(millisecond)?;
    }
    Ok(time)
}
