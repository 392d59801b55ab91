//! Opening and creating the children of an open folder. No call here follows a symlink or a junction.

use std::fs::File;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsHandle, BorrowedHandle, OwnedHandle};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use windows_sys::Wdk::Storage::FileSystem as nt;
use windows_sys::Win32::Storage::FileSystem as win;

use super::handle::{Open, basic_info, final_path};
use super::names::{existing_name, new_name};
use crate::platform::{FileId, Kind, Stat, split_path};

pub(super) const READ_AND_WRITE: u32 = win::FILE_GENERIC_READ | win::FILE_GENERIC_WRITE;
/// The content is with a provider such as OneDrive, or on tape, and reading it would fetch it.
const PLACEHOLDER: u32 = win::FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS | win::FILE_ATTRIBUTE_OFFLINE;

/// An open folder.
#[derive(Debug)]
pub(crate) struct Dir {
    file: File,
    /// What holds its lock, once that has been taken.
    pub(super) lock: OnceLock<OwnedHandle>,
    /// Its listing had names that differ only in letter case, as another system can make them.
    pub(super) has_case_twins: AtomicBool,
    /// A name on the way to it that no new folder could be given.
    pub(super) refused_name: Option<Vec<u8>>,
}

impl Dir {
    /// Opens a folder that the user named, so links in `path` are followed.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(win::FILE_FLAG_BACKUP_SEMANTICS).open(path)?;
        if basic_info(&file)?.FileAttributes & win::FILE_ATTRIBUTE_DIRECTORY == 0 {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        Ok(Self::new(file))
    }

    fn new(file: File) -> Self {
        Self { file, lock: OnceLock::new(), has_case_twins: AtomicBool::new(false), refused_name: None }
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn open_dir(&self, name: &[u8]) -> io::Result<Self> {
        let how = Open::existing(win::FILE_LIST_DIRECTORY).with(nt::FILE_DIRECTORY_FILE);
        let is_refused = name != b"." && new_name(name).is_err();
        let refused_name = if is_refused { Some(name.to_vec()) } else { self.refused_name.clone() };
        Ok(Self { refused_name, ..Self::new(self.open_content(name, how)?) })
    }

    /// It keeps no other program from writing, renaming or deleting the file.
    pub(crate) fn open_file(&self, name: &[u8]) -> io::Result<File> {
        self.open_file_as(name, Open::existing(win::FILE_GENERIC_READ))
    }

    /// Opens an existing file to read and write.
    pub(crate) fn open_file_to_update(&self, name: &[u8]) -> io::Result<File> {
        self.open_file_as(name, Open::existing(READ_AND_WRITE))
    }

    pub(super) fn open_file_as(&self, name: &[u8], how: Open) -> io::Result<File> {
        self.open_content(name, how.with(nt::FILE_NON_DIRECTORY_FILE | nt::FILE_OPEN_NO_RECALL))
    }

    /// Opens a child that is no link, and no placeholder of a file.
    fn open_content(&self, name: &[u8], how: Open) -> io::Result<File> {
        let name = existing_name(name)?;
        let file = how.at(self, &name)?;
        if self.has_case_twins.load(Relaxed) && !name.is_empty() {
            require_exact_name(&file, &name)?;
        }
        let flags = basic_info(&file)?.FileAttributes;
        if flags & (win::FILE_ATTRIBUTE_REPARSE_POINT | PLACEHOLDER) == 0 {
            return Ok(file);
        }
        match Kind::of(&file, flags)? {
            Kind::Symlink => {
                return Err(io::Error::new(io::ErrorKind::NotADirectory, "it is a link, which is not followed"));
            }
            Kind::File if flags & PLACEHOLDER != 0 => {
                let cause = "it is a cloud placeholder, and reading it would download it; \
                             choose \"Always keep on this device\" for it, or exclude it";
                return Err(io::Error::other(cause));
            }
            _ => {}
        }
        // The driver that owns the reparse point supplies the content, and the first handle bypasses it.
        let id = FileId::of(&file)?;
        drop(file);
        let file = how.without(nt::FILE_OPEN_REPARSE_POINT | nt::FILE_OPEN_NO_RECALL).at(self, &name)?;
        if FileId::of(&file)? != id {
            return Err(io::Error::other("it was replaced while it was being opened"));
        }
        Ok(file)
    }

    /// Opens any child itself, for what is known about it and not for its content.
    pub(super) fn open_entry(&self, name: &[u8], access: u32) -> io::Result<File> {
        Open::existing(access).at(self, &existing_name(name)?)
    }

    /// Creates a new file. Who may read it is inherited from the folder.
    pub(crate) fn create_file(&self, name: &[u8]) -> io::Result<File> {
        Open::new(READ_AND_WRITE).with(nt::FILE_NON_DIRECTORY_FILE).at(self, &new_name(name)?)
    }

    pub(crate) fn create_dir(&self, name: &[u8], _mode: u32) -> io::Result<()> {
        Open::new(win::FILE_LIST_DIRECTORY).with(nt::FILE_DIRECTORY_FILE).at(self, &new_name(name)?)?;
        Ok(())
    }

    pub(crate) fn create_special(&self, _name: &[u8], _kind: Kind, _rdev: u64) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "Windows has no FIFOs, sockets or device nodes"))
    }

    /// `path` is a child's name, or several names with `/` between them.
    pub(crate) fn stat(&self, path: &[u8]) -> io::Result<Stat> {
        let (folder, name) = split_path(path);
        if folder.is_empty() {
            return Stat::of(self.open_entry(name, 0)?);
        }
        let mut parent = self.open_dir(b".")?;
        for step in folder.split(|&byte| byte == b'/') {
            parent = parent.open_dir(step)?;
        }
        parent.stat(name)
    }
}

fn require_exact_name(file: &File, name: &[u16]) -> io::Result<()> {
    let path = final_path(file)?;
    if path.file_name().unwrap_or_default().encode_wide().eq(name.iter().copied()) {
        return Ok(());
    }
    Err(io::Error::other("Windows opens another path in its place, whose name differs only in letter case"))
}

impl AsHandle for Dir {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.file.as_handle()
    }
}
