//! The command lines of each program, encrypted and otherwise at its defaults.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use clap::ValueEnum;
use strum::{Display, EnumIter};

use crate::measure::succeed;

pub const PASSPHRASE: &str = "a passphrase for the benchmark";

/// The arius-run that is timed.
pub static BINARY: OnceLock<PathBuf> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Display, EnumIter, ValueEnum)]
#[strum(serialize_all = "kebab-case")]
pub enum Tool {
    AriusRun,
    VykarZstd,
    VykarLz4,
    Bupstash,
    Restic,
    Rustic,
    Borg,
    /// No peer, but the machine's limit.
    #[value(skip)]
    Bare,
}

impl Tool {
    /// arius-run, and then those of `peers` that are on the path. The others are named.
    pub fn available(peers: &[Self]) -> Vec<Self> {
        let mut tools = vec![Self::AriusRun];
        for peer in peers.iter().filter(|peer| peer.is_peer()) {
            if Command::new(peer.program()).arg("--version").output().is_ok() {
                tools.push(*peer);
            } else {
                eprintln!("{peer} is left out: {} is not on the path", peer.program());
            }
        }
        tools
    }

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::AriusRun | Self::Bare)
    }

    fn program(self) -> String {
        match self {
            Self::VykarZstd | Self::VykarLz4 => "vykar".into(),
            Self::Bare => std::env::current_exe().unwrap_or_default().to_string_lossy().into(),
            other => other.to_string(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Display, EnumIter)]
pub enum Task {
    #[strum(to_string = "First archive")]
    First,
    /// With whatever the program has for skipping unchanged files.
    #[strum(to_string = "Unchanged, fast-hash")]
    Again,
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
        let mut command = Command::new(BINARY.get().expect("main names the binary"));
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
            Tool::VykarZstd | Tool::VykarLz4 => {
                let compression = if tool == Tool::VykarZstd { "zstd\n  zstd_level: 3" } else { "lz4" };
                let source = serde_json::to_string(source)?;
                let repository = serde_json::to_string(&this.repository())?;
                let config = format!(
                    "sources:\n  - {source}\nrepositories:\n  - url: {repository}\ncompression:\n  algorithm: {compression}\n"
                );
                fs::write(this.home.join("vykar.yaml"), config)?;
                succeed(&mut this.peer("init"))?;
            }
            Tool::Bupstash => {
                succeed(this.peer("new-key -o").arg(this.home.join("key")))?;
                succeed(&mut this.peer("init"))?;
            }
            Tool::Restic | Tool::Rustic => succeed(&mut this.peer("init"))?,
            Tool::Borg => succeed(&mut this.peer("init --encryption repokey"))?,
            Tool::Bare => {}
        }
        Ok(this)
    }

    pub fn repository(&self) -> PathBuf {
        self.home.join("repository")
    }

    pub fn restored(&self) -> PathBuf {
        self.home.join("restored")
    }

    /// `None` if the program has no way to do the task.
    pub fn command(&self, task: Task) -> Option<Command> {
        let words = self.words(task)?;
        if self.tool == Tool::AriusRun {
            return Some(Ours { home: self.home.clone() }.command(words));
        }
        let mut command = self.peer(words);
        if self.tool == Tool::Bare {
            command.arg("--work").arg(self.repository());
        }
        match (self.tool, task) {
            // It replaces the folder that it restores into.
            (Tool::VykarZstd | Tool::VykarLz4, _) => command.current_dir(&self.home),
            (_, Task::Restore) => command.current_dir(self.restored()),
            _ => command.current_dir(&self.source),
        };
        Some(command)
    }

    /// A first archive, or a later one. Every program can do both.
    pub fn archive(&self, task: Task) -> Result<Command> {
        self.command(task).context("the task is no archive")
    }

    /// Archives what `producer` prints. `None` for a peer that is not compared in this.
    pub fn archive_output(&self, producer: &[&str]) -> Result<Option<Command>> {
        let words = match self.tool {
            Tool::AriusRun => return Ok(Some(self.our_output_job(producer)?)),
            Tool::Restic => "backup --stdin",
            Tool::Rustic => "backup -",
            Tool::Borg => "create --compression zstd,3 ::{now:%s.%f} -",
            Tool::Bupstash | Tool::VykarZstd | Tool::VykarLz4 | Tool::Bare => return Ok(None),
        };
        let peer = self.peer(words);
        let mut pipe = Command::new("bash");
        pipe.args(["-o", "pipefail", "-c", &format!("\"$@\" | {} {words}", self.tool.program()), "bash"])
            .args(producer);
        pipe.envs(peer.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Ok(Some(pipe))
    }

    /// For arius-run and restic: the command that mounts at `point`, and where under that the latest snapshot is.
    pub fn mount(&self, point: &Path) -> (Command, &'static str) {
        let (mut command, latest) = match self.tool {
            Tool::AriusRun => (Ours { home: self.home.clone() }.command("mount plan.toml"), "j/latest"),
            _ => (self.peer("mount"), "snapshots/latest"),
        };
        command.arg(point);
        (command, latest)
    }

    fn our_output_job(&self, producer: &[&str]) -> Result<Command> {
        let plan = fs::read_to_string(self.home.join("plan.toml"))?;
        let command = toml::Value::from(producer.to_vec());
        let job = format!("[job.output]\nrepository = 'r'\nsource.output.command = {command}\n");
        fs::write(self.home.join("output.toml"), plan + &job)?;
        Ok(Ours { home: self.home.clone() }.command("output.toml --job output"))
    }

    fn words(&self, task: Task) -> Option<&'static str> {
        Some(match (self.tool, task) {
            (Tool::AriusRun, Task::First | Task::Reread) => "plan.toml",
            (Tool::AriusRun, Task::Again) => "fast.toml",
            (Tool::AriusRun, Task::Check) => "check plan.toml --read-data",
            (Tool::AriusRun, Task::Restore) => "restore plan.toml --to restored",
            (Tool::VykarZstd | Tool::VykarLz4, Task::First | Task::Again) => "backup",
            (Tool::VykarZstd | Tool::VykarLz4, Task::Reread) => return None,
            (Tool::VykarZstd | Tool::VykarLz4, Task::Check) => "check --verify-data",
            (Tool::VykarZstd | Tool::VykarLz4, Task::Restore) => "restore latest restored",
            (Tool::Bupstash, Task::First) => "put --xattrs round=first .",
            (Tool::Bupstash, Task::Again) => "put --xattrs .",
            (Tool::Bupstash, Task::Reread) => "put --xattrs --no-stat-caching .",
            (Tool::Bupstash, Task::Check) => return None,
            (Tool::Bupstash, Task::Restore) => "restore --ownership --xattrs --into . round=first",
            (Tool::Borg, Task::First | Task::Again) => "create --compression zstd,3 ::{now:%s.%f} .",
            (Tool::Borg, Task::Reread) => "create --compression zstd,3 --files-cache disabled ::last .",
            (Tool::Borg, Task::Check) => "check --verify-data",
            (Tool::Borg, Task::Restore) => "extract ::last",
            (Tool::Restic | Tool::Rustic, Task::First | Task::Again) => "backup .",
            (Tool::Restic | Tool::Rustic, Task::Reread) => "backup --force .",
            (Tool::Restic | Tool::Rustic, Task::Check) => "check --read-data",
            (Tool::Restic, Task::Restore) => "restore latest --target .",
            (Tool::Rustic, Task::Restore) => "restore latest .",
            (Tool::Bare, Task::First) => "--bare archive",
            (Tool::Bare, Task::Again) => "--bare scan",
            (Tool::Bare, Task::Reread | Task::Check) => return None,
            (Tool::Bare, Task::Restore) => "--bare restore",
        })
    }

    fn peer(&self, words: &str) -> Command {
        let mut command = Command::new(self.tool.program());
        command.args(words.split(' ')).env("XDG_CACHE_HOME", self.home.join("cache")).env("BORG_BASE_DIR", &self.home);
        command.env("VYKAR_CONFIG", self.home.join("vykar.yaml")).env("BUPSTASH_KEY", self.home.join("key"));
        for name in ["RESTIC_REPOSITORY", "RUSTIC_REPOSITORY", "BORG_REPO", "BUPSTASH_REPOSITORY"] {
            command.env(name, self.repository());
        }
        for name in ["RESTIC_PASSWORD", "RUSTIC_PASSWORD", "BORG_PASSPHRASE", "VYKAR_PASSPHRASE"] {
            command.env(name, PASSPHRASE);
        }
        command
    }
}
