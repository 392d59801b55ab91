//! Reads the folders of a snapshot. It reads no chunk.
//!
//! To begin a walk costs far more than to go on with it, so each one also lists the folders below for a short while.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::format::path::{PathKey, TreePath, TreePathBuf};
use crate::monitor::Severity;
use crate::platform::Kind;
use crate::repository::files::StoredFile;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Entry, Selection, Walk};
use crate::repository::{Reader, Result, refuse};

/// Past either of these, a walk finishes the folders that it is in, and enters no others.
const MAX_WEIGHT_AHEAD: usize = 48 << 20;
const MAX_TIME_AHEAD: Duration = Duration::from_millis(250);

/// One folder's children.
#[derive(Default)]
pub(super) struct Listing {
    /// Sorted by name.
    pub nodes: Vec<Node>,
    /// About how many bytes of memory it takes.
    pub weight: usize,
}

pub(super) struct Node {
    pub entry: Entry,
    /// It is set by the first read.
    pub file: OnceLock<Box<StoredFile>>,
}

impl Listing {
    pub(super) fn position(&self, name: &[u8]) -> Option<usize> {
        self.nodes.binary_search_by(|node| node.name().cmp(name)).ok()
    }
}

impl Node {
    pub(super) fn new(entry: Entry) -> Self {
        Self { entry, file: OnceLock::new() }
    }

    pub(super) fn name(&self) -> &[u8] {
        self.entry.path.file_name()
    }

    fn weight(&self) -> usize {
        let entry = &self.entry;
        let xattrs = entry.record.iter().flat_map(|record| record.attributes.xattrs());
        let xattr_bytes: usize = xattrs.map(|xattr| xattr.name.len() + xattr.value.len()).sum();
        size_of::<Self>() + entry.key.0.capacity() + entry.path.len() + xattr_bytes
    }
}

pub(super) struct ListedFolder {
    pub key: PathKey,
    pub listing: Listing,
}

impl ListedFolder {
    fn finish(mut self) -> Self {
        self.listing.nodes.sort_by(|left, right| left.name().cmp(right.name()));
        self.listing.nodes.shrink_to_fit();
        self
    }
}

/// Lists the folder, which comes last in the result, and some of the folders below it.
pub(super) fn read(reader: &Arc<Reader>, stored: &StoredSnapshot, folder: &TreePathBuf) -> Result<Vec<ListedFolder>> {
    let start = Instant::now();
    let top = PathKey::of(folder, true);
    let mut walk = Walk::new(reader, &stored.snapshot, Selection::of(std::slice::from_ref(folder)))?;
    let mut finished = Vec::new();
    let mut open: Vec<ListedFolder> = Vec::new();
    let mut total_weight = 0;
    while let Some(entry) = walk.next_entry()? {
        if !top.contains(&entry.key) {
            continue;
        }
        while let Some(left) = open.pop_if(|innermost| !innermost.key.contains(&entry.key)) {
            finished.push(left.finish());
        }
        if entry.is_left_out() {
            let message = "it is not shown, since it could not be read when the snapshot was made";
            reader.monitor.problem(Severity::Incomplete, shown_path(stored, &entry.path), message);
            walk.skip_folder();
            continue;
        }
        let mut entered = None;
        if entry.kind == Kind::Folder {
            if entry.key == top || (total_weight < MAX_WEIGHT_AHEAD && start.elapsed() < MAX_TIME_AHEAD) {
                entered = Some(ListedFolder { key: entry.key.clone(), listing: Listing::default() });
            } else {
                walk.skip_folder();
            }
        }
        if let Some(parent) = open.last_mut() {
            let node = Node::new(entry);
            total_weight += node.weight();
            parent.listing.weight += node.weight();
            parent.listing.nodes.push(node);
        }
        open.extend(entered);
    }
    if open.first().is_none_or(|outermost| outermost.key != top) {
        refuse!("damage hides what the folder holds; `arius-run check` says more");
    }
    finished.extend(open.into_iter().rev().map(ListedFolder::finish));
    Ok(finished)
}

pub(super) fn shown_path(stored: &StoredSnapshot, path: &TreePath) -> Vec<u8> {
    [stored.name.as_bytes(), b"/", path].concat()
}
