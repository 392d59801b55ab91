//! A path within a source or a snapshot, in the same form on every system.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::monitor::printable;
use crate::platform::split_path;

/// A relative path with `/` between its names, which are any bytes. The empty path is the root.
///
/// It dereferences to its bytes. [`crate::platform::os_path`] and [`crate::platform::path_bytes`] convert those to and
/// from the operating system's paths. Paths compare as bytes; [`super::PathKey`] has the order of a snapshot.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct TreePath([u8]);

/// An owned [`TreePath`].
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TreePathBuf(Vec<u8>);

impl TreePath {
    pub(crate) const ROOT: &Self = Self::new(b"");

    pub(crate) const fn new(bytes: &[u8]) -> &Self {
        // SAFETY: `TreePath` is a transparent wrapper of `[u8]`.
        unsafe { &*(std::ptr::from_ref(bytes) as *const Self) }
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// The folder that this path is in. The root has none.
    pub(crate) fn parent(&self) -> Option<&Self> {
        if self.is_root() {
            return None;
        }
        let (folder, _) = split_path(&self.0);
        Some(Self::new(folder))
    }

    /// The last name, which is empty for the root.
    pub(crate) fn file_name(&self) -> &[u8] {
        let (_, name) = split_path(&self.0);
        name
    }

    /// The names, from the top down. The root has none.
    pub(crate) fn components(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
    }

    /// This path, and then each folder above it, ending with the root.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |path| path.parent())
    }

    pub(crate) fn join(&self, name: &[u8]) -> TreePathBuf {
        let mut path = TreePathBuf(Vec::with_capacity(self.0.len() + 1 + name.len()));
        path.0.extend_from_slice(&self.0);
        path.push(name);
        path
    }

    /// The path of a sibling.
    pub(crate) fn with_file_name(&self, name: &[u8]) -> TreePathBuf {
        self.parent().unwrap_or(Self::ROOT).join(name)
    }

    /// Whether this path is `folder` or lies under it. Only whole names match.
    pub(crate) fn starts_with(&self, folder: &Self) -> bool {
        if folder.is_root() {
            return true;
        }
        matches!(self.0.strip_prefix(&folder.0), Some([] | [b'/', ..]))
    }

    /// The path as text that is safe to show on a terminal.
    pub(crate) fn display(&self) -> String {
        printable(&self.0)
    }
}

impl TreePathBuf {
    pub(crate) fn push(&mut self, name: &[u8]) {
        if !self.0.is_empty() {
            self.0.push(b'/');
        }
        self.0.extend_from_slice(name);
    }

    /// Goes back to the ancestor that is `length` bytes long.
    pub(crate) fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

impl Deref for TreePath {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Deref for TreePathBuf {
    type Target = TreePath;

    fn deref(&self) -> &TreePath {
        TreePath::new(&self.0)
    }
}

impl Borrow<TreePath> for TreePathBuf {
    fn borrow(&self) -> &TreePath {
        self
    }
}

impl ToOwned for TreePath {
    type Owned = TreePathBuf;

    fn to_owned(&self) -> TreePathBuf {
        TreePathBuf(self.0.to_vec())
    }
}

impl AsRef<[u8]> for TreePath {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for TreePathBuf {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Vec<u8>> for TreePathBuf {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl fmt::Debug for TreePath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "\"{}\"", self.0.escape_ascii())
    }
}

impl fmt::Debug for TreePathBuf {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        TreePath::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_comes_apart_as_it_was_joined() {
        let path = TreePath::ROOT.join(b"a").join(b"b\\\xff");
        assert_eq!(path.as_bytes(), b"a/b\\\xff");
        assert_eq!(path.file_name(), b"b\\\xff");
        assert_eq!(path.components().count(), 2);
        let ancestors: Vec<_> = path.ancestors().collect();
        assert_eq!(ancestors, [&path, TreePath::new(b"a"), TreePath::ROOT]);
        assert_eq!(TreePath::ROOT.components().count(), 0);
    }

    #[test]
    fn only_whole_names_are_a_prefix() {
        let path = TreePath::new(b"photos/2019");
        assert!(path.starts_with(TreePath::ROOT));
        assert!(path.starts_with(TreePath::new(b"photos")));
        assert!(path.starts_with(path));
        assert!(!path.starts_with(TreePath::new(b"photo")));
        assert!(!TreePath::ROOT.starts_with(path));
    }
}
