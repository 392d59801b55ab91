//! Gives one of the user's files new content, and keeps its owner, mode and extended attributes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{Attributes, Dir, FileExt, FileTime, Stat, owner, real_path, rename, sync_file, xattrs_of};

pub(crate) struct Replacement<'a> {
    path: PathBuf,
    content: &'a [u8],
    spare_folder: &'a Path,
    /// The new file, on the disk beside the old one. `None` if no file like the old one can be made there.
    staged: Option<NamedTempFile>,
}

impl<'a> Replacement<'a> {
    /// Changes nothing yet. If `path` is a symlink, the file that it leads to is meant.
    pub(crate) fn prepare(path: &Path, content: &'a [u8], spare_folder: &'a Path) -> io::Result<Self> {
        let path = real_path(path)?;
        // A rename would also replace a file that we may not write.
        let old = File::options().write(true).open(&path)?;
        let staged = match stage(&old, folder_of(&path), content) {
            Ok(staged) => Some(staged),
            Err(error) if is_refusal(&error) => None,
            Err(error) => return Err(error),
        };
        Ok(Self { path, content, spare_folder, staged })
    }

    pub(crate) fn commit(mut self) -> io::Result<()> {
        let Some(staged) = self.staged.take() else { return self.overwrite() };
        match persist(staged, &self.path) {
            Ok(file) => {
                // bindfs and sshfs ignore the sync of a folder. A sync of the file takes its new name along.
                sync_file(&file)?;
                Dir::open(folder_of(&self.path))?.sync()
            }
            // The file is a mount point, as a single file that is bound into a container is.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => self.overwrite(),
            Err(error) => Err(error),
        }
    }

    /// A crash can tear this write, so the old content lies in the spare folder until the new is on the disk.
    fn overwrite(&self) -> io::Result<()> {
        owner::create_folders(self.spare_folder)?;
        let name = Path::new(self.path.file_name().unwrap_or_default());
        let spare_path = self.spare_folder.join(name.with_added_extension("before-edit"));
        let mut spare = owner::temporary_file(self.spare_folder)?;
        let old_content = fs::read(&self.path)?;
        spare.write_all(&old_content)?;
        sync_file(spare.as_file())?;
        persist(spare, &spare_path)?;
        Dir::open(self.spare_folder)?.sync()?;

        let file = File::options().write(true).open(&self.path)?;
        let written = write_in_place(&file, self.content);
        if let Err(error) = &written
            && write_in_place(&file, &old_content).is_err()
        {
            let message = format!("{error}; the file may be torn, and its old text is in {}", spare_path.display());
            return Err(io::Error::new(error.kind(), message));
        }
        fs::remove_file(spare_path)?;
        written
    }
}

/// Gives a temporary file the name `path`, in place of any file that has it. After a failure the file is removed.
///
/// Unlike `NamedTempFile::persist`, this waits on Windows for a scanner that has the old file open.
pub(crate) fn persist(temporary: NamedTempFile, path: &Path) -> io::Result<File> {
    let (file, mut name) = temporary.into_parts();
    rename(&name, path)?;
    name.disable_cleanup(true);
    Ok(file)
}

fn write_in_place(file: &File, content: &[u8]) -> io::Result<()> {
    file.write_all_at(content, 0)?;
    file.set_len(content.len() as u64)?;
    sync_file(file)
}

fn stage(old: &File, folder: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let attributes = Attributes { mtime: FileTime::now(), ..Attributes::new(&Stat::of(old)?, xattrs_of(old)?) };
    let mut staged = owner::temporary_file(folder)?;
    staged.write_all(content)?;
    let has_all_attributes = attributes.apply(staged.as_file(), true)?;
    if !has_all_attributes {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    sync_file(staged.as_file())?;
    Ok(staged)
}

fn is_refusal(error: &io::Error) -> bool {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, Unsupported};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | Unsupported)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
