//! The ordered stage: packs tars, builds the trees, and notes what is to be done after the snapshot.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_128;

use super::examine::{self, Batch, Context, Fate, File, Item, StaleRows};
use super::local::Task;
use super::progress::Estimate;
use super::{Report, guards, read};
use crate::format::ContentHash;
use crate::format::attributes::{Record, XATTRS_LIMIT};
use crate::format::filetree::{FileLine, stored_time};
use crate::format::path::{PathKey, escape};
use crate::format::snapshot::Origin;
use crate::monitor::{Counter, Severity, printable};
use crate::platform::{Kind, Stat};
use crate::repository::history::Stored;
use crate::repository::walk::{Cursor, Entry, Selection, Walk};
use crate::repository::{Threads, TreeWriter, Trees};
use crate::source::hash_cache::Row;
use crate::source::pointers::PointerFile;
use crate::source::scan::{Found, What};
use crate::spool::Spool;

const ROWS_PER_WRITE: usize = 8192;
const ROWS_INTERVAL: Duration = Duration::from_secs(10);
/// Each save rewrites most shards, and each of those writes is billed.
const INDEX_INTERVAL: Duration = Duration::from_secs(30 * 60);
const MOST_UNSAVED: usize = 2_000_000;

pub struct Assembled {
    pub report: Report,
    pub trees: Trees,
    pub mounts: Vec<String>,
    /// The earlier snapshot that holds the good bytes of a file that seems damaged.
    pub protects: Option<String>,
    /// The rows of those files. Written before the snapshot, they would hide the damage from the next run.
    pub suspect_rows: Vec<(PathKey, Option<Row>)>,
    pub tasks: Spool<Task>,
}

pub struct Assembler<'a> {
    context: &'a Arc<Context>,
    trees: &'a mut TreeWriter,
    previous: Option<&'a Stored>,
    previous_entries: Option<Cursor>,
    report: Report,
    mounts: Vec<String>,
    protects: Option<String>,
    tasks: Spool<Task>,
    /// For each file with links still to come: its link id, and how many there may be.
    links: HashMap<(u64, u64), (u128, u64)>,
    rows: Vec<(PathKey, Option<Row>)>,
    suspect_rows: Vec<(PathKey, Option<Row>)>,
    stale_rows: Spool<StaleRows>,
    last_key: PathKey,
    rows_written: Instant,
    index_saved: Instant,
}

impl<'a> Assembler<'a> {
    pub fn new(context: &'a Arc<Context>, trees: &'a mut TreeWriter, previous: Option<&'a Stored>) -> Self {
        let repository = &context.writer.repository;
        Self {
            context,
            trees,
            previous,
            previous_entries: None,
            report: Report { complete: true, dry_run: context.options.dry_run, ..Report::default() },
            mounts: Vec::new(),
            protects: None,
            tasks: Spool::new(repository.state.scratch()),
            links: HashMap::new(),
            rows: Vec::new(),
            suspect_rows: Vec::new(),
            stale_rows: Spool::new(repository.state.scratch()),
            last_key: PathKey::default(),
            rows_written: Instant::now(),
            index_saved: Instant::now(),
        }
    }

    /// `origin` is that of the latest snapshot that has one.
    pub fn run(mut self, origin: Option<&Origin>) -> Result<Assembled> {
        let context = self.context;
        context.monitor().begin(if context.options.dry_run { "planning" } else { "archiving" });
        let estimate = Estimate::start(context, self.previous);
        let scanned = examine::batches(context, context.source.scan()?);
        let outcome = read::batches(context, scanned).try_for_each(|batch| self.take(batch?));
        drop(estimate);
        // What has been packed and hashed is worth keeping even if the run ends here.
        let closed = context.packers.close();
        self.write_rows();
        outcome.and(closed)?;
        guards::not_shrunk(self.previous, origin, &self.report, &self.mounts, &context.options)?;
        let trees = self.trees.finish()?;
        if !context.options.dry_run {
            for stale in self.stale_rows.into_items()? {
                let (after, last, present) = stale?;
                context.cache.prune(&after, Some(&last), &present);
            }
            context.cache.prune(&self.last_key, None, &[]);
        }
        let Self { report, mounts, protects, suspect_rows, tasks, .. } = self;
        Ok(Assembled { report, trees, mounts, protects, suspect_rows, tasks })
    }

    fn take(&mut self, Batch { mut items, stale_rows }: Batch) -> Result<()> {
        self.context
            .packers
            .with(Threads::All, |packer| items.iter_mut().try_for_each(|item| item.fate.pack(packer)))?;
        stale_rows.iter().try_for_each(|stale| self.stale_rows.push(stale))?;
        for Item { found, fate } in items {
            self.take_entry(&found, fate)?;
            self.last_key = found.key;
        }
        if self.rows.len() >= ROWS_PER_WRITE || self.rows_written.elapsed() >= ROWS_INTERVAL {
            self.write_rows();
        }
        let writer = &self.context.writer;
        let is_due = self.index_saved.elapsed() >= INDEX_INTERVAL || writer.index.unsaved() >= MOST_UNSAVED;
        if is_due && self.context.may_save_early() {
            writer.save_index()?;
            self.index_saved = Instant::now();
        }
        Ok(self.context.monitor().stop.check()?)
    }

    fn write_rows(&mut self) {
        if !self.context.options.dry_run {
            self.context.cache.write(&self.rows);
        }
        self.rows.clear();
        self.rows_written = Instant::now();
    }

    fn take_entry(&mut self, found: &Found, fate: Fate) -> Result<()> {
        match (fate, &found.what) {
            (Fate::File(file), What::Leaf(pointer)) => self.take_file(found, file, pointer.as_deref()),
            (Fate::Pointer(stat, record), What::LonePointer(pointer)) => {
                self.take_pointer(found, pointer, &stat, record)
            }
            (Fate::UnknownPointer, What::LonePointer(pointer)) => self.take_unknown_pointer(found, pointer),
            (Fate::Recorded(record), _) => self.take_other(found, &record),
            (Fate::Failed(error), _) => self.fail(found, &error),
            (_, What::Unreadable(error)) => self.fail(found, error),
            (_, What::Folder { record, is_mount }) => {
                self.report.folders += u64::from(!found.key.is_root());
                self.mounts.extend(is_mount.then(|| escape(&found.path).into_owned()));
                self.record(found, record, None)
            }
            _ => anyhow::bail!("{} reached the snapshot unread", printable(&found.path)),
        }
    }

    fn fail(&mut self, found: &Found, error: &io::Error) -> Result<()> {
        let is_gone = || matches!(found.dir.stat_if_present(found.name()), Ok(None));
        if error.kind() == io::ErrorKind::NotFound && is_gone() {
            self.context.monitor().explain(&found.path, "deleted while the scan was under way");
        } else {
            self.leave_out(found, format!("left out: {error}"));
        }
        Ok(())
    }

    fn leave_out(&mut self, found: &Found, message: String) {
        self.report.complete = false;
        self.context.monitor().problem(Severity::Incomplete, &found.path, message);
    }

    fn record(&mut self, found: &Found, record: &Record, file: Option<FileLine>) -> Result<()> {
        if has_recordable_xattrs(record) {
            return self.trees.add(&found.key, &found.path, record, file);
        }
        self.leave_out(
            found,
            format!("its extended attributes were left out: they are over the limit of {XATTRS_LIMIT} bytes"),
        );
        let mut record = record.clone();
        record.attributes.xattrs.retain(|xattr| xattr.name.starts_with(b"system.posix_acl"));
        self.trees.add(&found.key, &found.path, &record, file)
    }

    fn take_file(&mut self, found: &Found, mut file: File, pointer: Option<&PointerFile>) -> Result<()> {
        let (monitor, Row { stat, content, .. }) = (self.context.monitor(), file.row);
        if stat.links > 1 {
            file.record.link = Some(self.link_id(found, &stat));
        }
        self.record(found, &file.record, Some(line_for(content, &stat)))?;
        self.report.count_file(stat.size, file.verdict);
        monitor.explain(&found.path, file.verdict.describe());
        monitor.add(Counter::FilesDone, 1);
        monitor.add(Counter::BytesDone, stat.size.saturating_sub(file.counted));
        if let Some(earlier) = file.silently_was {
            self.report_silent_change(found, earlier)?;
            self.suspect_rows.push((found.key.clone(), Some(file.row)));
        } else if file.row_is_new {
            self.rows.push((found.key.clone(), Some(file.row)));
        }
        let may_remove = has_recordable_xattrs(&file.record);
        let task = Task::for_file(
            found,
            stat,
            content,
            file.record.attributes,
            pointer,
            self.context.options.on_disk,
            may_remove,
        );
        Ok(task.iter().try_for_each(|task| self.tasks.push(task))?)
    }

    /// Named after the first link's path, so that it is the same from run to run.
    fn link_id(&mut self, found: &Found, stat: &Stat) -> u128 {
        let (id, left) = self.links.remove(&stat.identity()).unwrap_or_else(|| (xxh3_128(&found.path), stat.links));
        if left > 1 {
            self.links.insert(stat.identity(), (id, left - 1));
        }
        id
    }

    fn report_silent_change(&mut self, found: &Found, earlier: ContentHash) -> Result<()> {
        let has_earlier =
            self.previous_entry(found)?.and_then(|entry| entry.file()).is_some_and(|file| file.content == earlier);
        let holder = self.previous.filter(|_| has_earlier).map(|stored| stored.name.clone());
        let earlier = match &holder {
            Some(name) => format!("snapshot {name} holds the earlier bytes, and retention will not expire it"),
            None => "`arius-run find` shows the earlier versions".into(),
        };
        let message = format!("possible disk damage: its content changed while its size and times did not; {earlier}");
        self.context.monitor().problem(Severity::Incomplete, &found.path, message);
        self.protects = holder.or(self.protects.take());
        self.report.possibly_damaged += 1;
        Ok(())
    }

    fn take_pointer(&mut self, found: &Found, pointer: &PointerFile, stat: &Stat, own: Record) -> Result<()> {
        if pointer.legacy {
            self.tasks.push(&Task::upgrade(found, *stat, own.attributes.clone(), pointer))?;
        }
        let (mut line, mut record) = (line_for(pointer.content, stat), own);
        if let Some(entry) = self.previous_entry(found)?
            && let Some(earlier) = entry.file().filter(|earlier| earlier.content == pointer.content)
        {
            record = entry.record.unwrap_or(record);
            if earlier.modified == stored_time(stat.mtime) {
                line = earlier;
            } else {
                record.attributes.mtime = stat.mtime;
            }
        }
        self.report.files += 1;
        self.report.bytes = self.report.bytes.saturating_add(record.size);
        self.report.pointer_only += 1;
        self.context.monitor().explain(&found.path, "only a pointer; the repository has its content");
        self.context.monitor().add(Counter::FilesDone, 1);
        self.context.monitor().add(Counter::BytesDone, record.size);
        self.record(found, &record, Some(line))
    }

    fn take_unknown_pointer(&mut self, found: &Found, pointer: &PointerFile) -> Result<()> {
        // A file earlier in this run may have brought the content.
        match examine::examine_pointer(self.context, found, pointer)? {
            Fate::UnknownPointer => {}
            fate => return self.take_entry(found, fate),
        }
        let paths = [found.path.clone(), PointerFile::name_for(&found.path, Some(pointer))];
        if !paths.iter().any(|path| self.context.options.excludes.excludes_bytes(path, false)) {
            let name = printable(PointerFile::name_for(found.name(), Some(pointer)));
            self.leave_out(
                found,
                format!("left out: there is only the pointer {name}, and the repository lacks its content"),
            );
        }
        Ok(())
    }

    fn take_other(&mut self, found: &Found, record: &Record) -> Result<()> {
        if record.kind == Kind::Symlink {
            self.report.symlinks += 1;
            let follows_arius = self.previous.is_some_and(|stored| stored.origin().is_none());
            if follows_arius && self.previous_entry(found)?.is_some_and(|entry| entry.kind == Kind::File) {
                let path = printable(&found.path);
                let target = printable(&record.target);
                self.context.monitor().notice(format!(
                    "{path}: Arius followed this symlink and stored the content of {target}; from now on only the link is stored"
                ));
                self.report.followed_symlinks.extend((self.report.followed_symlinks.len() < 1000).then_some(path));
            }
            self.context.monitor().explain(&found.path, "a symlink, stored as such");
        } else {
            self.report.special_files += 1;
            self.context.monitor().explain(&found.path, "a special file, recorded and never opened");
        }
        self.record(found, record, None)
    }

    fn previous_entry(&mut self, found: &Found) -> Result<Option<Entry>> {
        let Some(previous) = self.previous else { return Ok(None) };
        let cursor = match &mut self.previous_entries {
            Some(cursor) => cursor,
            none => {
                let walk = Walk::new(&self.context.writer.repository, &previous.snapshot, Selection::default())?;
                none.insert(Cursor::new(walk.prefetched()?))
            }
        };
        cursor.find(&found.key)
    }
}

fn has_recordable_xattrs(record: &Record) -> bool {
    record.attributes.xattrs.iter().map(|xattr| xattr.name.len() + xattr.value.len()).sum::<usize>() <= XATTRS_LIMIT
}

/// On Linux, Arius takes the earlier of the two times as the creation time.
fn line_for(content: ContentHash, stat: &Stat) -> FileLine {
    FileLine { content, created: stat.ctime.min(stat.mtime), modified: stat.mtime }
}
