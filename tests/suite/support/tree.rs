//! Everything about a folder that a restore must reproduce, read without the code under test.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// The permissions, and the bits for the kind of file.
    pub mode: u32,
    pub owner: (u32, u32),
    pub mtime: (i64, i64),
    /// A file's length and a checksum of its bytes.
    pub content: Option<(u64, u128)>,
    pub target: Option<PathBuf>,
    /// The first path that is the same file.
    pub linked_to: Option<PathBuf>,
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// Every node, by its relative path. The root has the empty path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree(pub BTreeMap<PathBuf, Node>);

impl Tree {
    pub fn read(root: &Path) -> Self {
        let mut tree = Self::default();
        tree.add(root, Path::new(""), &mut HashMap::new());
        tree
    }

    /// Clears the times of folders, since a change of those alone makes no snapshot.
    pub fn without_folder_times(mut self) -> Self {
        for node in self.0.values_mut() {
            if node.mode & libc::S_IFMT == libc::S_IFDIR {
                node.mtime = (0, 0);
            }
        }
        self
    }

    #[track_caller]
    pub fn assert_equals(&self, other: &Self) {
        for path in self.0.keys().chain(other.0.keys()) {
            assert_eq!(self.0.get(path), other.0.get(path), "at {path:?}");
        }
    }

    fn add(&mut self, root: &Path, relative: &Path, inodes: &mut HashMap<u64, PathBuf>) {
        let path = root.join(relative);
        let stat = path.symlink_metadata().unwrap();
        let mut content = None;
        let mut linked_to = None;
        if stat.is_file() {
            content = Some((stat.len(), xxhash_rust::xxh3::xxh3_128(&fs::read(&path).unwrap())));
            let first = inodes.entry(stat.ino()).or_insert(relative.into());
            if first != relative {
                linked_to = Some(first.clone());
            }
        }
        let node = Node {
            mode: stat.mode(),
            owner: (stat.uid(), stat.gid()),
            mtime: (stat.mtime(), stat.mtime_nsec()),
            content,
            target: path.read_link().ok(),
            linked_to,
            xattrs: xattrs(&path),
        };
        self.0.insert(relative.into(), node);
        if stat.is_dir() {
            let mut names: Vec<_> = path.read_dir().unwrap().map(|child| child.unwrap().file_name()).collect();
            names.sort();
            for name in names {
                self.add(root, &relative.join(name), inodes);
            }
        }
    }
}

fn xattrs(path: &Path) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut names = vec![0; 65536];
    let mut value = vec![0; 65536];
    let length = rustix::fs::llistxattr(path, &mut names[..]).unwrap();
    let mut found = BTreeMap::new();
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let length = rustix::fs::lgetxattr(path, name, &mut value[..]).unwrap();
        found.insert(name.to_vec(), value[..length].to_vec());
    }
    found
}

impl super::sandbox::Sandbox {
    /// Restores a snapshot into a new folder, and reads that.
    #[track_caller]
    pub fn restored(&self, snapshot: &str) -> Tree {
        let target = tempfile::tempdir_in(self.path("")).unwrap();
        let mut command = self.command(&format!("restore plan.toml --no-pointers --snapshot {snapshot} --to"));
        super::sandbox::RunOutput::of(command.arg(target.path())).ok();
        Tree::read(target.path())
    }

    /// Asserts that the latest snapshot restores to what the source is now.
    #[track_caller]
    pub fn assert_restores_source(&self) {
        Tree::read(&self.source(""))
            .without_folder_times()
            .assert_equals(&self.restored("latest").without_folder_times());
    }
}
