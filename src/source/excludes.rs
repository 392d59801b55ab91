//! What the manifest leaves out of a source. Nothing in the source itself has a say.

use std::path::{Path, PathBuf};

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::format::path::TreePath;
use crate::format::pointer;
use crate::format::unicode::{composed, composed_text};
use crate::platform;

/// Arius's own list: thumbnails and indexes that a NAS or desktop rebuilds.
const DEFAULT_FOLDERS: [&str; 3] = ["@eaDir", "eaDir", "SynoResource"];
const DEFAULT_FILES: [&str; 3] = ["autorun.ini", "thumbs.db", ".ds_store"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExcludeError {
    #[error("\"{0}\" has a `..`; give a path inside the source")]
    LeavesSource(String),
    #[error("\"{0}\" is the source itself")]
    WholeSource(String),
    #[error(transparent)]
    Syntax(ignore::Error),
    #[error("the exclude patterns are too complex: {0}")]
    TooComplex(ignore::Error),
}

/// What a job's manifest says about exclusion.
pub(crate) struct Rules<'a> {
    pub patterns: &'a [String],
    /// The absolute paths by which a pattern may name the source.
    pub source_paths: &'a [PathBuf],
    pub home: Option<&'a Path>,
    pub default_list: bool,
    pub one_file_system: bool,
}

/// The rules, compiled.
#[derive(Clone, Debug)]
pub(crate) struct Excludes {
    as_typed: Gitignore,
    /// The same patterns with their accents composed.
    composed: Gitignore,
    /// No pattern has an accent, so `composed` need not be asked.
    is_ascii: bool,
    default_list: bool,
    pub one_file_system: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exclusion {
    Included,
    Excluded,
    /// A pattern has the same letters, with accents composed where the name's are decomposed, or the reverse.
    InOtherSpelling,
}

impl Excludes {
    pub(crate) fn new(rules: &Rules<'_>) -> Result<Self, ExcludeError> {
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

    /// Whether this entry is excluded, whatever holds for the folders above it.
    pub(crate) fn excludes(&self, relative: &Path, is_folder: bool) -> bool {
        self.excludes_bytes(&platform::path_bytes(relative), is_folder)
    }

    /// As [`Excludes::excludes`], for a path in the form that a snapshot has.
    pub(crate) fn excludes_bytes(&self, path: &[u8], is_folder: bool) -> bool {
        self.exclusion_of(TreePath::new(path), is_folder) == Exclusion::Excluded
    }

    /// As [`Excludes::excludes_bytes`], however the accents of the name are composed.
    pub(crate) fn excludes_in_any_spelling(&self, path: &TreePath, is_folder: bool) -> bool {
        self.exclusion_of(path, is_folder) != Exclusion::Included
    }

    pub(super) fn exclusion_of(&self, path: &TreePath, is_folder: bool) -> Exclusion {
        let as_typed = self.as_typed.matched(platform::os_path(path), is_folder);
        let as_composed = if self.is_ascii {
            Match::None
        } else {
            self.composed.matched(platform::os_path(&composed(path)), is_folder)
        };
        if as_typed.is_whitelist() || as_composed.is_whitelist() {
            Exclusion::Included
        } else if as_typed.is_ignore() {
            Exclusion::Excluded
        } else if as_composed.is_ignore() {
            Exclusion::InOtherSpelling
        } else if self.default_list && is_on_default_list(path.file_name(), is_folder) {
            Exclusion::Excluded
        } else {
            Exclusion::Included
        }
    }

    /// Whether a pattern matches this folder or any folder above it, in either spelling.
    pub(crate) fn excludes_folder_or_above(&self, folder: &[u8]) -> bool {
        let mut below_root = TreePath::new(folder).ancestors().filter(|folder| !folder.is_root());
        below_root.any(|folder| self.excludes_in_any_spelling(folder, true))
    }
}

fn is_on_default_list(name: &[u8], is_folder: bool) -> bool {
    if is_folder {
        return DEFAULT_FOLDERS.iter().any(|listed| name.eq_ignore_ascii_case(listed.as_bytes()));
    }
    let name = pointer::target_name(name).unwrap_or(name);
    DEFAULT_FILES.iter().any(|listed| name.eq_ignore_ascii_case(listed.as_bytes()))
}

fn matcher(lines: &[String]) -> Result<Gitignore, ExcludeError> {
    let mut builder = GitignoreBuilder::new(".");
    builder.allow_unclosed_class(false);
    for line in lines {
        builder.add_line(None, line).map_err(ExcludeError::Syntax)?;
    }
    builder.build().map_err(ExcludeError::TooComplex)
}

/// A pattern in gitignore syntax, and the other things that someone who thinks in paths may have meant by it.
fn gitignore_lines(pattern: &str, rules: &Rules<'_>) -> Result<Vec<String>, ExcludeError> {
    let negation = if pattern.starts_with('!') { "!" } else { "" };
    let typed = &pattern[negation.len()..];
    if typed.split('/').any(|name| name == "..") {
        return Err(ExcludeError::LeavesSource(pattern.to_owned()));
    }

    let mut meanings = vec![normalised(typed)];
    if let Some(inside) = inside_source(typed, rules) {
        if inside == "/" && negation.is_empty() {
            return Err(ExcludeError::WholeSource(pattern.to_owned()));
        }
        meanings.push(inside);
    }
    let mut lines = Vec::new();
    for meaning in meanings {
        // A list has no comments, so a leading `#` is a part of the name, as in `#recycle`.
        let escape = if meaning.starts_with('#') { "\\" } else { "" };
        // Brackets may be a part of the name too, as in `Holiday [2019]`.
        if meaning.contains(['[', '{']) && !meaning.contains('\\') {
            lines.push(format!("{negation}{escape}{}", with_literal_brackets(&meaning)));
        }
        lines.push(format!("{negation}{escape}{meaning}"));
    }
    Ok(lines)
}

/// Removes `./` and doubled slashes, which no path has. A leading `./` means the top of the source.
fn normalised(pattern: &str) -> String {
    let names: Vec<_> = pattern.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let start = if pattern.starts_with('/') || pattern.starts_with("./") { "/" } else { "" };
    let end = if pattern.ends_with('/') && !names.is_empty() { "/" } else { "" };
    format!("{start}{}{end}", names.join("/"))
}

/// Turns a full path to something in the source into a pattern from the top of the source.
fn inside_source(pattern: &str, rules: &Rules<'_>) -> Option<String> {
    let full = match pattern.strip_prefix("~/") {
        Some(rest) => rules.home?.join(rest),
        None => PathBuf::from(pattern),
    };
    let inside = rules.source_paths.iter().find_map(|source| full.strip_prefix(source).ok())?;
    let end = if pattern.ends_with('/') { "/" } else { "" };
    Some(normalised(&format!("/{}{end}", inside.to_str()?)))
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
