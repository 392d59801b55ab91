//! Creates the files that `init` writes. It overwrites nothing.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::platform;
use crate::store::Secret;

pub(super) struct NewFile<'a> {
    pub(super) path: &'a Path,
    text: &'a str,
    mode: u32,
}

impl<'a> NewFile<'a> {
    pub(super) fn public(path: &'a Path, text: &'a str) -> Self {
        Self { path, text, mode: 0o644 }
    }

    pub(super) fn secret(path: &'a Path, secret: &'a Secret) -> Self {
        Self { path, text: secret.expose(), mode: 0o600 }
    }
}

pub(super) fn refuse_existing(path: &Path) -> Result<()> {
    ensure!(path.symlink_metadata().is_err(), "{} exists, and init overwrites nothing", path.display());
    Ok(())
}

/// Creates every file or none.
pub(super) fn create_all(files: &[NewFile<'_>]) -> Result<()> {
    let mut created = Vec::new();
    let result = create_each(files, &mut created);
    if result.is_err() {
        for path in created {
            let _ = fs::remove_file(path);
        }
    }
    result
}

fn create_each<'a>(files: &[NewFile<'a>], created: &mut Vec<&'a Path>) -> Result<()> {
    for new in files {
        let failure = || format!("cannot write {}", new.path.display());
        let mut file = platform::create_file_with_mode(new.path, new.mode).with_context(failure)?;
        created.push(new.path);
        writeln!(file, "{}", new.text).with_context(failure)?;
        platform::sync_file(&file).with_context(failure)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_in_the_way_stays_and_nothing_else_does() {
        let folder = tempfile::tempdir().unwrap();
        let first = folder.path().join("first");
        let taken = folder.path().join("taken");
        fs::write(&taken, "theirs").unwrap();
        assert!(create_all(&[NewFile::public(&first, "ours"), NewFile::public(&taken, "ours")]).is_err());
        assert!(!first.exists());
        assert_eq!(fs::read_to_string(&taken).unwrap(), "theirs");
    }
}
