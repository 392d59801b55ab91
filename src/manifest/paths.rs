//! Where a manifest's paths and programs are.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use super::diagnostics::{Fault, require};
use crate::platform;

/// The manifest's folder, at which relative paths start.
pub(super) struct Base(PathBuf);

impl Base {
    pub fn of(manifest: &Path) -> Self {
        Self(manifest.parent().unwrap_or(manifest).into())
    }

    pub fn path(&self, key: &str, text: &str) -> Result<PathBuf, Fault> {
        require(!text.is_empty(), key, "the path is empty")?;
        let hint = "the path holds a control character; in \"double quotes\" a backslash starts an escape";
        require(!text.contains(char::is_control), key, hint)?;
        let (mut path, rest) = match Path::new(text).strip_prefix("~") {
            Ok(rest) => (home().ok_or_else(|| Fault::at(key, "there is no home folder for `~`"))?, rest),
            Err(_) => (self.0.clone(), Path::new(text)),
        };
        for component in rest.components() {
            match component {
                Component::CurDir => {}
                // The base holds no symlink, so only there does `..` surely mean the name before.
                Component::ParentDir if self.0.starts_with(&path) => drop(path.pop()),
                other => path.push(other),
            }
        }
        Ok(path)
    }

    pub fn optional(&self, key: &str, text: Option<String>) -> Result<Option<PathBuf>, Fault> {
        text.map(|text| self.path(key, &text)).transpose()
    }

    pub fn program(&self, key: &str, mut argv: Vec<String>) -> Result<Program, Fault> {
        require(argv.first().is_some_and(|name| !name.is_empty()), key, "expected a program and its arguments")?;
        require(!argv.iter().any(|word| word.contains('\0')), key, "an argument holds a NUL character")?;
        let name = argv.remove(0);
        let path = if name.contains('/') { self.path(key, &name)? } else { name.into() };
        Ok(Program { path, arguments: argv, folder: self.0.clone() })
    }
}

/// A program that runs in the manifest's folder, with no shell.
#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
}

impl Program {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).current_dir(&self.folder);
        command
    }

    /// The program, and each argument taken as a path.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let arguments = self.arguments.iter().map(|argument| self.folder.join(argument));
        arguments.chain([self.path.clone()])
    }
}

/// The arguments may hold a token.
impl std::fmt::Debug for Program {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(formatter)
    }
}

/// One spelling of the manifest's path. If the file itself is a symlink, it is the link's folder that counts.
pub(super) fn locate(manifest: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(manifest)?;
    match (absolute.parent(), absolute.file_name()) {
        (Some(folder), Some(name)) => Ok(folder.canonicalize()?.join(name)),
        _ => Err(io::ErrorKind::IsADirectory.into()),
    }
}

/// An absolute path with the symlinks followed in as much of it as exists.
pub fn resolved(path: &Path) -> PathBuf {
    let through = |known: &Path| {
        let rest = path.strip_prefix(known).ok()?;
        Some(known.canonicalize().ok()?.components().chain(rest.components()).collect())
    };
    path.ancestors().find_map(through).unwrap_or_else(|| path.into())
}

pub fn default_state_dir() -> Option<PathBuf> {
    if platform::is_root() {
        return Some("/var/lib/arius-run".into());
    }
    let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(chosen.or_else(|| Some(home()?.join(".local/state")))?.join("arius-run"))
}

/// Without `HOME`, as under cron or systemd, this comes from the user database.
pub(super) fn home() -> Option<PathBuf> {
    std::env::home_dir().filter(|folder| folder.is_absolute())
}
