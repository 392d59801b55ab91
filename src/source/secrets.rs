//! Recognises the files that open a repository by their content, whatever path leads to them.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::format::key::RecoveryKey;
use crate::format::{ContentHash, Hasher};
use crate::platform::Dir;
use crate::store::Secret;

/// Only a file up to this size is searched for a secret.
const LARGEST_SEARCHED: u64 = 16 << 10;

pub struct Secrets {
    files: Vec<OwnFile>,
    values: Vec<Secret>,
    hasher: Hasher,
}

struct OwnFile {
    path: PathBuf,
    size: u64,
    /// Found once a file of the same size turns up.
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
        let is_same = |own: &OwnFile| *own.content.get_or_init(|| self.hash(&own.path)) == Some(content);
        if self.files.iter().filter(|own| own.size == size).any(is_same) {
            return true;
        }
        let mut text = zeroize::Zeroizing::new(String::new());
        size <= LARGEST_SEARCHED
            && dir.open_file(name).is_ok_and(|file| file.take(LARGEST_SEARCHED).read_to_string(&mut text).is_ok())
            && text.trim_start_matches('\u{feff}').lines().any(|line| self.is_on_line(line.trim()))
    }

    /// Alone, or as the value in `NAME=value`.
    fn is_on_line(&self, line: &str) -> bool {
        let assigned = line.split_once('=').map(|(_, value)| value.trim().trim_matches(['"', '\'']));
        [Some(line), assigned].into_iter().flatten().any(|text| {
            let is_key = text.starts_with("ARIUS1-") && RecoveryKey::parse(text).is_some();
            is_key || !text.is_empty() && self.values.iter().any(|secret| secret.expose().trim() == text)
        })
    }

    fn hash(&self, path: &Path) -> Option<ContentHash> {
        std::fs::read(path).ok().map(|bytes| self.hasher.hash(&bytes))
    }
}
