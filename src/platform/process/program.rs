//! A program with its arguments.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

/// It runs in `folder`, with no shell.
#[derive(Clone)]
pub(crate) struct Program {
    pub(crate) path: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
}

impl Program {
    pub(crate) fn new(path: PathBuf, arguments: Vec<String>, folder: PathBuf) -> Self {
        Self { path, arguments, folder }
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).current_dir(&self.folder);
        command
    }

    /// The files that it may need: each argument taken as a path, and the program itself.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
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
