//! Lists a tree on every core, with one `stat` for each entry.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use rayon::prelude::*;
use rustix::fs::{self, AtFlags, FileType, RawDir, Stat, Timespec, Timestamps, UTIME_NOW};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Folder {
    pub path: PathBuf,
    pub attributes: Attributes,
    pub files: Vec<(CString, Attributes)>,
    /// Each with its target.
    pub symlinks: Vec<(CString, CString)>,
}

#[derive(Serialize, Deserialize)]
pub struct Attributes {
    pub size: u64,
    mode: u32,
    mtime: (i64, i64),
}

impl Attributes {
    fn of(stat: &Stat) -> Self {
        Self { size: stat.st_size as u64, mode: stat.st_mode, mtime: (stat.st_mtime, stat.st_mtime_nsec as i64) }
    }

    pub fn give_to(&self, file: &File) -> Result<()> {
        fs::fchmod(file, fs::Mode::from_raw_mode(self.mode))?;
        let last_modification = Timespec { tv_sec: self.mtime.0, tv_nsec: self.mtime.1 };
        let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        Ok(fs::futimens(file, &Timestamps { last_access, last_modification })?)
    }
}

/// A folder comes before those in it.
pub fn folders_under(path: PathBuf) -> Result<Vec<Folder>> {
    let (folder, children) = list(path)?;
    let beneath: Vec<Vec<Folder>> = children.into_par_iter().map(folders_under).collect::<Result<_>>()?;
    Ok(std::iter::once(folder).chain(beneath.into_iter().flatten()).collect())
}

/// Also returns the paths of the folders in it.
fn list(path: PathBuf) -> Result<(Folder, Vec<PathBuf>)> {
    let dir = File::open(&path)?;
    let attributes = Attributes::of(&fs::fstat(&dir)?);
    let mut folder = Folder { path, attributes, files: Vec::new(), symlinks: Vec::new() };
    let mut children = Vec::new();
    let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
    let mut entries = RawDir::new(&dir, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = entry.file_name();
        match entry.file_type() {
            FileType::Directory if name != c"." && name != c".." => {
                children.push(folder.path.join(OsStr::from_bytes(name.to_bytes())));
            }
            FileType::RegularFile => {
                let stat = fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
                folder.files.push((name.to_owned(), Attributes::of(&stat)));
            }
            FileType::Symlink => folder.symlinks.push((name.to_owned(), fs::readlinkat(&dir, name, Vec::new())?)),
            _ => {}
        }
    }
    // Neighbours by name compress better.
    folder.files.sort_unstable_by(|left, right| left.0.cmp(&right.0));
    Ok((folder, children))
}

/// Consecutive files that one thread stores in one blob. Each is given by its folder and its place there.
#[derive(Default)]
pub struct Run<'a> {
    pub files: Vec<(&'a Folder, usize)>,
    bytes: u64,
}

/// The longest come first, so that the cores finish together.
pub fn runs(folders: &[Folder]) -> Vec<Run<'_>> {
    const RUN_BYTES: u64 = 32 << 20;
    let mut runs = Vec::new();
    let mut run = Run::default();
    for folder in folders {
        for (place, (_, attributes)) in folder.files.iter().enumerate() {
            run.files.push((folder, place));
            run.bytes += attributes.size;
            if run.bytes >= RUN_BYTES {
                runs.push(std::mem::take(&mut run));
            }
        }
    }
    runs.push(run);
    runs.sort_by_key(|run| std::cmp::Reverse(run.bytes));
    runs
}

impl Run<'_> {
    /// The files of each folder in turn.
    pub fn by_folder(&self) -> impl Iterator<Item = (&Folder, &[(CString, Attributes)])> {
        self.files.chunk_by(|left, right| std::ptr::eq(left.0, right.0)).map(|siblings| {
            let (folder, first) = siblings[0];
            (folder, &folder.files[first..first + siblings.len()])
        })
    }
}
