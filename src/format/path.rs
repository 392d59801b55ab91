//! Names as a filetree stores them, and the order of paths.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use super::{ContentHash, Hasher, pointer};
pub use crate::platform::split_path as split;

/// How many folders deep a tree may go.
pub const DEEPEST: usize = 1000;

const STAND_IN_SUFFIX: &str = ".arius-run";
const STAND_IN_HINT: usize = 100;
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'=');

/// Arius cannot read a filetree that holds such a name.
pub fn is_forbidden(name: &str) -> bool {
    let forbidden_character = |character: char| matches!(character, '/' | '\\') || character.is_control();
    let plain = name.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'/' | b'\\'));
    matches!(name, "." | "..") || name.chars().all(char::is_whitespace) || !plain && name.contains(forbidden_character)
}

/// The name under which an entry is stored: its own, or a stand-in where Arius would refuse or skip that.
pub fn stored_name(name: &[u8], is_folder: bool, at_top: bool) -> Cow<'_, str> {
    let is_drive = at_top && is_folder && matches!(name, [letter, b':'] if letter.is_ascii_alphabetic());
    let is_pointer = !is_folder && pointer::target_name(name).is_some();
    match str::from_utf8(name) {
        Ok(text) if !(is_drive || is_pointer || is_forbidden(text) || looks_like_stand_in(text)) => text.into(),
        _ => {
            let readable = |byte: &u8| if byte.is_ascii_alphanumeric() || b".-".contains(byte) { *byte } else { b'_' };
            let hint: String = name.iter().take(STAND_IN_HINT).map(readable).map(char::from).collect();
            format!("{hint}~{}{STAND_IN_SUFFIX}", Hasher::new(&[]).hash::<ContentHash>(name)).into()
        }
    }
}

/// A real name of this shape gets a stand-in too, so no stand-in can collide with one.
fn looks_like_stand_in(name: &str) -> bool {
    let digits = name.strip_suffix(STAND_IN_SUFFIX).and_then(|stem| stem.rsplit_once('~'));
    digits.is_some_and(|(_, digits)| ContentHash::parse(digits).is_some())
}

/// Whether a path by stored names may differ from the true one.
pub fn has_stand_in(stored_path: &[u8]) -> bool {
    stored_path.split(|&byte| byte == b'/').any(|name| name.ends_with(STAND_IN_SUFFIX.as_bytes()))
}

/// In UTF-16, U+E000 to U+FFFF sort after the characters beyond them. Moving their lead bytes gives UTF-8 that order.
fn in_utf16_order(byte: u8) -> u8 {
    if matches!(byte, 0xee | 0xef) { byte + 7 } else { byte }
}

/// The order of names in a filetree.
pub fn compare_names(left: &[u8], right: &[u8]) -> std::cmp::Ordering {
    let differing = left.iter().zip(right).find(|(left, right)| left != right);
    differing.map_or(left.len().cmp(&right.len()), |(left, right)| in_utf16_order(*left).cmp(&in_utf16_order(*right)))
}

/// Sorts paths as a depth-first walk of the filetrees meets them. Each stored name follows a zero byte.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PathKey(pub Vec<u8>);

impl PathKey {
    /// From the true bytes of a relative path. An empty one is the root.
    pub fn of(path: &[u8], is_folder: bool) -> Self {
        let mut key = Self(Vec::with_capacity(path.len() + 1));
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
        while let Some(name) = names.next() {
            key.push(&stored_name(name, is_folder || names.peek().is_some(), key.is_root()));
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
        self.0.push(0);
        self.0.extend(stored_name.bytes().map(in_utf16_order));
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// The root has depth zero.
    pub fn depth(&self) -> usize {
        self.0.iter().filter(|&&byte| byte == 0).count()
    }

    /// The root, each folder on the way here, and this path.
    pub fn lineage(&self) -> impl Iterator<Item = Self> {
        memchr::memchr_iter(0, &self.0).chain([self.0.len()]).map(|end| Self(self.0[..end].to_vec()))
    }

    /// Whether `other` is this path or lies under it.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.strip_prefix(self.0.as_slice()).is_some_and(|rest| matches!(rest.first(), None | Some(0)))
    }

    /// Sorts after everything that this path contains, and before everything else that follows it.
    pub fn end(&self) -> Self {
        Self([&self.0, &[1][..]].concat())
    }
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() }
}

/// Whether `path` is `folder` or lies under it.
pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    folder.is_empty() || path.strip_prefix(folder).is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
}

/// Percent-encodes into printable ASCII with no space.
pub fn escape(bytes: &[u8]) -> Cow<'_, str> {
    percent_encode(bytes, ESCAPED).into()
}

pub fn unescape(text: &str) -> Vec<u8> {
    Cow::from(percent_decode_str(text)).into_owned()
}

#[cfg(test)]
mod tests {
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

    #[test]
    fn a_name_that_imitates_a_stand_in_gets_its_own() {
        let stand_in = stored_name(b"a\\b", false, false).into_owned();
        assert!(!is_forbidden(&stand_in));
        assert_ne!(stored_name(stand_in.as_bytes(), false, false), stand_in);
        assert!(stored_name(&[0xff; 255], false, false).len() <= 255);
    }
}
