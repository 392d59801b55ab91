//! The entries that a restore is about: the paths that were asked for, less those that are excluded.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::moved_pointers::{self, ExtraEntries};
use crate::format::path::{TreePath, TreePathBuf};
use crate::platform::{Dir, Kind};
use crate::repository::snapshots::{History, StoredSnapshot};
use crate::repository::trees::{Entry, Selection, Walk};
use crate::repository::{Context, Error, Reader, Result, refuse};
use crate::source::{Excludes, Rules, SourceFolder, Sources};
use crate::steps::restore::{Options, Session};
use crate::steps::{loose_paths, typed_paths};

/// What the options ask for, in the terms of one snapshot.
pub(super) struct Scope {
    /// An empty list selects everything.
    pub paths: Vec<TreePathBuf>,
    /// They take the place of the snapshot's own, except where both are folders.
    pub extra_entries: ExtraEntries,
    /// `None` if there is no pattern.
    excludes: Option<Excludes>,
    /// The root of a table of sources is no folder on disk.
    has_root: bool,
}

impl Scope {
    pub(super) fn new(session: &Session, history: &History, stored: &StoredSnapshot) -> Result<Self> {
        match session.options.target.sources() {
            Some(sources) => Self::in_place(session, history, stored, sources),
            None => Self::in_folder(&session.reader, stored, &session.options),
        }
    }

    /// The paths are those on disk, so none is a glob.
    fn in_place(session: &Session, history: &History, stored: &StoredSnapshot, sources: &Sources) -> Result<Self> {
        let mut paths = loose_paths::resolve(&session.reader, stored, &session.options.paths)?;
        if paths.is_empty() || paths.iter().any(|path| path.is_root()) {
            paths = sources.folders().iter().map(|folder| folder.top.clone()).collect();
        }
        for path in &paths {
            let Some(folder) = sources.folder_holding(path) else {
                refuse!("{} comes from no folder of the job; `arius-run restore` puts it elsewhere", path.display());
            };
            // A disk may not be mounted, so a source is never created.
            Dir::open(&folder.path).with_context(|| format!("cannot open the source {}", folder.path.display()))?;
        }
        let mut extra_entries = ExtraEntries::new();
        if session.options.snapshot.is_latest() {
            extra_entries = moved_pointers::find(session, history, stored, sources, &paths)?;
        }
        Ok(Self { paths, extra_entries, excludes: None, has_root: !sources.is_table() })
    }

    fn in_folder(reader: &Arc<Reader>, stored: &StoredSnapshot, options: &Options) -> Result<Self> {
        let mut paths = loose_paths::expand(reader, stored, &options.paths)?;
        let extra_entries = ExtraEntries::new();
        if options.excludes.is_empty() {
            return Ok(Self { paths, extra_entries, excludes: None, has_root: true });
        }
        let sources = stored.origin().map(Sources::folders_of);
        let folders = sources.as_ref().map(Sources::folders).unwrap_or_default();
        let excludes = compile_excludes(&options.excludes, folders).map_err(Error::Refused)?;
        paths.retain(|path| !path.parent().is_some_and(|folder| excludes.excludes_folder_or_above(folder)));
        if paths.is_empty() && !options.paths.is_empty() {
            refuse!("every path that was asked for lies in a folder that is excluded");
        }
        Ok(Self { paths, extra_entries, excludes: Some(excludes), has_root: true })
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
    /// The last entry of the walk, if extra ones come before it.
    ahead: Option<Entry>,
    extra_entries: ExtraEntries,
    /// The paths that were asked for and have not turned up yet.
    unseen_paths: BTreeSet<&'a TreePath>,
}

impl<'a> Entries<'a> {
    pub(super) fn new(
        reader: &Arc<Reader>,
        stored: &'a StoredSnapshot,
        scope: &'a Scope,
        extra_entries: ExtraEntries,
    ) -> Result<Self> {
        let walk = Walk::new(reader, &stored.snapshot, Selection::of(&scope.paths))?.prefetched()?;
        Ok(Self {
            stored,
            scope,
            walk,
            ahead: None,
            extra_entries,
            unseen_paths: scope.paths.iter().map(|path| &**path).collect(),
        })
    }

    pub(super) fn next_entry(&mut self) -> Result<Option<Entry>> {
        while let Some(entry) = self.next_of_either()? {
            self.unseen_paths.remove(&*entry.path);
            if self.scope.excludes(&entry) {
                self.walk.skip_folder();
            } else if self.scope.has_root || !entry.key.is_root() {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    fn next_of_either(&mut self) -> Result<Option<Entry>> {
        let own = match self.ahead.take() {
            Some(entry) => Some(entry),
            None => self.walk.next_entry()?,
        };
        let first_extra = self.extra_entries.first_entry();
        let Some(extra) = first_extra.filter(|extra| own.as_ref().is_none_or(|own| *extra.key() <= own.key)) else {
            return Ok(own);
        };
        let extra = extra.remove();
        match own {
            Some(own) if own.key != extra.key => self.ahead = Some(own),
            Some(own) if own.kind == Kind::Folder && extra.kind == Kind::Folder && !own.is_left_out() => {
                return Ok(Some(own));
            }
            Some(_) => self.walk.skip_folder(),
            None => {}
        }
        Ok(Some(extra))
    }

    /// Call it after the last entry.
    pub(super) fn require_every_path(&self) -> Result<()> {
        match self.unseen_paths.first() {
            Some(path) => Err(typed_paths::not_found(&self.walk, self.stored, path)),
            None => Ok(()),
        }
    }
}
