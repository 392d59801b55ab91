//! The order of paths in a snapshot.

use serde::{Deserialize, Serialize};

use super::TreePath;
use super::names::{in_utf16_order, stored_name};

/// It comes before each name. No name has it, and it sorts before every byte that a name can have.
const SEPARATOR: u8 = 0;

/// Sorts paths as a depth-first walk of the filetrees meets them. It is made of stored names.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PathKey(pub Vec<u8>);

impl PathKey {
    /// `path` has the true bytes of each name.
    pub fn of(path: &[u8], is_folder: bool) -> Self {
        let mut key = Self(Vec::with_capacity(path.len() + 1));
        let mut names = TreePath::new(path).components().peekable();
        while let Some(name) = names.next() {
            let is_last = names.peek().is_none();
            let stored = stored_name(name, is_folder || !is_last, key.is_root());
            key.push(&stored);
        }
        key
    }

    pub fn child(&self, stored_name: &str) -> Self {
        let mut key = Self(Vec::with_capacity(self.0.len() + 1 + stored_name.len()));
        key.0.extend_from_slice(&self.0);
        key.push(stored_name);
        key
    }

    pub fn push(&mut self, stored_name: &str) {
        self.0.push(SEPARATOR);
        self.0.extend(stored_name.bytes().map(in_utf16_order));
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// The root has depth zero.
    pub fn depth(&self) -> usize {
        self.0.iter().filter(|&&byte| byte == SEPARATOR).count()
    }

    /// The root, each folder on the way here, and this path.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = Self> {
        let ends = memchr::memchr_iter(SEPARATOR, &self.0).chain([self.0.len()]);
        ends.map(|end| Self(self.0[..end].to_vec()))
    }

    /// Whether `other` is this path or lies under it.
    pub fn contains(&self, other: &Self) -> bool {
        matches!(other.0.strip_prefix(self.0.as_slice()), Some([] | [SEPARATOR, ..]))
    }

    /// A key that sorts after everything that this path contains, and before everything else that follows it.
    pub fn end(&self) -> Self {
        Self([self.0.as_slice(), &[SEPARATOR + 1]].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::super::compare_names;
    use super::*;

    #[test]
    fn keys_and_names_sort_by_utf16_units() {
        let names = ["Z", "_", "a", "a b.txt", "a.txt", "\u{e9}", "\u{1f600}", "\u{ff21}"];
        assert!(names.is_sorted_by_key(|name| name.encode_utf16().collect::<Vec<_>>()));
        assert!(names.is_sorted_by(|left, right| compare_names(left.as_bytes(), right.as_bytes()).is_lt()));
        assert!(names.is_sorted_by_key(|name| PathKey::of(name.as_bytes(), false)));
        assert!(PathKey::of(b"a/z", false) < PathKey::of(b"a", true).end());
        assert!(PathKey::of(b"a", true).end() < PathKey::of(b"a b.txt", false));
    }
}
