//! A glob that matches names however their accents are composed.

use globset::{GlobBuilder, GlobMatcher};

use crate::format::path::TreePath;
use crate::format::unicode::{composed, composed_text};
use crate::platform::os_path;

/// Without a slash it is matched against names, and with one against whole paths.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    as_typed: GlobMatcher,
    /// For names whose accents have been composed, and whose letters have been lowered if case is ignored.
    normalized: GlobMatcher,
    ignore_case: bool,
    is_for_paths: bool,
}

impl Pattern {
    pub(crate) fn new(glob: &str, ignore_case: bool) -> Result<Self, globset::Error> {
        let relative = glob.trim_start_matches("./").trim_start_matches('/');
        let mut normalized = composed_text(relative);
        if ignore_case {
            normalized = lowercase_beyond_ascii(&normalized);
        }
        Ok(Self {
            as_typed: compile(relative, ignore_case)?,
            normalized: compile(&normalized, ignore_case)?,
            ignore_case,
            is_for_paths: glob.contains('/'),
        })
    }

    pub(crate) fn matches(&self, path: &TreePath) -> bool {
        let text = if self.is_for_paths { path.as_bytes() } else { path.file_name() };
        if self.as_typed.is_match(os_path(text)) {
            return true;
        }
        if text.is_ascii() {
            return false;
        }
        let text = composed(text);
        match str::from_utf8(&text) {
            Ok(text) if self.ignore_case => self.normalized.is_match(lowercase_beyond_ascii(text)),
            _ => self.normalized.is_match(os_path(&text)),
        }
    }
}

fn compile(glob: &str, ignore_case: bool) -> Result<GlobMatcher, globset::Error> {
    let glob = GlobBuilder::new(glob).literal_separator(true).case_insensitive(ignore_case).build()?;
    Ok(glob.compile_matcher())
}

/// The matcher itself ignores the case of ASCII letters alone.
fn lowercase_beyond_ascii(text: &str) -> String {
    let mut lowered = String::new();
    for character in text.chars() {
        if character.is_ascii() {
            lowered.push(character);
        } else {
            lowered.extend(character.to_lowercase());
        }
    }
    lowered
}
