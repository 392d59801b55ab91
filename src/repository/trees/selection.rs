//! Which part of a snapshot to walk.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use crate::format::path::{PathKey, TreePathBuf};

/// Some paths, and all under them. A walk also meets the folders that lead to them. The default selects everything.
#[derive(Clone, Default)]
pub(crate) struct Selection {
    /// Empty selects everything. No path here lies under another.
    paths: BTreeSet<PathKey>,
    deepest: Option<usize>,
}

impl Selection {
    /// Paths are relative, and may name files or folders.
    pub(crate) fn of(paths: &[TreePathBuf]) -> Self {
        let mut keys = BTreeSet::new();
        for path in paths {
            // A name can be stored differently for a folder than for a file.
            keys.insert(PathKey::of(path, true));
            keys.insert(PathKey::of(path, false));
        }
        let mut outermost = BTreeSet::<PathKey>::new();
        for key in keys {
            if outermost.last().is_none_or(|last| !last.contains(&key)) {
                outermost.insert(key);
            }
        }
        Self { paths: outermost, deepest: None }
    }

    /// Leaves out whatever lies deeper than this below the root.
    pub(crate) fn down_to(self, deepest: usize) -> Self {
        Self { deepest: Some(deepest), ..self }
    }

    /// Whether the key is a selected path or lies under one.
    pub(crate) fn includes(&self, key: &PathKey) -> bool {
        if self.paths.is_empty() {
            return true;
        }
        let nearest_before = self.paths.range(..=key).next_back();
        nearest_before.is_some_and(|path| path.contains(key))
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.includes(&PathKey::default())
    }

    pub(super) fn limits_depth(&self) -> bool {
        self.deepest.is_some()
    }

    /// Whether a walk meets the key: it is included, or leads to something that is.
    pub(super) fn reaches(&self, key: &PathKey) -> bool {
        if self.includes(key) {
            return true;
        }
        let nearest_after = self.paths.range(key..).next();
        nearest_after.is_some_and(|path| key.contains(path))
    }

    /// Whether a walk goes into the folder.
    pub(super) fn enters(&self, folder: &PathKey) -> bool {
        self.reaches(folder) && self.deepest.is_none_or(|deepest| folder.depth() < deepest)
    }

    /// The next selected path, or the next folder on the way to it.
    pub(super) fn next_after(&self, key: &PathKey) -> Option<PathKey> {
        let next = self.paths.range((Excluded(key), Unbounded)).next()?;
        next.lineage().find(|on_the_way| on_the_way > key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_inside_another_selected_one_hides_none_of_its_neighbours() {
        let selection = Selection::of(&["a/b", "a", "c/d"].map(|path| path.as_bytes().to_vec().into()));
        assert!(selection.includes(&PathKey::of(b"a/z", false)));
        assert!(!selection.includes(&PathKey::of(b"a b", false)));
        assert!(!selection.includes(&PathKey::of(b"c", true)));
        assert!(selection.reaches(&PathKey::of(b"c", true)));
        assert!(!selection.reaches(&PathKey::of(b"c/e", false)));
    }
}
