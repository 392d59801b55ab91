//! Turns a parser's complaint into advice that the author of a manifest can act on.

/// A known name that is at least this similar to a typed one is probably what was meant.
const SIMILAR_ENOUGH: f64 = 0.8;
/// Comparing names takes quadratic time, so only the start of a very long one is compared.
const COMPARED_CHARACTERS: usize = 128;

/// Names a character on the line at `offset` that looks right and is not, as in text pasted from a web page.
pub(super) fn pasted_character(text: &str, offset: usize) -> Option<&'static str> {
    let line_start = text.get(..offset)?.rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[line_start..].lines().next()?;
    line.chars().find_map(|character| match character {
        '\u{a0}' | '\u{202f}' => Some("; the line has a non-breaking space"),
        '‘' | '’' | '“' | '”' => Some("; the line has curly quotes"),
        _ => None,
    })
}

/// Puts one of serde's messages in a manifest's terms, and drops the value that it quotes.
/// The TOML parser keeps only the text of such an error, so the text is all there is to go by.
pub(super) fn reword(message: &str) -> String {
    if let Some(rest) = message.strip_prefix("unknown field `")
        && let Some((key, expected)) = rest.rsplit_once("`, expected")
    {
        return unknown_key(key, expected);
    }
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("the key {key} is missing");
    }
    if let Some(rest) = message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "))
        && let Some((found, expected)) = rest.rsplit_once(", expected ")
    {
        return wrong_type(found, expected);
    }
    message.into()
}

/// `expected` lists the table's valid keys, each in backquotes.
fn unknown_key(key: &str, expected: &str) -> String {
    // Only a source's table has this one key. TOML reads `db.sql = …` as the key `sql` in the table `db`.
    if expected.trim() == "`command`" {
        return "unknown key; a source takes only `command`, and a name with a dot needs quotes, as in \"db.sql\""
            .into();
    }
    if let Some(place) = proper_place(key) {
        return format!("unknown key here; it belongs {place}");
    }
    let valid_keys = expected.split('`').skip(1).step_by(2);
    format!("unknown key{}", suggestion(key, valid_keys))
}

fn wrong_type(found: &str, expected: &str) -> String {
    let expected = match expected {
        "a boolean" => "true or false, without quotes",
        "a sequence" => "a list in [brackets]",
        "a map" => "a table",
        "u32" | "i32" => "a whole number from 0 up, without quotes",
        "f64" => "a number, without quotes",
        other => other,
    };
    let found = match found.split(' ').next() {
        Some("string") => "text",
        Some("integer" | "floating") => "a number",
        Some("boolean") => "true or false",
        Some("sequence") => "a list",
        _ => "a table or a date",
    };
    format!("expected {expected}; found {found}")
}

/// Where a key belongs that is spelled right, but stands in the wrong table.
fn proper_place(key: &str) -> Option<&'static str> {
    let schema = super::schema();
    let places = [
        ("/definitions/Job/properties", "in a [job.NAME] table"),
        ("/definitions/Repository/properties", "in a [repository.NAME] table"),
        ("/properties", "at the top of the file, before the first table"),
    ];
    for (pointer, place) in places {
        if schema.pointer(pointer).is_some_and(|keys| keys.get(key).is_some()) {
            return Some(place);
        }
    }
    None
}

/// The end of a sentence about an unknown name: the nearest known one, or else all of them.
pub(super) fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let typed: String = name.to_lowercase().chars().take(COMPARED_CHARACTERS).collect();
    let similarity = |candidate: &str| strsim::jaro_winkler(&typed, &candidate.to_lowercase());
    match known.iter().max_by(|left, right| similarity(left).total_cmp(&similarity(right))) {
        Some(nearest) if similarity(nearest) > SIMILAR_ENOUGH => format!("; did you mean `{nearest}`?"),
        Some(_) => format!("; the choices are {}", known.join(", ")),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggestion_is_the_nearest_name_or_else_every_name() {
        assert_eq!(suggestion("Fotos", ["photos", "fotos2"]), "; did you mean `fotos2`?");
        assert_eq!(suggestion("x", ["photos", "mail"]), "; the choices are photos, mail");
        assert_eq!(suggestion("x", []), "");
    }

    #[test]
    fn a_value_of_the_wrong_type_is_not_repeated() {
        let message = reword("invalid type: string \"secret, expected a map\", expected a boolean");
        assert_eq!(message, "expected true or false, without quotes; found text");
    }
}
