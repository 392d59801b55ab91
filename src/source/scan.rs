//! Lists a source in the order of its path keys. It opens folders and pointers, and nothing else.

use std::io;
use std::sync::Arc;

pub(crate) use super::Source;
use super::excludes::Exclusion;
use super::listing::{self, ListedChild, PointerRole};
use super::own_folders::{OwnFolders, is_repository_or_state};
use super::pointers::PointerFile;
use super::recovery::RemovalRecovery;
use super::{Excludes, SourceError, SourceFolder};
use crate::format::attributes::Record;
use crate::format::path::{MAX_DEPTH, PathKey, TreePathBuf};
use crate::format::unicode::{composed_text, decomposed_text};
use crate::platform::{self, Attributes, Dir, FileSystem, Kind, Stat};

/// Where in the source an entry is.
pub(crate) struct EntryLocation {
    /// For a lone pointer, this is the path of the file that it stands for.
    pub path: TreePathBuf,
    pub key: PathKey,
    /// The folder that the entry is in.
    pub dir: Arc<Dir>,
    pub file_system: FileSystem,
    /// The entry lies in a repository or a state folder, where nothing may be written or removed.
    pub is_in_own_folder: bool,
}

impl EntryLocation {
    pub(crate) fn name(&self) -> &[u8] {
        self.path.file_name()
    }

    /// The record of an entry that the scan found to be no folder, as far as it is known without reading the entry.
    pub(crate) fn record(&self, stat: &Stat) -> io::Result<Record> {
        let xattrs = self.dir.xattrs_of(self.name())?;
        let mut record = Record::new(stat.kind, Attributes::new(stat, xattrs));
        match stat.kind {
            Kind::File => record.size = stat.size,
            Kind::Symlink => record.target = self.dir.read_link(self.name())?,
            Kind::CharacterDevice | Kind::BlockDevice => record.size = stat.rdev,
            Kind::Folder => return Err(io::Error::other("it became a folder while it was being scanned")),
            Kind::Fifo | Kind::Socket => {}
        }
        Ok(record)
    }
}

/// What a scan finds at one path.
pub(crate) enum ScanEntry {
    Folder {
        record: Box<Record>,
        is_mount: bool,
    },
    ExcludedFolder,
    /// A mount that is not entered. It is recorded as a folder, so that a restored system can mount there again.
    SkippedMount(Option<Box<Record>>),
    UnreadableFolder(io::Error),
    /// Anything but a folder.
    Leaf(Leaf),
    /// There is no file, and this pointer stands for it.
    LonePointer(Box<PointerFile>),
    /// There is no file, and the entry that has the name of its pointer cannot be read as a pointer.
    LoneBadPointer(io::Error),
}

/// What an entry that is no folder has to do with pointers.
pub(crate) enum Leaf {
    Plain,
    WithPointer(Box<PointerFile>),
    /// The unreadable pointer of a [`ScanEntry::LoneBadPointer`], under its own name.
    BadPointer,
    /// A pointer whose file's name has been taken by something else.
    DisplacedPointer,
}

impl Source {
    /// Starts a scan. With `recovery`, files that a killed removal had renamed get their names back on the way.
    ///
    /// Without it, as on a dry run, the scan writes nothing anywhere.
    pub(crate) fn scan(&self, recovery: Option<RemovalRecovery>) -> Result<Scan, SourceError> {
        let mut scans = Vec::new();
        for folder in &self.folders {
            scans.push(self.scan_folder(folder, recovery.clone())?);
        }
        Ok(scans.into_iter().flatten())
    }

    fn scan_folder(&self, folder: &SourceFolder, recovery: Option<RemovalRecovery>) -> Result<FolderScan, SourceError> {
        tracing::debug!(source = %folder.path.display(), "scanning");
        let mut scan = FolderScan {
            excludes: self.excludes.clone(),
            own_folders: OwnFolders::new(&self.own_folders),
            recovery,
            source_lies_in_repository: folder.lies_in_repository(),
            top_depth: folder.key().depth(),
            path: folder.top.clone(),
            key: folder.key(),
            open_folders: Vec::new(),
            root: None,
        };
        let cannot_list = |source| SourceError::CannotList { path: folder.path.clone(), source };
        let dir = folder.open()?;
        let stat = Stat::of(&dir).map_err(cannot_list)?;
        let Some(root) = scan.enter(dir, stat).map_err(cannot_list)? else {
            return Err(SourceError::IsOwnFolder);
        };
        scan.root = Some(root);
        Ok(scan)
    }
}

/// Each of a job's folders in turn. The root of a table is no folder on disk, and is not among the entries.
pub(crate) type Scan = std::iter::Flatten<std::vec::IntoIter<FolderScan>>;

/// A depth-first walk of a source, starting with the source itself.
pub(crate) struct FolderScan {
    excludes: Excludes,
    own_folders: OwnFolders,
    recovery: Option<RemovalRecovery>,
    source_lies_in_repository: bool,
    /// How deep the source itself lies in the snapshot.
    top_depth: usize,
    /// The latest entry's path and key. An open folder's are prefixes of them, so memory grows only with the depth.
    path: TreePathBuf,
    key: PathKey,
    /// The source comes first, and the innermost folder last.
    open_folders: Vec<OpenFolder>,
    /// The source itself, until it has been yielded.
    root: Option<ScanEntry>,
}

/// A folder whose children are being visited.
struct OpenFolder {
    path_length: usize,
    key_length: usize,
    dir: Arc<Dir>,
    device: u64,
    file_system: FileSystem,
    is_in_own_folder: bool,
    children: std::vec::IntoIter<ListedChild>,
}

impl Iterator for FolderScan {
    type Item = (EntryLocation, ScanEntry);

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(root) = self.root.take() {
            return Some((self.location_in(&self.open_folders[0]), root));
        }
        loop {
            let depth = self.open_folders.len().checked_sub(1)?;
            let folder = &mut self.open_folders[depth];
            let Some(child) = folder.children.next() else {
                self.open_folders.pop();
                continue;
            };
            self.path.truncate(folder.path_length);
            self.path.push(&child.name);
            self.key.0.truncate(folder.key_length);
            self.key.push(&String::from_utf8_lossy(child.stored_name()));
            let dir = folder.dir.clone();
            if let Some(entry) = self.visit(&dir, child) {
                return Some((self.location_in(&self.open_folders[depth]), entry));
            }
        }
    }
}

impl FolderScan {
    /// The location of the latest entry, which is in `folder`.
    fn location_in(&self, folder: &OpenFolder) -> EntryLocation {
        EntryLocation {
            path: self.path.clone(),
            key: self.key.clone(),
            dir: folder.dir.clone(),
            file_system: folder.file_system,
            is_in_own_folder: folder.is_in_own_folder,
        }
    }

    /// Returns `None` for a child that is left out without a trace.
    fn visit(&mut self, dir: &Dir, child: ListedChild) -> Option<ScanEntry> {
        let leaf = match child.role.map(|role| *role) {
            // A lone pointer is all that is left of its file, so no pattern drops it from the snapshots.
            Some(PointerRole::Lone(pointer)) => return Some(ScanEntry::LonePointer(Box::new(pointer))),
            Some(PointerRole::LoneBad(error)) => return Some(ScanEntry::LoneBadPointer(error)),
            Some(PointerRole::Paired(pointer)) => Leaf::WithPointer(Box::new(pointer)),
            Some(PointerRole::Bad) => Leaf::BadPointer,
            Some(PointerRole::Displaced) => Leaf::DisplacedPointer,
            None => Leaf::Plain,
        };
        if child.kind == Kind::Folder {
            return self.visit_folder(dir, &child.name);
        }
        if self.is_excluded(dir, &child.name, false) || self.is_excluded_mount(dir, &child.name) {
            return None;
        }
        Some(ScanEntry::Leaf(leaf))
    }

    fn visit_folder(&mut self, parent: &Dir, name: &[u8]) -> Option<ScanEntry> {
        if self.is_excluded(parent, name, true) {
            return Some(ScanEntry::ExcludedFolder);
        }
        if self.is_excluded_mount(parent, name) {
            return Some(self.skipped_mount(parent, name));
        }
        let parent_device = self.open_folders.last()?.device;
        let entered = match open_and_stat(parent, name) {
            Ok((dir, stat)) if stat.device == parent_device => self.enter(dir, stat),
            // A mount such as /proc is skipped even if we may not open it.
            _ if parent.is_kernel_mount(name) => return Some(self.skipped_mount(parent, name)),
            Ok((dir, stat)) => self.enter(dir, stat),
            Err(error) => Err(error),
        };
        match entered {
            Ok(entry) => entry,
            Err(error) => Some(ScanEntry::UnreadableFolder(error)),
        }
    }

    fn is_excluded_mount(&self, dir: &Dir, name: &[u8]) -> bool {
        self.excludes.one_file_system && dir.has_mount_at(name)
    }

    fn skipped_mount(&self, parent: &Dir, name: &[u8]) -> ScanEntry {
        tracing::debug!(path = self.path.display(), "skipping a mount");
        let Ok(stat) = parent.stat(name) else {
            return ScanEntry::SkippedMount(None);
        };
        let record = Record::new(Kind::Folder, Attributes::new(&stat, Vec::new()));
        ScanEntry::SkippedMount(Some(Box::new(record)))
    }

    /// A pattern matches a name in either spelling of its accents. But if the folder has both spellings, it matches
    /// only the one that was typed.
    fn is_excluded(&self, dir: &Dir, name: &[u8], is_folder: bool) -> bool {
        match self.excludes.exclusion_of(&self.path, is_folder) {
            Exclusion::Included => false,
            Exclusion::Excluded => true,
            Exclusion::InOtherSpelling => !self.has_excluded_twin(dir, name, is_folder),
        }
    }

    /// Whether the folder has another entry with this name in another spelling, which a pattern matches exactly.
    fn has_excluded_twin(&self, dir: &Dir, name: &[u8], is_folder: bool) -> bool {
        let text = String::from_utf8_lossy(name);
        for spelling in [composed_text(&text), decomposed_text(&text)] {
            let Ok(twin) = dir.stat(spelling.as_bytes()) else { continue };
            let is_same_entry = dir.stat(name).is_ok_and(|own| own.inode == twin.inode);
            let twin_path = self.path.with_file_name(spelling.as_bytes());
            if !is_same_entry && self.excludes.exclusion_of(&twin_path, is_folder) == Exclusion::Excluded {
                return true;
            }
        }
        false
    }

    fn is_view_of_own_folder(&self, dir: &Dir, stat: &Stat) -> bool {
        let may_write = self.recovery.is_some();
        if may_write { self.own_folders.is_mounted_at(dir) } else { self.own_folders.seems_mounted_at(stat) }
    }

    /// Lists a folder, so that its children come next. Returns `None` for one of the manifest's own folders.
    fn enter(&mut self, dir: Dir, stat: Stat) -> io::Result<Option<ScanEntry>> {
        if self.own_folders.contains(stat.id()) {
            tracing::debug!(path = self.path.display(), "leaving out a folder of our own");
            return Ok(None);
        }
        if self.top_depth + self.open_folders.len() >= MAX_DEPTH {
            return Err(io::Error::other(format!("it lies deeper than the limit of {MAX_DEPTH} folders")));
        }
        let xattrs = platform::xattrs_of(dir.file())?;
        let record = Record::new(Kind::Folder, Attributes::new(&stat, xattrs));
        let parent = self.open_folders.last();
        let file_system = match parent {
            Some(parent) if parent.device == stat.device => parent.file_system,
            _ => FileSystem::of(&dir)?,
        };
        let is_root = parent.is_none();
        let is_mount = dir.is_mount();
        let mut children = listing::list(&dir, self.path.is_root())?;

        let is_repository = is_repository_or_state(|name| listing::position(&children, name.as_bytes()).is_some());
        if is_repository && self.is_view_of_own_folder(&dir, &stat) {
            tracing::debug!(path = self.path.display(), "leaving out a view of a folder of our own");
            return Ok(None);
        }
        let is_parent_in_own_folder = match parent {
            Some(parent) => parent.is_in_own_folder,
            None => self.source_lies_in_repository,
        };
        let may_be_view = is_root || is_mount;
        let is_in_own_folder = is_repository
            || is_parent_in_own_folder
            || (may_be_view && self.own_folders.subfolder_may_be_mounted_at(&dir));

        if !is_in_own_folder
            && let Some(recovery) = &self.recovery
            && recovery.put_back_all(&dir, &self.path, &children)
        {
            // A descriptor lists its folder only once, so the folder is opened again.
            children = listing::list(&dir.open_dir(b".")?, self.path.is_root())?;
        }
        self.open_folders.push(OpenFolder {
            path_length: self.path.len(),
            key_length: self.key.0.len(),
            dir: Arc::new(dir),
            device: stat.device,
            file_system,
            is_in_own_folder,
            children: children.into_iter(),
        });
        Ok(Some(ScanEntry::Folder { record: Box::new(record), is_mount }))
    }
}

fn open_and_stat(parent: &Dir, name: &[u8]) -> io::Result<(Dir, Stat)> {
    let dir = parent.open_dir(name)?;
    let stat = Stat::of(&dir)?;
    Ok((dir, stat))
}
