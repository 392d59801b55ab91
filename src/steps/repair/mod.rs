//! The repair step: rebuilds the index from the chunks, and restores what has a second copy.
//!
//! It forgets nothing unless it is told to with `drop_lost`.

mod hints;
mod new_index;
mod report;
mod resolve;
mod salvage;
mod snapshots;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::counted;
use crate::monitor::Monitor;
use crate::repository::chunks::{ChunkWriter, Deduplicate};
use crate::repository::open::keys;
use crate::repository::snapshots::{LocalCopies, StoredSnapshot};
use crate::repository::state::UnfinishedRepair;
use crate::repository::trees::Usage;
use crate::repository::{BlobId, CacheMode, Index, Reader, Repository, Result, Writer, refuse};
use new_index::NewIndex;
use survey::Survey;

pub(crate) use report::Report;
pub(crate) use snapshots::copy_of_snapshot;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    /// Forget content that is missing or damaged, so that the next archive stores it again.
    pub drop_lost: bool,
}

pub(crate) fn run(repository: &Repository, options: &Options, monitor: &Monitor) -> Result<Report> {
    let lock = repository.lock(CacheMode::Uncached, monitor)?;
    let local_copies = LocalCopies::load(&lock);
    let is_resumed = lock.state.unfinished_repair()?.is_some();
    if !is_resumed {
        lock.state.set_cache_aside()?;
        local_copies.save(&lock);
    }
    lock.state.begin_repair(UnfinishedRepair { drop_lost: options.drop_lost })?;
    let report = Repair { writer: &lock, options: *options, local_copies, is_resumed }.run()?;
    lock.confirm_lock()?;
    Ok(report)
}

/// No other writing may start before an interrupted repair has finished, so every writer calls this first.
pub(crate) fn finish_interrupted(writer: &Arc<Writer>) -> Result<()> {
    // A dry run changes nothing, so it has nothing to wait for.
    if writer.state.is_read_only() {
        return Ok(());
    }
    let Some(UnfinishedRepair { drop_lost }) = writer.state.unfinished_repair()? else { return Ok(()) };
    writer.monitor.notice("finishing a repair that was interrupted");
    let local_copies = LocalCopies::load(writer);
    Repair { writer, options: Options { drop_lost }, local_copies, is_resumed: true }.run()?;
    Ok(())
}

/// A restore needs no repair to have finished, unless the index still lacks something of its snapshot.
pub(crate) fn finish_for_restore(repository: &Repository, reader: &Arc<Reader>, stored: &StoredSnapshot) -> Result<()> {
    if reader.state.unfinished_repair()?.is_none() {
        return Ok(());
    }
    let usage = Usage::of_files(reader, &Index::open(reader)?, &[stored])?;
    if usage.unindexed == 0 {
        return Ok(());
    }
    // The store may be read-only. The restore then gets what it can, and names the rest.
    if let Err(error) = lock_and_finish(repository, &reader.monitor) {
        reader.monitor.notice(format!("the repair could not be finished: {error}"));
    }
    Ok(())
}

fn lock_and_finish(repository: &Repository, monitor: &Monitor) -> Result<()> {
    let lock = repository.lock(CacheMode::Uncached, monitor)?;
    finish_interrupted(&lock)?;
    lock.confirm_lock()
}

/// A repair that the state folder records as begun.
struct Repair<'a> {
    writer: &'a Arc<Writer>,
    options: Options,
    local_copies: LocalCopies,
    /// An earlier repair was interrupted, and may have changed some shards.
    is_resumed: bool,
}

impl Repair<'_> {
    fn run(&self) -> Result<Report> {
        let writer = self.writer;
        writer.monitor.begin("repairing");
        let mut report = Report::default();
        let (chunks, new_index) = match self.work_out_index(&mut report) {
            Ok(worked_out) => worked_out,
            Err(error) => {
                // No shard has changed yet, and a failure that lasts must not keep every writer out.
                if !self.is_resumed {
                    let _ = writer.state.end_repair();
                }
                return Err(error);
            }
        };
        if !self.options.drop_lost {
            self.refuse_to_lose_content(&new_index)?;
        }

        new_index.write(&chunks, &mut report)?;
        snapshots::restore_lost(&chunks, &self.local_copies, self.options, &mut report)?;
        if self.options.drop_lost {
            writer.state.note_damage()?;
            report.lost_paths = snapshots::record_losses(&chunks)?;
            writer.state.set_suspect_chunks(&BTreeSet::new())?;
        }
        if writer.settings.shared {
            report.snapshot = snapshots::announce_index(writer, &chunks.index)?;
        }
        writer.state.end_repair()?;
        Ok(report)
    }

    /// Restores the keys and salvages damaged chunks on the way, and changes no shard.
    fn work_out_index(&self, report: &mut Report) -> Result<(Arc<ChunkWriter>, NewIndex)> {
        report.restored = keys::mend(self.writer)?;
        let chunks = ChunkWriter::new(self.writer, Index::open(self.writer)?, Deduplicate::AgainstAnyChunk)?;
        let mut survey = Survey::take(&chunks)?;
        if self.options.drop_lost {
            salvage::run(&chunks, &survey.wrong_length, report)?;
            // The first survey lacks the chunks that the salvage wrote.
            if chunks.uploaded().chunks.count > 0 {
                survey = Survey::take(&chunks)?;
            }
        }
        survey.add_bundle_manifests(self.writer)?;
        report.listed_chunks = survey.listed_chunks;
        report.skipped_chunks = survey.skipped_chunks();
        let new_index = resolve::run(&chunks, &survey)?;
        Ok((chunks, new_index))
    }

    fn refuse_to_lose_content(&self, new_index: &NewIndex) -> Result<()> {
        let needed = snapshots::needed_chunks(self.writer, &self.local_copies, &new_index.lost)?;
        let Some(first) = needed.first() else { return Ok(()) };
        // The index is as it was, so there is nothing to hold other work back for.
        self.writer.state.end_repair()?;
        refuse!(
            "{} is missing, and with it the only copy of some content ({} missing in all), \
             so the index was left as it is; put the chunk back if you can, or run `arius-run repair --drop-lost`",
            BlobId::Chunk(*first),
            counted(needed.len() as u64, "chunk")
        )
    }
}
