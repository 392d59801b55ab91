//! Lists and reads the snapshots of a repository.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::revision::MAX_READINGS;
use super::{History, StoredSnapshot, UnreadableSnapshot, cache_key};
use crate::format::layout;
use crate::format::snapshot::{self, Snapshot};
use crate::parallel::map_in_flight;
use crate::repository::{BlobId, Damage, Error, Reader, Result};
use crate::store::Blob;

/// How far the clocks of two hosts may differ before a snapshot is called dated in the future.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SnapshotArea {
    Kept,
    Trash,
}

impl SnapshotArea {
    fn prefix(self) -> &'static str {
        match self {
            Self::Kept => layout::SNAPSHOTS,
            Self::Trash => layout::TRASH,
        }
    }
}

/// What listing some places gave.
#[derive(Default)]
struct Listing {
    /// By the snapshot's name.
    snapshots: BTreeMap<String, (SnapshotArea, Blob)>,
    /// Blobs whose names only start like a snapshot's, each with that snapshot's name.
    strays: Vec<(String, BlobId)>,
}

/// A snapshot that is in several of the places counts as being in the first.
pub(super) fn load(reader: &Reader, areas: &[SnapshotArea]) -> Result<History> {
    let mut history = read_once(reader, areas)?;
    // A blob that was listed and is now missing has been moved or purged by a writer.
    for _ in 1..MAX_READINGS {
        if !history.unreadable.iter().any(|unreadable| matches!(unreadable.damage, Damage::Missing(_))) {
            break;
        }
        history = read_once(reader, areas)?;
    }
    warn_of_future_dates(reader, &history);
    Ok(history)
}

fn read_once(reader: &Reader, areas: &[SnapshotArea]) -> Result<History> {
    let listing = list(reader, areas)?;
    let mut history = History::default();
    for (name, blob) in listing.strays {
        if listing.snapshots.contains_key(&name) {
            continue;
        }
        match reader.read_blob(&blob, snapshot::LIMIT, |json| Snapshot::parse(&name, &json)) {
            Ok((snapshot, _etag)) => {
                history.stray_copies.insert(name, snapshot);
            }
            // It is somebody's file, and no copy of a snapshot.
            Err(Error::Damage(_)) => {}
            Err(error) => return Err(error),
        }
    }

    let outcomes = map_in_flight(reader.profile.small_requests, listing.snapshots, |(name, (area, blob))| {
        let trashed = if area == SnapshotArea::Trash { Some(blob.modified) } else { None };
        match read_snapshot(reader, &name, &blob) {
            Ok(snapshot) => Ok(Ok(StoredSnapshot { name, snapshot, trashed })),
            Err(Error::Damage(damage)) => Ok(Err(UnreadableSnapshot { name, damage, trashed })),
            Err(error) => Err(error),
        }
    })?;
    for outcome in outcomes {
        match outcome {
            Ok(stored) => history.snapshots.push(stored),
            Err(unreadable) => history.unreadable.push(unreadable),
        }
    }
    Ok(history)
}

fn list(reader: &Reader, areas: &[SnapshotArea]) -> Result<Listing> {
    let mut listing = Listing::default();
    for &area in areas {
        for blob in reader.store.list(area.prefix()) {
            let blob = blob?;
            let rest = &blob.name[area.prefix().len()..];
            let name = layout::leading_snapshot_name(rest);
            if name == Some(rest) {
                // One that is in both places was on its way to or from the trash, and is kept.
                listing.snapshots.entry(rest.to_owned()).or_insert((area, blob));
            } else if !layout::is_litter(rest) {
                reader.warn_once(format!("{} does not have a snapshot's name, and is ignored", blob.name));
                if let Some(name) = name {
                    listing.strays.push((name.to_owned(), BlobId::Other(blob.name.clone())));
                }
            }
        }
    }
    Ok(listing)
}

/// One kept snapshot, with no listing and no cache.
pub(crate) fn read_from_store(reader: &Reader, name: &str) -> Result<Snapshot> {
    let blob = BlobId::Snapshot(name.to_owned());
    let (snapshot, _etag) = reader.read_blob(&blob, snapshot::LIMIT, |json| Snapshot::parse(name, &json))?;
    Ok(snapshot)
}

fn read_snapshot(reader: &Reader, name: &str, blob: &Blob) -> Result<Snapshot> {
    if let Some(json) = reader.cache.get(&cache_key(name), &blob.etag.0)
        && let Ok(snapshot) = Snapshot::parse(name, &json)
    {
        return Ok(snapshot);
    }
    let id = BlobId::parse(&blob.name);
    let (json, etag) = reader.read_blob(&id, snapshot::LIMIT, Ok)?;
    let snapshot = Snapshot::parse(name, &json).map_err(|error| Damage::corrupt(id, error))?;
    reader.cache.put(&cache_key(name), &etag.0, &json);
    Ok(snapshot)
}

fn warn_of_future_dates(reader: &Reader, history: &History) {
    let now = reader.monitor.clock.now();
    let mut names = Vec::new();
    for stored in &history.snapshots {
        if stored.is_live() && stored.snapshot.timestamp.duration_since(now) > CLOCK_SKEW {
            names.push(&stored.name);
        }
    }
    let which = match names[..] {
        [] => return,
        [name] => format!("snapshot {name} is"),
        [first, .., last] => format!("{} snapshots, from {first} to {last}, are", names.len()),
    };
    reader.warn_once(format!(
        "{which} dated in the future, which `keep` never expires; check the clock here and on the host that archived"
    ));
}
