//! What the manifest leaves out of a source. Nothing in the source itself has a say.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::SourceFolder;
use crate::format::path::TreePath;
use crate::format::pointer;
use crate::format::unicode::{composed, composed_text};
use crate::platform;

/// Arius's own list: thumbnails and indexes that a NAS or desktop rebuilds.
const DEFAULT_FOLDERS: [&str; 3] = ["@eaDir", "eaDir", "SynoResource"];
const DEFAULT_FILES: [&str; 3] = ["autorun.ini", "thumbs.db", ".ds_store"];
const GLOB_CHARACTERS: [char; 5] = ['*', '?', '[', '{', '\\'];

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExcludeError {
    #[error("\"{0}\" has a `..`; give a path inside the source")]
    LeavesSource(String),
    #[error("\"{0}\" is the source itself")]
    WholeSource(String),
    #[error("\"{0}\" would match nothing; with a table of sources, start it with a source's name or its full path")]
    InNoSource(String),
    #[error(transparent)]
    Syntax(ignore::Error),
    #[error("the exclude patterns are too complex: {0}")]
    TooComplex(ignore::Error),
}

/// What a job's manifest says about exclusion.
pub(crate) struct Rules<'a> {
    pub patterns: &'a [String],
    /// The sources, each under every absolute path by which a pattern may name it.
    pub folders: &'a [SourceFolder],
    /// The names at the top are the sources of a job's table, which no pattern excludes.
    pub spares_top_names: bool,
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
    spares_top_names: bool,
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
            let pattern = if platform::HAS_WINDOWS_PATHS { &pattern.replace('\\', "/") } else { pattern };
            lines.extend(gitignore_lines(pattern, rules)?);
        }
        let composed_lines: Vec<_> = lines.iter().map(|line| composed_text(line)).collect();
        Ok(Self {
            as_typed: matcher(&lines)?,
            composed: matcher(&composed_lines)?,
            is_ascii: lines.iter().all(|line| line.is_ascii()),
            default_list: rules.default_list,
            spares_top_names: rules.spares_top_names,
            one_file_system: rules.one_file_system,
        })
    }

    /// Whether this path of a snapshot is excluded, whatever holds for the folders above it.
    pub(crate) fn excludes_bytes(&self, path: &[u8], is_folder: bool) -> bool {
        self.exclusion_of(TreePath::new(path), is_folder) == Exclusion::Excluded
    }

    /// As [`Excludes::excludes_bytes`], however the accents of the name are composed.
    pub(crate) fn excludes_in_any_spelling(&self, path: &TreePath, is_folder: bool) -> bool {
        self.exclusion_of(path, is_folder) != Exclusion::Included
    }

    pub(super) fn exclusion_of(&self, path: &TreePath, is_folder: bool) -> Exclusion {
        let is_whole_source = path.is_root() || (self.spares_top_names && !path.contains(&b'/'));
        if is_whole_source {
            return Exclusion::Included;
        }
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
        TreePath::new(folder).ancestors().any(|folder| self.excludes_in_any_spelling(folder, true))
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
    builder.case_insensitive(platform::HAS_WINDOWS_PATHS).map_err(ExcludeError::Syntax)?;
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

    let as_typed = normalised(typed);
    let full_paths: Vec<_> = rules.folders.iter().filter_map(|folder| in_snapshot(typed, folder, rules.home)).collect();
    if negation.is_empty() {
        if full_paths.iter().any(|path| path == "/") {
            return Err(ExcludeError::WholeSource(pattern.to_owned()));
        }
        if rules.spares_top_names {
            check_for_table(pattern, &full_paths, rules.folders)?;
        }
    }
    let meanings = [as_typed].into_iter().chain(full_paths);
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

/// Refuses a pattern that cannot leave anything out of a table. It may be left from when the job had one source, and
/// what it protected would then be archived, or removed.
fn check_for_table(pattern: &str, full_paths: &[String], folders: &[SourceFolder]) -> Result<(), ExcludeError> {
    let leads_inside = |path: &str| path.trim_matches('/').contains('/');
    let as_typed = normalised(pattern);
    let matches_at_any_depth = !as_typed.trim_end_matches('/').contains('/');
    if matches_at_any_depth || full_paths.iter().any(|path| leads_inside(path)) {
        return Ok(());
    }
    let first_name = as_typed.trim_start_matches('/').split('/').next().unwrap_or_default();
    let starts_at_source = folders.iter().any(|folder| composed(&folder.top) == composed(first_name.as_bytes()));
    if leads_inside(&as_typed) && (starts_at_source || first_name.contains(GLOB_CHARACTERS)) {
        Ok(())
    } else if starts_at_source || !full_paths.is_empty() {
        Err(ExcludeError::WholeSource(pattern.to_owned()))
    } else {
        Err(ExcludeError::InNoSource(pattern.to_owned()))
    }
}

/// Turns a full path to something in a source into a pattern from the top of the snapshot.
fn in_snapshot(pattern: &str, folder: &SourceFolder, home: Option<&Path>) -> Option<String> {
    let full = match pattern.strip_prefix("~/") {
        Some(rest) => home?.join(rest),
        None => PathBuf::from(pattern),
    };
    let mut names = full.iter();
    for expected in &folder.path {
        if !is_same_name(names.next()?, expected) {
            return None;
        }
    }
    let inside = platform::path_bytes(names.as_path());
    let end = if pattern.ends_with('/') { "/" } else { "" };
    Some(normalised(&format!("/{}/{}{end}", folder.top.display(), str::from_utf8(&inside).ok()?)))
}

fn is_same_name(left: &OsStr, right: &OsStr) -> bool {
    // The name of a network drive has separators in it.
    let folded = |name: &OsStr| name.to_string_lossy().replace('\\', "/").to_lowercase();
    left == right || (platform::HAS_WINDOWS_PATHS && folded(left) == folded(right))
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
