//! What a job archives, and how the paths in its snapshots relate to those on disk.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::path::{PathKey, TreePath, TreePathBuf, escape, unescape};
use crate::format::snapshot::Origin;
use crate::platform::process::Program;
use crate::platform::{self, Root};

/// One folder, which is the top of each snapshot, or a table of sources, each under a top-level name.
#[derive(Clone, Debug)]
pub struct Sources {
    /// In the order of a snapshot.
    folders: Vec<SourceFolder>,
    /// Likewise.
    commands: Vec<SourceCommand>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SourceFolder {
    /// Where a snapshot has the folder: at its key in the table, or else at the root.
    pub top: TreePathBuf,
    /// Absolute.
    pub path: PathBuf,
}

/// A program whose output is archived as a file.
#[derive(Clone, Debug)]
pub(crate) struct SourceCommand {
    /// The file's name, at the top of the snapshot.
    pub name: TreePathBuf,
    pub program: Program,
}

impl Sources {
    pub(crate) fn single(path: PathBuf) -> Self {
        Self { folders: vec![SourceFolder { top: TreePathBuf::default(), path }], commands: Vec::new() }
    }

    /// Each source has a name of its own.
    pub(crate) fn table(mut folders: Vec<SourceFolder>, mut commands: Vec<SourceCommand>) -> Self {
        folders.sort_by_cached_key(SourceFolder::key);
        commands.sort_by_cached_key(SourceCommand::key);
        Self { folders, commands }
    }

    /// The folders that a snapshot was made from, on its own host.
    pub(crate) fn folders_of(origin: &Origin) -> Self {
        let on_disk = |text: &str| platform::os_path(&unescape(text)).into_owned();
        if origin.sources.is_empty() {
            return Self::single(on_disk(&origin.source));
        }
        let mut folders = Vec::new();
        for source in &origin.sources {
            if let Some(path) = &source.path {
                folders.push(SourceFolder { top: unescape(&source.name).into(), path: on_disk(path) });
            }
        }
        Self::table(folders, Vec::new())
    }

    /// What a snapshot records as its source.
    pub(crate) fn recorded_text(&self) -> String {
        match self.folders.as_slice() {
            [only] if only.top.is_root() => only.recorded_path(),
            _ => escape(self.to_string().as_bytes()).into_owned(),
        }
    }

    pub(crate) fn folders(&self) -> &[SourceFolder] {
        &self.folders
    }

    pub(crate) fn commands(&self) -> &[SourceCommand] {
        &self.commands
    }

    /// The folders on disk.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.folders.iter().map(|folder| folder.path.as_path())
    }

    /// The one folder of a job that has no table.
    pub(crate) fn single_path(&self) -> Option<&Path> {
        let folder = self.folders.first().filter(|folder| folder.top.is_root())?;
        Some(&folder.path)
    }

    /// What a hash cache belongs to, beside the job. The sources of a table share one, which so outlasts the coming
    /// and going of any of them.
    pub(crate) fn cache_owner(&self) -> &Path {
        self.single_path().unwrap_or(Path::new(""))
    }

    pub(crate) fn is_table(&self) -> bool {
        self.single_path().is_none()
    }

    /// Opens the folders, so that a snapshot's paths lead into them. One that cannot be opened seems to be absent.
    pub(crate) fn open_present(&self) -> Root {
        let mut dirs = BTreeMap::new();
        for folder in &self.folders {
            if let Ok(dir) = folder.open() {
                dirs.insert(folder.top.to_vec(), Arc::new(dir));
            }
        }
        Root::of(dirs)
    }

    /// The folder that a snapshot's path comes from.
    pub(crate) fn folder_holding(&self, path: &TreePath) -> Option<&SourceFolder> {
        self.folders.iter().find(|folder| path.starts_with(&folder.top))
    }

    /// Where a snapshot's path lives on disk. `None` for the root of a table, and for a command's output.
    pub(crate) fn disk_path(&self, path: &TreePath) -> Option<PathBuf> {
        let folder = self.folder_holding(path)?;
        let mut on_disk = folder.path.clone();
        on_disk.extend(&folder.relative_path(path));
        Some(on_disk)
    }

    /// The path that a snapshot has for an absolute path on disk. Of two folders that hold it, the inner one counts.
    ///
    /// A folder may be spelled as in the manifest, or with its symlinks followed. `path` itself need not exist.
    pub(crate) fn snapshot_path(&self, path: &Path) -> Option<TreePathBuf> {
        let places = self.folders.iter().filter_map(|folder| folder.snapshot_path(path));
        places.min_by_key(|place| place.components().count())
    }
}

impl SourceFolder {
    pub(crate) fn key(&self) -> PathKey {
        PathKey::of(&self.top, true)
    }

    /// The folder's path as a snapshot records it.
    pub(crate) fn recorded_path(&self) -> String {
        let tidy: PathBuf = self.path.components().collect();
        escape(&platform::path_bytes(&tidy)).into_owned()
    }

    /// The path that a snapshot has for one that is relative to this folder.
    pub(crate) fn place_of(&self, relative: &Path) -> TreePathBuf {
        let mut place = self.top.clone();
        for name in relative {
            place.push(name.as_encoded_bytes());
        }
        place
    }

    /// The reverse of [`Self::place_of`].
    pub(crate) fn relative_path(&self, place: &TreePath) -> PathBuf {
        let names = place.components().skip(self.top.components().count());
        names.map(platform::os_name).collect()
    }

    fn snapshot_path(&self, path: &Path) -> Option<TreePathBuf> {
        let relative = match path.strip_prefix(&self.path) {
            Ok(relative) => relative,
            Err(_) => path.strip_prefix(platform::real_path(&self.path).ok()?).ok()?,
        };
        let may_lead_outside = relative.iter().any(|name| name == "..");
        if may_lead_outside { None } else { Some(self.place_of(relative)) }
    }
}

impl SourceCommand {
    pub(crate) fn key(&self) -> PathKey {
        PathKey::of(&self.name, false)
    }
}

/// The folder's path, or the table on one line. A command's arguments are left out, since they may hold a token.
impl fmt::Display for Sources {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = self.single_path() {
            return path.display().fmt(formatter);
        }
        let mut entries = Vec::new();
        for folder in &self.folders {
            entries.push(format!("{} = {}", folder.top.display(), folder.path.display()));
        }
        for command in &self.commands {
            entries.push(format!("{} = output of {}", command.name.display(), command.program.path.display()));
        }
        write!(formatter, "{{ {} }}", entries.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(folders: &[(&str, &str)]) -> Sources {
        let folder =
            |(name, path): &(&str, &str)| SourceFolder { top: name.as_bytes().to_vec().into(), path: path.into() };
        Sources::table(folders.iter().map(folder).collect(), Vec::new())
    }

    fn snapshot_path(sources: &Sources, path: &str) -> Option<String> {
        sources.snapshot_path(Path::new(path)).map(|path| path.display())
    }

    #[test]
    fn a_path_of_a_single_folder_goes_there_and_back() {
        let sources = Sources::single("/srv/photos".into());
        assert_eq!(sources.disk_path(TreePath::new(b"2019/a.jpg")).unwrap(), Path::new("/srv/photos/2019/a.jpg"));
        assert_eq!(sources.disk_path(TreePath::ROOT).unwrap(), Path::new("/srv/photos"));
        assert_eq!(snapshot_path(&sources, "/srv/photos/2019/a.jpg").unwrap(), "2019/a.jpg");
        assert_eq!(snapshot_path(&sources, "/srv/photos/../mail"), None);
        assert_eq!(snapshot_path(&sources, "/srv/photos2"), None);
    }

    #[test]
    fn a_path_of_a_table_starts_with_the_name_of_the_innermost_folder() {
        let sources = table(&[("all", "/srv"), ("pictures", "/srv/photos")]);
        assert_eq!(snapshot_path(&sources, "/srv/photos/a.jpg").unwrap(), "pictures/a.jpg");
        assert_eq!(snapshot_path(&sources, "/srv/mail/").unwrap(), "all/mail");
        assert_eq!(sources.disk_path(TreePath::new(b"pictures/a.jpg")).unwrap(), Path::new("/srv/photos/a.jpg"));
        assert_eq!(sources.disk_path(TreePath::new(b"picture")), None);
        assert_eq!(sources.disk_path(TreePath::ROOT), None);
    }
}
