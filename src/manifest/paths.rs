//! What the paths in a manifest mean.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::error::{FieldError, require};
use crate::platform;

/// The manifest's folder, at which relative paths start. Its own path holds no symlink.
pub(super) struct BaseFolder(PathBuf);

impl BaseFolder {
    pub(super) fn of(manifest: &Path) -> Self {
        Self(manifest.parent().unwrap_or(manifest).into())
    }

    pub(super) fn as_path(&self) -> &Path {
        &self.0
    }

    /// Makes the value of `key` an absolute path.
    pub(super) fn path(&self, key: &str, text: &str) -> Result<PathBuf, FieldError> {
        require(!text.is_empty(), key, "the path is empty")?;
        let hint = "the path holds a control character; in \"double quotes\" a backslash starts an escape";
        require(!text.contains(char::is_control), key, hint)?;
        let mut path = self.0.clone();
        let mut rest = Path::new(text);
        if let Ok(below_home) = rest.strip_prefix("~") {
            path = home().ok_or(FieldError::at(key, "there is no home folder for `~`"))?;
            rest = below_home;
        }
        for component in rest.components() {
            match component {
                Component::CurDir => {}
                // After a symlink, `..` is not the folder written before it. Only the base is known to hold no symlink.
                Component::ParentDir if self.0.starts_with(&path) => {
                    path.pop();
                }
                other => path.push(other),
            }
        }
        Ok(path)
    }

    pub(super) fn optional_path(&self, key: &str, text: Option<String>) -> Result<Option<PathBuf>, FieldError> {
        match text {
            Some(text) => Ok(Some(self.path(key, &text)?)),
            None => Ok(None),
        }
    }
}

/// The canonical form of the manifest's path. If the file itself is a symlink, the link's folder counts.
pub(super) fn locate(manifest: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(manifest)?;
    match (absolute.parent(), absolute.file_name()) {
        (Some(folder), Some(name)) => Ok(platform::real_path(folder)?.join(name)),
        _ => Err(io::ErrorKind::IsADirectory.into()),
    }
}

/// An absolute path with the symlinks followed in as much of it as exists.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    for ancestor in path.ancestors() {
        if let Ok(mut real) = platform::real_path(ancestor)
            && let Ok(rest) = path.strip_prefix(ancestor)
        {
            real.extend(rest.components());
            return real;
        }
    }
    path.into()
}

pub(super) fn default_state_dir() -> Option<PathBuf> {
    Some(platform::state_home()?.join("arius-run"))
}

/// Without `HOME`, as under cron or systemd, this comes from the user database.
pub(super) fn home() -> Option<PathBuf> {
    std::env::home_dir().filter(|folder| folder.is_absolute())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_up_is_taken_only_where_no_symlink_can_be() {
        let base = BaseFolder::of(Path::new("/etc/backup/plan.toml"));
        assert_eq!(base.path("source", "./../photos").unwrap(), Path::new("/etc/photos"));
        assert_eq!(base.path("source", "link/../photos").unwrap(), Path::new("/etc/backup/link/../photos"));
    }

    #[test]
    fn the_missing_end_of_a_path_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let real = folder.path().canonicalize().unwrap();
        assert_eq!(resolved(&folder.path().join("not/there")), real.join("not/there"));
    }
}
