//! A temporary folder with a source, a state folder and a manifest, in which the real binary is run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

pub const PASSPHRASE: &str = "the sandbox passphrase";
pub const FOLDER: &str = "path = 'vault'";
/// A folder repository without encryption, which spares each run the cost of Argon2.
pub const PLAIN_FOLDER: &str = "path = 'vault'\nencrypt = false\n";

/// The program under test. `ARIUS_TEST_BINARY` names another build of it, by its full path.
pub fn binary() -> &'static str {
    static OTHER: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("ARIUS_TEST_BINARY").ok());
    OTHER.as_deref().unwrap_or(env!("CARGO_BIN_EXE_arius-run"))
}

/// `source/`, `state/`, `vault/` and `plan.toml`, whose job `photos` archives to the repository `main`.
pub struct Sandbox {
    root: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with(FOLDER, "")
    }

    /// `repository` and `job` are lines for those two tables of the manifest.
    pub fn with(repository: &str, job: &str) -> Self {
        let sandbox = Self { root: tempfile::tempdir().unwrap() };
        fs::create_dir(sandbox.source("")).unwrap();
        sandbox.configure(repository, job);
        sandbox
    }

    /// The passphrase is added unless `repository` settles encryption itself.
    pub fn configure(&self, repository: &str, job: &str) {
        let settled = repository.contains("passphrase") || repository.contains("encrypt");
        let passphrase = if settled { String::new() } else { format!("passphrase = '{PASSPHRASE}'") };
        self.set_manifest(&format!(
            "state-dir = 'state'\n\n[repository.main]\n{repository}\n{passphrase}\n\n\
             [job.photos]\nsource = 'source'\nrepository = 'main'\n{job}\n"
        ));
    }

    pub fn set_manifest(&self, text: &str) {
        fs::write(self.path("plan.toml"), text).unwrap();
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(relative)
    }

    pub fn source(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.path("source").join(relative)
    }

    /// Writes a source file, and the folders above it.
    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.source(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn lose_state(&self) {
        fs::remove_dir_all(self.path("state")).unwrap();
    }

    /// The binary, in the sandbox, with a cleared environment. `words` are split at white space.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(binary());
        command.args(words.split_whitespace()).current_dir(self.root.path()).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.root.path()).env("TZ", "UTC");
        command.env("ARIUS_RUN_PATIENCE", "10s");
        command
    }

    pub fn run(&self, words: &str) -> RunOutput {
        RunOutput::of(&mut self.command(words))
    }

    /// Runs with the program's clock set to `now`.
    pub fn run_at(&self, now: &str, words: &str) -> RunOutput {
        RunOutput::of(self.command(words).env("ARIUS_RUN_NOW", now))
    }

    /// Runs the job, which must succeed, and returns its first step's record, with `report` and `counts`.
    #[track_caller]
    pub fn archive(&self) -> Value {
        self.run("plan.toml --json").ok().first_step()
    }
}

/// What a finished process printed, and how it ended.
#[derive(Debug)]
pub struct RunOutput {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for RunOutput {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl RunOutput {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\nstdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Asserts that stdout or stderr contains the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "no {text:?} in\nstdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }

    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn first_step(&self) -> Value {
        self.json()["jobs"][0]["steps"][0].clone()
    }
}

/// Bytes that do not compress, and are the same for the same seed.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
