//! What a new passphrase may hold. Whoever reads it off a screen or a sheet of paper must be able to type it.

use crate::repository::{Result, refuse};
use crate::store::Secret;

pub(crate) fn check_new(passphrase: &Secret) -> Result<()> {
    if let Some(what) = invisible_part(passphrase.expose()) {
        refuse!("the new passphrase {what}, so typing what you see would not open the repository; remove that");
    }
    Ok(())
}

/// Describes the first thing that a reader would not see. It gives away nothing else of the text.
pub(super) fn invisible_part(text: &str) -> Option<String> {
    if text.ends_with('\n') {
        return Some("ends with a blank line".into());
    }
    for character in text.chars() {
        if let Some(name) = invisible_name(character) {
            return Some(format!("has {name} (U+{:04X})", u32::from(character)));
        }
    }
    if text.starts_with(' ') {
        return Some("starts with a space".into());
    }
    if text.ends_with(' ') {
        return Some("ends with a space".into());
    }
    if !unicode_normalization::is_nfc(text) {
        return Some("has a letter in another form than a keyboard types (it is not Unicode NFC)".into());
    }
    None
}

fn invisible_name(character: char) -> Option<&'static str> {
    match character {
        ' ' => None,
        '\n' => Some("a line break"),
        '\r' => Some("a carriage return"),
        '\t' => Some("a tab"),
        '\u{a0}' | '\u{2007}' | '\u{202f}' => Some("a non-breaking space"),
        _ if character.is_control() => Some("a control character"),
        _ if character.is_whitespace() => Some("an unusual space"),
        // Unicode's Default_Ignorable_Code_Point, and the blank Braille pattern.
        '\u{ad}'
        | '\u{34f}'
        | '\u{61c}'
        | '\u{115f}'..='\u{1160}'
        | '\u{17b4}'..='\u{17b5}'
        | '\u{180b}'..='\u{180f}'
        | '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}'
        | '\u{2800}'
        | '\u{3164}'
        | '\u{fe00}'..='\u{fe0f}'
        | '\u{feff}'
        | '\u{ffa0}'
        | '\u{fff0}'..='\u{fff8}'
        | '\u{1bca0}'..='\u{1bca3}'
        | '\u{1d173}'..='\u{1d17a}'
        | '\u{e0000}'..='\u{e0fff}' => Some("a zero-width or invisible character"),
        _ => None,
    }
}
