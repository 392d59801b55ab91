//! One archive run, in the order that makes a crash safe at any point. Chunks are durable before their index entries.
//! Those, the filetrees and the attributes are durable before the snapshot. Pointers and removals come last.

use std::sync::Arc;

use super::assemble::{self, Assembled};
use super::context::RunContext;
use super::partial::PartialSnapshots;
use super::pointer_update::PointerUpdate;
use super::recorder::Recorder;
use super::siblings::{self, Healed, Peers};
use super::source_guards::Mounts;
use super::{Options, Report, guards, outputs, pass, source_guards};
use crate::format::path::TreePathBuf;
use crate::format::snapshot::{Origin, Snapshot};
use crate::monitor::{Counter, Severity};
use crate::parallel::join;
use crate::repository::chunks::health;
use crate::repository::chunks::{ChunkWriter, Placement};
use crate::repository::snapshots::{self, History, StoredSnapshot};
use crate::repository::trees::losses::{self, Loss, LostPart};
use crate::repository::trees::{self, TreeListing, TreeRoots, TreeUploader};
use crate::repository::{BlobId, Damage, Error, Result, Writer};
use crate::source::Source;
use crate::spool::Spool;
use crate::steps::cleanup;
use crate::store::ErrorKind;

/// What is left to do in the source is in `updates`.
pub(super) struct Committed {
    pub context: Arc<RunContext>,
    pub updates: Spool<PointerUpdate>,
    pub report: Report,
}

pub(super) fn archive(writer: &Arc<Writer>, options: &Options, source: Source, peers: Peers) -> Result<Committed> {
    let monitor = &writer.monitor;
    // Each of the three waits for several round trips.
    let (tree_listing, (history, checked)) = join(
        || TreeListing::take(writer),
        || join(|| History::load(writer), || pass::open_chunk_writer(writer, &peers, options)),
    );
    let mut history = history?;
    guards::single_job_if_shared(writer, &history, options)?;
    outputs::require_splitting(writer, options)?;
    source_guards::same_sources(peers.baseline_origin().or(history.latest_origin(&options.job)), options)?;
    let checked = checked?;
    let healed = siblings::heal(&checked, &peers.donors)?;
    let tree_listing = if healed == Healed::AtMostContents { tree_listing? } else { TreeListing::take(writer)? };
    if healed == Healed::Snapshots {
        history = History::load(writer)?;
    }
    for unreadable in &history.unreadable {
        monitor.notice(format!("{}; `arius-run check` says how to mend it", unreadable.damage));
    }
    let previous = history.latest(&options.job);
    let previous_origin = history.latest_origin(&options.job);
    let chunks = checked.chunks;
    let context = Arc::new(RunContext::new(chunks.clone(), tree_listing, options, source, previous, peers)?);
    source_guards::forget_hashes_of_moved(&context, previous_origin);
    let previous_segments = attribute_segments(&chunks, previous)?;
    let known_losses = losses::read(writer, &options.job)?;
    let sibling_saw_silent_change = writer.state.has_silent_change(&options.job)?;

    // Scan the source, and wait until all that is new is stored.
    let partial_snapshots = PartialSnapshots::new(&context, previous);
    let (assembled, roots) = partial_snapshots.during(|| store_source(&context, &history))?;
    let follows_own_partial = partial_snapshots.has_published();
    let history_now = if follows_own_partial { &History::load(writer)? } else { &history };
    let mut snapshot = draft_snapshot(&context, history_now, &assembled.recorder, roots);
    if let Some(origin) = &mut snapshot.arius_run {
        origin.mounts = assembled.mounts.for_snapshot(previous_origin, options);
        if sibling_saw_silent_change {
            origin.protects.extend(history.latest_finished(&options.job).map(|stored| stored.name.clone()));
        }
        origin.only_copy |= options.removes_local();
    }
    let Assembled { recorder, cache_updates, updates, .. } = assembled;
    let mut trees = recorder.trees;
    let mut report = recorder.report;

    // Even an unchanged source is published if the latest snapshot has lost attribute segments. This is asked again
    // below: storing the segments may mend that snapshot, and saving the index may change a shared one's checksum.
    let is_needed = |snapshot: &Snapshot| {
        follows_own_partial
            || has_changes(snapshot, previous)
            || !previous_segments.iter().all(|segment| context.trees.has(segment))
    };
    if is_needed(&snapshot) || known_losses.is_some() {
        trees.store_attributes()?;
    }

    tracing::info!(files = report.files, bytes = report.bytes, "scanned the source");

    // Make the index entries durable.
    writer.wait_for_uploads()?;
    monitor.begin("saving");
    chunks.save_index()?;
    health::forget_replaced_suspects(&chunks)?;
    if writer.settings.shared
        && let Some(origin) = &mut snapshot.arius_run
    {
        origin.index_checksum = Some(chunks.index.checksum());
    }

    // Commit.
    report.changed = is_needed(&snapshot);
    if report.changed {
        trees.store_attributes()?;
        writer.wait_for_uploads()?;
        writer.flush()?;
        report.snapshot = Some(snapshots::publish(writer, history_now, snapshot)?);
    }
    writer.confirm_lock()?;

    if sibling_saw_silent_change {
        writer.state.clear_silent_change(&options.job)?;
    }
    if report.possibly_damaged > 0 && !options.dry_run {
        context.peers.note_silent_change(&options.job)?;
    }
    cache_updates.finish()?;
    if let Some(known_losses) = known_losses {
        report_lasting_losses(&chunks, &context.trees, &known_losses)?;
        losses::delete(writer, &options.job)?;
    }
    report.count_uploads(&chunks, context.trees.blobs_stored());
    report.new_files += context.splitter.new_contents();
    report.from_siblings = context.peers.donors.taken();
    if !options.dry_run && history_now.of_job(&options.job).iter().any(|stored| stored.is_partial()) {
        expire_partial_snapshots(writer, &options.job)?;
    }
    // An unchanged source is held by the previous snapshot.
    report.held_by = report.snapshot.clone().or(previous.map(|stored| stored.name.clone()));
    Ok(Committed { context, updates, report })
}

/// Returns once every new chunk is committed.
fn store_source(context: &Arc<RunContext>, history: &History) -> Result<(Assembled, TreeRoots)> {
    let options = &context.options;
    let monitor = context.monitor();
    let mut assembled = assemble::run(context, history.latest(&options.job))?;
    assembled.recorder.warnings.show(monitor)?;
    let compared = context.peers.baseline().or(history.latest_finished(&options.job));
    let compared = compared.or_else(|| context.peers.latest_of_sibling(context.writer(), &options.job));
    let origin = context.peers.baseline_origin().or(history.latest_origin(&options.job));
    source_guards::not_shrunk(compared, origin, &assembled.recorder, &assembled.mounts, options)?;
    // The bar goes on while the last uploads end, and its totals are now exact.
    monitor.set(Counter::FilesTotal, assembled.recorder.report.files);
    monitor.set(Counter::BytesTotal, assembled.recorder.report.bytes);
    let roots = assembled.recorder.trees.finish()?;
    context.writer().wait_for_uploads()?;
    Ok((assembled, roots))
}

/// They do no harm where they are, so a credential that may not delete does not fail the run.
fn expire_partial_snapshots(writer: &Arc<Writer>, job: &str) -> Result<()> {
    match cleanup::expire_partial(writer, job) {
        Ok(expired) => tracing::info!(?expired, "moved partial snapshots to the trash"),
        Err(Error::Store(error)) if error.kind == ErrorKind::Denied => {
            writer.monitor.notice(format!("the job's partial snapshots stay: {error}"));
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// The blobs that hold a snapshot's attributes, as far as they can be named.
fn attribute_segments(chunks: &ChunkWriter, stored: Option<&StoredSnapshot>) -> Result<Vec<BlobId>> {
    let Some(origin) = stored.and_then(StoredSnapshot::origin) else { return Ok(Vec::new()) };
    let list = BlobId::Segment(origin.attributes);
    let mut blobs = Vec::new();
    match trees::read_segment_list(&chunks.writer, origin.attributes) {
        Ok(segments) => blobs.extend(segments.iter().map(|segment| BlobId::Segment(segment.hash))),
        // Flag the corrupt list. Otherwise the listing shows its name, and it is never stored again.
        Err(Error::Damage(Damage::Corrupt { .. })) => chunks.damage_flags.add(&chunks.writer, &list)?,
        Err(Error::Damage(Damage::Missing(_))) => {}
        Err(error) => return Err(error),
    }
    blobs.push(list);
    Ok(blobs)
}

/// The snapshot without its time and its sequence number, which it gets when it is published.
/// It has the mounts and the pins of the job's latest snapshot, and the run's own pin.
pub(super) fn draft_snapshot(
    context: &RunContext,
    history: &History,
    recorder: &Recorder,
    roots: TreeRoots,
) -> Snapshot {
    let options = &context.options;
    let mut previous = None;
    let mut protects = Vec::new();
    if let Some(stored) = history.latest(&options.job)
        && let Some(origin) = stored.origin()
    {
        previous = Some(stored.name.clone());
        protects.clone_from(&origin.protects);
    }
    if let Some(pinned) = context.pinned.get()
        && !protects.contains(pinned)
    {
        protects.push(pinned.clone());
    }
    let unscanned = Mounts { unreadable: vec![TreePathBuf::default()], ..Mounts::default() };
    let origin = Origin {
        job: options.job.clone(),
        host: options.host.clone(),
        source: options.sources.recorded_text(),
        sources: recorder.source_totals.for_snapshot(&options.sources),
        mounts: unscanned.for_snapshot(history.latest_origin(&options.job), options),
        sequence: 0,
        previous,
        complete: recorder.report.complete,
        partial: false,
        split_files: recorder.report.split_files,
        last_steady: recorder.last_steady.clone(),
        marked: recorder.marked,
        only_copy: recorder.has_only_copy,
        protects,
        adopts_arius: history.adopts_arius(&options.job),
        attributes: roots.segment_list,
        attributes_checksum: roots.attributes_checksum,
        index_checksum: None,
    };
    Snapshot {
        timestamp: jiff::Timestamp::UNIX_EPOCH,
        root_hash: roots.tree,
        file_count: recorder.report.files,
        original_size: recorder.report.bytes,
        arius_version: concat!("arius-run ", env!("CARGO_PKG_VERSION")).into(),
        arius_run: Some(origin),
    }
}

/// Whether a snapshot says anything that the job's latest does not.
fn has_changes(snapshot: &Snapshot, previous: Option<&StoredSnapshot>) -> bool {
    let Some(previous) = previous else { return true };
    let Some(old) = previous.origin() else { return true };
    let Some(new) = &snapshot.arius_run else { return true };
    snapshot.root_hash != previous.snapshot.root_hash
        || new.attributes_checksum != old.attributes_checksum
        || new.host != old.host
        || new.source != old.source
        || new.mounts != old.mounts
        || new.complete != old.complete
        || old.partial
        || (new.only_copy && !old.only_copy)
        || (new.index_checksum.is_some() && new.index_checksum != old.index_checksum)
}

/// Names what a repair found lost, and this run could not store again.
fn report_lasting_losses(chunks: &ChunkWriter, trees: &TreeUploader, losses: &[Loss]) -> Result<()> {
    for loss in losses {
        let what = match &loss.missing {
            LostPart::Content(content) if matches!(chunks.locate(*content)?, Placement::Committed(_)) => continue,
            LostPart::Content(_) => "its content".to_owned(),
            LostPart::Pieces(list) => {
                let is_lost = |piece| Ok(!matches!(chunks.locate(piece)?, Placement::Committed(_)));
                if losses::lost_part_of_split_file(&chunks.writer, *list, is_lost)?.is_none() {
                    continue;
                }
                "a part of its content".to_owned()
            }
            LostPart::Blob(blob) if trees.has(blob) => continue,
            LostPart::Blob(blob) => blob.to_string(),
        };
        let snapshots = loss.affected_snapshots();
        let message = format!("gone for good from {snapshots}: {what} was lost, and the source no longer has it");
        chunks.writer.monitor.problem(Severity::Incomplete, &loss.path, message);
    }
    Ok(())
}
