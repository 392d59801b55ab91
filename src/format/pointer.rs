//! Pointer files, which stand for a file's content beside it or in its place.

use super::ContentHash;

pub(crate) const SUFFIX: &[u8] = b".pointer.arius";
/// A longer file is an ordinary file, whatever its name.
pub(crate) const LIMIT: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub content: ContentHash,
    /// It has the JSON form of Arius 5.
    pub legacy: bool,
}

/// The name without its pointer suffix, which may be in any case.
pub(crate) fn target_name(name: &[u8]) -> Option<&[u8]> {
    let target_length = name.len().checked_sub(SUFFIX.len())?;
    let (target, suffix) = name.split_at(target_length);
    suffix.eq_ignore_ascii_case(SUFFIX).then_some(target)
}

impl Pointer {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        // `decode` honours a byte order mark, so a pointer in UTF-16 is read too.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        if let Some(content) = ContentHash::parse(text.trim()) {
            return Some(Self { content, legacy: false });
        }
        let object: serde_json::Map<_, _> = serde_json::from_str(&text).ok()?;
        let (_, hash) = object.iter().find(|(key, _)| key.eq_ignore_ascii_case("BinaryHash"))?;
        let content = ContentHash::parse(hash.as_str()?.trim())?;
        Some(Self { content, legacy: true })
    }
}
