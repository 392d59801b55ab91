//! Lists a source in the order of its path keys. It opens folders and pointers, and nothing else.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::Excludes;
use super::pointers::PointerFile;
use crate::format::attributes::Record;
use crate::format::path::{self, DEEPEST, PathKey, compare_names, stored_name};
use crate::format::pointer;
use crate::platform::{self, Attributes, Dir, FileSystem, Kind, Stat};

pub struct Found {
    /// Relative to the source, and empty for the source itself. For a lone pointer it is the file's path.
    pub path: Vec<u8>,
    pub key: PathKey,
    /// The folder that it is in.
    pub dir: Arc<Dir>,
    pub file_system: FileSystem,
    pub what: What,
}

pub enum What {
    Folder {
        record: Box<Record>,
        is_mount: bool,
    },
    /// Anything but a folder. A file may have a pointer beside it.
    Leaf(Option<Box<PointerFile>>),
    LonePointer(Box<PointerFile>),
    Unreadable(io::Error),
}

impl Found {
    pub fn name(&self) -> &[u8] {
        path::split(&self.path).1
    }
}

/// A folder to archive, and what to leave out of it.
#[derive(Clone)]
pub struct Source {
    path: PathBuf,
    pub excludes: Excludes,
    leave_out: Vec<PathBuf>,
}

impl Source {
    pub fn new(path: &Path, excludes: &Excludes, leave_out: &[PathBuf]) -> Result<Self> {
        let source = Self { path: path.to_owned(), excludes: excludes.clone(), leave_out: leave_out.to_vec() };
        source.open()?;
        let real = path.canonicalize()?;
        for folder in leave_out.iter().filter_map(|folder| folder.canonicalize().ok()) {
            ensure!(
                !real.starts_with(&folder),
                "the source lies inside {}, which is arius-run's own",
                folder.display()
            );
        }
        Ok(source)
    }

    pub fn open(&self) -> Result<Dir> {
        Dir::open(&self.path).with_context(|| format!("cannot open the source {}", self.path.display()))
    }

    pub fn scan(&self) -> Result<Scan> {
        let identities = self.leave_out.iter().filter_map(|folder| Stat::of(Dir::open(folder).ok()?).ok());
        let mut scan = Scan {
            excludes: self.excludes.clone(),
            leave_out: identities.map(|stat| stat.identity()).collect(),
            levels: Vec::new(),
            root: None,
        };
        let root = scan.enter(self.open()?, Vec::new(), PathKey::default());
        scan.root = root.with_context(|| format!("cannot list the source {}", self.path.display()))?;
        ensure!(scan.root.is_some(), "the source is a folder of arius-run's own");
        Ok(scan)
    }
}

pub struct Scan {
    excludes: Excludes,
    leave_out: Vec<(u64, u64)>,
    levels: Vec<Level>,
    root: Option<Found>,
}

struct Level {
    path: Vec<u8>,
    key: PathKey,
    dir: Arc<Dir>,
    device: u64,
    file_system: FileSystem,
    children: std::vec::IntoIter<Child>,
}

/// Kept small, since a folder may have millions.
struct Child {
    name: Box<[u8]>,
    kind: Kind,
    is_lone_pointer: bool,
    stand_in: Option<Box<Box<str>>>,
    pointer: Option<Box<PointerFile>>,
}

impl Child {
    fn new(name: &[u8], kind: Kind, at_top: bool) -> Self {
        let stored = stored_name(name, kind == Kind::Folder, at_top);
        let stand_in = (stored.as_bytes() != name).then(|| Box::new(stored.into()));
        Self { name: name.into(), kind, is_lone_pointer: false, stand_in, pointer: None }
    }

    fn stored(&self) -> &[u8] {
        self.stand_in.as_ref().map_or(&self.name, |stand_in| stand_in.as_bytes())
    }
}

impl Scan {
    /// `None` for a folder that is left out.
    fn enter(&mut self, dir: Dir, path: Vec<u8>, key: PathKey) -> io::Result<Option<Found>> {
        let stat = Stat::of(&dir)?;
        if self.leave_out.contains(&stat.identity()) {
            return Ok(None);
        }
        if self.levels.len() >= DEEPEST {
            return Err(io::Error::other(format!("it lies deeper than the limit of {DEEPEST} folders")));
        }
        let record = Box::new(Record::new(Kind::Folder, Attributes::new(&stat, platform::xattrs_of(dir.file())?)));
        let file_system = match self.levels.last() {
            Some(parent) if parent.device == stat.device => parent.file_system,
            _ => FileSystem::of(&dir)?,
        };
        let what = What::Folder { record, is_mount: dir.is_mount() };
        let (children, dir) = (list(&dir, path.is_empty())?.into_iter(), Arc::new(dir));
        let found = Found { path: path.clone(), key: key.clone(), dir: dir.clone(), file_system, what };
        self.levels.push(Level { path, key, dir, device: stat.device, file_system, children });
        Ok(Some(found))
    }
}

impl Iterator for Scan {
    type Item = Found;

    fn next(&mut self) -> Option<Found> {
        if self.root.is_some() {
            return self.root.take();
        }
        loop {
            let level = self.levels.last_mut()?;
            let Some(child) = level.children.next() else {
                self.levels.pop();
                continue;
            };
            let path = path::join(&level.path, &child.name);
            // A lone pointer is all that is left of its file, so no pattern drops it from the snapshots.
            if !child.is_lone_pointer && self.excludes.excludes_bytes(&path, child.kind == Kind::Folder) {
                continue;
            }
            let key = level.key.child(&String::from_utf8_lossy(child.stored()));
            let (dir, file_system) = (level.dir.clone(), level.file_system);
            let what = match child.pointer {
                Some(pointer) if child.is_lone_pointer => What::LonePointer(pointer),
                pointer if child.kind != Kind::Folder => What::Leaf(pointer),
                _ => match dir.open_dir(&child.name).and_then(|dir| self.enter(dir, path.clone(), key.clone())) {
                    Ok(Some(found)) => return Some(found),
                    Ok(None) => continue,
                    Err(error) => What::Unreadable(error),
                },
            };
            return Some(Found { path, key, dir, file_system, what });
        }
    }
}

/// A folder's children in stored order, with each pointer joined to its file or standing in for it.
fn list(dir: &Dir, at_top: bool) -> io::Result<Vec<Child>> {
    let (mut children, mut candidates) = (Vec::new(), Vec::<Box<[u8]>>::new());
    dir.read(|name, kind| {
        // Its stat has failed, and fails again where the entry can be named.
        let kind = kind.unwrap_or(Kind::File);
        let target = pointer::target_name(name).filter(|target| PointerFile::can_stand_for(target));
        match kind {
            Kind::File if target.is_some() => candidates.push(name.into()),
            Kind::Folder => children.push(Child::new(name, kind, at_top)),
            _ if platform::is_partial_name(name) => {}
            _ => children.push(Child::new(name, kind, at_top)),
        }
    })?;
    let sort = |children: &mut Vec<Child>| {
        children.sort_unstable_by(|left, right| compare_names(left.stored(), right.stored()))
    };
    sort(&mut children);
    if !candidates.is_empty() {
        attach_pointers(dir, candidates, &mut children);
        sort(&mut children);
    }
    // A name that changes while the folder is being read can be listed twice.
    children.dedup_by(|later, earlier| later.stored() == earlier.stored());
    Ok(children)
}

/// What is not a valid pointer, or cannot be the one pointer of a file, is an ordinary file.
fn attach_pointers(dir: &Dir, mut names: Vec<Box<[u8]>>, children: &mut Vec<Child>) {
    let target_of = |name: &[u8]| name.len() - pointer::SUFFIX.len();
    names.sort_unstable_by(|left, right| left[..target_of(left)].cmp(&right[..target_of(right)]).then(right.cmp(left)));
    let (sorted, mut last_target) = (children.len(), Vec::new());
    for names in names.chunks(4096) {
        let pointers: Vec<_> =
            names.par_iter().with_min_len(64).map(|name| PointerFile::read(dir, name).map(Box::new)).collect();
        for (name, pointer) in names.iter().zip(pointers) {
            let target = Child::new(&name[..target_of(name)], Kind::File, false);
            let place = children[..sorted].binary_search_by(|child| compare_names(child.stored(), target.stored()));
            let is_taken = *target.name == *last_target || place.is_ok_and(|at| children[at].kind != Kind::File);
            if pointer.is_none() || is_taken {
                children.push(Child::new(name, Kind::File, false));
                continue;
            }
            last_target = target.name.to_vec();
            match place {
                Ok(at) => children[at].pointer = pointer,
                Err(_) => children.push(Child { pointer, is_lone_pointer: true, ..target }),
            }
        }
    }
}
