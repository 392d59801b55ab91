//! Counts the files that have fewer copies than the job wants. Nothing is removed on the strength of this.

use std::collections::HashSet;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::Sibling;
use super::quorum::Held;
use crate::platform::Kind;
use crate::repository::snapshots;
use crate::repository::state::FileList;
use crate::repository::trees::{Selection, Walk};
use crate::repository::{Reader, Result};

/// A repository that this run has not archived to counts for the files of the last snapshot that it got.
pub(super) fn files_short_of_copies(held: &[Held<'_>], all: &[Sibling], min_copies: usize, job: &str) -> Result<u64> {
    let mut lists: Vec<FileList> = Vec::new();
    let mut counted_ids = HashSet::new();
    for Held { chunks, snapshot, .. } in held {
        let reader: &Arc<Reader> = &chunks.writer;
        let Some(snapshot) = *snapshot else { continue };
        let mut list = reader.state.file_list(job)?;
        if list.snapshot != snapshot {
            let checksums = match lists.iter().find(|other| other.snapshot == snapshot) {
                Some(same_snapshot) => same_snapshot.checksums.clone(),
                None => list_files(reader, snapshot)?,
            };
            reader.state.save_file_list(job, snapshot, &checksums)?;
            list = FileList { snapshot: snapshot.to_owned(), checksums };
        }
        if counted_ids.insert(reader.config().id) {
            lists.push(list);
        }
    }
    // One of them may lack files that only pointers stand for, so the fullest says what the source has.
    let Some(fullest) = (0..lists.len()).rev().max_by_key(|&position| lists[position].checksums.len()) else {
        return Ok(0);
    };

    for sibling in all {
        if let Some(remembered) = sibling.repository.remembered()?
            && counted_ids.insert(remembered.config.id)
        {
            lists.push(remembered.state().file_list(job)?);
        }
    }
    let copies_of = |file: &u64| lists.iter().filter(|list| list.checksums.binary_search(file).is_ok()).count();
    Ok(lists[fullest].checksums.iter().filter(|file| copies_of(file) < min_copies).count() as u64)
}

/// A file is known by its path, size and time, which are the same under every key.
fn list_files(reader: &Arc<Reader>, snapshot: &str) -> Result<Vec<u64>> {
    let snapshot = snapshots::read_from_store(reader, snapshot)?;
    let mut walk = Walk::new(reader, &snapshot, Selection::default())?.prefetched()?;
    let mut checksums = Vec::new();
    while let Some(entry) = walk.next_entry_ignoring_damage()? {
        if entry.kind == Kind::File
            && !entry.is_left_out()
            && let Some(record) = &entry.record
        {
            let mut checksum = Xxh3Default::new();
            checksum.update(&record.size.to_le_bytes());
            checksum.update(&record.attributes.mtime.as_nanos().to_le_bytes());
            checksum.update(&entry.path);
            checksums.push(checksum.digest());
        }
    }
    checksums.sort_unstable();
    Ok(checksums)
}
