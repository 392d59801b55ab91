//! What the file system holds, by inode.

use std::collections::HashSet;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use fuser::{FileAttr, INodeNo};
use parking_lot::Mutex;

use super::attributes;
use super::history::MountedHistory;
use super::inodes::{Folder, Inodes, Place, UpperName, UpperNode};
use super::listing::{self, Listing, Node};
use super::listing_cache::ListingCache;
use super::snapshot_view::SnapshotView;
use crate::format::ContentHash;
use crate::format::attributes::Record;
use crate::format::filetree::FileLine;
use crate::platform::Kind;
use crate::repository::files::ContentReader;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::{Error, Reader, Result, refuse};

/// How long the jobs and their snapshots are taken to stay the same, by us and then by the kernel.
const HISTORY_LIFETIME: Duration = Duration::from_millis(500);
/// Nothing in a snapshot ever changes.
const SNAPSHOT_LIFETIME: Duration = Duration::from_hours(24);
/// For a file whose size is not known. The kernel would pass on no read of an empty one, so none could fail.
const STAND_IN_SIZE: u64 = 1;

pub(super) struct Tree {
    reader: Arc<Reader>,
    contents: ContentReader,
    history: MountedHistory,
    inodes: Mutex<Inodes>,
    listings: Mutex<ListingCache>,
    /// It is held during a walk. Two at once would often list the same folders.
    walking: Mutex<()>,
    /// The contents that were listed with the stand-in size. The kernel keeps that, even if the index is mended.
    sizeless: Mutex<HashSet<ContentHash>>,
}

/// An inode's attributes, and how long the kernel may remember them.
pub(super) struct Status {
    pub attributes: FileAttr,
    pub lifetime: Duration,
}

/// What a name in a folder leads to.
pub(super) struct Child {
    pub status: Status,
    /// How long the kernel may remember that the name leads there.
    pub name_lifetime: Duration,
}

pub(super) enum Lookup {
    Found(Child),
    Absent { lifetime: Duration },
}

/// What a folder holds.
enum Children {
    Jobs,
    Snapshots { job: String },
    Entries(Arc<Folder>),
}

impl Tree {
    pub(super) fn new(reader: &Arc<Reader>, only_job: Option<String>) -> Result<Self> {
        Ok(Self {
            reader: reader.clone(),
            contents: ContentReader::new(reader)?,
            history: MountedHistory::load(reader, only_job)?,
            inodes: Mutex::new(Inodes::new()),
            listings: Mutex::default(),
            walking: Mutex::default(),
            sizeless: Mutex::default(),
        })
    }

    /// The kernel asks for this before it lists an upper folder, so that is when we look for new snapshots.
    pub(super) fn current_status(&self, inode: INodeNo) -> Result<Status> {
        if let Place::Upper(UpperNode::Root | UpperNode::Job(_)) = self.place(inode)? {
            self.history.jobs(Duration::ZERO);
        }
        self.status(inode)
    }

    pub(super) fn look_up(&self, parent: INodeNo, name: &[u8]) -> Result<Lookup> {
        let text = str::from_utf8(name).unwrap_or_default();
        let found = match self.children(parent)? {
            Children::Entries(folder) => {
                let listing = self.listing(&folder)?;
                return Ok(match listing.position(name) {
                    Some(position) => Lookup::Found(self.entry_child(&folder, &listing, position)?),
                    None => Lookup::Absent { lifetime: SNAPSHOT_LIFETIME },
                });
            }
            Children::Jobs => {
                let jobs = self.history.jobs(HISTORY_LIFETIME);
                jobs.get(text).map(|_| self.job_child(text))
            }
            Children::Snapshots { job } => {
                let find = |max_age| self.history.jobs(max_age).get(&job)?.get(text).cloned();
                // A name that starts with a digit may be that of a snapshot which has only just been made.
                let may_be_new = text.starts_with(|first: char| first.is_ascii_digit());
                let stored = find(HISTORY_LIFETIME).or_else(|| if may_be_new { find(Duration::ZERO) } else { None });
                stored.map(|stored| self.snapshot_child(parent, text, stored))
            }
        };
        Ok(match found {
            Some(child) => Lookup::Found(child?),
            None => Lookup::Absent { lifetime: Duration::ZERO },
        })
    }

    /// Shows `visit` the children in order, without the first `skipped` ones.
    pub(super) fn list(
        &self,
        inode: INodeNo,
        skipped: usize,
        mut visit: impl FnMut(&[u8], Child) -> ControlFlow<()>,
    ) -> Result<()> {
        // A listing that goes on must see the history that it began with.
        let max_age = if skipped == 0 { Duration::ZERO } else { Duration::MAX };
        match self.children(inode)? {
            Children::Jobs => {
                for job in self.history.jobs(max_age).keys().skip(skipped) {
                    if visit(job.as_bytes(), self.job_child(job)?).is_break() {
                        break;
                    }
                }
            }
            Children::Snapshots { job } => {
                let jobs = self.history.jobs(max_age);
                for (name, stored) in jobs.get(&job).into_iter().flatten().skip(skipped) {
                    if visit(name.as_bytes(), self.snapshot_child(inode, name, stored.clone())?).is_break() {
                        break;
                    }
                }
            }
            Children::Entries(folder) => {
                let listing = self.listing(&folder)?;
                for (position, node) in listing.nodes.iter().enumerate().skip(skipped) {
                    if visit(node.name(), self.entry_child(&folder, &listing, position)?).is_break() {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// `None` for what has no archived attributes.
    pub(super) fn record(&self, inode: INodeNo) -> Result<Option<Record>> {
        match self.place(inode)? {
            Place::Upper(UpperNode::Root | UpperNode::Job(_)) => Ok(None),
            _ => self.with_node(inode, |_, node| Ok(node.entry.record.clone())),
        }
    }

    pub(super) fn read(&self, inode: INodeNo, range: Range<u64>) -> Result<Vec<u8>> {
        self.with_node(inode, |_, node| {
            let file = match node.file.get() {
                Some(file) => file,
                None => {
                    let file = self.contents.open(&node.entry)?;
                    // The kernel would cut the file at the size that it was told.
                    if file.size() != self.listed_size(node)? {
                        refuse!("the index has another size for it; `arius-run cat` and `arius-run restore` read it");
                    }
                    node.file.get_or_init(|| Box::new(file))
                }
            };
            self.contents.read_to_vec(file, range)
        })
    }

    /// The snapshot and the path of an inode, for a message.
    pub(super) fn describe(&self, inode: INodeNo) -> Vec<u8> {
        let path = self.with_node(inode, |view, node| Ok(listing::shown_path(&view.stored, &node.entry.path)));
        path.unwrap_or_else(|_| b".".to_vec())
    }

    fn status(&self, inode: INodeNo) -> Result<Status> {
        if let Place::Upper(UpperNode::Root | UpperNode::Job(_)) = self.place(inode)? {
            let attributes = attributes::of_upper_folder(inode, self.history.changed_at());
            return Ok(Status { attributes, lifetime: Duration::ZERO });
        }
        self.with_node(inode, |view, node| self.status_of(view, node, inode))
    }

    fn place(&self, inode: INodeNo) -> Result<Place> {
        self.inodes.lock().place(inode).ok_or_else(unknown_inode)
    }

    fn with_node<T>(&self, inode: INodeNo, work: impl FnOnce(&Arc<SnapshotView>, &Node) -> Result<T>) -> Result<T> {
        match self.place(inode)? {
            Place::Upper(UpperNode::Snapshot { view, root }) => work(&view, &root),
            Place::Upper(UpperNode::Root | UpperNode::Job(_)) => Err(unknown_inode()),
            Place::Child { folder, position } => {
                let listing = self.listing(&folder)?;
                work(&folder.view, listing.nodes.get(position).ok_or_else(unknown_inode)?)
            }
        }
    }

    fn children(&self, inode: INodeNo) -> Result<Children> {
        match self.place(inode)? {
            Place::Upper(UpperNode::Root) => Ok(Children::Jobs),
            Place::Upper(UpperNode::Job(job)) => Ok(Children::Snapshots { job }),
            _ => self.with_node(inode, |view, node| {
                Ok(Children::Entries(self.inodes.lock().folder(inode, view, &node.entry)))
            }),
        }
    }

    fn listing(&self, folder: &Folder) -> Result<Arc<Listing>> {
        if let Some(listing) = self.listings.lock().get(folder) {
            return Ok(listing);
        }
        let _walking = self.walking.lock();
        if let Some(listing) = self.listings.lock().get(folder) {
            return Ok(listing);
        }
        let folders = folder.view.read_folders(&folder.path)?;
        let mut listings = self.listings.lock();
        listings.add(&folder.view.stored.name, folders);
        listings.get(folder).ok_or_else(unknown_inode)
    }

    fn job_child(&self, job: &str) -> Result<Child> {
        let name = UpperName { parent: INodeNo::ROOT, name: job.to_owned(), snapshot: None };
        let inode = self.inodes.lock().add_upper(name, UpperNode::Job(job.to_owned()));
        Ok(Child { status: self.status(inode)?, name_lifetime: HISTORY_LIFETIME })
    }

    fn snapshot_child(&self, parent: INodeNo, name: &str, stored: Arc<StoredSnapshot>) -> Result<Child> {
        let name = UpperName { parent, name: name.to_owned(), snapshot: Some(stored.name.clone()) };
        let known = self.inodes.lock().upper_inode(&name);
        let inode = match known {
            Some(inode) => inode,
            None => {
                let view = Arc::new(SnapshotView::new(&self.reader, stored));
                let root = Arc::new(view.read_root()?);
                self.inodes.lock().add_upper(name, UpperNode::Snapshot { view, root })
            }
        };
        Ok(Child { status: self.status(inode)?, name_lifetime: HISTORY_LIFETIME })
    }

    fn entry_child(&self, folder: &Folder, listing: &Listing, position: usize) -> Result<Child> {
        let status = self.status_of(&folder.view, &listing.nodes[position], folder.inode_of(position))?;
        Ok(Child { status, name_lifetime: SNAPSHOT_LIFETIME })
    }

    fn status_of(&self, view: &SnapshotView, node: &Node, inode: INodeNo) -> Result<Status> {
        let links = view.links(&node.entry, inode)?;
        let size = if node.entry.kind == Kind::File { self.listed_size(node)? } else { 0 };
        let attributes = attributes::of_entry(&node.entry, links, size, view.stored.snapshot.timestamp);
        Ok(Status { attributes, lifetime: SNAPSHOT_LIFETIME })
    }

    fn listed_size(&self, node: &Node) -> Result<u64> {
        match (&node.entry.record, node.entry.file()) {
            (Some(record), _) => Ok(record.size),
            (None, Some(line)) => self.unrecorded_size(line),
            (None, None) => Ok(0),
        }
    }

    fn unrecorded_size(&self, line: FileLine) -> Result<u64> {
        if self.sizeless.lock().contains(&line.content) {
            return Ok(STAND_IN_SIZE);
        }
        match self.contents.indexed_size(line) {
            Ok(0) if line.content == self.reader.hasher().hash(&[]) => Ok(0),
            Ok(0) | Err(Error::Damage(_)) => {
                self.sizeless.lock().insert(line.content);
                Ok(STAND_IN_SIZE)
            }
            outcome => outcome,
        }
    }
}

fn unknown_inode() -> Error {
    Error::Refused("it is no longer where it was listed".to_owned())
}
