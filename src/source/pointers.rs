//! Reading and writing pointer files.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use crate::format::ContentHash;
use crate::format::pointer::{self, Pointer};
use crate::monitor::printable;
use crate::platform::{Attributes, Dir, FileTime, FolderCursor, Kind, Publisher, Replace, Root, Staged};

/// A valid pointer, as it was found on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PointerFile {
    /// The end of its name, in the letter case that it has on disk.
    suffix: [u8; pointer::SUFFIX.len()],
    pub content: ContentHash,
    /// It has the JSON form of Arius 5.
    pub legacy: bool,
    pub mtime: FileTime,
    pub mode: u32,
}

impl PointerFile {
    /// Whether a file of this name can have a pointer. Arius fails on a name that has the suffix twice.
    pub(crate) fn can_stand_for(name: &[u8]) -> bool {
        !matches!(name, b"" | b"." | b"..") && pointer::target_name(name).is_none()
    }

    /// Returns `None` for anything but a readable, valid pointer. Callers neither rely on nor replace such a file.
    pub(crate) fn read(dir: &Dir, name: &[u8]) -> Option<Self> {
        match Self::try_read(dir, name) {
            Ok(pointer) => Some(pointer),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => {
                tracing::debug!(name = printable(name), %error, "a file does not count as a pointer");
                None
            }
        }
    }

    /// The pointer that stands for a file of this name, unless something has the name itself.
    pub(crate) fn read_lone(dir: &Dir, file: &[u8]) -> Option<Self> {
        let is_absent = dir.stat_if_present(file).is_ok_and(|stat| stat.is_none());
        if is_absent { Self::read(dir, &Self::name_for(file, None)) } else { None }
    }

    pub(crate) fn try_read(dir: &Dir, name: &[u8]) -> io::Result<Self> {
        let invalid = || io::Error::new(io::ErrorKind::InvalidData, "it is damaged");
        let stat = dir.stat(name)?;
        if stat.kind != Kind::File || stat.size > pointer::LIMIT {
            return Err(invalid());
        }
        let mut bytes = Vec::with_capacity(stat.size as usize + 1);
        dir.open_file(name)?.take(pointer::LIMIT).read_to_end(&mut bytes)?;
        let Pointer { content, legacy } = Pointer::parse(&bytes).ok_or_else(invalid)?;
        let suffix = *name.last_chunk().ok_or_else(invalid)?;
        Ok(Self { suffix, content, legacy, mtime: stat.mtime, mode: stat.mode })
    }

    /// A pointer has its file's permissions, and its owner can always read it.
    pub(crate) fn mode_for(file_mode: u32) -> u32 {
        (file_mode & 0o777) | 0o400
    }

    /// The name or path of a file's pointer. A pointer that exists keeps the letter case of its suffix.
    pub(crate) fn name_for(file: &[u8], existing: Option<&Self>) -> Vec<u8> {
        let suffix = match existing {
            Some(existing) => &existing.suffix,
            None => pointer::SUFFIX,
        };
        [file, suffix].concat()
    }
}

/// Writes pointers under temporary names, and then publishes many together.
pub(crate) struct PointerWriter {
    folders: FolderCursor,
    publisher: Publisher,
}

impl PointerWriter {
    pub(crate) fn new(root: impl Into<Root>) -> Self {
        let root = root.into();
        Self { folders: FolderCursor::new(root.clone()), publisher: Publisher::new(root) }
    }

    /// Only a pointer is ever replaced: any other file under that name makes `publish` report a failure.
    pub(crate) fn stage(&mut self, path: Vec<u8>, content: ContentHash, attributes: &Attributes) -> io::Result<()> {
        let (dir, name) = self.folders.parent_of(&path)?;
        let existing = PointerFile::read(&dir, name).map(|pointer| pointer.content);
        self.stage_over(path, existing, content, attributes)
    }

    /// Replaces only a pointer to `old_content`. Where names ignore case, any other may be that of another file.
    pub(crate) fn stage_over(
        &mut self,
        path: Vec<u8>,
        old_content: Option<ContentHash>,
        content: ContentHash,
        attributes: &Attributes,
    ) -> io::Result<()> {
        let (dir, name) = self.folders.parent_of(&path)?;
        let replace = match old_content {
            Some(expected) => PointerFile::read(&dir, name).is_some_and(|old| old.content == expected),
            None => false,
        };
        let mut staged = Staged::create(dir, name)?;
        staged.file.write_all(&content.digits())?;
        // With its file's attributes, a pointer is as private as the file, and keeps them even if it is moved.
        let mut readable = attributes.clone();
        if let Some(unix) = &mut readable.unix {
            unix.mode = PointerFile::mode_for(unix.mode);
        }
        if readable.apply(&staged.file, staged.dir.passes_on_acl()).is_err() {
            attributes.mtime.set_as_mtime(&staged.file)?;
        }
        self.publisher.add(staged, path, if replace { Replace::Anything } else { Replace::Nothing })
    }

    /// Tells `done` how each pointer fared. Those that succeeded are durable once this has returned `Ok`.
    pub(crate) fn publish(&mut self, done: impl FnMut(&[u8], io::Result<()>)) -> io::Result<()> {
        if self.publisher.waiting() == 0 {
            return Ok(());
        }
        self.publisher.publish(done)?;
        self.publisher.sync()
    }
}
