//! A program that a manifest names: a hook, or a command that prints a secret.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use super::error::{FieldError, require};
use super::paths::BaseFolder;

/// It runs in the manifest's folder, with no shell.
#[derive(Clone)]
pub(crate) struct Program {
    pub(crate) path: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
}

impl Program {
    pub(super) fn validate(key: &str, mut words: Vec<String>, base: &BaseFolder) -> Result<Self, FieldError> {
        require(words.first().is_some_and(|name| !name.is_empty()), key, "expected a program and its arguments")?;
        require(!words.iter().any(|word| word.contains('\0')), key, "an argument holds a NUL character")?;
        let name = words.remove(0);
        // A bare name is looked up in PATH, as a shell would.
        let path = if name.contains('/') { base.path(key, &name)? } else { name.into() };
        Ok(Self { path, arguments: words, folder: base.as_path().into() })
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).current_dir(&self.folder);
        command
    }

    /// The files that it may need: each argument taken as a path, and the program itself.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = self.arguments.iter().map(|argument| self.folder.join(argument)).collect();
        paths.push(self.path.clone());
        paths
    }
}

/// The arguments are left out, since they may hold a token.
impl fmt::Debug for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(formatter)
    }
}
