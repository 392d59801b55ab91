//! Escapes text from files, stores and servers, so that it cannot steer a terminal.

/// Text that is safe on a terminal: control characters, direction overrides and stray bytes become escapes.
pub(crate) fn printable(bytes: impl AsRef<[u8]>) -> String {
    let bytes = bytes.as_ref();
    let mut text = String::with_capacity(bytes.len());
    for run in bytes.utf8_chunks() {
        // Most text is plain ASCII, which is copied in one piece.
        let plain_length = run.valid().bytes().take_while(|byte| matches!(byte, b' '..=b'~')).count();
        let (plain, rest) = run.valid().split_at(plain_length);
        text.push_str(plain);
        for character in rest.chars() {
            if character.is_control() || is_direction_override(character) {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(run.invalid().escape_ascii().map(char::from));
    }
    text
}

fn is_direction_override(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_steer_a_terminal_is_escaped() {
        assert_eq!(printable("café 写真 'a\\b'"), "café 写真 'a\\b'");
        assert_eq!(printable("a\n\x1b[2J\u{202e}"), r"a\n\u{1b}[2J\u{202e}");
        assert_eq!(printable(b"a\xffb\x7f"), r"a\xffb\u{7f}");
    }
}
