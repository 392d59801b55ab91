//! Compares a snapshot with the target, and lists what to do. It writes nothing there, and keeps its lists on disk.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use parking_lot::Mutex;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::{Context, Wanted};
use crate::cost::Volume;
use crate::format::path::PathKey;
use crate::format::shard::IndexEntry;
use crate::format::{ChunkHash, ContentHash};
use crate::monitor::printable;
use crate::parallel::{Ordered, both};
use crate::platform::{self, Beneath, Dir, Kind, Stat};
use crate::repository::history::Stored;
use crate::repository::walk::{Entry, Selection, Walk};
use crate::repository::{Damaged, Index, survive};
use crate::source::pointers::PointerFile;
use crate::source::reading::{Keep, SourceFile, Unreadable};
use crate::spool::Spool;
use crate::steps::relative_paths;

const PLAN_FAILED: &str = "cannot keep the plan in a temporary file";
const BATCH_ENTRIES: usize = 256;
const BATCH_BYTES: u64 = 8 << 20;
const TASKS_PER_PAGE: usize = 256;

/// One path to write.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub path: Vec<u8>,
    pub wanted: Wanted,
    /// Something else has the name, and is to go.
    pub replace: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Folder {
    pub task: Task,
    /// It was asked for, and does not merely lead to something that was.
    pub is_selected: bool,
}

/// What needs no chunk of its own, and is done once the files are there.
#[derive(Serialize, Deserialize)]
pub enum Follower {
    /// A symlink or special file.
    Special(Task),
    /// A hard link to the file at this path.
    Link(Task, Vec<u8>),
    /// It is there already, and `--overwrite` is to put its attributes right.
    Refresh(Task),
}

pub struct Plan {
    pub folders: Spool<Folder>,
    pub files: Files,
    pub followers: Spool<Follower>,
    pub pointers: Spool<(Vec<u8>, ContentHash)>,
}

/// The files to fetch, by chunk and content.
pub struct Files {
    database: Mutex<Connection>,
    /// In the order in which the paths first need them.
    pub chunks: Vec<Needed>,
    /// The files that other links wait for, once they are in place.
    pub landed: Mutex<HashSet<Vec<u8>>>,
}

pub struct Needed {
    pub hash: ChunkHash,
    pub is_large: bool,
    /// For a large chunk whose file has no recorded size.
    pub size_bound: u64,
    pub files: Volume,
}

impl Files {
    pub fn contents(&self, chunk: usize) -> Result<HashSet<ContentHash>> {
        let database = self.database.lock();
        let mut select = database.prepare_cached("SELECT DISTINCT content FROM files WHERE chunk = ?")?;
        let contents = select.query_map([chunk as i64], |row| row.get(0).map(ContentHash))?;
        contents.collect::<Result<_, _>>().context(PLAN_FAILED)
    }

    /// A page at a time, since one content may have a million paths.
    pub fn tasks(&self, chunk: usize, content: ContentHash) -> impl Iterator<Item = Result<Task>> {
        let mut after = Some(0);
        let pages = std::iter::from_fn(move || {
            let page = self.page(chunk, content, after.take()?);
            after =
                page.as_ref().ok().filter(|page| page.len() == TASKS_PER_PAGE).map(|page| page[TASKS_PER_PAGE - 1].0);
            Some(
                page.map_or_else(|error| vec![Err(error)], |page| page.into_iter().map(|(_, task)| Ok(task)).collect()),
            )
        });
        pages.flatten()
    }

    fn page(&self, chunk: usize, content: ContentHash, after: i64) -> Result<Vec<(i64, Task)>> {
        let database = self.database.lock();
        let mut select = database.prepare_cached(
            "SELECT rowid, task FROM files WHERE chunk = ? AND content = ? AND rowid > ? ORDER BY rowid",
        )?;
        let rows = select.query_and_then((chunk as i64, &content.0, after), |row| {
            Ok((row.get(0)?, postcard::from_bytes(row.get_ref(1)?.as_blob()?)?))
        })?;
        rows.take(TASKS_PER_PAGE).collect::<Result<_>>().context(PLAN_FAILED)
    }
}

/// What the target has under an entry's name.
enum Present {
    Nothing,
    Same(Stat),
    Other(Stat),
    Unknown(io::Error),
}

struct Inspected {
    entry: Entry,
    present: Present,
    home: Result<Option<IndexEntry>, Damaged>,
}

pub fn make(context: &Arc<Context>, stored: &Stored) -> Result<Plan> {
    let (repository, options) = (&context.repository, &context.options);
    let paths = relative_paths(&options.paths, stored)?;
    let selection = Selection::of(&paths);
    let index = Index::open(repository)?;
    let root = match Dir::open(&options.target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        other => Some(Arc::new(other.with_context(|| format!("cannot open the target {}", options.target.display()))?)),
    };
    let (loaded, walk) = both(
        || if selection.is_everything() { index.load_all().map(drop) } else { Ok(()) },
        || Walk::new(repository, &stored.snapshot, selection.clone())?.prefetched(),
    );
    let mut walk = loaded.and(walk)?;
    let batches = std::iter::from_fn(|| next_batch(&mut walk).transpose().map(|batch| (1, batch)));
    let inspector = Inspector { context: context.clone(), index, root };
    let read_ahead = platform::cores().max(if repository.profile.remote { 8 } else { 2 }) as u64 * 2;
    let inspected = Ordered::new(batches, read_ahead, move |batch: Result<Vec<Entry>>| inspector.inspect(batch?));

    let scratch = repository.state.scratch();
    let database = crate::database::scratch("CREATE TABLE files (chunk INTEGER, content BLOB, task BLOB); BEGIN")?;
    let files = Files { database: Mutex::new(database), chunks: Vec::new(), landed: Mutex::default() };
    let mut planner = Planner {
        context,
        has_attributes: stored.origin().is_some(),
        selection,
        plan: Plan {
            folders: Spool::new(scratch),
            files,
            followers: Spool::new(scratch),
            pointers: Spool::new(scratch),
        },
        unseen: paths.into_iter().collect(),
        chunk_numbers: HashMap::new(),
        leaders: HashMap::new(),
        blocked: None,
    };
    for batch in inspected {
        batch?.into_iter().try_for_each(|inspected| planner.add(inspected))?;
    }
    if let Some(path) = planner.unseen.iter().min() {
        bail!("snapshot {} has nothing at {}; `arius-run find` searches every snapshot", stored.name, printable(path));
    }
    let database = planner.plan.files.database.get_mut();
    database.execute_batch("CREATE INDEX by_content ON files (chunk, content)").context(PLAN_FAILED)?;
    Ok(planner.plan)
}

fn next_batch(walk: &mut Walk) -> Result<Option<Vec<Entry>>> {
    let (mut batch, mut bytes) = (Vec::new(), 0u64);
    while batch.len() < BATCH_ENTRIES
        && bytes < BATCH_BYTES
        && let Some(entry) = walk.next_entry()?
    {
        bytes = bytes.saturating_add(entry.record.as_ref().map_or(0, |record| record.size));
        batch.push(entry);
    }
    Ok(Some(batch).filter(|batch| !batch.is_empty()))
}

struct Inspector {
    context: Arc<Context>,
    index: Index,
    /// `None` if the target does not exist yet.
    root: Option<Arc<Dir>>,
}

impl Inspector {
    fn inspect(&self, batch: Vec<Entry>) -> Result<Vec<Inspected>> {
        let mut folders = self.root.clone().map(Beneath::new);
        let inspect = |entry: Entry| {
            let present =
                match folders.as_mut().filter(|_| !entry.key.is_root()).map(|folders| self.look(folders, &entry)) {
                    None => Present::Nothing,
                    Some(Ok(present)) => present,
                    Some(Err(error)) => match error.downcast::<Unreadable>()?.0 {
                        // Whatever is in the way of a folder is dealt with at that folder.
                        error if platform::is_absence(&error) => Present::Nothing,
                        error => Present::Unknown(error),
                    },
                };
            let wanted = entry.file().filter(|_| !matches!(present, Present::Same(_)));
            let home = wanted.map_or(Ok(Ok(None)), |file| survive(self.index.lookup(file.content)))?;
            Ok(Inspected { entry, present, home })
        };
        batch.into_iter().map(inspect).collect()
    }

    fn look(&self, folders: &mut Beneath, entry: &Entry) -> Result<Present> {
        let (dir, name) = folders.parent_of(&entry.path).map_err(Unreadable)?;
        let stat = dir.stat(name).map_err(Unreadable)?;
        let is_same = stat.kind == entry.kind
            && match (entry.kind, entry.file(), &entry.record) {
                (Kind::File, Some(file), record) if record.as_ref().is_none_or(|record| record.size == stat.size) => {
                    let existing = SourceFile::open(&dir, name, stat, self.context.monitor())?;
                    let hashed = existing.hash(self.context.repository.hasher(), Keep::Nothing, |_| {})?;
                    hashed.is_some_and(|hashed| hashed.content == file.content)
                }
                (Kind::File, ..) => false,
                (Kind::Symlink, _, Some(record)) => dir.read_link(name).map_err(Unreadable)? == record.target,
                (Kind::CharacterDevice | Kind::BlockDevice, _, Some(record)) => record.size == stat.rdev,
                _ => true,
            };
        Ok(if is_same { Present::Same(stat) } else { Present::Other(stat) })
    }
}

struct Planner<'a> {
    context: &'a Context,
    has_attributes: bool,
    selection: Selection,
    plan: Plan,
    /// The paths that were asked for and have not turned up yet.
    unseen: HashSet<Vec<u8>>,
    chunk_numbers: HashMap<ChunkHash, usize>,
    /// For each set of hard links: the one that the others link to, and its inode if it is there already.
    leaders: HashMap<(u128, ContentHash), (Vec<u8>, Option<u64>)>,
    /// A folder that cannot be made. Nothing under it is tried.
    blocked: Option<PathKey>,
}

impl Planner<'_> {
    fn add(&mut self, Inspected { entry, present, home }: Inspected) -> Result<()> {
        let context = self.context;
        if !self.unseen.is_empty() {
            self.unseen.remove(&entry.path);
        }
        if self.blocked.as_ref().is_some_and(|folder| folder.contains(&entry.key)) {
            context.report.lock().kept += 1;
            return Ok(());
        }
        let is_selected = self.selection.includes(&entry.key);
        if !is_selected && entry.kind != Kind::Folder {
            return Ok(());
        }
        let (key, kind, file) = (entry.key.clone(), entry.kind, entry.file());
        let (same, replace) = match present {
            Present::Nothing => (None, false),
            Present::Same(stat) => (Some(stat), false),
            Present::Other(stat) if context.options.overwrite && stat.kind != Kind::Folder => (None, true),
            Present::Unknown(_) if context.options.overwrite && kind != Kind::Folder => (None, true),
            obstacle => {
                context.keep(&entry.path, &describe(&obstacle, kind));
                self.blocked = Some(key);
                return Ok(());
            }
        };
        let task = Task { wanted: self.wanted(&entry), path: entry.path, replace };
        if kind == Kind::Folder {
            return Ok(self.plan.folders.push(&Folder { task, is_selected })?);
        }
        let group = task.wanted.record().and_then(|record| record.link).zip(file.map(|file| file.content));
        let leader = group.and_then(|group| self.leaders.get(&group)).cloned();
        if let Some(file) = file.filter(|_| context.options.write_pointers && PointerFile::can_stand_for(&task.path)) {
            self.plan.pointers.push(&(task.path.clone(), file.content))?;
        }
        if let Some(group) = group.filter(|_| leader.is_none()) {
            self.leaders.insert(group, (task.path.clone(), same.map(|stat| stat.inode)));
            self.plan.files.landed.get_mut().extend(same.map(|_| task.path.clone()));
        }
        let follower = match (same, leader, file) {
            (Some(stat), Some((leader, inode)), _) if context.options.overwrite && inode != Some(stat.inode) => {
                Follower::Link(Task { replace: true, ..task }, leader)
            }
            (Some(_), ..) => {
                context.report.lock().identical += 1;
                context.monitor().explain(&task.path, "already there");
                if !context.options.overwrite {
                    return Ok(());
                }
                Follower::Refresh(task)
            }
            (None, Some((leader, _)), _) => Follower::Link(task, leader),
            (None, None, None) if kind != Kind::File => Follower::Special(task),
            (None, None, _) => return self.add_file(task, file.is_some(), home),
        };
        if let Follower::Link(task, _) = &follower {
            context.report.lock().planned.add(task.wanted.record().map_or(0, |record| record.size));
        }
        Ok(self.plan.followers.push(&follower)?)
    }

    fn add_file(&mut self, task: Task, is_listed: bool, home: Result<Option<IndexEntry>, Damaged>) -> Result<()> {
        let home = match home {
            Ok(Some(home)) => home,
            lacking => {
                let cause = match lacking {
                    Err(shard) => format!("{shard}; `arius-run repair` rebuilds the index"),
                    _ if is_listed => "the index lacks its content; `arius-run repair` may find it".into(),
                    _ => "its folder's filetree is lost".into(),
                };
                self.context.fail(&task.path, cause);
                return Ok(());
            }
        };
        let Files { database, chunks, .. } = &mut self.plan.files;
        let number = *self.chunk_numbers.entry(home.chunk).or_insert_with(|| {
            let (is_large, size_bound) = (home.is_large(), home.size_bound());
            chunks.push(Needed { hash: home.chunk, is_large, size_bound, files: Volume::default() });
            chunks.len() - 1
        });
        let size = task.wanted.record().map_or(home.size, |record| record.size);
        chunks[number].files.add(size);
        self.context.report.lock().planned.add(size);
        if self.context.options.dry_run {
            self.context.monitor().explain(&task.path, "would be restored");
        }
        let mut insert = database.get_mut().prepare_cached("INSERT INTO files VALUES (?, ?, ?)")?;
        insert.execute((number as i64, &home.content.0, postcard::to_stdvec(&task)?)).context(PLAN_FAILED)?;
        Ok(())
    }

    fn wanted(&self, entry: &Entry) -> Wanted {
        // What has lost its attributes may have been private.
        let mask = if self.has_attributes { 0o077 } else { self.context.umask };
        let mode = if entry.kind == Kind::Folder { 0o777 } else { 0o666 } & !mask;
        entry
            .record
            .clone()
            .map_or(Wanted::Bare { mode, mtime: entry.file().map(|file| file.modified) }, Wanted::Recorded)
    }
}

fn describe(obstacle: &Present, wanted: Kind) -> String {
    match obstacle {
        Present::Other(stat) if stat.kind == Kind::Folder => {
            "a folder has its name, and a restore never removes one".into()
        }
        Present::Unknown(error) => format!("what is there cannot be read: {error}"),
        _ if wanted == Kind::Folder => {
            "it is not a folder, so nothing under it is restored; --overwrite replaces it with one".into()
        }
        _ => "it differs from the snapshot; --overwrite replaces it".into(),
    }
}
