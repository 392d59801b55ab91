//! A manifest as TOML, which knows the line of each key and so can place an error.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use super::document::Document;
use super::error::{FieldError, InvalidManifest};
use super::hints;

pub(super) struct TomlFile<'a> {
    path: &'a Path,
    text: &'a str,
    root: Spanned<DeTable<'a>>,
}

impl<'a> TomlFile<'a> {
    pub(super) fn parse(path: &'a Path, text: &'a str) -> Result<Self, InvalidManifest> {
        let error = match DeTable::parse(text) {
            Ok(root) => return Ok(Self { path, text, root }),
            Err(error) => error,
        };
        let offset = error.span().map(|span| span.start);
        let hint = offset.and_then(|offset| hints::pasted_character(text, offset)).unwrap_or_default();
        let message = format!("not valid TOML: {}{hint}", error.message());
        Err(InvalidManifest::at(path, line_number(text, offset), &[], message))
    }

    pub(super) fn deserialize(&self) -> Result<Document, InvalidManifest> {
        Document::deserialize(Deserializer::from(self.root.clone())).map_err(|error| {
            let offset = error.span().map(|span| span.start);
            let keys = offset.and_then(|offset| keys_at(self.root.get_ref(), offset)).unwrap_or_default();
            InvalidManifest::at(self.path, line_number(self.text, offset), &keys, hints::reword(error.message()))
        })
    }

    /// Adds the file and the line to an error that validation found.
    pub(super) fn locate(&self, error: FieldError) -> InvalidManifest {
        let line = line_number(self.text, self.offset_of(&error.keys));
        InvalidManifest::at(self.path, line, &error.keys, error.message)
    }

    /// Validates the tables `[kind.NAME]` in the order of the file.
    pub(super) fn validate_tables<T, V>(
        &self,
        kind: &str,
        tables: BTreeMap<String, T>,
        validate: impl Fn(String, T) -> Result<V, FieldError>,
    ) -> Result<Vec<V>, FieldError> {
        let mut tables: Vec<_> = tables.into_iter().collect();
        tables.sort_by_cached_key(|(name, _)| self.offset_of(&[kind.into(), name.clone()]));
        let mut validated = Vec::new();
        for (name, table) in tables {
            let value = validate(name.clone(), table).map_err(|error| error.under(&name).under(kind))?;
            validated.push(value);
        }
        Ok(validated)
    }

    /// Follows `keys` as far as the file has them, and returns where the last of those is written.
    fn offset_of(&self, keys: &[String]) -> Option<usize> {
        let mut table = self.root.get_ref();
        let mut offset = None;
        for key in keys {
            let Some((key, value)) = table.get_key_value(key.as_str()) else { break };
            offset = Some(key.span().start);
            let Some(inner) = value.get_ref().as_table() else { break };
            table = inner;
        }
        offset
    }
}

/// The keys that lead to what is written at `offset`, from the outermost inwards.
fn keys_at(table: &DeTable<'_>, offset: usize) -> Option<Vec<String>> {
    for (key, value) in table.iter() {
        let name = key.get_ref().to_string();
        if let Some(inner) = value.get_ref().as_table()
            && let Some(mut keys) = keys_at(inner, offset)
        {
            keys.insert(0, name);
            return Some(keys);
        }
        if key.span().contains(&offset) || value.span().contains(&offset) {
            return Some(vec![name]);
        }
    }
    None
}

fn line_number(text: &str, offset: Option<usize>) -> Option<usize> {
    let lines_before = text.bytes().take(offset?).filter(|byte| *byte == b'\n').count();
    Some(lines_before + 1)
}
