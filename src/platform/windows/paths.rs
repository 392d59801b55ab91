//! Calls that take a whole path, and the paths that the system prescribes.

use std::fs::{File, Metadata};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf, Prefix};

use windows_sys::Win32::Storage::FileSystem as win;

use super::Dir;
use super::names::new_name;
use crate::platform::{Inode, Stat};

/// An absolute path that holds no link, spelled as people write it.
pub(crate) fn real_path(path: &Path) -> io::Result<PathBuf> {
    Ok(without_verbatim_prefix(path.canonicalize()?))
}

/// Drops the `\\?\`, unless a name needs it. The standard library puts it back where a path is long.
pub(super) fn without_verbatim_prefix(path: PathBuf) -> PathBuf {
    let mut components = path.components();
    let Some(Component::Prefix(prefix)) = components.next() else { return path };
    let mut plain = match prefix.kind() {
        Prefix::VerbatimDisk(letter) => PathBuf::from(format!(r"{}:\", char::from(letter))),
        Prefix::VerbatimUNC(server, share) => PathBuf::from(format!(r"\\{}\{}\", server.display(), share.display())),
        _ => return path,
    };
    for component in components {
        match component {
            Component::RootDir => {}
            Component::Normal(name) if new_name(name.as_encoded_bytes()).is_ok() => plain.push(name),
            _ => return path,
        }
    }
    plain
}

/// Replaces any file that has the name `to`. The rename is written through to the disk.
pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let (from_folder, from_name) = open_parent(from)?;
    let (to_folder, to_name) = open_parent(to)?;
    from_folder.move_to(from_name, &to_folder, to_name, true)
}

pub(super) fn open_parent(path: &Path) -> io::Result<(Dir, &[u8])> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::IsADirectory.into());
    };
    let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
    Ok((Dir::open(parent)?, name.as_encoded_bytes()))
}

/// `None` on a system where only an open file tells.
pub(crate) fn inode_of(_metadata: &Metadata) -> Option<Inode> {
    None
}

impl Stat {
    /// A link at the end of the path is not followed.
    pub(crate) fn of_path(path: &Path) -> io::Result<Self> {
        let flags = win::FILE_FLAG_BACKUP_SEMANTICS | win::FILE_FLAG_OPEN_REPARSE_POINT;
        Self::of(File::options().access_mode(win::FILE_READ_ATTRIBUTES).custom_flags(flags).open(path)?)
    }
}

/// The folder in which programs keep their state. Only its user can read it.
pub(crate) fn state_home() -> Option<PathBuf> {
    match std::env::var_os("LOCALAPPDATA").map(PathBuf::from) {
        Some(folder) if folder.is_absolute() => Some(folder),
        _ => Some(std::env::home_dir().filter(|home| home.is_absolute())?.join(r"AppData\Local")),
    }
}
