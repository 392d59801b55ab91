//! The ordered stage: decides what the snapshot gets for each entry, and notes what to do after it.

mod lone_pointers;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::cache_updates::CacheUpdates;
use super::carry::CarryOver;
use super::context::RunContext;
use super::entry_log::LoggedEntry;
use super::hard_links::LinkIds;
use super::pointer_update::PointerUpdate;
use super::previous::PreviousSnapshot;
use super::progress::TotalsEstimate;
use super::recorder::{Recorder, has_recordable_xattrs};
use super::removal::RETRY_BUSY_AFTER;
use super::source_guards::Mounts;
use super::stages::{Batch, HashedFile, Ingested, Steadiness};
use super::{editor, examine, ingest, outputs, split_policy};
use crate::format::ContentHash;
use crate::format::attributes::{Mark, Record};
use crate::format::filetree::{FileLine, Form};
use crate::format::path::PathKey;
use crate::monitor::{Counter, printable};
use crate::parallel::prefetch;
use crate::platform::{Kind, Stat};
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::Entry;
use crate::repository::{Reader, Result};
use crate::source::removal::KeptBecause;
use crate::source::scan::{EntryLocation, Leaf, ScanEntry};
use crate::spool::Spool;
use crate::steps::marks;

const MAX_FOLLOWED_SYMLINKS: usize = 1000;

/// What one scan of the source gave.
pub(super) struct Assembled {
    pub recorder: Recorder,
    pub mounts: Mounts,
    pub cache_updates: CacheUpdates,
    pub updates: Spool<PointerUpdate>,
    /// What lone pointers named and the repository lacked when the scan came to them.
    unknown_contents: Spool<ContentHash>,
}

/// Scans the source, stores its new contents, and builds its trees.
pub(super) fn run(context: &Arc<RunContext>, previous: Option<&StoredSnapshot>) -> Result<Assembled> {
    let mut first_scan = Assembler::new(context, previous);
    first_scan.assembled.recorder.log = Some(context.entry_log.clone());
    let mut assembled = first_scan.run()?;
    if assembled.unknown_contents.count() > 0 {
        // A piece list can be read only once it has arrived.
        context.trees.send_batch()?;
        context.trees.wait()?;
        context.writer().flush()?;
    }
    let unknown = std::mem::replace(&mut assembled.unknown_contents, Spool::new(context.writer().state.scratch()));
    let unknown: Vec<ContentHash> = unknown.into_items()?.collect::<io::Result<_>>()?;
    context.peers.donors.supply_pointers(&context.chunks, &context.trees, &unknown)?;
    for content in unknown {
        // A lone pointer's content was stored after the pointer's folder was written, or came from a sibling.
        // Scan again to include it.
        if context.find_restorable(content, None)?.is_some() {
            return Assembler::new(context, previous).run();
        }
    }
    Ok(assembled)
}

struct Assembler<'a> {
    context: &'a Arc<RunContext>,
    assembled: Assembled,
    previous: PreviousSnapshot<'a>,
    /// A second cursor, for the files that unreadable pointers stand for. Those lookups are out of key order.
    previous_of_bad_pointers: PreviousSnapshot<'a>,
    link_ids: LinkIds,
    /// The commands' entries that the scan has not passed yet.
    outputs: VecDeque<LoggedEntry>,
}

impl<'a> Assembler<'a> {
    fn new(context: &'a Arc<RunContext>, previous: Option<&'a StoredSnapshot>) -> Self {
        let reader: &Arc<Reader> = context.writer();
        let scratch = reader.state.scratch();
        Self {
            context,
            assembled: Assembled {
                recorder: Recorder::new(context, &context.trees),
                mounts: Mounts::default(),
                cache_updates: CacheUpdates::new(context),
                updates: Spool::new(scratch),
                unknown_contents: Spool::new(scratch),
            },
            previous: PreviousSnapshot::new(reader, previous),
            previous_of_bad_pointers: PreviousSnapshot::new(reader, previous),
            link_ids: LinkIds::default(),
            outputs: VecDeque::new(),
        }
    }

    fn run(mut self) -> Result<Assembled> {
        let context = self.context;
        let monitor = context.monitor();
        monitor.begin(if context.options.dry_run { "planning" } else { "archiving" });
        let estimate = TotalsEstimate::start(context, self.previous.stored);
        let outcome = self.take_all();
        drop(estimate);
        // What has been packed and hashed is worth keeping even if the run ends here.
        let closed = context.packer.finish();
        self.assembled.cache_updates.write();
        if let Err(error) = outcome.and(closed) {
            self.assembled.recorder.warnings.show(monitor)?;
            return Err(error);
        }
        Ok(self.assembled)
    }

    /// When this returns, the earlier stages have ended too.
    fn take_all(&mut self) -> Result<()> {
        let context = self.context;
        if context.options.sources.is_table() {
            self.assembled.recorder.add_root_of_table()?;
        }
        outputs::run_commands(context, self.previous.stored)?;
        self.outputs = context.outputs.so_far();
        let mut scan = context.source.scan(editor::removal_recovery(context))?;
        prefetch(|| Ok(examine::next_items(&mut scan)), |listed| self.take_listed(listed))?;
        self.take_outputs_before(&PathKey::default().end())
    }

    fn take_listed(&mut self, listed: impl Iterator<Item = Vec<(EntryLocation, ScanEntry)>>) -> Result<()> {
        let context = self.context;
        let examined = examine::batches(context, listed);
        let examined = split_policy::with_last_versions(context, self.previous.stored, examined);
        for batch in ingest::batches(context, examined) {
            self.take_batch(batch?)?;
        }
        Ok(())
    }

    fn take_batch(&mut self, batch: Batch<Ingested>) -> Result<()> {
        let context = self.context;
        let last_key = batch.items.last().map(|(location, _)| &location.key);
        self.assembled.cache_updates.note_batch(last_key, &batch.stale_rows)?;
        for (location, entry) in batch.items {
            self.take_outputs_before(&location.key)?;
            self.take_entry(&location, entry)?;
        }
        Ok(context.monitor().stop.check()?)
    }

    fn take_outputs_before(&mut self, end: &PathKey) -> Result<()> {
        while let Some(LoggedEntry { key, path, record, file }) = self.outputs.pop_front_if(|output| output.key < *end)
        {
            self.assembled.recorder.add(&key, &path, &record, file)?;
        }
        Ok(())
    }

    fn take_entry(&mut self, location: &EntryLocation, entry: Ingested) -> Result<()> {
        match entry {
            Ingested::File(leaf, file) => self.take_file(location, &leaf, *file),
            Ingested::Folder { record, is_mount } => {
                if is_mount {
                    self.assembled.mounts.entered.push(location.path.clone());
                }
                self.record(location, &record, None)
            }
            Ingested::Special(record) => self.take_special(location, &record),
            Ingested::LonePointer { pointer, stat, record } => {
                self.take_lone_pointer(location, &pointer, &stat, *record)
            }
            Ingested::LoneBadPointer(error) => self.take_lone_bad_pointer(location, &error),
            Ingested::ExcludedFolder => self.take_unscanned_folder(location, None),
            Ingested::SkippedMount(record) => {
                self.context.monitor().explain(&location.path, "a mount that is not entered");
                self.assembled.mounts.skipped.push(location.path.clone());
                self.take_unscanned_folder(location, record.as_deref())
            }
            Ingested::Unreadable(kind, error) => self.take_unreadable(location, kind, &error),
        }
    }

    fn record(&mut self, location: &EntryLocation, record: &Record, file: Option<FileLine>) -> Result<()> {
        self.assembled.recorder.add(&location.key, &location.path, record, file)
    }

    fn warn(&mut self, location: &EntryLocation, message: String) -> Result<()> {
        self.assembled.recorder.warnings.add(&location.path, message)
    }

    fn carry(&mut self) -> CarryOver<'_> {
        CarryOver { context: self.context, previous: &self.previous, recorder: &mut self.assembled.recorder }
    }

    fn take_file(&mut self, location: &EntryLocation, leaf: &Leaf, mut file: HashedFile) -> Result<()> {
        let options = &self.context.options;
        let monitor = self.context.monitor();
        let mut pointer = None;
        match leaf {
            Leaf::WithPointer(beside) => pointer = Some(&**beside),
            Leaf::BadPointer if self.stands_for_carried_file(location)? => return Ok(()),
            Leaf::DisplacedPointer if !location.is_in_own_folder => {
                let message = "something else has taken the name of this pointer's file, so only the pointer was \
                               archived; rename the pointer to keep the file in new snapshots";
                self.warn(location, message.into())?;
            }
            _ => {}
        }
        file.record.link = self.link_ids.of(&location.path, &file.row.stat);
        let is_steady = file.steadiness == Steadiness::Steady;
        file.record.only_copy = options.removes_local() && !location.is_in_own_folder && is_steady;
        if file.steadiness == Steadiness::Unsteady {
            file.record.mark = Some(self.mark_unsteady(location)?);
        }
        // The pin comes first, since a partial snapshot may take up the entry as soon as it is recorded.
        if let Some(earlier) = file.content_before_silent_change {
            self.report_silent_change(location, earlier)?;
        }
        self.record(location, &file.record, Some(line_for(file.row.content, file.form(), &file.row.stat)))?;
        self.assembled.recorder.report.count_verdict(file.verdict);
        monitor.explain(&location.path, file.verdict.describe());
        monitor.add(Counter::FilesDone, 1);
        monitor.add(Counter::BytesDone, file.record.size.saturating_sub(file.counted_bytes));
        if file.content_before_silent_change.is_some() {
            self.assembled.cache_updates.add_silent_change(&location.key, file.row);
        } else if file.row_is_new {
            self.assembled.cache_updates.add(&location.key, file.row);
        }

        if location.is_in_own_folder {
            if options.removes_local() {
                self.assembled.recorder.report.count_kept(KeptBecause::OwnFile, file.record.size);
            }
            return Ok(());
        }
        if !is_steady {
            // It gets no pointer either, since what is stored is not what is on disk.
            if options.removes_local() {
                self.assembled.recorder.report.count_kept(KeptBecause::InUse, file.record.size);
                self.assembled.recorder.report.schedule_removal_in(RETRY_BUSY_AFTER);
            }
            return Ok(());
        }
        let may_remove = has_recordable_xattrs(&file.record);
        if let Some(update) = PointerUpdate::for_file(location, file, pointer, options.on_disk, may_remove) {
            self.assembled.updates.push(&update)?;
        }
        Ok(())
    }

    fn mark_unsteady(&mut self, location: &EntryLocation) -> Result<Mark> {
        let last = self.previous.find(&location.key)?.entry.filter(|last| last.file().is_some());
        let last_steady = match last.as_ref().map(Entry::mark) {
            Some(Some(Mark::Unsteady { last_steady })) => last_steady.clone(),
            Some(_) => self.previous.stored.map(|stored| stored.name.clone()),
            None => None,
        };
        let mark = Mark::Unsteady { last_steady };
        self.warn(location, format!("stored as read: {}", marks::explain(&mark)))?;
        Ok(mark)
    }

    fn report_silent_change(&mut self, location: &EntryLocation, earlier: ContentHash) -> Result<()> {
        // A snapshot that is damaged here cannot give the earlier bytes back, so it is not worth pinning.
        let last = self.previous.find(&location.key)?.entry.and_then(|entry| entry.file());
        let has_earlier = last.is_some_and(|file| file.content == earlier);
        let advice = match self.previous.stored {
            Some(holder) if has_earlier => {
                self.context.pinned.get_or_init(|| holder.name.clone());
                format!("snapshot {} holds the earlier bytes, and retention will not expire it", holder.name)
            }
            _ => "`arius-run find` shows the earlier versions".into(),
        };
        self.assembled.recorder.report.possibly_damaged += 1;
        self.warn(
            location,
            format!("possible disk damage: its content changed while its size and times did not; {advice}"),
        )
    }

    fn take_special(&mut self, location: &EntryLocation, record: &Record) -> Result<()> {
        let monitor = self.context.monitor();
        if record.kind != Kind::Symlink {
            monitor.explain(&location.path, "a special file, recorded and never opened");
            return self.record(location, record, None);
        }
        let follows_arius = self.previous.stored.is_some_and(|stored| stored.origin().is_none());
        if follows_arius && self.previous.find(&location.key)?.entry.is_some_and(|entry| entry.kind == Kind::File) {
            let path = printable(&location.path);
            let target = printable(&record.target);
            monitor.notice(format!(
                "{path}: Arius followed this symlink and stored the content of {target}; from now on only the link is stored"
            ));
            let followed = &mut self.assembled.recorder.report.followed_symlinks;
            if followed.len() < MAX_FOLLOWED_SYMLINKS {
                followed.push(path);
            }
        }
        monitor.explain(&location.path, "a symlink, stored as such");
        self.record(location, record, None)
    }

    fn take_unreadable(&mut self, location: &EntryLocation, kind: Kind, error: &io::Error) -> Result<()> {
        if error.kind() == io::ErrorKind::NotFound && matches!(location.dir.stat_if_present(location.name()), Ok(None))
        {
            self.context.monitor().explain(&location.path, "deleted while the scan was under way");
            return Ok(());
        }
        if kind == Kind::Folder {
            self.assembled.mounts.unreadable.push(location.path.clone());
        }
        // Where damage hides the last version, the path is marked as left out, with a warning.
        let last = self.previous.find(&location.key)?.entry;
        self.keep_last_version(location, kind, last, &error.to_string())
    }

    fn keep_last_version(
        &mut self,
        location: &EntryLocation,
        kind: Kind,
        last: Option<Entry>,
        cause: &str,
    ) -> Result<()> {
        let from = match last {
            Some(last) => self.carry().carry_over(location, last)?,
            None => {
                self.assembled.recorder.leave_out(&location.key, &location.path, kind)?;
                None
            }
        };
        match from {
            Some(snapshot) => self.warn(location, format!("carried over from snapshot {snapshot}: {cause}")),
            None => self.warn(location, format!("left out: {cause}")),
        }
    }
}

/// On Linux, Arius takes the earlier of the two times as the creation time.
fn line_for(content: ContentHash, form: Form, stat: &Stat) -> FileLine {
    FileLine { content, form, created: stat.ctime.min(stat.mtime), modified: stat.mtime }
}
