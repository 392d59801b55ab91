//! Lists a source in the order of its path keys. It opens folders and pointers, and nothing else.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Excludes;
use super::excludes::Exclusion;
use super::listing::{self, Child, Role};
use super::own_folders::{OwnFolders, is_repository_or_state};
use super::pointers::PointerFile;
use super::removal::Undo;
use crate::format::attributes::Record;
use crate::format::path::{self, DEEPEST, PathKey};
use crate::format::unicode::{composed_text, decomposed_text};
use crate::platform::{self, Attributes, Dir, FileSystem, Kind, Stat};

/// Where in the source something was found.
pub struct Location {
    /// Relative to the source, and empty for the source itself. For a lone pointer it is the file's path.
    pub path: Vec<u8>,
    pub key: PathKey,
    /// The folder that it is in.
    pub dir: Arc<Dir>,
    pub file_system: FileSystem,
    /// It lies in a repository or a state folder, where nothing may be written or removed.
    pub is_protected: bool,
}

impl Location {
    pub fn name(&self) -> &[u8] {
        path::split(&self.path).1
    }
}

pub enum Found {
    Folder {
        record: Box<Record>,
        is_mount: bool,
    },
    ExcludedFolder,
    /// A mount that is not entered. A folder keeps its place, so that a restored system can mount there again.
    SkippedMount(Option<Box<Record>>),
    UnreadableFolder(io::Error),
    /// Anything but a folder.
    Leaf(Leaf),
    LonePointer(Box<PointerFile>),
    /// There is no file, and what has the name of its pointer cannot be read as one.
    LoneBadPointer(io::Error),
}

pub enum Leaf {
    Plain,
    WithPointer(Box<PointerFile>),
    /// What `LoneBadPointer` is about, under its own name.
    BadPointer,
    /// A pointer whose file's name has been taken by something else.
    DisplacedPointer,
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

    /// With `undo`, files that a killed removal left under a temporary name get their names back on the way.
    pub fn scan(&self, undo: Option<Undo>) -> Result<Scan> {
        let mut scan = Scan {
            excludes: self.excludes.clone(),
            own_folders: OwnFolders::new(&self.leave_out),
            undo,
            lies_in_repository: self.lies_in_repository(),
            path: Vec::new(),
            key: PathKey::default(),
            levels: Vec::new(),
            root: None,
        };
        let root = self.open()?;
        let entered = Stat::of(&root).and_then(|stat| scan.enter(root, stat));
        let found = entered.with_context(|| format!("cannot list the source {}", self.path.display()))?;
        let found = found.context("the source is a folder of arius-run's own")?;
        scan.root = Some((scan.location(&scan.levels[0]), found));
        Ok(scan)
    }

    fn lies_in_repository(&self) -> bool {
        let real = self.path.canonicalize().unwrap_or_default();
        real.ancestors().skip(1).any(|above| is_repository_or_state(|name| above.join(name).exists()))
    }
}

pub struct Scan {
    excludes: Excludes,
    own_folders: OwnFolders,
    undo: Option<Undo>,
    lies_in_repository: bool,
    /// Of the latest entry. Each level knows how much of them is its own, so memory follows the depth.
    path: Vec<u8>,
    key: PathKey,
    levels: Vec<Level>,
    root: Option<(Location, Found)>,
}

/// A folder whose children are being gone through.
struct Level {
    path_length: usize,
    key_length: usize,
    dir: Arc<Dir>,
    device: u64,
    file_system: FileSystem,
    is_protected: bool,
    children: std::vec::IntoIter<Child>,
}

impl Iterator for Scan {
    type Item = (Location, Found);

    fn next(&mut self) -> Option<Self::Item> {
        if self.root.is_some() {
            return self.root.take();
        }
        loop {
            let depth = self.levels.len().checked_sub(1)?;
            let level = &mut self.levels[depth];
            let Some(child) = level.children.next() else {
                self.levels.pop();
                continue;
            };
            self.path.truncate(level.path_length);
            if depth > 0 {
                self.path.push(b'/');
            }
            self.path.extend_from_slice(&child.name);
            self.key.0.truncate(level.key_length);
            self.key.push(&String::from_utf8_lossy(child.stored_name()));
            let dir = level.dir.clone();
            if let Some(found) = self.visit(&dir, child) {
                return Some((self.location(&self.levels[depth]), found));
            }
        }
    }
}

impl Scan {
    fn location(&self, level: &Level) -> Location {
        Location {
            path: self.path.clone(),
            key: self.key.clone(),
            dir: level.dir.clone(),
            file_system: level.file_system,
            is_protected: level.is_protected,
        }
    }

    /// `None` for what is left out.
    fn visit(&mut self, dir: &Dir, child: Child) -> Option<Found> {
        let leaf = match child.role.map(|role| *role) {
            // A lone pointer is all that is left of its file, so no pattern drops it from the snapshots.
            Some(Role::LonePointer(pointer)) => return Some(Found::LonePointer(Box::new(pointer))),
            Some(Role::LoneBadPointer(error)) => return Some(Found::LoneBadPointer(error)),
            Some(Role::HasPointer(pointer)) => Leaf::WithPointer(Box::new(pointer)),
            Some(Role::BadPointer) => Leaf::BadPointer,
            Some(Role::DisplacedPointer) => Leaf::DisplacedPointer,
            None => Leaf::Plain,
        };
        let is_folder = child.kind == Kind::Folder;
        if self.is_excluded(dir, &child.name, is_folder) {
            return is_folder.then_some(Found::ExcludedFolder);
        }
        if self.excludes.one_file_system && dir.has_mount_at(&child.name) {
            return is_folder.then(|| skipped_mount(dir, &child.name));
        }
        if is_folder { self.visit_folder(dir, &child.name) } else { Some(Found::Leaf(leaf)) }
    }

    fn visit_folder(&mut self, parent: &Dir, name: &[u8]) -> Option<Found> {
        let opened = parent.open_dir(name).and_then(|dir| Ok((Stat::of(&dir)?, dir)));
        let parent_device = self.levels.last()?.device;
        let is_on_same_device = opened.as_ref().is_ok_and(|(stat, _)| stat.device == parent_device);
        if !is_on_same_device && parent.is_kernel_mount(name) {
            return Some(skipped_mount(parent, name));
        }
        match opened.and_then(|(stat, dir)| self.enter(dir, stat)) {
            Ok(found) => found,
            Err(error) => Some(Found::UnreadableFolder(error)),
        }
    }

    /// A pattern matches a name in either spelling of its accents, unless the folder has both and it fits the other.
    fn is_excluded(&self, dir: &Dir, name: &[u8], is_folder: bool) -> bool {
        match self.excludes.judge(&self.path, is_folder) {
            Exclusion::Included => false,
            Exclusion::Excluded => true,
            Exclusion::InOtherSpelling => {
                let text = String::from_utf8_lossy(name);
                let inode = |name: &[u8]| dir.stat(name).ok().map(|stat| stat.inode);
                let is_exact_twin = |twin: &String| {
                    let twin_path = path::join(path::split(&self.path).0, twin.as_bytes());
                    let is_there = inode(twin.as_bytes()).is_some_and(|twin| Some(twin) != inode(name));
                    is_there && self.excludes.excludes_bytes(&twin_path, is_folder)
                };
                ![composed_text(&text), decomposed_text(&text)].iter().any(is_exact_twin)
            }
        }
    }

    /// `None` for one of the manifest's own folders.
    fn enter(&mut self, dir: Dir, stat: Stat) -> io::Result<Option<Found>> {
        if self.own_folders.has_identity(&stat) {
            return Ok(None);
        }
        if self.levels.len() >= DEEPEST {
            return Err(io::Error::other(format!("it lies deeper than the limit of {DEEPEST} folders")));
        }
        let record = Record::new(Kind::Folder, Attributes::new(&stat, platform::xattrs_of(dir.file())?));
        let parent = self.levels.last();
        let file_system = match parent {
            Some(parent) if parent.device == stat.device => parent.file_system,
            _ => FileSystem::of(&dir)?,
        };
        let is_root = parent.is_none();
        let is_mount = dir.is_mount();
        let mut children = listing::list(&dir, is_root)?;

        let is_repository = is_repository_or_state(|name| listing::position(&children, name.as_bytes()).is_some());
        if is_repository && self.own_folders.has_view(&dir) {
            return Ok(None);
        }
        let is_protected = is_repository
            || parent.map_or(self.lies_in_repository, |parent| parent.is_protected)
            || (is_root || is_mount) && self.own_folders.may_have_part(&dir);
        if let Some(undo) = self.undo.as_ref().filter(|_| !is_protected)
            && undo.in_folder(&dir, &self.path, &children)
        {
            children = listing::list(&dir.open_dir(b".")?, is_root)?;
        }
        self.levels.push(Level {
            path_length: self.path.len(),
            key_length: self.key.0.len(),
            dir: Arc::new(dir),
            device: stat.device,
            file_system,
            is_protected,
            children: children.into_iter(),
        });
        Ok(Some(Found::Folder { record: Box::new(record), is_mount }))
    }
}

fn skipped_mount(parent: &Dir, name: &[u8]) -> Found {
    let record = parent.stat(name).ok().map(|stat| Record::new(Kind::Folder, Attributes::new(&stat, Vec::new())));
    Found::SkippedMount(record.map(Box::new))
}
