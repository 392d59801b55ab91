//! Recognises the files that open a repository by their content, whatever path leads to them.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use zeroize::Zeroizing;

use crate::format::key::RecoveryKey;
use crate::format::{ContentHash, Hasher};
use crate::monitor::printable;
use crate::platform::Dir;
use crate::store::Secret;

/// Only a file up to this size is searched for a secret.
const MAX_SEARCHED_SIZE: u64 = 16 << 10;

/// The manifest's secrets, and the files that it reads them from.
pub(crate) struct Secrets {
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
    pub(crate) fn new(paths: &[PathBuf], values: Vec<Secret>, hasher: &Hasher) -> Self {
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
    ///
    /// Whatever cannot be read counts as a secret, since a wrong "no" would have the file deleted.
    pub(crate) fn is_in_file(&self, dir: &Dir, name: &[u8], size: u64, content: Option<ContentHash>) -> bool {
        if self.may_be_copy_of_own_file(size, content) {
            return true;
        }
        if size > MAX_SEARCHED_SIZE {
            return false;
        }
        match self.has_secret_line(dir, name) {
            Ok(is_found) => is_found,
            Err(error) => {
                tracing::debug!(name = printable(name), %error, "keeping a file that cannot be searched for secrets");
                true
            }
        }
    }

    /// A split file has no hash of its whole content, so there the size decides.
    fn may_be_copy_of_own_file(&self, size: u64, content: Option<ContentHash>) -> bool {
        let may_be_same = |own: &OwnFile| self.content_of(own).zip(content).is_none_or(|(own, other)| own == other);
        self.files.iter().any(|own| own.size == size && may_be_same(own))
    }

    /// `None` if the file cannot be read.
    fn content_of(&self, own: &OwnFile) -> Option<ContentHash> {
        *own.content.get_or_init(|| self.hash(&own.path))
    }

    fn hash(&self, path: &Path) -> Option<ContentHash> {
        let bytes = std::fs::read(path).ok()?;
        Some(self.hasher.hash(&bytes))
    }

    fn has_secret_line(&self, dir: &Dir, name: &[u8]) -> io::Result<bool> {
        let mut bytes = Zeroizing::new(Vec::new());
        dir.open_file(name)?.take(MAX_SEARCHED_SIZE).read_to_end(&mut bytes)?;
        // A secret is UTF-8, and the rest of its file need not be. So each valid stretch is searched on its own.
        for stretch in bytes.utf8_chunks() {
            let text = stretch.valid().trim_start_matches('\u{feff}');
            if text.lines().any(|line| self.is_secret_line(line.trim())) {
                return Ok(true);
            }
        }
        Ok(false)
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn holds_secret(secrets: &Secrets, folder: &Path, name: &str) -> bool {
        let content = Hasher::new(b"").hash(b"whatever");
        secrets.is_in_file(&Dir::open(folder).unwrap(), name.as_bytes(), 8, Some(content))
    }

    fn passphrase() -> Secrets {
        Secrets::new(&[], vec![Secret::new("open sesame")], &Hasher::new(b""))
    }

    #[test]
    fn a_secret_is_found_among_bytes_that_are_not_utf8() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("latin1.env"), b"# caf\xe9\r\nCL\xc9='open sesame'\r\n").unwrap();
        fs::write(folder.path().join("photo"), b"\xff\xd8 he said open sesame, and went in\n").unwrap();
        assert!(holds_secret(&passphrase(), folder.path(), "latin1.env"));
        assert!(!holds_secret(&passphrase(), folder.path(), "photo"));
    }

    #[test]
    fn a_file_that_cannot_be_read_counts_as_a_secret() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("unreadable")).unwrap();
        assert!(holds_secret(&passphrase(), folder.path(), "unreadable"));
        assert!(holds_secret(&passphrase(), folder.path(), "absent"));
    }

    #[test]
    fn a_file_of_the_size_of_an_unreadable_own_file_counts_as_its_copy() {
        let folder = tempfile::tempdir().unwrap();
        let own = folder.path().join("own");
        fs::write(&own, "whatever").unwrap();
        let secrets = Secrets::new(std::slice::from_ref(&own), Vec::new(), &Hasher::new(b""));
        fs::rename(own, folder.path().join("moved")).unwrap();
        assert!(holds_secret(&secrets, folder.path(), "moved"));
    }
}
