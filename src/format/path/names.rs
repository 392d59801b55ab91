//! Names as a filetree stores them, and their order.
//!
//! Arius refuses or skips some names that Linux allows. A filetree holds a stand-in for such a name, and the attribute
//! stream holds the true one.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::TreePath;
use crate::format::{ContentHash, Hasher, pointer};

const STAND_IN_SUFFIX: &str = ".arius-run";
/// How many bytes of the true name a stand-in starts with, so that a person can recognise it.
const STAND_IN_HINT_LENGTH: usize = 100;

/// Whether Arius would fail to read a filetree that holds this name.
pub(crate) fn is_forbidden(name: &str) -> bool {
    if matches!(name, "." | "..") || name.chars().all(char::is_whitespace) {
        return true;
    }
    // Most names are plain ASCII, which is quicker to check as bytes.
    let is_plain_ascii = name.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'/' | b'\\'));
    !is_plain_ascii && name.chars().any(|character| matches!(character, '/' | '\\') || character.is_control())
}

/// The name under which an entry is stored: its own, or a stand-in where Arius would refuse or skip that.
pub fn stored_name(name: &[u8], is_folder: bool, at_top: bool) -> Cow<'_, str> {
    let is_drive = at_top && is_folder && matches!(name, [letter, b':'] if letter.is_ascii_alphabetic());
    let is_pointer = !is_folder && pointer::target_name(name).is_some();
    if let Ok(text) = str::from_utf8(name)
        && !is_drive
        && !is_pointer
        && !is_forbidden(text)
        && !looks_like_stand_in(text)
    {
        return Cow::Borrowed(text);
    }
    Cow::Owned(stand_in_for(name))
}

fn stand_in_for(name: &[u8]) -> String {
    let mut hint = String::new();
    for &byte in name.iter().take(STAND_IN_HINT_LENGTH) {
        let is_safe = byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-');
        hint.push(if is_safe { char::from(byte) } else { '_' });
    }
    let hash: ContentHash = Hasher::new(&[]).hash(name);
    format!("{hint}~{hash}{STAND_IN_SUFFIX}")
}

/// The name of the folder that stands for a split file. It starts with the file's stored name, and so sorts after it.
pub(crate) fn split_stand_in(stored_name: &str) -> String {
    // No true name has a slash, so no other stand-in has this hash.
    let hash: ContentHash = Hasher::new(b"pieces/").hash(stored_name.as_bytes());
    format!("{stored_name}~{hash}{STAND_IN_SUFFIX}")
}

/// The stored name of the split file that a folder of this name stands for, if it does.
pub(crate) fn split_file_name(folder_name: &str) -> Option<&str> {
    let (stored_name, _hash) = folder_name.strip_suffix(STAND_IN_SUFFIX)?.rsplit_once('~')?;
    if split_stand_in(stored_name) == folder_name { Some(stored_name) } else { None }
}

/// A real name of this shape gets a stand-in too, so that no stand-in can collide with a real name.
fn looks_like_stand_in(name: &str) -> bool {
    let Some(stem) = name.strip_suffix(STAND_IN_SUFFIX) else {
        return false;
    };
    stem.rsplit_once('~').is_some_and(|(_, digits)| ContentHash::parse(digits).is_some())
}

/// Whether a path made of stored names may differ from the true one.
pub(crate) fn has_stand_in(stored_path: &[u8]) -> bool {
    TreePath::new(stored_path).components().any(|name| name.ends_with(STAND_IN_SUFFIX.as_bytes()))
}

/// Maps a byte of UTF-8 so that text sorts as its UTF-16 does, which is the order of Arius.
///
/// In UTF-16, U+E000 to U+FFFF sort after all higher characters, so their lead bytes move past every other.
pub(super) fn in_utf16_order(byte: u8) -> u8 {
    match byte {
        0xee => 0xf5,
        0xef => 0xf6,
        other => other,
    }
}

/// The order of names in a filetree.
pub(crate) fn compare_names(left: &[u8], right: &[u8]) -> Ordering {
    for (&left_byte, &right_byte) in left.iter().zip(right) {
        if left_byte != right_byte {
            return in_utf16_order(left_byte).cmp(&in_utf16_order(right_byte));
        }
    }
    left.len().cmp(&right.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_imitates_a_stand_in_gets_its_own() {
        let stand_in = stored_name(b"a\\b", false, false).into_owned();
        assert!(!is_forbidden(&stand_in));
        assert_ne!(stored_name(stand_in.as_bytes(), false, false), stand_in);
        assert!(stored_name(&[0xff; 255], false, false).len() <= 255);
    }
}
