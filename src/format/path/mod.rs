//! Paths in a snapshot: their type, the names under which they are stored, their order, and their form in text.

mod key;
mod names;
mod tree_path;

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

pub use key::PathKey;
pub use names::stored_name;
pub(crate) use names::{compare_names, has_stand_in, is_forbidden, split_file_name, split_stand_in};
pub use tree_path::{TreePath, TreePathBuf};

/// How many folders deep a tree may go.
pub(crate) const MAX_DEPTH: usize = 1000;

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'=');

/// Percent-encodes into printable ASCII with no space and no `=`.
pub fn escape(bytes: &[u8]) -> Cow<'_, str> {
    percent_encode(bytes, ESCAPED).into()
}

pub(crate) fn unescape(text: &str) -> Vec<u8> {
    Cow::from(percent_decode_str(text)).into_owned()
}
