//! One snapshot under one name, with what is known of it as a whole.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fuser::INodeNo;
use parking_lot::Mutex;

use super::listing::{self, ListedFolder, Node};
use crate::format::path::TreePathBuf;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Entry, LinkGroup, Selection, Walk};
use crate::repository::{Reader, Result, refuse};
use crate::steps::marks::unmarked_gaps;

/// After this many walks, some program is probably going through the whole snapshot.
const WALKS_BEFORE_PREFETCH: u32 = 8;

pub(super) struct SnapshotView {
    reader: Arc<Reader>,
    pub stored: Arc<StoredSnapshot>,
    walks: AtomicU32,
    /// `None` until a hard link is met.
    link_groups: Mutex<Option<LinkGroups>>,
}

type LinkGroups = HashMap<LinkGroup, SharedFile>;

#[derive(Default)]
struct SharedFile {
    count: u32,
    /// That of the link which was looked at first.
    inode: Option<INodeNo>,
}

/// How a path appears among the hard links to its file.
pub(super) struct Links {
    pub inode: INodeNo,
    pub count: u32,
}

impl SnapshotView {
    pub(super) fn new(reader: &Arc<Reader>, stored: Arc<StoredSnapshot>) -> Self {
        Self { reader: reader.clone(), stored, walks: AtomicU32::new(0), link_groups: Mutex::default() }
    }

    /// The snapshot's top folder.
    pub(super) fn read_root(&self) -> Result<Node> {
        let mut walk = Walk::new(&self.reader, &self.stored.snapshot, Selection::default().down_to(0))?;
        match walk.next_entry()? {
            Some(entry) => Ok(Node::new(entry)),
            None => refuse!("the snapshot has no top folder"),
        }
    }

    pub(super) fn read_folders(&self, folder: &TreePathBuf) -> Result<Vec<ListedFolder>> {
        let earlier_walks = self.walks.fetch_add(1, Relaxed);
        if earlier_walks == 0
            && let Some(warning) = unmarked_gaps(&self.stored)
        {
            self.reader.monitor.notice(format!("warning: {warning}"));
        }
        if earlier_walks == WALKS_BEFORE_PREFETCH {
            let reader = self.reader.clone();
            let stored = self.stored.clone();
            let prefetch = move || Walk::new(&reader, &stored.snapshot, Selection::default())?.prefetched().map(drop);
            // This only saves time. A listing meets any failure again, and reports it.
            let _ = std::thread::Builder::new().spawn(prefetch);
        }
        listing::read(&self.reader, &self.stored, folder)
    }

    /// `own_inode` is the number that the entry's place gives it.
    pub(super) fn links(&self, entry: &Entry, own_inode: INodeNo) -> Result<Links> {
        let Some(id) = entry.link_group() else { return Ok(Links { inode: own_inode, count: 1 }) };
        let mut known = self.link_groups.lock();
        let groups = match &mut *known {
            Some(groups) => groups,
            None => known.insert(self.count_links()?),
        };
        let group = groups.entry(id).or_default();
        Ok(Links { inode: *group.inode.get_or_insert(own_inode), count: group.count.max(1) })
    }

    /// A snapshot does not record how many links a file has, so this goes through all of it.
    fn count_links(&self) -> Result<LinkGroups> {
        let mut groups = LinkGroups::new();
        let mut walk = Walk::new(&self.reader, &self.stored.snapshot, Selection::default())?.prefetched()?;
        // The listing of a damaged folder reports that.
        while let Some(entry) = walk.next_entry_ignoring_damage()? {
            if let Some(id) = entry.link_group() {
                groups.entry(id).or_default().count += 1;
            }
        }
        Ok(groups)
    }
}
