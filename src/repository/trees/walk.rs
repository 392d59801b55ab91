//! A snapshot as one sorted stream of entries, merged from its filetrees and its attributes.
//!
//! Both are sorted by [`PathKey`]. The filetrees give each file's content. The attributes give everything else, and
//! have the only record of symlinks, special files and empty folders.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Selection;
use super::expansion::ExpansionGuard;
use super::reader::{Folder, Tree, Visit, read_in_parallel, read_segment, read_segment_list, reads_are_slow};
use crate::format::attributes::{Line, Mark, Record, Segment};
use crate::format::filetree::{Child, FileLine, Form, stored_time};
use crate::format::path::{PathKey, TreePathBuf};
use crate::format::snapshot::Snapshot;
use crate::format::{ContentHash, SegmentHash, TreeHash};
use crate::monitor::Severity;
use crate::parallel::{in_flight, join};
use crate::platform::{FileTime, Kind};
use crate::repository::{Damage, Error, Reader, Result};

/// A batch of entries ends once its paths have this many bytes, so that very deep trees cost little memory.
pub(crate) const BATCH_PATH_BYTES: usize = 256 << 10;
pub(super) const MAX_SEGMENTS_IN_FLIGHT: usize = 32;

/// One path of a snapshot.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: PathKey,
    /// With the true bytes of each name. It is empty for the root.
    pub path: TreePathBuf,
    pub kind: Kind,
    /// `None` for what no filetree lists, and for files whose filetree is lost.
    pub child: Option<Child>,
    /// `None` in Arius's snapshots, and where the attributes are lost.
    pub record: Option<Record>,
}

/// What the hard links to one file have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LinkGroup {
    id: u128,
    content: ContentHash,
}

impl Entry {
    pub(crate) fn file(&self) -> Option<FileLine> {
        match self.child {
            Some(Child::File(file)) => Some(file),
            _ => None,
        }
    }

    pub(crate) fn tree(&self) -> Option<TreeHash> {
        match self.child {
            Some(Child::Folder(tree)) => Some(tree),
            _ => None,
        }
    }

    /// `None` for a folder that has no attributes.
    pub(crate) fn mtime(&self) -> Option<FileTime> {
        match &self.record {
            Some(record) => Some(record.attributes.mtime),
            None => self.file().map(|file| file.modified),
        }
    }

    pub(crate) fn link_group(&self) -> Option<LinkGroup> {
        let id = self.record.as_ref()?.link?;
        let content = self.file()?.content;
        Some(LinkGroup { id, content })
    }

    pub(crate) fn mark(&self) -> Option<&Mark> {
        self.record.as_ref()?.mark.as_ref()
    }

    /// The snapshot has no version of this path, and only says that it could not be read.
    pub(crate) fn is_left_out(&self) -> bool {
        self.mark() == Some(&Mark::LeftOut)
    }
}

#[allow(clippy::large_enum_variant, reason = "nearly every item is an entry, and a box would cost an allocation each")]
pub(crate) enum WalkItem {
    Entry(Entry),
    /// This folder's filetree, or the attributes from this path on, cannot be read. The walk goes on without them.
    Damaged {
        path: TreePathBuf,
        damage: Damage,
    },
}

/// A line of a filetree.
struct TreeLine {
    key: PathKey,
    /// Its last name is the stored one.
    path: TreePathBuf,
    child: Child,
}

/// A folder that has been yielded, and not yet entered.
struct NextFolder {
    key: PathKey,
    path: TreePathBuf,
    tree: Option<TreeHash>,
}

/// A stretch of keys in which damage may hide entries.
struct Gap {
    start: PathKey,
    /// `None` is the end of the snapshot.
    end: Option<PathKey>,
    damage: Damage,
}

pub(crate) struct Walk {
    reader: Arc<Reader>,
    root: TreeHash,
    selection: Selection,
    expansion: ExpansionGuard,

    /// From the root down.
    open_trees: Vec<Tree>,
    /// The key and the path of the last open tree. Keeping them for each would cost the square of the depth.
    folder_key: PathKey,
    folder_path: TreePathBuf,
    next_tree_line: Option<TreeLine>,
    next_folder: Option<NextFolder>,

    unread_segments: VecDeque<Segment>,
    attribute_lines: VecDeque<Line>,
    /// Attribute lines before this key are skipped.
    first_wanted_key: PathKey,

    /// Damage that has been found and not yet yielded.
    next_damage: Option<WalkItem>,
    gaps: Vec<Gap>,
    last_path: TreePathBuf,
}

impl Walk {
    pub(crate) fn new(reader: &Arc<Reader>, snapshot: &Snapshot, selection: Selection) -> Result<Self> {
        let mut walk = Self::without_attributes(reader, snapshot);
        walk.selection = selection;
        if let Some(origin) = &snapshot.arius_run {
            match read_segment_list(reader, origin.attributes) {
                Ok(segments) => walk.unread_segments = segments.into(),
                Err(Error::Damage(damage)) => walk.note_damaged_attributes(PathKey::default(), damage),
                Err(error) => return Err(error),
            }
        }
        Ok(walk)
    }

    /// A walk of the filetrees alone. Its paths have the stored names.
    pub(crate) fn without_attributes(reader: &Arc<Reader>, snapshot: &Snapshot) -> Self {
        let root = TreeLine {
            key: PathKey::default(),
            path: TreePathBuf::default(),
            child: Child::Folder(snapshot.root_hash),
        };
        Self {
            reader: reader.clone(),
            root: snapshot.root_hash,
            selection: Selection::default(),
            expansion: ExpansionGuard::new(snapshot),
            open_trees: Vec::new(),
            folder_key: PathKey::default(),
            folder_path: TreePathBuf::default(),
            next_tree_line: Some(root),
            next_folder: None,
            unread_segments: VecDeque::new(),
            attribute_lines: VecDeque::new(),
            first_wanted_key: PathKey::default(),
            next_damage: None,
            gaps: Vec::new(),
            last_path: TreePathBuf::default(),
        }
    }

    /// Caches what the walk will read, many blobs at a time, where one at a time would be slow.
    pub(crate) fn prefetched(self) -> Result<Self> {
        let reader = &self.reader;
        let selection = &self.selection;
        if !reads_are_slow(reader) {
            return Ok(self);
        }
        // The walk itself reports any damage.
        let fetch_segment = |hash| match read_segment(reader, hash) {
            Ok(_) | Err(Error::Damage(_)) => Ok(()),
            Err(error) => Err(error),
        };
        let seen = Mutex::new(HashSet::new());
        let enter = |folder: &PathKey, child, name: &str| {
            let Child::Folder(tree) = child else { return Ok(Visit::Skip) };
            let key = folder.child(name);
            if !selection.enters(&key) {
                return Ok(Visit::Skip);
            }
            let is_new = seen.lock().insert(tree);
            Ok(if is_new { Visit::Descend(key) } else { Visit::Skip })
        };
        let segments = self.selected_segments();
        let limit = reader.profile.small_requests.min(MAX_SEGMENTS_IN_FLIGHT);
        let roots = vec![Folder::root(self.root, PathKey::default())];
        let (fetched_segments, fetched_trees) =
            join(|| in_flight(limit, segments, fetch_segment), || read_in_parallel(reader, roots, enter));
        fetched_segments?;
        fetched_trees?;
        Ok(self)
    }

    fn selected_segments(&self) -> Vec<SegmentHash> {
        let mut selected = Vec::new();
        // A walk that does not go deep skips most segments, and which ones is not known beforehand.
        if self.selection.limits_depth() {
            return selected;
        }
        for (position, segment) in self.unread_segments.iter().enumerate() {
            let end = self.unread_segments.get(position + 1).map(|next| &next.first);
            let next_selected = self.selection.next_after(&segment.first);
            let has_selected_inside = next_selected.is_some_and(|key| end.is_none_or(|end| key < *end));
            if has_selected_inside || self.selection.reaches(&segment.first) {
                selected.push(segment.hash);
            }
        }
        selected
    }

    pub(crate) fn next_item(&mut self) -> Result<Option<WalkItem>> {
        self.reader.monitor.stop.check()?;
        if self.next_damage.is_none() {
            self.enter_next_folder()?;
            self.advance_trees()?;
            self.advance_attributes()?;
        }
        if let Some(damage) = self.next_damage.take() {
            return Ok(Some(damage));
        }
        let Some(entry) = self.merge_next() else { return Ok(None) };
        self.last_path.clone_from(&entry.path);
        if entry.kind == Kind::Folder {
            self.next_folder =
                Some(NextFolder { key: entry.key.clone(), path: entry.path.clone(), tree: entry.tree() });
            if !self.selection.enters(&entry.key) {
                self.skip_folder();
            }
        }
        Ok(Some(WalkItem::Entry(entry)))
    }

    /// The next entry. Any damage on the way is reported to the monitor as a failure.
    pub(crate) fn next_entry(&mut self) -> Result<Option<Entry>> {
        while let Some(item) = self.next_item()? {
            match item {
                WalkItem::Entry(entry) => return Ok(Some(entry)),
                WalkItem::Damaged { path, damage } => {
                    let path = if path.is_root() { b"." } else { &path[..] };
                    self.reader.monitor.problem(Severity::Failure, path, damage);
                }
            }
        }
        Ok(None)
    }

    /// The next entry. Any damage on the way is passed over in silence.
    pub(crate) fn next_entry_ignoring_damage(&mut self) -> Result<Option<Entry>> {
        while let Some(item) = self.next_item()? {
            if let WalkItem::Entry(entry) = item {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// Leaves out everything under the entry that was just yielded, if that was a folder.
    pub(crate) fn skip_folder(&mut self) {
        let Some(folder) = self.next_folder.take() else { return };
        let end = folder.key.end();
        if end > self.first_wanted_key {
            self.first_wanted_key = end;
        }
    }

    /// The damage that may hide an entry at a key that the walk has passed, or a part of that entry.
    pub(crate) fn damage_at(&self, key: &PathKey) -> Option<&Damage> {
        let covers = |gap: &&Gap| gap.start <= *key && gap.end.as_ref().is_none_or(|end| key < end);
        let gap = self.gaps.iter().rfind(covers)?;
        Some(&gap.damage)
    }

    /// Takes the line with the lowest key from the filetrees or the attributes, or from both if their keys are equal.
    fn merge_next(&mut self) -> Option<Entry> {
        let attributes_key = self.attribute_lines.front().map(|line| &line.key);
        let tree_line = self.next_tree_line.take_if(|line| attributes_key.is_none_or(|key| line.key <= *key));
        let Some(TreeLine { key, path, child }) = tree_line else {
            let Line { key, path, record } = self.attribute_lines.pop_front()?;
            return Some(Entry { key, path, kind: record.kind, child: None, record: Some(record) });
        };
        let kind = match child {
            Child::Folder(_) => Kind::Folder,
            Child::File(_) => Kind::File,
        };
        let mut entry = Entry { key, path, kind, child: Some(child), record: None };
        if let Some(line) = self.attribute_lines.pop_front_if(|line| line.key == entry.key)
            && line.record.kind == kind
        {
            if let Some(Child::File(file)) = &mut entry.child
                && file.form == Form::Split
            {
                file.modified = stored_time(line.record.attributes.mtime);
                file.created = file.modified;
            }
            entry.path = line.path;
            entry.record = Some(line.record);
        }
        Some(entry)
    }

    fn enter_next_folder(&mut self) -> Result<()> {
        let Some(NextFolder { key, path, tree: Some(hash) }) = self.next_folder.take() else { return Ok(()) };
        self.expansion.enter(&self.reader, hash)?;
        match Tree::read(&self.reader, hash, self.open_trees.len()) {
            Ok(tree) => {
                self.open_trees.push(tree);
                self.folder_key = key;
                self.folder_path = path;
            }
            Err(Error::Damage(damage)) => self.note_damaged_tree(key, path, damage),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Reads on until there is a next line of the filetrees, or damage to yield, or nothing more.
    fn advance_trees(&mut self) -> Result<()> {
        while self.next_damage.is_none() && self.next_tree_line.is_none() {
            let Some(tree) = self.open_trees.last_mut() else { break };
            match tree.next_child() {
                Ok(Some((child, name))) => {
                    let key = self.folder_key.child(name);
                    if self.selection.reaches(&key) {
                        let path = self.folder_path.join(name.as_bytes());
                        self.next_tree_line = Some(TreeLine { key, path, child });
                    }
                }
                Ok(None) => self.leave_folder(),
                Err(Error::Damage(damage)) => {
                    self.note_damaged_tree(self.folder_key.clone(), self.folder_path.clone(), damage);
                    self.leave_folder();
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn leave_folder(&mut self) {
        self.open_trees.pop();
        // Each name of a key follows a zero byte.
        let parent_key_length = memchr::memrchr(0, &self.folder_key.0).unwrap_or(0);
        self.folder_key.0.truncate(parent_key_length);
        self.folder_path = self.folder_path.parent().map(ToOwned::to_owned).unwrap_or_default();
    }

    /// Reads on until the first attribute line is a wanted one, or there is damage to yield, or nothing more.
    fn advance_attributes(&mut self) -> Result<()> {
        while self.next_damage.is_none() {
            let Some(line) = self.attribute_lines.front() else {
                let Some(segment) = self.unread_segments.pop_front() else { break };
                self.read_unless_skipped(segment)?;
                continue;
            };
            if line.key < self.first_wanted_key {
                self.attribute_lines.pop_front();
            } else if self.selection.reaches(&line.key) {
                break;
            } else if let Some(next_selected) = self.selection.next_after(&line.key) {
                self.first_wanted_key = next_selected;
            } else {
                self.attribute_lines.clear();
                self.unread_segments.clear();
            }
        }
        Ok(())
    }

    fn read_unless_skipped(&mut self, segment: Segment) -> Result<()> {
        let is_skipped = self.unread_segments.front().is_some_and(|next| next.first <= self.first_wanted_key);
        if is_skipped {
            return Ok(());
        }
        match read_segment(&self.reader, segment.hash) {
            Ok(lines) => self.attribute_lines = lines.into(),
            Err(Error::Damage(damage)) => self.note_damaged_attributes(segment.first, damage),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn note_damaged_tree(&mut self, key: PathKey, path: TreePathBuf, damage: Damage) {
        self.gaps.push(Gap { end: Some(key.end()), start: key, damage: damage.clone() });
        self.next_damage = Some(WalkItem::Damaged { path, damage });
    }

    fn note_damaged_attributes(&mut self, start: PathKey, damage: Damage) {
        let end = self.unread_segments.front().map(|next| next.first.clone());
        self.gaps.push(Gap { start, end, damage: damage.clone() });
        self.next_damage = Some(WalkItem::Damaged { path: self.last_path.clone(), damage });
    }
}
