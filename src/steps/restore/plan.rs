//! Compares a snapshot with the target, and lists what to do. It writes nothing there, and keeps its lists on disk.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Context;
use super::context::NO_FOLDER;
use super::downloads::Files;
use super::inspect::{Inspected, Inspector, Present, Twin};
use super::report::Marked;
use super::wanted::Wanted;
use crate::format::ContentHash;
use crate::format::path::PathKey;
use crate::format::shard::IndexEntry;
use crate::parallel::{Ordered, both};
use crate::platform::{self, Beneath, Dir, Kind};
use crate::repository::history::Stored;
use crate::repository::walk::{BATCH_PATH_BYTES, Entry, Selection, Step, Walk};
use crate::repository::{Damaged, Index};
use crate::source::pointers::PointerFile;
use crate::spool::Spool;
use crate::steps::browse::ShownPath;
use crate::steps::listings::Listings;
use crate::steps::marks::{self, ShownMark};
use crate::steps::typed_paths;

const BATCH_ENTRIES: usize = 256;
const BATCH_BYTES: u64 = 8 << 20;

/// One path to write.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub path: Vec<u8>,
    pub wanted: Wanted,
    /// Something else has exactly this name, and is to go.
    pub replace: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Folder {
    pub task: Task,
    /// It was asked for, and does not merely lead to something that was.
    pub is_selected: bool,
    pub exists: bool,
}

/// What needs no chunk of its own, and is done once the files are there.
#[derive(Serialize, Deserialize)]
pub enum Follower {
    /// A symlink or special file.
    Special(Task),
    /// A hard link to the file at this path.
    Link(Task, Vec<u8>),
}

pub struct Plan {
    pub folders: Spool<Folder>,
    pub files: Files,
    /// What is there already, and may have other attributes.
    pub existing: Spool<Task>,
    pub followers: Spool<Follower>,
    pub pointers: Spool<(Vec<u8>, ContentHash)>,
}

/// Shared by the hard links to one file.
type LinkGroup = (u128, ContentHash);

/// The file that the others of its group link to.
#[derive(Clone)]
struct Leader {
    path: Vec<u8>,
    /// Its device and inode, if it is there already.
    identity: Option<(u64, u64)>,
}

/// `root` is `None` if the target does not exist yet.
pub fn make(context: &Arc<Context>, stored: &Stored, root: Option<Arc<Dir>>) -> Result<Plan> {
    let repository = &context.repository;
    let paths = typed_paths::resolve(repository, stored, &context.options.paths)?;
    let selection = Selection::of(&paths);
    let index = Index::open(repository)?;
    let (loaded, walk) = both(
        || if selection.is_everything() { index.load_all().map(drop) } else { Ok(()) },
        || Walk::new(repository, &stored.snapshot, selection.clone())?.prefetched(),
    );
    let mut walk = loaded.and(walk)?;
    let inspector = Arc::new(Inspector { context: context.clone(), index, root });
    let mut planner = Planner::new(&inspector, stored, selection, paths)?;

    let batches = std::iter::from_fn(|| next_batch(&mut walk).transpose().map(|batch| (1, batch)));
    let read_ahead = platform::cores().max(if repository.profile.remote { 8 } else { 2 }) as u64 * 2;
    let shared = inspector.clone();
    for batch in Ordered::new(batches, read_ahead, move |batch: Result<Vec<Entry>>| shared.inspect(batch?)) {
        for inspected in batch? {
            planner.add(inspected)?;
        }
    }
    if let Some(path) = planner.unseen.iter().min() {
        return Err(typed_paths::not_found(&walk, stored, path));
    }
    planner.find_leaders_outside_selection()?;
    planner.add_linked_files()?;
    planner.plan.files.sort()?;
    Ok(planner.plan)
}

fn next_batch(walk: &mut Walk) -> Result<Option<Vec<Entry>>> {
    let mut batch = Vec::new();
    let mut bytes = 0u64;
    let mut path_bytes = 0;
    while batch.len() < BATCH_ENTRIES
        && bytes < BATCH_BYTES
        && path_bytes < BATCH_PATH_BYTES
        && let Some(entry) = walk.next_entry()?
    {
        bytes = bytes.saturating_add(entry.record.as_ref().map_or(0, |record| record.size));
        path_bytes += entry.path.len();
        batch.push(entry);
    }
    Ok(Some(batch).filter(|batch| !batch.is_empty()))
}

fn link_group(entry: &Entry) -> Option<LinkGroup> {
    Some((entry.record.as_ref()?.link?, entry.file()?.content))
}

struct Planner<'a> {
    context: &'a Context,
    inspector: &'a Inspector,
    stored: &'a Stored,
    selection: Selection,
    plan: Plan,
    listings: Option<Listings>,
    /// The paths that were asked for and have not turned up yet.
    unseen: HashSet<Vec<u8>>,
    /// Hard links wait until it is known which of each group the target has.
    linked: Spool<(Task, LinkGroup, Option<Twin>)>,
    leaders: HashMap<LinkGroup, Option<Leader>>,
    /// For each inode with several names in the target: the group of the first entry that matched it.
    claimed: HashMap<(u64, u64), Option<LinkGroup>>,
    /// A folder that cannot be made. Nothing under it is tried.
    blocked: Option<PathKey>,
}

impl<'a> Planner<'a> {
    fn new(inspector: &'a Inspector, stored: &'a Stored, selection: Selection, paths: Vec<Vec<u8>>) -> Result<Self> {
        let scratch = inspector.context.repository.state.scratch();
        let plan = Plan {
            folders: Spool::new(scratch),
            files: Files::new()?,
            existing: Spool::new(scratch),
            followers: Spool::new(scratch),
            pointers: Spool::new(scratch),
        };
        Ok(Self {
            context: &inspector.context,
            inspector,
            stored,
            selection,
            plan,
            listings: inspector.root.clone().map(Listings::new),
            unseen: paths.into_iter().collect(),
            linked: Spool::new(scratch),
            leaders: HashMap::new(),
            claimed: HashMap::new(),
            blocked: None,
        })
    }

    fn add(&mut self, Inspected { entry, present, home }: Inspected) -> Result<()> {
        if !self.unseen.is_empty() {
            self.unseen.remove(&entry.path);
        }
        let is_selected = self.selection.includes(&entry.key);
        if is_selected || entry.is_left_out() {
            self.note_mark(&entry);
        }
        if entry.is_left_out() || !is_selected && entry.kind != Kind::Folder {
            return Ok(());
        }
        if self.blocked.as_ref().is_some_and(|folder| folder.contains(&entry.key)) {
            self.context.leave_out(&entry.path, NO_FOLDER);
            return Ok(());
        }
        let Some((twin, replace)) = self.decide(&entry, present) else {
            self.blocked = Some(entry.key);
            return Ok(());
        };
        let group = link_group(&entry);
        let content = entry.file().map(|file| file.content);
        let task = Task { wanted: self.wanted(&entry), path: entry.path, replace };
        if entry.kind == Kind::Folder {
            let exists = twin.is_some() || entry.key.is_root();
            return Ok(self.plan.folders.push(&Folder { task, is_selected, exists })?);
        }
        if let Some(content) = content
            && self.context.options.write_pointers
            && PointerFile::can_stand_for(&task.path)
        {
            self.plan.pointers.push(&(task.path.clone(), content))?;
        }
        if let Some(group) = group {
            let leader = self.leaders.entry(group).or_default();
            if let Some(twin) = twin {
                leader.get_or_insert_with(|| Leader { path: task.path.clone(), identity: Some(twin.stat.identity()) });
            }
            return Ok(self.linked.push(&(task, group, twin))?);
        }
        match (twin, content) {
            (Some(twin), _) => self.add_existing(&task, twin),
            (None, Some(content)) => self.add_file(&task, content, home),
            (None, None) if entry.kind == Kind::File => {
                self.context.fail(&task.path, "its folder's filetree is lost");
                Ok(())
            }
            (None, None) => Ok(self.plan.followers.push(&Follower::Special(task))?),
        }
    }

    fn note_mark(&self, entry: &Entry) {
        if let Some(mark) = entry.mark() {
            self.context.warn(&entry.path, marks::explain(mark));
            let marked = Marked { path: ShownPath(entry.path.clone()), mark: ShownMark::of(Some(mark)) };
            self.context.report.lock().marked.push(marked);
        }
    }

    /// Returns what can stay, and whether something is to be replaced. `None` if the entry has no place, which is said.
    fn decide(&mut self, entry: &Entry, present: Present) -> Option<(Option<Twin>, bool)> {
        let context = self.context;
        let overwrite = context.options.overwrite;
        if platform::is_partial_name(platform::split_path(&entry.path).1) && entry.kind != Kind::Folder {
            context.leave_out(&entry.path, "it has the name of an unfinished file of a restore");
            return None;
        }
        let why = match present {
            Present::Nothing => return Some((None, false)),
            // Writing it will show what is wrong with its name or its folder.
            Present::Unknown(_) if !self.is_listed(&entry.path) => return Some((None, false)),
            _ if !self.is_listed(&entry.path) => {
                context.leave_out(&entry.path, "the target has a name that its file system cannot tell from this one");
                return None;
            }
            Present::Same(twin) if self.may_keep_inode(entry, twin) => return Some((Some(twin), false)),
            Present::Other(stat) if stat.kind == Kind::Folder => {
                "a folder has its name, and a restore never removes one".into()
            }
            Present::Unknown(error) if !overwrite || entry.kind == Kind::Folder => {
                format!("what is there cannot be read: {error}")
            }
            _ if overwrite => return Some((None, true)),
            Present::Same(_) => "it is a hard link to another file of the snapshot; --overwrite separates them".into(),
            _ if entry.kind == Kind::Folder => {
                "it is not a folder, so nothing under it is restored; --overwrite replaces it with one".into()
            }
            _ => "it differs from the snapshot; --overwrite replaces it".into(),
        };
        context.keep(&entry.path, why);
        None
    }

    fn is_listed(&mut self, path: &[u8]) -> bool {
        self.listings.as_mut().is_some_and(|listings| listings.kind_of(path).is_some())
    }

    /// False where the file has hard links that the snapshot does not give it, and that matters.
    fn may_keep_inode(&mut self, entry: &Entry, twin: Twin) -> bool {
        // Arius records no links.
        if entry.kind != Kind::File || twin.stat.links < 2 || entry.record.is_none() {
            return true;
        }
        let group = link_group(entry);
        // Mending its attributes in place would change a file outside the target.
        if group.is_none() && !twin.has_same_attributes && self.context.options.overwrite {
            return false;
        }
        match self.claimed.get(&twin.stat.identity()) {
            Some(claim) => group.is_some() && *claim == group,
            None => {
                self.claimed.insert(twin.stat.identity(), group);
                true
            }
        }
    }

    fn add_existing(&mut self, task: &Task, twin: Twin) -> Result<()> {
        if twin.has_same_attributes && !twin.needs_own_sync {
            self.context.note_identical(&task.path);
            return Ok(());
        }
        Ok(self.plan.existing.push(task)?)
    }

    fn add_file(&mut self, task: &Task, content: ContentHash, home: Option<Result<IndexEntry, Damaged>>) -> Result<()> {
        let home = match home {
            Some(home) => home,
            None => self.inspector.index.home_of(content)?,
        };
        match home {
            Ok(home) => {
                let size = self.plan.files.add(task, home)?;
                self.context.report.lock().planned.add(size);
                if self.context.options.dry_run {
                    self.context.monitor().explain(&task.path, "would be restored");
                }
            }
            Err(shard) => self.context.fail(&task.path, format!("{shard}; `arius-run repair` rebuilds the index")),
        }
        Ok(())
    }

    /// An earlier restore of another `--path` may have brought a link to the same file.
    fn find_leaders_outside_selection(&mut self) -> Result<()> {
        let Some(root) = &self.inspector.root else { return Ok(()) };
        if self.selection.is_everything() || self.leaders.values().all(Option::is_some) {
            return Ok(());
        }
        let mut folders = Beneath::new(root.clone());
        let mut walk = Walk::new(&self.context.repository, &self.stored.snapshot, Selection::default())?;
        while let Some(step) = walk.next().transpose()? {
            let Step::Entry(entry) = step else { continue };
            if entry.key.is_root() {
                continue;
            }
            if self.selection.includes(&entry.key) || !self.is_listed(&entry.path) {
                walk.skip_folder();
            } else if let Some(leader @ None) = link_group(&entry).and_then(|group| self.leaders.get_mut(&group))
                && let Present::Same(twin) = self.inspector.look(&mut folders, &entry)?
                && twin.has_same_attributes
            {
                *leader = Some(Leader { path: entry.path, identity: Some(twin.stat.identity()) });
            }
        }
        Ok(())
    }

    fn add_linked_files(&mut self) -> Result<()> {
        let context = self.context;
        context.landed.lock().extend(self.leaders.values().flatten().map(|leader| leader.path.clone()));
        let linked = std::mem::replace(&mut self.linked, Spool::new(context.repository.state.scratch()));
        for item in linked.into_items()? {
            let (mut task, group, twin) = item?;
            let Some(leader) = self.leaders.get(&group).cloned().flatten() else {
                self.leaders.insert(group, Some(Leader { path: task.path.clone(), identity: None }));
                self.add_file(&task, group.1, None)?;
                continue;
            };
            match twin {
                Some(twin) if leader.identity == Some(twin.stat.identity()) => self.add_existing(&task, twin)?,
                Some(_) if !context.options.overwrite => {
                    let leader = ShownPath(leader.path);
                    context
                        .keep(&task.path, format!("it is a copy of {leader}, not a hard link; --overwrite links them"));
                }
                _ => {
                    task.replace |= twin.is_some();
                    context.report.lock().planned.add(task.wanted.record().map_or(0, |record| record.size));
                    self.plan.followers.push(&Follower::Link(task, leader.path))?;
                }
            }
        }
        Ok(())
    }

    fn wanted(&self, entry: &Entry) -> Wanted {
        if let Some(record) = &entry.record {
            return Wanted::Recorded(record.clone());
        }
        // What has lost its attributes may have been private.
        let mask = if self.stored.origin().is_some() { 0o077 } else { self.context.umask };
        let mode = if entry.kind == Kind::Folder { 0o777 } else { 0o666 };
        Wanted::Bare { mode: mode & !mask, mtime: entry.file().map(|file| file.modified) }
    }
}
