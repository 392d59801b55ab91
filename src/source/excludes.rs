//! What the manifest leaves out of a source. Nothing in the source itself has a say.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::format::{path, pointer};

/// Arius's own list: thumbnails and indexes that a NAS or desktop rebuilds.
const DEFAULT_FOLDERS: [&str; 3] = ["@eaDir", "eaDir", "SynoResource"];
const DEFAULT_FILES: [&str; 3] = ["autorun.ini", "thumbs.db", ".ds_store"];

#[derive(Clone, Debug)]
pub struct Excludes {
    patterns: Gitignore,
    defaults: bool,
}

impl Excludes {
    pub fn new(patterns: &[String], defaults: bool) -> Result<Self> {
        let mut builder = GitignoreBuilder::new(".");
        builder.allow_unclosed_class(false);
        for pattern in patterns {
            builder.add_line(None, pattern)?;
        }
        Ok(Self { patterns: builder.build().context("the exclude patterns are too complex")?, defaults })
    }

    /// For this entry alone, whatever holds for the folders above it.
    pub fn excludes(&self, relative: &Path, is_dir: bool) -> bool {
        self.excludes_bytes(relative.as_os_str().as_bytes(), is_dir)
    }

    pub fn excludes_bytes(&self, relative: &[u8], is_dir: bool) -> bool {
        match self.patterns.matched(OsStr::from_bytes(relative), is_dir) {
            Match::None if self.defaults => {
                let name = path::split(relative).1;
                let (list, name) = if is_dir {
                    (DEFAULT_FOLDERS, name)
                } else {
                    (DEFAULT_FILES, pointer::target_name(name).unwrap_or(name))
                };
                list.iter().any(|excluded| name.eq_ignore_ascii_case(excluded.as_bytes()))
            }
            matched => matched.is_ignore(),
        }
    }

    /// For a folder and every folder above it.
    pub fn excludes_folder_or_above(&self, folder: &[u8]) -> bool {
        let mut ends = memchr::memchr_iter(b'/', folder).chain([folder.len()]);
        !folder.is_empty() && ends.any(|end| self.excludes_bytes(&folder[..end], true))
    }
}
