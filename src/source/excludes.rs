//! What the manifest leaves out of a source. Nothing in the source itself has a say.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::format::unicode::{composed, composed_text};
use crate::format::{path, pointer};

/// Arius's own list: thumbnails and indexes that a NAS or desktop rebuilds.
const DEFAULT_FOLDERS: [&str; 3] = ["@eaDir", "eaDir", "SynoResource"];
const DEFAULT_FILES: [&str; 3] = ["autorun.ini", "thumbs.db", ".ds_store"];

pub struct Rules<'a> {
    pub patterns: &'a [String],
    /// The absolute paths by which a pattern may name the source.
    pub source_paths: &'a [PathBuf],
    pub home: Option<&'a Path>,
    pub default_list: bool,
    pub one_file_system: bool,
}

#[derive(Clone, Debug)]
pub struct Excludes {
    as_typed: Gitignore,
    /// The same patterns with their accents composed.
    composed: Gitignore,
    is_ascii: bool,
    default_list: bool,
    pub one_file_system: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exclusion {
    Included,
    Excluded,
    /// A pattern has the same letters, with accents composed where the name's are decomposed, or the reverse.
    InOtherSpelling,
}

impl Excludes {
    pub fn new(rules: &Rules<'_>) -> Result<Self> {
        let mut lines = Vec::new();
        for pattern in rules.patterns {
            lines.extend(gitignore_lines(pattern, rules)?);
        }
        let composed_lines: Vec<_> = lines.iter().map(|line| composed_text(line)).collect();
        Ok(Self {
            as_typed: matcher(&lines)?,
            composed: matcher(&composed_lines)?,
            is_ascii: lines.iter().all(|line| line.is_ascii()),
            default_list: rules.default_list,
            one_file_system: rules.one_file_system,
        })
    }

    /// For this entry alone, whatever holds for the folders above it.
    pub fn excludes(&self, relative: &Path, is_dir: bool) -> bool {
        self.excludes_bytes(relative.as_os_str().as_bytes(), is_dir)
    }

    pub fn excludes_bytes(&self, relative: &[u8], is_dir: bool) -> bool {
        self.judge(relative, is_dir) == Exclusion::Excluded
    }

    pub fn judge(&self, relative: &[u8], is_dir: bool) -> Exclusion {
        let exact = self.as_typed.matched(OsStr::from_bytes(relative), is_dir);
        let loose = if self.is_ascii {
            Match::None
        } else {
            self.composed.matched(OsStr::from_bytes(&composed(relative)), is_dir)
        };
        match (exact, loose) {
            (Match::Whitelist(_), _) | (_, Match::Whitelist(_)) => Exclusion::Included,
            (Match::Ignore(_), _) => Exclusion::Excluded,
            (_, Match::Ignore(_)) => Exclusion::InOtherSpelling,
            _ if self.default_list && is_on_default_list(path::split(relative).1, is_dir) => Exclusion::Excluded,
            _ => Exclusion::Included,
        }
    }

    /// For a folder and every folder above it.
    pub fn excludes_folder_or_above(&self, folder: &[u8]) -> bool {
        let mut ends = memchr::memchr_iter(b'/', folder).chain([folder.len()]);
        !folder.is_empty() && ends.any(|end| self.judge(&folder[..end], true) != Exclusion::Included)
    }
}

fn is_on_default_list(name: &[u8], is_dir: bool) -> bool {
    let list = if is_dir { DEFAULT_FOLDERS } else { DEFAULT_FILES };
    let name = if is_dir { name } else { pointer::target_name(name).unwrap_or(name) };
    list.iter().any(|excluded| name.eq_ignore_ascii_case(excluded.as_bytes()))
}

fn matcher(lines: &[String]) -> Result<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    builder.allow_unclosed_class(false);
    for line in lines {
        builder.add_line(None, line)?;
    }
    builder.build().context("the exclude patterns are too complex")
}

/// A pattern in gitignore syntax, and the other things that someone who thinks in paths may have meant by it.
fn gitignore_lines(pattern: &str, rules: &Rules<'_>) -> Result<Vec<String>> {
    let negation = if pattern.starts_with('!') { "!" } else { "" };
    let typed = &pattern[negation.len()..];
    let has_parent = typed.split('/').any(|name| name == "..");
    ensure!(!has_parent, "\"{pattern}\" has a `..`; give a path inside the source");

    let mut readings = vec![tidied(typed)];
    if let Some(inside) = inside_source(typed, rules) {
        ensure!(inside != "/" || !negation.is_empty(), "\"{pattern}\" is the source itself");
        readings.push(inside);
    }
    let mut lines = Vec::new();
    for reading in readings {
        // A list has no comments, so a leading `#` is a part of the name, as in `#recycle`.
        let escape = if reading.starts_with('#') { "\\" } else { "" };
        if reading.contains(['[', '{']) && !reading.contains('\\') {
            lines.push(format!("{negation}{escape}{}", with_literal_brackets(&reading)));
        }
        lines.push(format!("{negation}{escape}{reading}"));
    }
    Ok(lines)
}

/// Without `./` and doubled slashes, which no path has. A leading `./` means the top of the source.
fn tidied(pattern: &str) -> String {
    let names: Vec<_> = pattern.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let start = if pattern.starts_with('/') || pattern.starts_with("./") { "/" } else { "" };
    let end = if pattern.ends_with('/') && !names.is_empty() { "/" } else { "" };
    format!("{start}{}{end}", names.join("/"))
}

/// A full path to something in the source, as a pattern from the top of the source.
fn inside_source(pattern: &str, rules: &Rules<'_>) -> Option<String> {
    let full = match pattern.strip_prefix("~/") {
        Some(rest) => rules.home?.join(rest),
        None => PathBuf::from(pattern),
    };
    let inside = rules.source_paths.iter().find_map(|source| full.strip_prefix(source).ok())?;
    let end = if pattern.ends_with('/') { "/" } else { "" };
    Some(tidied(&format!("/{}{end}", inside.to_str()?)))
}

fn with_literal_brackets(pattern: &str) -> String {
    let mut literal = String::new();
    for character in pattern.chars() {
        if matches!(character, '[' | ']' | '{' | '}') {
            literal.push('\\');
        }
        literal.push(character);
    }
    literal
}
