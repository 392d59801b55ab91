//! One name has two spellings: keyboards type accents composed, and macOS stores them decomposed.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, is_nfc};

/// The composed spelling, by which typed text and stored names are compared. Other bytes stay as they are.
pub(crate) fn composed(name: &[u8]) -> Cow<'_, [u8]> {
    if name.is_ascii() || str::from_utf8(name).is_ok_and(is_nfc) {
        return Cow::Borrowed(name);
    }
    let mut bytes = Vec::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        bytes.extend_from_slice(composed_text(chunk.valid()).as_bytes());
        bytes.extend_from_slice(chunk.invalid());
    }
    Cow::Owned(bytes)
}

pub(crate) fn decomposed_text(text: &str) -> String {
    text.nfd().collect()
}

pub(crate) fn composed_text(text: &str) -> String {
    text.nfc().collect()
}
