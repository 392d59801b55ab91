//! A sandbox whose job has several repositories.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use serde_json::Value;

use super::sandbox::{RunOutput, Sandbox, noise};
use super::tree::Tree;
use super::vault::{LARGE, PLAIN};

pub const REMOVING: &str = "remove-local = true\nremove-after = '0s'\n";
pub const SPLITTING: &str = "encrypt = false\nsplit-above = '200KiB'\n";
pub const REMOVABLE: &str = "encrypt = false\nremovable = true\n";

/// The folder repository `NAME` lies in `NAME/vault`, so that `NAME` can stand for its disk.
pub struct Siblings {
    sandbox: Sandbox,
    tables: Vec<(String, String)>,
}

impl Deref for Siblings {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Siblings {
    pub fn new() -> Self {
        Self { sandbox: Sandbox::new(), tables: Vec::new() }
    }

    /// The folders `a` and `b`, without encryption, and a job that lists both.
    pub fn two_folders(job: &str) -> Self {
        Self::new().folder("a", PLAIN).folder("b", PLAIN).listing("a b", job)
    }

    pub fn folder(self, name: &str, lines: &str) -> Self {
        fs::create_dir_all(self.path(name)).unwrap();
        self.table(name, &format!("path = '{name}/vault'\n{lines}"))
    }

    pub fn table(mut self, name: &str, lines: &str) -> Self {
        self.tables.retain(|(other, _)| other != name);
        self.tables.push((name.to_owned(), lines.to_owned()));
        self
    }

    pub fn listing(self, names: &str, job: &str) -> Self {
        self.set_job(names, job);
        self
    }

    /// Rewrites the manifest. `names` are split at white space.
    pub fn set_job(&self, names: &str, job: &str) {
        let mut text = "state-dir = 'state'\nmetrics-file = 'metrics.prom'\n".to_owned();
        for (name, lines) in &self.tables {
            let is_fixed = lines.contains("shared-with-arius");
            let bundling = if is_fixed { String::new() } else { format!("bundle-below = '{LARGE}B'\n") };
            text += &format!("[repository.{name}]\n{bundling}{lines}\n");
        }
        let names = Vec::from_iter(names.split_whitespace());
        self.set_manifest(&format!("{text}[job.photos]\nsource = 'source'\nrepository = {names:?}\n{job}\n"));
    }

    pub fn unplug(&self, name: &str) {
        fs::rename(self.path(name), self.path(format!("{name}-in-the-drawer"))).unwrap();
    }

    pub fn plug_in(&self, name: &str) {
        fs::rename(self.path(format!("{name}-in-the-drawer")), self.path(name)).unwrap();
    }

    /// Runs the job, which must succeed.
    #[track_caller]
    pub fn run_job(&self) -> RunOutput {
        self.run("plan.toml --json").ok()
    }

    /// The files of a folder repository under a prefix, in the order of their names.
    pub fn blobs(&self, name: &str, prefix: &str) -> Vec<PathBuf> {
        let Ok(entries) = self.path(name).join("vault").join(prefix).read_dir() else { return Vec::new() };
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.is_file() && !path.file_name().unwrap().to_string_lossy().starts_with('.'));
        paths.sort();
        paths
    }

    /// The chunks that hold data.
    pub fn chunks(&self, name: &str) -> Vec<PathBuf> {
        let is_chunk = |path: &PathBuf| path.file_name().unwrap().len() == 64 && path.metadata().unwrap().len() > 0;
        self.blobs(name, "chunks").into_iter().filter(is_chunk).collect()
    }

    /// The names of the kept snapshots of a folder repository.
    pub fn snapshots(&self, name: &str) -> Vec<String> {
        self.blobs(name, "snapshots").iter().map(|path| path.file_name().unwrap().to_string_lossy().into()).collect()
    }

    pub fn source_tree(&self) -> Tree {
        Tree::read(&self.source("")).without_folder_times()
    }

    /// Restores from one repository alone, as another machine would.
    #[track_caller]
    pub fn restored_from(&self, name: &str, snapshot: &str) -> Tree {
        let (ran, tree) = self.try_to_restore(name, snapshot);
        ran.ok();
        tree
    }

    /// Asserts that each file of `written` is intact in the source, or else restores from `min_copies` of these
    /// repositories, each alone. Returns how many were removed.
    #[track_caller]
    pub fn assert_nothing_is_lost(&self, written: &Tree, names: &str, min_copies: usize) -> usize {
        let source = self.source_tree();
        let copies: Vec<Tree> = names.split_whitespace().map(|name| self.try_to_restore(name, "latest").1).collect();
        let mut removed = 0;
        for (path, node) in written.0.iter().filter(|(_, node)| node.content.is_some()) {
            if let Some(found) = source.0.get(path) {
                assert_eq!(found, node, "at {path:?}");
                continue;
            }
            let holders = copies.iter().filter(|copy| copy.0.get(path) == Some(node)).count();
            assert!(holders >= min_copies, "{path:?} is gone from the source, and only {holders} hold it");
            removed += 1;
        }
        removed
    }

    /// Writes a few files of every kind of size, and adds them to `written`.
    pub fn write_random_files(&self, random: &mut fastrand::Rng, written: &mut Tree) {
        let folder = format!("{:x}", random.u64(..));
        for (name, longest) in [("small", LARGE), ("other", LARGE), ("large", 100_000), ("split", 400_000)] {
            self.write(format!("{folder}/{name}"), noise(random.u64(..), random.usize(longest / 2..longest)));
        }
        written.0.extend(self.source_tree().0.into_iter().filter(|(path, _)| path.starts_with(&folder)));
    }

    fn try_to_restore(&self, name: &str, snapshot: &str) -> (RunOutput, Tree) {
        let scratch = tempfile::tempdir_in(self.path("")).unwrap();
        let plan = fs::read_to_string(self.path("plan.toml")).unwrap();
        let state = format!("state-dir = '{}'", scratch.path().join("state").display());
        fs::write(self.path("elsewhere.toml"), plan.replace("state-dir = 'state'", &state)).unwrap();
        let words = format!("restore elsewhere.toml --repository {name} --no-pointers --snapshot {snapshot} --to");
        let target = scratch.path().join("out");
        let ran = RunOutput::of(self.command(&words).arg(&target));
        (ran, if target.exists() { Tree::read(&target).without_folder_times() } else { Tree::default() })
    }

    /// Asserts that each of these repositories is whole, and that its latest snapshot restores to `tree`.
    #[track_caller]
    pub fn assert_each_holds(&self, names: &str, tree: &Tree) {
        for name in names.split_whitespace() {
            tree.assert_equals(&self.restored_from(name, "latest"));
            self.run(&format!("check plan.toml --repository {name} --read-data")).ok();
        }
    }
}

impl RunOutput {
    /// The record of the first step that the run took in this repository.
    #[track_caller]
    pub fn step_in(&self, repository: &str) -> Value {
        let steps = self.json()["jobs"][0]["steps"].as_array().unwrap().clone();
        steps.into_iter().find(|step| step["repository"] == repository).unwrap_or_else(|| panic!("{self:#?}"))
    }
}

/// Keeps the file's length, so that only reading it shows the damage.
pub fn flip_bit(path: &PathBuf) {
    let mut bytes = fs::read(path).unwrap();
    let position = bytes.len() / 3;
    bytes[position] ^= 1;
    let modified = path.metadata().unwrap().modified().unwrap();
    fs::write(path, bytes).unwrap();
    fs::File::open(path).unwrap().set_modified(modified).unwrap();
}
