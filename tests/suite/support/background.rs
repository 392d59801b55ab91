//! The binary left running, and what its journal says meanwhile.

use std::fs;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::sandbox::{PLAIN_FOLDER, RunOutput, Sandbox};

/// No passing test waits this long. The limit only turns a hang into a failure.
const GIVE_UP: Duration = Duration::from_secs(90);

/// A running process, which is killed when this is dropped.
pub struct Background {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let child = command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// The runs that `watch --json` has printed so far.
    pub fn runs(&self) -> Vec<Value> {
        let text = fs::read_to_string(&self.stdout).unwrap();
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn until(&self, mut holds: impl FnMut() -> bool) {
        let start = Instant::now();
        while !holds() {
            assert!(start.elapsed() < GIVE_UP, "waited in vain\n{}\n{}", self.stdout(), self.stderr());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub fn until_it_says(&self, text: &str) {
        self.until(|| self.stderr().contains(text));
    }

    /// Waits for a watcher's run, counting from 1.
    #[track_caller]
    pub fn run(&self, number: usize) -> Value {
        self.until(|| self.runs().len() >= number);
        self.runs().swap_remove(number - 1)
    }

    #[track_caller]
    pub fn wait(mut self) -> RunOutput {
        let start = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                return RunOutput { code: status.code(), stdout: self.stdout(), stderr: self.stderr() };
            }
            assert!(start.elapsed() < GIVE_UP, "it did not end\n{}", self.stderr());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub fn end_with(self, signal: Signal) -> RunOutput {
        self.signal(signal);
        self.wait()
    }

    fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Sandbox {
    /// A sandbox with one file in its source, and no encryption.
    pub fn plain_with_a_file(job: &str) -> Self {
        let sandbox = Self::with(PLAIN_FOLDER, job);
        sandbox.write("first.txt", "first");
        sandbox
    }

    pub fn in_background(&self, words: &str) -> Background {
        Background::start(&mut self.command(words))
    }

    /// The journal's outcomes, oldest first.
    #[track_caller]
    pub fn recorded_outcomes(&self) -> Vec<String> {
        let history = self.run("history plan.toml --json").ok().json();
        history["runs"].as_array().unwrap().iter().rev().map(|run| run["outcome"].as_str().unwrap().into()).collect()
    }
}
