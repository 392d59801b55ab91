//! Reaches the folders under a root one name at a time, so that no symlink can lead outside it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::{Dir, split_path, sys};

/// How many folders one [`FolderCursor`] keeps open.
const MAX_OPEN: usize = 8;

/// The folder at which relative paths start.
#[derive(Clone)]
pub(crate) enum Root {
    Folder(Arc<Dir>),
    /// A folder that exists nowhere. Its children are real folders, by name.
    Named(Arc<BTreeMap<Vec<u8>, Arc<Dir>>>),
}

impl Root {
    /// A folder with an empty name is itself the root.
    pub(crate) fn of(mut folders: BTreeMap<Vec<u8>, Arc<Dir>>) -> Self {
        match folders.remove(b"".as_slice()) {
            Some(dir) => Self::Folder(dir),
            None => Self::Named(Arc::new(folders)),
        }
    }
}

impl From<Arc<Dir>> for Root {
    fn from(dir: Arc<Dir>) -> Self {
        Self::Folder(dir)
    }
}

/// Opens folders by their relative paths. It remembers the way to the latest, so that a nearby one is quick to reach.
#[derive(Clone)]
pub(crate) struct FolderCursor {
    root: Root,
    /// The folders that lead to the latest one, from the top down.
    trail: Vec<TrailFolder>,
}

#[derive(Clone)]
struct TrailFolder {
    name: Vec<u8>,
    /// Only the last few folders of the trail are still open.
    dir: Option<Arc<Dir>>,
}

impl FolderCursor {
    pub(crate) fn new(root: impl Into<Root>) -> Self {
        Self { root: root.into(), trail: Vec::new() }
    }

    pub(crate) fn root(&self) -> &Root {
        &self.root
    }

    /// The folder that holds `path`, and the last name of `path`.
    pub(crate) fn parent_of<'a>(&mut self, path: &'a [u8]) -> io::Result<(Arc<Dir>, &'a [u8])> {
        let (folder, name) = split_path(path);
        Ok((self.folder(folder)?, name))
    }

    /// An empty path is the root.
    pub(crate) fn folder(&mut self, path: &[u8]) -> io::Result<Arc<Dir>> {
        let names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());

        // Start from the deepest folder on the way that is still open.
        let mut start = match &self.root {
            Root::Folder(dir) => dir,
            Root::Named(children) => {
                let name = names.clone().next().unwrap_or_default();
                let child = children.get(name).ok_or_else(sys::not_found)?;
                if self.trail.first().is_none_or(|first| first.name != name) {
                    self.trail = vec![TrailFolder { name: name.to_vec(), dir: None }];
                }
                self.trail[0].dir = Some(child.clone());
                child
            }
        };
        let mut start_depth = 0;
        for (depth, (name, known)) in names.clone().zip(&self.trail).enumerate() {
            if name != known.name {
                break;
            }
            if let Some(dir) = &known.dir {
                start = dir;
                start_depth = depth + 1;
            }
        }

        let mut current = start.clone();
        for (depth, name) in names.enumerate().skip(start_depth) {
            if name == b".." {
                return Err(io::Error::other("the path leads outside its root"));
            }
            self.trail.truncate(depth);
            current = Arc::new(current.open_dir(name)?);
            self.trail.push(TrailFolder { name: name.to_vec(), dir: Some(current.clone()) });
            if depth >= MAX_OPEN {
                self.trail[depth - MAX_OPEN].dir = None;
            }
        }
        Ok(current)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::platform::{Stat, is_absence};

    #[test]
    fn folders_are_found_in_any_order_and_never_through_a_symlink() {
        let root = tempfile::tempdir().unwrap();
        let deep = ["d"; 3 * MAX_OPEN].join("/");
        std::fs::create_dir_all(root.path().join(&deep)).unwrap();
        std::fs::create_dir_all(root.path().join("d/e")).unwrap();
        std::os::unix::fs::symlink("d", root.path().join("link")).unwrap();
        let mut folders = FolderCursor::new(Arc::new(Dir::open(root.path()).unwrap()));

        for path in [deep.as_str(), "d/d", &deep, "d/e", "", "d"] {
            let reached = Stat::of(folders.folder(path.as_bytes()).unwrap()).unwrap();
            let expected = Stat::of(Dir::open(&root.path().join(path)).unwrap()).unwrap();
            assert_eq!(reached.id(), expected.id(), "{path}");
        }
        assert!(is_absence(&folders.folder(b"link/e").unwrap_err()));
        assert!(folders.folder(b"d/..").is_err());
    }
}
