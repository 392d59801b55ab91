//! Hands out the sequence numbers of a job's snapshots. A counter in the store keeps any from being used twice.

use super::load::{self, SnapshotArea};
use super::{History, LocalCopies, job_blob};
use crate::format::snapshot::Origin;
use crate::format::{Malformed, layout};
use crate::parallel::join;
use crate::repository::{Error, Reader, Result, Writer};
use crate::store::{Condition, WriteOptions};

const COUNTER_LIMIT: u64 = 64;

/// Takes the number for a snapshot that is about to be published.
pub(super) fn take_next(writer: &Writer, history: &History, job: &str) -> Result<u64> {
    let next = highest_taken(writer, history, job)?.saturating_add(1);
    write_counter(writer, job, next)?;
    Ok(next)
}

pub(super) fn highest_taken(writer: &Writer, history: &History, job: &str) -> Result<u64> {
    // Version 0.1.0 wrote no counter, and a counter can be lost, so every snapshot that can be found counts too.
    let (counter, trash) = join(|| read_counter(writer, job), || load::load(writer, &[SnapshotArea::Trash]));
    let trash = trash?;
    let local_copies = LocalCopies::load(writer);
    let stored = history.snapshots.iter().chain(&trash.snapshots).map(|stored| &stored.snapshot);
    let mut highest = counter?;
    for snapshot in stored.chain(local_copies.snapshots()) {
        if let Some(origin) = &snapshot.arius_run
            && origin.job == job
        {
            highest = highest.max(origin.sequence);
        }
    }
    Ok(highest)
}

/// Keeps a snapshot's number taken once the snapshot is gone.
pub(crate) fn reserve(writer: &Writer, origin: &Origin) -> Result<()> {
    if read_counter(writer, &origin.job)? < origin.sequence {
        write_counter(writer, &origin.job, origin.sequence)?;
    }
    Ok(())
}

fn write_counter(writer: &Writer, job: &str, sequence: u64) -> Result<()> {
    let options = WriteOptions { fenced: true, ..writer.write_options(Condition::Always) };
    writer.write_blob(&job_blob(writer, layout::SEQUENCES, job), sequence.to_string(), &options)?;
    Ok(())
}

fn read_counter(reader: &Reader, job: &str) -> Result<u64> {
    let parse = |text: Vec<u8>| String::from_utf8_lossy(&text).parse().map_err(Malformed::new);
    match reader.read_blob(&job_blob(reader, layout::SEQUENCES, job), COUNTER_LIMIT, parse) {
        Ok((sequence, _etag)) => Ok(sequence),
        // A missing or corrupt counter counts as 0. The job's next snapshot writes a new one.
        Err(Error::Damage(_)) => Ok(0),
        Err(error) => Err(error),
    }
}
