//! One archive run in an open repository, in the order that makes it safe: contents, the index, trees, the snapshot,
//! and only then any change to the source.

use std::sync::Arc;

use anyhow::Result;

use super::assemble::{self, Assembled};
use super::context::Context;
use super::recorder::Recorder;
use super::{Options, Report, guards, pointers};
use crate::format::layout;
use crate::format::snapshot::{Origin, Snapshot};
use crate::monitor::{Counter, Severity};
use crate::parallel::both;
use crate::repository::damage::{ListChunks, Loss, Missing};
use crate::repository::history::{History, Stored};
use crate::repository::{self, ChunkWriter, Index, Locked, Repository, TreeWriter, Trust, survive};
use crate::source::scan::Source;
use crate::steps::counted;
use crate::store::ErrorKind;

pub struct Run<'a> {
    repository: &'a Arc<Repository>,
    /// `None` on a dry run.
    locked: Option<&'a Locked>,
    context: Arc<Context>,
    history: History,
}

impl<'a> Run<'a> {
    pub fn start(
        repository: &'a Arc<Repository>,
        locked: Option<&'a Locked>,
        options: &Options,
        source: Source,
    ) -> Result<Self> {
        let history = History::load(repository)?;
        guards::single_job_if_shared(repository, &history, options)?;
        guards::same_source(history.latest_origin(&options.job), options)?;
        for unreadable in &history.unreadable {
            repository.monitor.notice(format!("{}; `arius-run check` says how to mend it", unreadable.damage));
        }
        let writer = open_chunk_writer(repository, options)?;
        Ok(Self { repository, locked, context: Arc::new(Context::new(writer, options, source)), history })
    }

    fn previous(&self) -> Option<&Stored> {
        self.history.latest(&self.context.options.job)
    }

    pub fn finish(self, settings: &repository::Options) -> Result<Report> {
        let options = &self.context.options;
        let writer = &self.context.writer;
        let monitor = &self.repository.monitor;
        let previous_attributes = self.previous_attribute_blobs()?;
        let losses = self.repository.read_losses(&options.job)?;

        let assembled =
            assemble::run(&self.context, self.previous()).inspect_err(|error| self.save_if_stopped(error))?;
        let Assembled { recorder, mounts, protects, cache_updates, tasks, .. } = assembled;
        let Recorder { mut trees, mut report, marked, has_only_copy, warnings } = recorder;
        warnings.show(monitor)?;
        let last_origin = self.history.latest_origin(&options.job);
        guards::not_shrunk(self.previous(), last_origin, &report, &mounts, options)?;
        // The bar goes on while the last uploads drain, and its totals are now exact.
        monitor.set(Counter::FilesTotal, report.files);
        monitor.set(Counter::BytesTotal, report.bytes);

        let named = trees.finish()?;
        let mut protected = self.previous().and_then(Stored::origin).map_or(Vec::new(), |old| old.protects.clone());
        protected.extend(protects);
        let origin = Origin {
            job: options.job.clone(),
            host: options.host.clone(),
            source: options.source_text(),
            mounts: mounts.for_snapshot(last_origin, options),
            sequence: 0,
            previous: self.previous().filter(|stored| stored.origin().is_some()).map(|stored| stored.name.clone()),
            complete: report.complete,
            marked,
            only_copy: options.removes_local() || has_only_copy,
            protects: protected,
            adopts_arius: self.history.adopts_arius(&options.job),
            attributes: named.attributes,
            attributes_checksum: named.attributes_checksum,
            index_checksum: None,
        };
        let mut snapshot = Snapshot {
            timestamp: jiff::Timestamp::UNIX_EPOCH,
            root_hash: named.root,
            file_count: report.files,
            original_size: report.bytes,
            arius_version: concat!("arius-run ", env!("CARGO_PKG_VERSION")).into(),
            arius_run: Some(origin),
        };
        // Without its attributes, the latest snapshot cannot stand for an unchanged source.
        let is_needed = |snapshot: &Snapshot, trees: &TreeWriter| {
            differs(snapshot, self.previous()) || !previous_attributes.iter().all(|blob| trees.has_blob(blob))
        };
        if is_needed(&snapshot, &trees) || losses.is_some() {
            trees.store_attributes()?;
        }
        if self.locked.is_some() {
            self.save_index()?;
        }
        if let Some(origin) = snapshot.arius_run.as_mut().filter(|_| self.repository.settings.shared) {
            origin.index_checksum = Some(writer.index.checksum());
        }
        report.changed = is_needed(&snapshot, &trees);
        if let Some(locked) = self.locked {
            if report.changed {
                report.snapshot = Some(self.publish(locked, snapshot, &mut trees)?);
            }
            locked.confirm()?;
            cache_updates.finish()?;
            if let Some(losses) = losses {
                self.name_what_is_gone(&losses, &trees)?;
            }
        }
        report.count_uploads(writer.uploaded(), trees.blobs_stored(), self.repository.settings);
        pointers::apply(&self.context, settings, tasks, &mut report)?;
        Ok(report)
    }

    /// Waits for the chunks, and then makes their index entries durable.
    fn save_index(&self) -> Result<()> {
        let writer = &self.context.writer;
        writer.drain().inspect_err(|error| self.save_if_stopped(error))?;
        self.repository.monitor.begin("saving");
        writer.save_index()?;
        // A large chunk that was stored again has the name of the damaged one.
        let suspects = self.repository.state.suspects();
        let remaining: Vec<_> = suspects.iter().filter(|chunk| writer.tombstones.has_chunk(**chunk)).collect();
        if remaining.len() < suspects.len() {
            self.repository.state.set_suspects(remaining.into_iter())?;
        }
        Ok(())
    }

    /// Saves the index of a run that was stopped. If that fails too, the next run reads the bundle manifests.
    fn save_if_stopped(&self, error: &anyhow::Error) {
        let was_stopped = matches!(ErrorKind::of(error), Some(ErrorKind::Stopped(_)));
        if was_stopped && self.context.may_save_early() {
            let _ = self.context.writer.drain();
            let _ = self.context.writer.save_index();
        }
    }

    fn publish(&self, locked: &Locked, mut snapshot: Snapshot, trees: &mut TreeWriter) -> Result<String> {
        trees.store_attributes()?;
        self.context.writer.drain()?;
        locked.store.flush()?;
        snapshot.timestamp = self.history.next_timestamp(locked.monitor.clock.now(), locked.settings.shared)?;
        if let Some(origin) = &mut snapshot.arius_run {
            origin.sequence = locked.next_sequence(&self.history, &origin.job)?;
        }
        locked.publish(&snapshot)
    }

    /// The blobs that hold the latest snapshot's attributes.
    fn previous_attribute_blobs(&self) -> Result<Vec<String>> {
        let Some(origin) = self.previous().and_then(Stored::origin) else { return Ok(Vec::new()) };
        let list = layout::segment(origin.attributes);
        let mut blobs = Vec::new();
        match survive(self.repository.read_segment_list(origin.attributes))? {
            Ok(segments) => blobs.extend(segments.iter().map(|segment| layout::segment(segment.hash))),
            Err(damage) if damage.cause.is_some() && self.locked.is_some() => {
                self.context.writer.tombstones.add(self.repository, &list)?;
            }
            Err(_) => {}
        }
        blobs.push(list);
        Ok(blobs)
    }

    fn name_what_is_gone(&self, losses: &[Loss], trees: &TreeWriter) -> Result<()> {
        for loss in losses {
            let (is_back, what) = match &loss.missing {
                Missing::Content(content) => (self.context.writer.entry(*content)?.is_some(), "its content"),
                Missing::Blob(blob) => (trees.has_blob(blob), blob.as_str()),
            };
            if !is_back {
                let snapshots = loss.affected_snapshots();
                let message =
                    format!("gone for good from {snapshots}: {what} was lost, and the source no longer has it");
                self.repository.monitor.problem(Severity::Incomplete, &loss.path, message);
            }
        }
        self.repository.delete_losses(&self.context.options.job)
    }
}

/// The writer takes no content for stored whose chunk is gone or damaged, so the run stores it again.
fn open_chunk_writer(repository: &Arc<Repository>, options: &Options) -> Result<Arc<ChunkWriter>> {
    let index = Index::open(repository)?;
    let when = if options.watched_changes.is_some() { ListChunks::Weekly } else { ListChunks::EveryRun };
    let (listing, loaded) = both(|| repository.list_chunks_if_due(when), || index.require_all());
    loaded?;
    let bad_chunks = repository.bad_chunks(&index, listing?.as_ref())?;
    if !bad_chunks.is_empty() {
        repository.monitor.notice(format!(
            "{} gone or damaged; what the source still has is stored again, and `arius-run check` names the rest",
            counted(bad_chunks.len() as u64, "chunk")
        ));
    }
    let trust = if options.removes_local() { Trust::VerifiedChunks } else { Trust::AllChunks };
    let writer = ChunkWriter::new(repository, index, trust, options.dry_run)?;
    for chunk in bad_chunks {
        writer.tombstones.note_chunk(chunk);
    }
    Ok(writer)
}

/// Whether a snapshot says anything that the job's latest does not.
fn differs(new: &Snapshot, previous: Option<&Stored>) -> bool {
    let Some(previous) = previous else { return true };
    let (Some(now), Some(then)) = (&new.arius_run, previous.origin()) else { return true };
    new.root_hash != previous.snapshot.root_hash
        || now.attributes_checksum != then.attributes_checksum
        || now.host != then.host
        || now.source != then.source
        || now.mounts != then.mounts
        || now.complete != then.complete
        || now.only_copy && !then.only_copy
        || now.index_checksum.is_some() && now.index_checksum != then.index_checksum
}
