//! The archive step.
//!
//! ```text
//! scan ─▶ examine ─▶ read ────────────▶ assemble ────────▶ uploads
//! sorted  rayon:     rayon: hash; store  in path order:    tokio: chunks, then
//! names   stat, and  large chunks and    the other tars,   shards, then the
//!         verdicts   whole tars          trees, attributes snapshot
//! ```
//!
//! Each arrow is bounded, so memory follows neither the size of a file nor the number of files. Pointers and
//! removals come after the snapshot.

mod assemble;
mod examine;
mod grouping;
mod guards;
mod local;
mod progress;
mod read;
mod report;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::format::layout;
use crate::format::path::escape;
use crate::format::snapshot::{Origin, Snapshot};
use crate::monitor::{Monitor, Severity};
use crate::repository::damage::{Loss, Missing};
use crate::repository::history::{History, Stored};
use crate::repository::{
    self, ChunkWriter, Freshness, Index, Locked, Probe, Repository, TreeWriter, Trust, keys, survive,
};
use crate::source::Excludes;
use crate::source::scan::Source;
use crate::store::ErrorKind;
use assemble::{Assembled, Assembler};
use examine::Context;

pub use report::Report;

#[derive(Clone, Debug)]
pub struct Options {
    pub job: String,
    pub host: String,
    pub source: PathBuf,
    pub excludes: Excludes,
    /// Folders of our own that may lie inside the source.
    pub leave_out: Vec<PathBuf>,
    pub fast_hash: bool,
    pub rehash_after: Duration,
    pub on_disk: OnDisk,
    /// The share of its files that a source may lose between two snapshots.
    pub max_shrink: f64,
    /// For a run that a watcher started: files whose signals are unchanged are not read, except for these.
    pub watched_changes: Option<BTreeSet<PathBuf>>,
    pub allow_shrink: bool,
    pub allow_moved_source: bool,
    pub allow_new_repository: bool,
    pub dry_run: bool,
}

/// What stays in the source after archiving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDisk {
    Files,
    FilesAndPointers,
    Pointers { remove_after: Duration },
}

impl Options {
    fn removes_local(&self) -> bool {
        matches!(self.on_disk, OnDisk::Pointers { .. })
    }

    fn source_text(&self) -> String {
        escape(self.source.components().collect::<PathBuf>().as_os_str().as_encoded_bytes()).into_owned()
    }
}

pub fn run(repository: &repository::Options, options: &Options, monitor: &Monitor) -> Result<Report> {
    let source = Source::new(&options.source, &options.excludes, &options.leave_out)?;
    let probe = Probe::new(repository, monitor)?;
    if !options.allow_new_repository {
        guards::same_repository(&probe, &source, options)?;
    }
    let mut report = if options.dry_run {
        let empty = tempfile::tempdir()?;
        let opened = if probe.exists() { probe.read(Freshness::Traceless)? } else { probe.stand_in(empty.path())? };
        opened.refuse_unfinished_repair()?;
        Report { created_repository: !probe.exists(), ..Run::start(&opened, None, options, source)?.finish()? }
    } else {
        let locked = probe.lock_or_create(Freshness::Cached)?;
        if locked.lacks_config {
            keys::mend(&locked, repository)?;
        }
        super::repair::finish_interrupted(&locked, repository)?;
        let report = Run::start(&locked, Some(&locked), options, source)?.finish()?;
        locked.confirm()?;
        Report { repository_id: locked.config.id(), created_repository: locked.created, ..report }
    };
    report.estimate_cost(repository);
    Ok(report)
}

struct Run<'a> {
    repository: &'a Arc<Repository>,
    /// `None` on a dry run.
    locked: Option<&'a Locked>,
    context: Arc<Context>,
    history: History,
}

impl<'a> Run<'a> {
    fn start(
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
        let index = Index::open(repository)?;
        index.require_all()?;
        let trust = if options.removes_local() { Trust::VerifiedChunks } else { Trust::AllChunks };
        let writer = ChunkWriter::new(repository, index, trust, options.dry_run)?;
        Ok(Self { repository, locked, context: Arc::new(Context::new(writer, options, source)), history })
    }

    fn finish(self) -> Result<Report> {
        let (options, writer) = (&self.context.options, &self.context.writer);
        let previous = self.history.latest(&options.job);
        let previous_attributes = self.attribute_blobs(previous)?;
        let losses = self.repository.read_losses(&options.job)?;
        let mut trees = TreeWriter::new(writer)?;
        let assembled =
            Assembler::new(&self.context, &mut trees, previous).run(self.history.latest_origin(&options.job));
        let Assembled { mut report, trees: named, mounts, protects, suspect_rows, tasks } =
            assembled.inspect_err(|error| self.salvage(error))?;

        self.repository.monitor.begin("saving");
        let origin = Origin {
            job: options.job.clone(),
            host: options.host.clone(),
            source: options.source_text(),
            mounts,
            sequence: self.highest_sequence().saturating_add(1),
            previous: previous.filter(|stored| stored.origin().is_some()).map(|stored| stored.name.clone()),
            complete: report.complete,
            marked: 0,
            only_copy: options.removes_local() || report.pointer_only > 0,
            protects: previous
                .and_then(Stored::origin)
                .iter()
                .flat_map(|old| old.protects.clone())
                .chain(protects)
                .collect(),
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
        let is_whole = |trees: &TreeWriter| previous_attributes.iter().all(|blob| trees.has_blob(blob));
        if differs(&snapshot, previous) || !is_whole(&trees) || losses.is_some() {
            trees.store_attributes()?;
        }
        if self.locked.is_some() {
            writer.drain().inspect_err(|error| self.salvage(error))?;
            writer.save_index()?;
        }
        if let Some(origin) = snapshot.arius_run.as_mut().filter(|_| self.repository.settings.shared) {
            origin.index_checksum = Some(writer.index.checksum());
        }
        report.changed = differs(&snapshot, previous) || !is_whole(&trees);
        if let Some(locked) = self.locked.filter(|_| report.changed) {
            trees.store_attributes()?;
            writer.drain()?;
            locked.store.flush()?;
            snapshot.timestamp = self.history.next_timestamp(locked.monitor.clock.now(), locked.settings.shared)?;
            report.snapshot = Some(locked.publish(&snapshot)?);
        }
        report.count_uploads(writer.uploaded(), trees.blobs_stored(), self.repository.settings);
        if let Some(locked) = self.locked {
            locked.confirm()?;
            self.context.cache.write(&suspect_rows);
            losses.map(|losses| self.name_what_is_gone(&losses, &trees)).transpose()?;
        }
        local::apply(&self.context, tasks, &mut report)?;
        Ok(report)
    }

    fn highest_sequence(&self) -> u64 {
        let origins = self.history.snapshots.iter().filter_map(Stored::origin);
        origins.filter(|origin| origin.job == self.context.options.job).map(|origin| origin.sequence).max().unwrap_or(0)
    }

    /// The blobs that hold a snapshot's attributes. Without them it cannot stand for an unchanged source.
    fn attribute_blobs(&self, snapshot: Option<&Stored>) -> Result<Vec<String>> {
        let Some(list) = snapshot.and_then(Stored::origin).map(|origin| origin.attributes) else {
            return Ok(Vec::new());
        };
        let segments = survive(self.repository.read_segment_list(list))?;
        if segments.as_ref().is_err_and(|damage| damage.cause.is_some()) && self.locked.is_some() {
            self.context.writer.tombstones.add(self.repository, &layout::segment(list))?;
        }
        Ok(segments.into_iter().flatten().map(|segment| segment.hash).chain([list]).map(layout::segment).collect())
    }

    /// Saves the index of a run that was stopped. If that fails too, the next run reads the bundle manifests.
    fn salvage(&self, error: &anyhow::Error) {
        let was_stopped = matches!(ErrorKind::of(error), Some(ErrorKind::Stopped(_)));
        if was_stopped && self.context.may_save_early() {
            let _ = self.context.writer.drain();
            let _ = self.context.writer.save_index();
        }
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

/// Whether a snapshot says anything that the job's latest does not.
fn differs(new: &Snapshot, previous: Option<&Stored>) -> bool {
    let Some((old, (now, then))) =
        previous.and_then(|old| Some((&old.snapshot, new.arius_run.as_ref().zip(old.origin())?)))
    else {
        return true;
    };
    new.root_hash != old.root_hash
        || now.attributes_checksum != then.attributes_checksum
        || (&now.host, &now.source, &now.mounts, now.complete)
            != (&then.host, &then.source, &then.mounts, then.complete)
        || now.only_copy && !then.only_copy
        || now.index_checksum.is_some() && now.index_checksum != then.index_checksum
}
