//! Errors that name the file, the line and the key. They never quote a line, which might hold a secret.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use super::document::Document;
use crate::monitor::printable;

/// The manifest cannot be used, or lacks what the command line names.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    pub(super) fn in_file(path: &Path, message: impl Display) -> Self {
        Self(printable(format!("{}: {message}", path.display())))
    }
}

/// Something wrong at a key, which gathers the names of the tables around it on its way out.
pub(super) struct Fault {
    keys: Vec<String>,
    message: String,
}

impl Fault {
    pub fn new(message: impl Display) -> Self {
        Self { keys: Vec::new(), message: message.to_string() }
    }

    pub fn at(key: &str, message: impl Display) -> Self {
        Self::new(message).under(key)
    }

    pub fn under(mut self, key: &str) -> Self {
        self.keys.insert(0, key.into());
        self
    }
}

/// Fails at `key` unless `holds`.
pub(super) fn require(holds: bool, key: &str, message: impl Display) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::at(key, message)) }
}

/// The parsed text, which knows where each key stands.
pub(super) struct Source<'a> {
    path: &'a Path,
    text: &'a str,
    root: Spanned<DeTable<'a>>,
}

impl<'a> Source<'a> {
    pub fn parse(path: &'a Path, text: &'a str) -> Result<Self, Invalid> {
        let root = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map(|span| span.start);
            let hint = offset.and_then(|offset| look_alike(text, offset)).unwrap_or_default();
            located(path, text, offset, &[], &format!("not valid TOML: {}{hint}", error.message()))
        })?;
        Ok(Self { path, text, root })
    }

    pub fn deserialize(&self) -> Result<Document, Invalid> {
        Document::deserialize(Deserializer::from(self.root.clone())).map_err(|error| {
            let offset = error.span().map(|span| span.start);
            let keys = offset.and_then(|offset| keys_at(self.root.get_ref(), offset)).unwrap_or_default();
            located(self.path, self.text, offset, &keys, &reword(error.message()))
        })
    }

    pub fn describe(&self, fault: Fault) -> Invalid {
        located(self.path, self.text, self.offset_of(&fault.keys), &fault.keys, &fault.message)
    }

    /// Validates the tables `[kind.NAME]` in the order of the file.
    pub fn each_table<T, V>(
        &self,
        kind: &str,
        tables: BTreeMap<String, T>,
        validate: impl Fn(String, T) -> Result<V, Fault>,
    ) -> Result<Vec<V>, Fault> {
        let mut tables: Vec<_> = tables.into_iter().collect();
        tables.sort_by_cached_key(|(name, _)| self.offset_of(&[kind.into(), name.clone()]));
        let validate =
            |(name, table): (String, T)| validate(name.clone(), table).map_err(|fault| fault.under(&name).under(kind));
        tables.into_iter().map(validate).collect()
    }

    /// Where the last of `keys` that exists is written.
    fn offset_of(&self, keys: &[String]) -> Option<usize> {
        let mut table = Some(self.root.get_ref());
        let spans = keys.iter().map_while(|key| {
            let (key, value) = table?.get_key_value(key.as_str())?;
            table = value.get_ref().as_table();
            Some(key.span().start)
        });
        spans.last()
    }
}

/// Text pasted from a web page or a word processor looks right on the line at `offset`, and is not.
fn look_alike(text: &str, offset: usize) -> Option<&'static str> {
    let start = text.get(..offset)?.rfind('\n').map_or(0, |end| end + 1);
    text[start..].lines().next()?.chars().find_map(|character| match character {
        '\u{a0}' | '\u{202f}' => Some("; the line has a non-breaking space"),
        '‘' | '’' | '“' | '”' => Some("; the line has curly quotes"),
        _ => None,
    })
}

fn keys_at(table: &DeTable<'_>, offset: usize) -> Option<Vec<String>> {
    table.iter().find_map(|(key, value)| {
        let inner = value.get_ref().as_table().and_then(|table| keys_at(table, offset));
        let here = || (key.span().contains(&offset) || value.span().contains(&offset)).then(Vec::new);
        let mut keys = inner.or_else(here)?;
        keys.insert(0, key.get_ref().to_string());
        Some(keys)
    })
}

fn located(path: &Path, text: &str, offset: Option<usize>, keys: &[String], message: &str) -> Invalid {
    let line = offset.map(|offset| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1);
    let line = line.map_or(String::new(), |line| format!(":{line}"));
    let keys = if keys.is_empty() { String::new() } else { keys.join(".") + ": " };
    Invalid(printable(format!("{}{line}: {keys}{message}", path.display())))
}

/// Puts serde's messages in a manifest's terms, and drops the values that they quote.
fn reword(message: &str) -> String {
    if let Some((key, known)) = message.strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected"))
    {
        return match home_of(key) {
            Some(home) => format!("unknown key here; it belongs {home}"),
            None => format!("unknown key{}", suggestion(key, known.split('`').skip(1).step_by(2))),
        };
    }
    if let Some(key) = message.strip_prefix("missing field ") {
        return format!("the key {key} is missing");
    }
    let mismatch = message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "));
    let Some((found, expected)) = mismatch.and_then(|rest| rest.rsplit_once(", expected ")) else {
        return message.into();
    };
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

/// Where a key that is spelled right, but stands in the wrong table, is valid.
fn home_of(key: &str) -> Option<&'static str> {
    let schema = super::schema();
    let homes = [
        ("/definitions/Job/properties", "in a [job.NAME] table"),
        ("/definitions/Repository/properties", "in a [repository.NAME] table"),
        ("/properties", "at the top of the file, before the first table"),
    ];
    let has_key = |pointer| schema.pointer(pointer).is_some_and(|keys| keys.get(key).is_some());
    homes.into_iter().find(|(pointer, _)| has_key(pointer)).map(|(_, home)| home)
}

/// The end of a sentence about an unknown name: the nearest known one, or else all of them.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let typed: String = name.to_lowercase().chars().take(128).collect();
    let scored = known.iter().map(|each| (strsim::jaro_winkler(&typed, &each.to_lowercase()), each));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, nearest)) if score > 0.8 => format!("; did you mean `{nearest}`?"),
        Some(_) => format!("; the choices are {}", known.join(", ")),
        None => String::new(),
    }
}
