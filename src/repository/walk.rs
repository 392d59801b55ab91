//! A snapshot as one sorted stream of entries, merged from its filetrees and its attributes.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::expansion::Expansion;
use super::tree_reader::{Tree, too_deep};
use super::{Damaged, Repository, survive};
use crate::format::TreeHash;
use crate::format::attributes::{Line, Mark, Record, Segment};
use crate::format::filetree::{Child, FileLine};
use crate::format::path::{self, DEEPEST, PathKey};
use crate::format::snapshot::Snapshot;
use crate::parallel::{both, in_flight};
use crate::platform::Kind;

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: PathKey,
    /// With the true bytes of each name. It is empty for the root.
    pub path: Vec<u8>,
    pub kind: Kind,
    /// `None` for what no filetree lists, and for files whose filetree is lost.
    pub child: Option<Child>,
    /// `None` in Arius's snapshots, and where the attributes are lost.
    pub record: Option<Record>,
}

impl Entry {
    pub fn file(&self) -> Option<FileLine> {
        match self.child {
            Some(Child::File(file)) => Some(file),
            _ => None,
        }
    }

    pub fn mark(&self) -> Option<&Mark> {
        self.record.as_ref()?.mark.as_ref()
    }

    /// The snapshot has no version of this path, and only says that it could not be read.
    pub fn is_left_out(&self) -> bool {
        self.mark() == Some(&Mark::LeftOut)
    }
}

#[allow(clippy::large_enum_variant, reason = "nearly every step is an entry, and a box would cost an allocation each")]
pub enum Step {
    Entry(Entry),
    /// A folder's listing, or the attributes from this path on, cannot be read. The walk goes on without.
    Lost(Vec<u8>, Damaged),
}

/// A batch of entries ends once its paths have this many bytes, so that very deep trees cost little memory.
pub const BATCH_PATH_BYTES: usize = 256 << 10;

/// Which part of a snapshot to walk. The folders that lead to it are walked too.
#[derive(Clone, Default)]
pub struct Selection {
    /// Empty selects everything. None lies under another.
    paths: BTreeSet<PathKey>,
    deepest: Option<usize>,
}

impl Selection {
    /// Paths are relative, and may name files or folders.
    pub fn of(paths: &[Vec<u8>]) -> Self {
        let keys = paths.iter().flat_map(|path| [true, false].map(|is_folder| PathKey::of(path, is_folder)));
        let mut outermost = BTreeSet::<PathKey>::new();
        for key in keys.collect::<BTreeSet<_>>() {
            if outermost.last().is_none_or(|last| !last.contains(&key)) {
                outermost.insert(key);
            }
        }
        Self { paths: outermost, deepest: None }
    }

    pub fn down_to(self, deepest: usize) -> Self {
        Self { deepest: Some(deepest), ..self }
    }

    /// Whether the key is a selected path or lies under one.
    pub fn includes(&self, key: &PathKey) -> bool {
        self.paths.is_empty() || self.paths.range(..=key).next_back().is_some_and(|path| path.contains(key))
    }

    pub fn is_everything(&self) -> bool {
        self.includes(&PathKey::default())
    }

    fn reaches(&self, key: &PathKey) -> bool {
        self.includes(key) || self.paths.range(key..).next().is_some_and(|path| key.contains(path))
    }

    fn enters(&self, folder: &PathKey) -> bool {
        self.reaches(folder) && self.deepest.is_none_or(|deepest| folder.depth() < deepest)
    }

    /// The next selected path, or the next folder on the way to it.
    fn waypoint_after(&self, key: &PathKey) -> Option<PathKey> {
        let next = self.paths.range((Excluded(key), Unbounded)).next()?;
        next.lineage().find(|waypoint| waypoint > key)
    }
}

pub struct Walk {
    repository: Arc<Repository>,
    root: TreeHash,
    selection: Selection,
    /// The open trees, from the root down.
    folders: Vec<Tree>,
    /// The key and the path of the last of those. Keeping them for each would cost the square of the depth.
    folder_key: PathKey,
    folder_path: Vec<u8>,
    expansion: Expansion,
    /// The next line of the trees: its key, its path by stored name, and what it says.
    next_child: Option<(PathKey, Vec<u8>, Child)>,
    /// The folder that was yielded last, unless it is to be skipped.
    to_enter: Option<(PathKey, Vec<u8>, Option<TreeHash>)>,
    segments: VecDeque<Segment>,
    lines: VecDeque<Line>,
    /// Lines before this key are not wanted.
    lines_from: PathKey,
    lost: Option<Step>,
    gaps: Vec<Gap>,
    last_path: Vec<u8>,
}

/// A stretch of keys in which damage may hide entries.
struct Gap {
    start: PathKey,
    /// `None` is the end of the snapshot.
    end: Option<PathKey>,
    damage: Damaged,
}

impl Walk {
    pub fn new(repository: &Arc<Repository>, snapshot: &Snapshot, selection: Selection) -> Result<Self> {
        let mut walk = Self { selection, ..Self::of_trees(repository, snapshot) };
        if let Some(origin) = &snapshot.arius_run {
            match survive(repository.read_segment_list(origin.attributes))? {
                Ok(segments) => walk.segments = segments.into(),
                Err(damage) => walk.lose_lines(PathKey::default(), damage),
            }
        }
        Ok(walk)
    }

    /// A walk of the filetrees alone, by stored names.
    pub fn of_trees(repository: &Arc<Repository>, snapshot: &Snapshot) -> Self {
        Self {
            repository: repository.clone(),
            root: snapshot.root_hash,
            selection: Selection::default(),
            folders: Vec::new(),
            folder_key: PathKey::default(),
            folder_path: Vec::new(),
            expansion: Expansion::of(snapshot),
            next_child: Some((PathKey::default(), Vec::new(), Child::Folder(snapshot.root_hash))),
            to_enter: None,
            segments: VecDeque::new(),
            lines: VecDeque::new(),
            lines_from: PathKey::default(),
            lost: None,
            gaps: Vec::new(),
            last_path: Vec::new(),
        }
    }

    /// Fetches what the walk will read, many blobs at a time, where one at a time would be slow.
    pub fn prefetched(self) -> Result<Self> {
        let (repository, selection) = (&self.repository, &self.selection);
        if !repository.reads_slowly() {
            return Ok(self);
        }
        let ends = self.segments.iter().skip(1).map(|next| Some(&next.first)).chain([None]);
        let wanted = self.segments.iter().zip(ends).filter(|(segment, end)| {
            let inside = selection.waypoint_after(&segment.first).is_some_and(|key| end.is_none_or(|end| key < *end));
            selection.deepest.is_none() && (inside || selection.reaches(&segment.first))
        });
        let wanted: Vec<_> = wanted.map(|(segment, _)| segment.hash).collect();
        let read_segment = |hash| survive(repository.read_segment(hash)).map(drop);
        let seen = Mutex::new(HashSet::new());
        let enter = |folder: &PathKey, child, name: &str| {
            let Child::Folder(tree) = child else { return Ok(None) };
            Ok(Some(folder.child(name)).filter(|key| selection.enters(key) && seen.lock().insert(tree)))
        };
        let (segments, trees) = both(
            || in_flight(repository.profile.small_requests.min(32), wanted, read_segment),
            || repository.explore(vec![(self.root, PathKey::default())], enter),
        );
        segments.and(trees)?;
        Ok(self)
    }

    /// Leaves out everything under the folder that was just yielded.
    pub fn skip_folder(&mut self) {
        if let Some((key, ..)) = self.to_enter.take() {
            self.skip_lines_before(key.end());
        }
    }

    fn skip_lines_before(&mut self, key: PathKey) {
        if key > self.lines_from {
            self.lines_from = key;
        }
    }

    fn advance_trees(&mut self) -> Result<()> {
        if let Some((key, path, Some(hash))) = self.to_enter.take() {
            self.expansion.enter(&self.repository, hash)?;
            let tree = if self.folders.len() > DEEPEST {
                Err(too_deep(hash))
            } else {
                survive(self.repository.read_tree(hash))?
            };
            match tree {
                Ok(tree) => {
                    self.folders.push(tree);
                    self.folder_key = key;
                    self.folder_path = path;
                }
                Err(damage) => self.lose_folder(key, path, damage),
            }
        }
        while self.lost.is_none()
            && self.next_child.is_none()
            && let Some(tree) = self.folders.last_mut()
        {
            match survive(tree.next_child())? {
                Ok(Some((child, name))) => {
                    let key = self.folder_key.child(name);
                    if self.selection.reaches(&key) {
                        self.next_child = Some((key, path::join(&self.folder_path, name.as_bytes()), child));
                    }
                }
                Ok(None) => self.leave_folder(),
                Err(damage) => {
                    self.lose_folder(self.folder_key.clone(), self.folder_path.clone(), damage);
                    self.leave_folder();
                }
            }
        }
        Ok(())
    }

    fn leave_folder(&mut self) {
        self.folders.pop();
        self.folder_key.0.truncate(memchr::memrchr(0, &self.folder_key.0).unwrap_or(0));
        self.folder_path.truncate(path::split(&self.folder_path).0.len());
    }

    fn lose_folder(&mut self, key: PathKey, path: Vec<u8>, damage: Damaged) {
        self.gaps.push(Gap { end: Some(key.end()), start: key, damage: damage.clone() });
        self.lost = Some(Step::Lost(path, damage));
    }

    fn lose_lines(&mut self, start: PathKey, damage: Damaged) {
        let end = self.segments.front().map(|next| next.first.clone());
        self.gaps.push(Gap { start, end, damage: damage.clone() });
        self.lost = Some(Step::Lost(self.last_path.clone(), damage));
    }

    /// The damage that may hide an entry at a key that the walk has passed, or a part of that entry.
    pub fn damage_at(&self, key: &PathKey) -> Option<&Damaged> {
        let covers = |gap: &&Gap| gap.start <= *key && gap.end.as_ref().is_none_or(|end| key < end);
        self.gaps.iter().rev().find(covers).map(|gap| &gap.damage)
    }

    fn advance_lines(&mut self) -> Result<()> {
        while self.lost.is_none() {
            match self.lines.front() {
                Some(line) if line.key < self.lines_from => drop(self.lines.pop_front()),
                Some(line) if self.selection.reaches(&line.key) => break,
                Some(line) => match self.selection.waypoint_after(&line.key) {
                    Some(next) => self.lines_from = next,
                    None => (self.lines, self.segments) = Default::default(),
                },
                None => {
                    let Some(segment) = self.segments.pop_front() else { break };
                    if self.segments.front().is_some_and(|next| next.first <= self.lines_from) {
                        continue;
                    }
                    match survive(self.repository.read_segment(segment.hash))? {
                        Ok(lines) => self.lines = lines.into(),
                        Err(damage) => self.lose_lines(segment.first, damage),
                    }
                }
            }
        }
        Ok(())
    }

    fn step(&mut self) -> Result<Option<Step>> {
        self.repository.monitor.stop.check()?;
        if self.lost.is_none() {
            self.advance_trees()?;
            self.advance_lines()?;
        }
        if let Some(lost) = self.lost.take() {
            return Ok(Some(lost));
        }
        let child = self.next_child.take_if(|(key, ..)| self.lines.front().is_none_or(|line| *key <= line.key));
        let line = self.lines.pop_front_if(|line| child.as_ref().is_none_or(|(key, ..)| *key == line.key));
        let entry = match (child, line) {
            (None, None) => return Ok(None),
            (None, Some(Line { key, path, record })) => {
                Entry { key, path, kind: record.kind, child: None, record: Some(record) }
            }
            (Some((key, path, child)), line) => {
                let kind = if matches!(child, Child::Folder(_)) { Kind::Folder } else { Kind::File };
                let (true_path, record) =
                    line.filter(|line| line.record.kind == kind).map(|line| (line.path, line.record)).unzip();
                Entry { key, path: true_path.unwrap_or(path), kind, child: Some(child), record }
            }
        };
        self.last_path.clone_from(&entry.path);
        if entry.kind == Kind::Folder {
            let tree = if let Some(Child::Folder(tree)) = entry.child { Some(tree) } else { None };
            self.to_enter = Some((entry.key.clone(), entry.path.clone(), tree));
            if !self.selection.enters(&entry.key) {
                self.skip_folder();
            }
        }
        Ok(Some(Step::Entry(entry)))
    }

    /// The next entry, with each loss on the way reported as a failure.
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        loop {
            match self.step()? {
                Some(Step::Lost(path, damage)) => {
                    let path = if path.is_empty() { b"." } else { path.as_slice() };
                    self.repository.monitor.problem(crate::monitor::Severity::Failure, path, damage);
                }
                Some(Step::Entry(entry)) => return Ok(Some(entry)),
                None => return Ok(None),
            }
        }
    }
}

impl Iterator for Walk {
    type Item = Result<Step>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step().transpose()
    }
}

/// Looks paths up in a snapshot, in the order of their keys, and reads only the folders that lead to them.
pub struct Cursor {
    walk: Walk,
    ahead: Option<Entry>,
}

impl Cursor {
    pub fn new(walk: Walk) -> Self {
        Self { walk, ahead: None }
    }

    /// Tells a key that `find` did not find because of damage from one that the snapshot does not have.
    pub fn damage_at(&self, key: &PathKey) -> Option<&Damaged> {
        self.walk.damage_at(key)
    }

    /// What cannot be read is not found: ask [`Cursor::damage_at`] before calling it absent.
    pub fn find(&mut self, key: &PathKey) -> Result<Option<Entry>> {
        loop {
            if let Some(entry) = self.ahead.take_if(|entry| entry.key <= *key) {
                if entry.key == *key {
                    return Ok(Some(entry));
                }
                if !entry.key.contains(key) {
                    self.walk.skip_folder();
                }
            }
            if self.ahead.is_some() {
                return Ok(None);
            }
            match self.walk.step()? {
                Some(Step::Entry(entry)) => self.ahead = Some(entry),
                Some(Step::Lost(..)) => {}
                None => return Ok(None),
            }
        }
    }
}
