//! The command lines of each program, encrypted and otherwise at its defaults.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use strum::{Display, EnumIter};

use crate::measure::succeed;

pub const PASSPHRASE: &str = "a passphrase for the benchmark";

#[derive(Clone, Copy, PartialEq, Display, EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Tool {
    AriusRun,
    Restic,
    Rustic,
    Borg,
}

#[derive(Clone, Copy, PartialEq, Display, EnumIter)]
pub enum Task {
    #[strum(to_string = "First archive")]
    First,
    #[strum(to_string = "Unchanged, fast-hash")]
    Unchanged,
    #[strum(to_string = "Unchanged, all read again")]
    Reread,
    #[strum(to_string = "`check --read-data`")]
    Check,
    Restore,
}

/// arius-run with two manifests for one repository: `plan.toml` at the defaults, and `fast.toml` with fast-hash.
pub struct Ours {
    home: PathBuf,
}

impl Ours {
    /// `repository` is the lines that say where it is.
    pub fn new(home: &Path, source: &Path, repository: &str) -> Result<Self> {
        fs::create_dir_all(home)?;
        let source = toml::Value::from(source.to_string_lossy().as_ref());
        let plan = format!(
            "state-dir = 'state'\n[repository.r]\n{repository}\npassphrase = '{PASSPHRASE}'\n\
             [job.j]\nsource = {source}\nrepository = 'r'\n"
        );
        fs::write(home.join("fast.toml"), format!("{plan}fast-hash = true\n"))?;
        fs::write(home.join("plan.toml"), plan)?;
        Ok(Self { home: home.to_owned() })
    }

    pub fn in_folder(home: &Path, source: &Path) -> Result<Self> {
        Self::new(home, source, "path = 'repository'")
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_arius-run"));
        command.args(words.split(' ')).current_dir(&self.home);
        command
    }
}

/// One program with a repository of its own in `home`.
pub struct Contender {
    tool: Tool,
    pub home: PathBuf,
    source: PathBuf,
}

impl Contender {
    /// The peers' repositories are created here, outside any timing. arius-run creates its own in the first archive.
    pub fn prepare(tool: Tool, scratch: &Path, source: &Path) -> Result<Self> {
        let this = Self { tool, home: scratch.join(tool.to_string()), source: source.to_owned() };
        fs::create_dir_all(this.restored())?;
        match tool {
            Tool::AriusRun => {
                Ours::in_folder(&this.home, source)?;
            }
            Tool::Restic | Tool::Rustic => succeed(&mut this.peer("init"))?,
            Tool::Borg => succeed(&mut this.peer("init --encryption repokey"))?,
        }
        Ok(this)
    }

    pub fn restored(&self) -> PathBuf {
        self.home.join("restored")
    }

    pub fn command(&self, task: Task) -> Command {
        let words = match (self.tool, task) {
            (Tool::AriusRun, Task::First | Task::Reread) => "plan.toml",
            (Tool::AriusRun, Task::Unchanged) => "fast.toml",
            (Tool::AriusRun, Task::Check) => "check plan.toml --read-data",
            (Tool::AriusRun, Task::Restore) => "restore plan.toml --to restored",
            (Tool::Borg, Task::First | Task::Unchanged) => "create --compression zstd,3 ::{now:%s.%f} .",
            (Tool::Borg, Task::Reread) => "create --compression zstd,3 --files-cache disabled ::last .",
            (Tool::Borg, Task::Check) => "check --verify-data",
            (Tool::Borg, Task::Restore) => "extract ::last",
            (_, Task::First | Task::Unchanged) => "backup .",
            (_, Task::Reread) => "backup --force .",
            (_, Task::Check) => "check --read-data",
            (Tool::Restic, Task::Restore) => "restore latest --target .",
            (Tool::Rustic, Task::Restore) => "restore latest .",
        };
        if self.tool == Tool::AriusRun {
            return Ours { home: self.home.clone() }.command(words);
        }
        let mut command = self.peer(words);
        command.current_dir(if task == Task::Restore { self.restored() } else { self.source.clone() });
        command
    }

    fn peer(&self, words: &str) -> Command {
        let mut command = Command::new(self.tool.to_string());
        let repository = self.home.join("repository");
        command.args(words.split(' ')).env("XDG_CACHE_HOME", self.home.join("cache")).env("BORG_BASE_DIR", &self.home);
        command.envs(["RESTIC_REPOSITORY", "RUSTIC_REPOSITORY", "BORG_REPO"].map(|name| (name, &repository)));
        command.envs(["RESTIC_PASSWORD", "RUSTIC_PASSWORD", "BORG_PASSPHRASE"].map(|name| (name, PASSPHRASE)));
        command
    }
}
