//! The entries that a restore is about: the paths that were asked for, less those that are excluded.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::format::path::{TreePath, TreePathBuf};
use crate::platform::Kind;
use crate::repository::snapshots::StoredSnapshot;
use crate::repository::trees::{Entry, Selection, Walk};
use crate::repository::{Error, Reader, Result, refuse};
use crate::source::{Excludes, Rules, SourceFolder, Sources};
use crate::steps::restore::Options;
use crate::steps::{loose_paths, typed_paths};

/// What the options ask for, in the terms of one snapshot.
pub(super) struct Scope {
    /// An empty list selects everything.
    pub paths: Vec<TreePathBuf>,
    /// `None` if there is no pattern.
    excludes: Option<Excludes>,
}

impl Scope {
    pub(super) fn new(reader: &Arc<Reader>, stored: &StoredSnapshot, options: &Options) -> Result<Self> {
        let mut paths = loose_paths::expand(reader, stored, &options.paths)?;
        if options.excludes.is_empty() {
            return Ok(Self { paths, excludes: None });
        }
        let sources = stored.origin().map(Sources::folders_of);
        let folders = sources.as_ref().map(Sources::folders).unwrap_or_default();
        let excludes = compile_excludes(&options.excludes, folders).map_err(Error::Refused)?;
        paths.retain(|path| !path.parent().is_some_and(|folder| excludes.excludes_folder_or_above(folder)));
        if paths.is_empty() && !options.paths.is_empty() {
            refuse!("every path that was asked for lies in a folder that is excluded");
        }
        Ok(Self { paths, excludes: Some(excludes) })
    }

    fn excludes(&self, entry: &Entry) -> bool {
        let Some(excludes) = &self.excludes else { return false };
        !entry.key.is_root() && excludes.excludes_in_any_spelling(&entry.path, entry.kind == Kind::Folder)
    }
}

/// The patterns are those of a job's `exclude`. One may name a path in `folders` in full.
pub(crate) fn compile_excludes(patterns: &[String], folders: &[SourceFolder]) -> Result<Excludes, String> {
    let rules =
        Rules { patterns, folders, spares_top_names: false, home: None, default_list: false, one_file_system: false };
    Excludes::new(&rules).map_err(|error| error.to_string())
}

/// Yields the entries of a scope in the snapshot's order, with the folders that lead to them.
pub(super) struct Entries<'a> {
    stored: &'a StoredSnapshot,
    scope: &'a Scope,
    walk: Walk,
    /// The paths that were asked for and have not turned up yet.
    unseen_paths: BTreeSet<&'a TreePath>,
}

impl<'a> Entries<'a> {
    pub(super) fn new(reader: &Arc<Reader>, stored: &'a StoredSnapshot, scope: &'a Scope) -> Result<Self> {
        let walk = Walk::new(reader, &stored.snapshot, Selection::of(&scope.paths))?.prefetched()?;
        Ok(Self { stored, scope, walk, unseen_paths: scope.paths.iter().map(|path| &**path).collect() })
    }

    pub(super) fn next_entry(&mut self) -> Result<Option<Entry>> {
        while let Some(entry) = self.walk.next_entry()? {
            self.unseen_paths.remove(&*entry.path);
            if !self.scope.excludes(&entry) {
                return Ok(Some(entry));
            }
            self.walk.skip_folder();
        }
        Ok(None)
    }

    /// Call it after the last entry.
    pub(super) fn require_every_path(&self) -> Result<()> {
        match self.unseen_paths.first() {
            Some(path) => Err(typed_paths::not_found(&self.walk, self.stored, path)),
            None => Ok(()),
        }
    }
}
