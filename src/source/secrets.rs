//! Recognises the files that open a repository by their content, whatever path leads to them.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use zeroize::Zeroizing;

use crate::format::key::RecoveryKey;
use crate::format::{ContentHash, Hasher};
use crate::platform::Dir;
use crate::store::Secret;

/// Only a file up to this size is searched for a secret.
const MAX_SEARCHED_SIZE: u64 = 16 << 10;

/// The manifest's secrets, and the files that it reads them from.
pub struct Secrets {
    files: Vec<OwnFile>,
    values: Vec<Secret>,
    hasher: Hasher,
}

struct OwnFile {
    path: PathBuf,
    size: u64,
    /// The file is hashed only once another of the same size turns up.
    content: OnceLock<Option<ContentHash>>,
}

impl Secrets {
    /// Paths that are not files are passed over.
    pub fn new(paths: &[PathBuf], values: Vec<Secret>, hasher: &Hasher) -> Self {
        let mut files = Vec::new();
        for path in paths {
            if let Ok(metadata) = path.metadata()
                && metadata.is_file()
            {
                files.push(OwnFile { path: path.clone(), size: metadata.len(), content: OnceLock::new() });
            }
        }
        Self { files, values, hasher: hasher.clone() }
    }

    /// Whether this is one of the files or a copy of one, or has a secret or a recovery key on a line of its own.
    pub fn is_in_file(&self, dir: &Dir, name: &[u8], size: u64, content: ContentHash) -> bool {
        self.is_copy_of_own_file(size, content) || (size <= MAX_SEARCHED_SIZE && self.has_secret_line(dir, name))
    }

    fn is_copy_of_own_file(&self, size: u64, content: ContentHash) -> bool {
        self.files.iter().any(|own| own.size == size && self.content_of(own) == Some(content))
    }

    fn content_of(&self, own: &OwnFile) -> Option<ContentHash> {
        *own.content.get_or_init(|| self.hash(&own.path))
    }

    fn hash(&self, path: &Path) -> Option<ContentHash> {
        let bytes = std::fs::read(path).ok()?;
        Some(self.hasher.hash(&bytes))
    }

    fn has_secret_line(&self, dir: &Dir, name: &[u8]) -> bool {
        let Ok(file) = dir.open_file(name) else {
            return false;
        };
        let mut text = Zeroizing::new(String::new());
        if file.take(MAX_SEARCHED_SIZE).read_to_string(&mut text).is_err() {
            return false;
        }
        text.trim_start_matches('\u{feff}').lines().any(|line| self.is_secret_line(line.trim()))
    }

    /// A secret may stand alone, or be the value in `NAME=value`.
    fn is_secret_line(&self, line: &str) -> bool {
        if self.is_secret(line) {
            return true;
        }
        match line.split_once('=') {
            Some((_, value)) => self.is_secret(value.trim().trim_matches(['"', '\''])),
            None => false,
        }
    }

    fn is_secret(&self, text: &str) -> bool {
        if text.is_empty() {
            return false;
        }
        let is_recovery_key = text.starts_with(RecoveryKey::PREFIX) && RecoveryKey::parse(text).is_some();
        is_recovery_key || self.values.iter().any(|secret| secret.expose().trim() == text)
    }
}
