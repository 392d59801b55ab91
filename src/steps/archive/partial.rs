//! Partial snapshots, which make what an unfinished run has stored restorable.
//!
//! One is the job's latest snapshot with the run's entries laid over it, as far as their contents are committed. It
//! drops no path, so it needs none of the guards against a source that has shrunk.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use super::carry::restorable_record;
use super::context::RunContext;
use super::entry_log::{LogReader, LoggedEntry};
use super::recorder::Recorder;
use super::run::draft_snapshot;
use crate::format::filetree::FileLine;
use crate::parallel::join;
use crate::platform::Kind;
use crate::repository::chunks::Placement;
use crate::repository::snapshots::{self, History, StoredSnapshot};
use crate::repository::trees::{Entry, Selection, TreeUploader, Walk, WalkItem};
use crate::repository::{Error, Result};

/// Each partial snapshot saves the index, which rewrites most shards, and each of those writes is billed.
const INTERVAL: Duration = Duration::from_mins(30);
/// This variable shortens the interval, to rehearse a long run.
const INTERVAL_VARIABLE: &str = "ARIUS_RUN_PARTIAL_EVERY";
const POLL: Duration = Duration::from_millis(250);
const MAX_UNSAVED_ENTRIES: usize = 2_000_000;
/// How long a run that was stopped may go on to publish. systemd waits 90 s before it kills.
const TIME_TO_PUBLISH: Duration = Duration::from_mins(1);

pub(super) struct PartialSnapshots<'a> {
    context: &'a RunContext,
    previous: Option<&'a StoredSnapshot>,
    has_published: AtomicBool,
}

impl<'a> PartialSnapshots<'a> {
    pub(super) fn new(context: &'a RunContext, previous: Option<&'a StoredSnapshot>) -> Self {
        Self { context, previous, has_published: AtomicBool::new(false) }
    }

    /// Whether one may have been published. A request that failed may still have landed.
    pub(super) fn has_published(&self) -> bool {
        self.has_published.load(Relaxed)
    }

    /// Runs `work`, and publishes now and then meanwhile, and once more if it is stopped.
    pub(super) fn during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let context = self.context;
        // Arius would take a partial snapshot for a whole one, and not notice an index that changed with none.
        if context.writer().settings.shared || context.options.dry_run {
            return work();
        }
        let (running, ended) = channel::<()>();
        let (published, outcome) = join(
            move || self.keep_publishing(&ended),
            || {
                let _running = running;
                work()
            },
        );
        if let Err(Error::Stopped(_)) = outcome {
            // What has not been committed when this returns is left out.
            let _ = context.writer().wait_for_uploads();
            let has_stored_something = context.chunks.index.unsaved_entries() > 0 || context.trees.blobs_stored() > 0;
            if has_stored_something {
                context.monitor().begin("saving");
                context.monitor().stop.postpone(TIME_TO_PUBLISH, || self.try_to_publish());
            }
        }
        let value = outcome?;
        published?;
        Ok(value)
    }

    /// It fails only if a tar could not be closed. The run must then fail too, since it counts on that tar.
    fn keep_publishing(&self, ended: &Receiver<()>) -> Result<()> {
        let interval = interval();
        let time_to_upload = interval / 10;
        while self.wait(interval - time_to_upload, ended) {
            // A tar that is not full could otherwise stay open through days of large files.
            self.context.packer.finish()?;
            if self.wait(time_to_upload, ended) {
                self.try_to_publish();
            }
        }
        Ok(())
    }

    /// Returns whether the run is still under way. Meanwhile it bounds the memory that new index entries take.
    fn wait(&self, duration: Duration, ended: &Receiver<()>) -> bool {
        let chunks = &self.context.chunks;
        let start = Instant::now();
        while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            if start.elapsed() >= duration {
                return true;
            }
            if chunks.index.unsaved_entries() >= MAX_UNSAVED_ENTRIES {
                // If this fails, so will the save that the run depends on.
                let _ = chunks.save_index();
            }
        }
        false
    }

    /// The run can do without it: the next one finds what was committed by the bundle manifests.
    fn try_to_publish(&self) {
        let monitor = self.context.monitor();
        match self.publish() {
            Ok(Some(name)) => monitor.notice(format!("published partial snapshot {name}, with what is stored so far")),
            Ok(None) | Err(Error::Stopped(_)) => {}
            Err(error) => monitor.notice(format!("no partial snapshot was published: {error}")),
        }
    }

    /// `None` if it would have no file that the job's latest snapshot lacks.
    fn publish(&self) -> Result<Option<String>> {
        let context = self.context;
        let writer = context.writer();
        // The run's own uploads may never end, or may have failed, so only what the store lists counts as stored.
        context.trees.write_waiting()?;
        writer.flush()?;
        let trees = TreeUploader::with_own_queue(&context.chunks)?;
        let mut overlay = Overlay { context, recorder: Recorder::new(context, &trees), trees, has_news: false };
        let laid = overlay.lay_over(self.previous);
        // Every content that was found committed has its entry by now.
        context.chunks.save_index()?;
        laid?;

        let Overlay { mut recorder, trees, has_news, .. } = overlay;
        if !has_news {
            return Ok(None);
        }
        let roots = recorder.trees.finish()?;
        let history = History::load(writer)?;
        if history.latest(&context.options.job).is_some_and(|latest| latest.snapshot.root_hash == roots.tree) {
            return Ok(None);
        }
        recorder.trees.store_attributes()?;
        trees.wait()?;
        writer.flush()?;

        let mut snapshot = draft_snapshot(context, &history, &recorder, roots);
        if let Some(origin) = &mut snapshot.arius_run {
            origin.partial = true;
            origin.complete = false;
        }
        self.has_published.store(true, Relaxed);
        Ok(Some(snapshots::publish(writer, &history, snapshot)?))
    }
}

fn interval() -> Duration {
    let given = std::env::var(INTERVAL_VARIABLE).ok().and_then(|text| humantime::parse_duration(&text).ok());
    given.unwrap_or(INTERVAL)
}

/// What the run has recorded, and then the commands' output that the scan has not come to yet.
struct NewEntries {
    log: LogReader,
    outputs: VecDeque<LoggedEntry>,
}

impl NewEntries {
    fn next_entry(&mut self) -> Result<Option<LoggedEntry>> {
        let Some(entry) = self.log.next_entry()? else { return Ok(self.outputs.pop_front()) };
        self.outputs.pop_front_if(|output| output.key == entry.key);
        Ok(Some(entry))
    }
}

struct Overlay<'a> {
    context: &'a RunContext,
    trees: Arc<TreeUploader>,
    recorder: Recorder,
    /// It has a file that the previous snapshot lacks, or has with other content.
    has_news: bool,
}

impl Overlay<'_> {
    fn lay_over(&mut self, previous: Option<&StoredSnapshot>) -> Result<()> {
        let mut log = NewEntries { outputs: self.context.outputs.so_far(), log: self.context.entry_log.read() };
        let mut walk = None;
        if let Some(previous) = previous {
            walk = Some(Walk::new(self.context.writer(), &previous.snapshot, Selection::default())?.prefetched()?);
        }
        let mut new = log.next_entry()?;
        let mut old = next_entry(&mut walk)?;
        loop {
            let order = match (&new, &old) {
                (Some(new), Some(old)) => new.key.cmp(&old.key),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) => return Ok(()),
            };
            let new_here = new.take_if(|_| order.is_le());
            let old_here = old.take_if(|_| order.is_ge());
            let recorded_kind = self.add(new_here, old_here)?;
            if order.is_le() {
                new = log.next_entry()?;
            }
            if order.is_ge() {
                if recorded_kind != Some(Kind::Folder)
                    && let Some(walk) = &mut walk
                {
                    walk.skip_folder();
                }
                old = next_entry(&mut walk)?;
            }
        }
    }

    /// Records the new version of one path, or else the old one. Returns the kind of what it recorded.
    fn add(&mut self, new: Option<LoggedEntry>, old: Option<Entry>) -> Result<Option<Kind>> {
        if let Some(LoggedEntry { key, path, mut record, file }) = new
            && self.is_committed(file)?
        {
            let old_content = old.as_ref().and_then(Entry::file).map(|file| file.content);
            let is_unchanged = old_content == file.map(|file| file.content);
            if file.is_some() && !is_unchanged {
                self.has_news = true;
            }
            // No file is removed on the word of a partial snapshot, so it makes none the only copy.
            let was_only_copy = old.and_then(|old| old.record).is_some_and(|record| record.only_copy);
            record.only_copy = is_unchanged && was_only_copy;
            self.recorder.add(&key, &path, &record, file)?;
            return Ok(Some(record.kind));
        }
        let Some(old) = old else { return Ok(None) };
        let Some(record) = restorable_record(&self.context.chunks, &self.trees, &old)? else {
            self.recorder.leave_out(&old.key, &old.path, old.kind)?;
            return Ok(None);
        };
        self.recorder.add(&old.key, &old.path, &record, old.file())?;
        Ok(Some(record.kind))
    }

    fn is_committed(&self, file: Option<FileLine>) -> Result<bool> {
        let Some(file) = file else { return Ok(true) };
        let is_committed = |content| Ok(matches!(self.context.chunks.locate(content)?, Placement::Committed(_)));
        match file.piece_list() {
            Some(list) => Ok(self.trees.find_split(list, is_committed)?.is_some()),
            None => is_committed(file.content),
        }
    }
}

/// Paths that damage hides could not keep their last version, so damage ends the work.
fn next_entry(walk: &mut Option<Walk>) -> Result<Option<Entry>> {
    let Some(walk) = walk else { return Ok(None) };
    match walk.next_item()? {
        Some(WalkItem::Entry(entry)) => Ok(Some(entry)),
        Some(WalkItem::Damaged { damage, .. }) => Err(damage.into()),
        None => Ok(None),
    }
}
