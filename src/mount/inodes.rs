//! Inode numbers.
//!
//! A number is made of its folder's number and its position there. So only folders take memory for good, and a
//! listing that was dropped gives the same numbers when it is read again.

use std::collections::HashMap;
use std::sync::Arc;

use fuser::INodeNo;

use super::listing::Node;
use super::snapshot_view::SnapshotView;
use crate::format::path::{PathKey, TreePathBuf};
use crate::repository::trees::Entry;

const POSITION_BITS: u32 = 32;

/// What an inode above the snapshots' files stands for. Their numbers are those of folder zero.
#[derive(Clone)]
pub(super) enum UpperNode {
    Root,
    Job(String),
    Snapshot { view: Arc<SnapshotView>, root: Arc<Node> },
}

/// A folder of a snapshot.
pub(super) struct Folder {
    number: u64,
    pub view: Arc<SnapshotView>,
    pub path: TreePathBuf,
    pub key: PathKey,
}

pub(super) enum Place {
    Upper(UpperNode),
    Child { folder: Arc<Folder>, position: usize },
}

impl Folder {
    pub(super) fn inode_of(&self, position: usize) -> INodeNo {
        INodeNo((self.number << POSITION_BITS) + position as u64)
    }
}

pub(super) struct Inodes {
    upper_nodes: Vec<UpperNode>,
    upper_numbers: HashMap<UpperName, INodeNo>,
    /// The first has the number one.
    folders: Vec<Arc<Folder>>,
    folders_by_inode: HashMap<INodeNo, Arc<Folder>>,
}

/// `latest` gets a new inode for each snapshot that it comes to stand for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct UpperName {
    pub parent: INodeNo,
    pub name: String,
    pub snapshot: Option<String>,
}

impl Inodes {
    pub(super) fn new() -> Self {
        Self {
            upper_nodes: vec![UpperNode::Root],
            upper_numbers: HashMap::new(),
            folders: Vec::new(),
            folders_by_inode: HashMap::new(),
        }
    }

    pub(super) fn place(&self, inode: INodeNo) -> Option<Place> {
        let position = inode.0 as u32 as usize;
        match (inode.0 >> POSITION_BITS) as usize {
            // The kernel gives the root the number one.
            0 => Some(Place::Upper(self.upper_nodes.get(position.checked_sub(1)?)?.clone())),
            number => Some(Place::Child { folder: self.folders.get(number - 1)?.clone(), position }),
        }
    }

    pub(super) fn upper_inode(&self, name: &UpperName) -> Option<INodeNo> {
        self.upper_numbers.get(name).copied()
    }

    pub(super) fn add_upper(&mut self, name: UpperName, node: UpperNode) -> INodeNo {
        *self.upper_numbers.entry(name).or_insert_with(|| {
            self.upper_nodes.push(node);
            INodeNo(self.upper_nodes.len() as u64)
        })
    }

    /// Numbers the folder that has this inode, unless that has been done.
    pub(super) fn folder(&mut self, inode: INodeNo, view: &Arc<SnapshotView>, entry: &Entry) -> Arc<Folder> {
        let folder = self.folders_by_inode.entry(inode).or_insert_with(|| {
            let number = self.folders.len() as u64 + 1;
            let folder =
                Arc::new(Folder { number, view: view.clone(), path: entry.path.clone(), key: entry.key.clone() });
            self.folders.push(folder.clone());
            folder
        });
        folder.clone()
    }
}
