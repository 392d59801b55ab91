//! A sandbox together with direct access to its repository, to inspect, damage and rewind it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use arius_run::store::folder::FolderStore;
use arius_run::store::{Blob, Condition, Metadata, Store, Tier, WriteOptions};
use serde_json::Value;

use super::container::{Container, LOCK_BLOB};
use super::sandbox::{FOLDER, Sandbox};
use super::tree::Tree;

/// For tests that are not about keys, so that no command waits for Argon2.
pub const PLAIN: &str = "encrypt = false\n";
/// Files of this length become large chunks, and shorter ones tar members.
pub const LARGE: usize = 4096;
pub const DAY: Duration = Duration::from_secs(86_400);

pub fn with_metadata(store: &dyn Store, listed: Blob) -> Blob {
    if store.profile().lists_metadata { listed } else { store.head(&listed.name).unwrap().unwrap() }
}

pub struct Vault {
    sandbox: Sandbox,
    pub store: Arc<dyn Store>,
    place: String,
}

impl Deref for Vault {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// A copy of every blob. The state folder is saved in the sandbox at the same time.
pub struct Checkpoint {
    blobs: Vec<(Vec<u8>, Blob)>,
    /// The ETags after the last rewind, by which the next one finds what has changed.
    etags: RefCell<BTreeMap<String, String>>,
}

impl Vault {
    pub fn in_folder(repository: &str, job: &str) -> Self {
        let sandbox = Sandbox::new();
        let store = Arc::new(FolderStore::new(sandbox.path("vault")));
        Self { sandbox, store, place: FOLDER.into() }.set_to(repository, job)
    }

    /// The binary reaches `container` by way of `front`, and the test reaches it directly.
    pub fn behind(front: &Container, container: &Container, repository: &str, job: &str) -> Self {
        Self { sandbox: Sandbox::new(), store: container.store(), place: front.toml() }.set_to(repository, job)
    }

    fn set_to(self, repository: &str, job: &str) -> Self {
        self.set(repository, job);
        self
    }

    /// Rewrites the manifest, for the same repository.
    pub fn set(&self, repository: &str, job: &str) {
        let is_fixed = repository.contains("shared-with-arius");
        let bundling = if is_fixed { String::new() } else { format!("bundle-below = '{LARGE}B'") };
        self.configure(&format!("{}\n{bundling}\n{repository}", self.place), job);
    }

    /// A manifest line that opens the repository without the cost of Argon2.
    pub fn recovery_key_line(&self) -> String {
        format!("passphrase = '{}'\n", self.run("key export plan.toml").ok().stdout.trim())
    }

    /// Archives, and returns the new snapshot's name.
    #[track_caller]
    pub fn snapshot(&self) -> String {
        self.archive()["report"]["snapshot"].as_str().expect("a new snapshot").to_owned()
    }

    #[track_caller]
    pub fn snapshot_at(&self, time: &str) -> String {
        self.run_at(time, "plan.toml --json").ok().first_step()["report"]["snapshot"].as_str().unwrap().to_owned()
    }

    /// The report of a command that must succeed.
    #[track_caller]
    pub fn report(&self, words: &str) -> Value {
        self.run(&format!("{words} --json")).ok().json()
    }

    pub fn source_tree(&self) -> Tree {
        Tree::read(&self.source("")).without_folder_times()
    }

    #[track_caller]
    pub fn assert_restores(&self, snapshot: &str, tree: &Tree) {
        tree.assert_equals(&self.restored(snapshot).without_folder_times());
    }

    #[track_caller]
    pub fn assert_whole(&self) {
        self.run("check plan.toml --read-data").ok().says("no damage found");
    }

    pub fn blobs(&self, prefix: &str) -> Vec<Blob> {
        self.store.list(prefix).map(Result::unwrap).filter(|blob| blob.name != LOCK_BLOB).collect()
    }

    /// The same with their metadata, which not every store lists.
    fn described_blobs(&self, prefix: &str) -> Vec<Blob> {
        self.blobs(prefix).into_iter().map(|blob| with_metadata(&*self.store, blob)).collect()
    }

    pub fn names(&self, prefix: &str) -> Vec<String> {
        self.blobs(prefix).into_iter().map(|blob| blob.name).collect()
    }

    /// The names of the snapshots that are not in the trash.
    pub fn kept(&self) -> Vec<String> {
        self.names("snapshots/").iter().map(|name| name.replace("snapshots/", "")).collect()
    }

    /// The ETag of every blob. Any write changes the result.
    pub fn etags(&self) -> BTreeMap<String, String> {
        self.blobs("").into_iter().map(|blob| (blob.name, blob.etag.0)).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.store.head(name).unwrap().is_some()
    }

    /// The large or thin chunk of a file in the latest snapshot.
    pub fn chunk_of(&self, path: &str) -> String {
        let rows = self.run(&format!("ls plan.toml {path} --json")).ok().json_lines();
        format!("chunks/{}", rows[0]["content"].as_str().unwrap())
    }

    pub fn tars(&self) -> Vec<String> {
        let is_tar = |blob: &Blob| blob.metadata.get("arius_type").is_some_and(|kind| kind == "tar");
        self.described_blobs("chunks/").into_iter().filter(is_tar).map(|blob| blob.name).collect()
    }

    pub fn body(&self, name: &str) -> Vec<u8> {
        self.store.get(name, u64::MAX).unwrap().0
    }

    pub fn put(&self, name: &str, body: impl Into<Vec<u8>>, metadata: Metadata, tier: Tier) {
        let options =
            WriteOptions { condition: Condition::Always, metadata, tier: Some(tier), ..WriteOptions::default() };
        self.store.put(name, body.into().into(), &options).unwrap();
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>, &mut Metadata)) {
        let Blob { mut metadata, tier, .. } = self.store.head(name).unwrap().unwrap();
        let mut body = self.body(name);
        change(&mut body, &mut metadata);
        self.put(name, body, metadata, tier);
    }

    pub fn flip_bit(&self, name: &str) {
        self.edit(name, |body, _| {
            let middle = body.len() / 2;
            body[middle] ^= 1;
        });
    }

    pub fn delete(&self, name: &str) {
        assert!(self.has(name), "no {name}");
        self.store.delete(name).unwrap();
    }

    /// Makes the blobs of a folder older.
    pub fn age(&self, prefix: &str, by: Duration) {
        for blob in self.blobs(prefix) {
            let file = std::fs::File::open(self.path("vault").join(blob.name)).unwrap();
            file.set_modified(file.metadata().unwrap().modified().unwrap() - by).unwrap();
        }
    }

    /// Counts the files anywhere in the state folder that have this name.
    pub fn state_files(&self, name: &str) -> usize {
        Tree::read(&self.path("state")).0.keys().filter(|path| path.ends_with(name)).count()
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.copy_folder("state", "saved-state");
        let mut blobs = Vec::new();
        for blob in self.blobs("") {
            let body = if blob.size == 0 { Vec::new() } else { self.body(&blob.name) };
            blobs.push((body, blob));
        }
        Checkpoint { blobs, etags: RefCell::new(self.etags()) }
    }

    /// Puts the repository and the state folder back.
    pub fn rewind(&self, checkpoint: &Checkpoint) {
        self.copy_folder("saved-state", "state");
        let found = self.etags();
        let wanted = checkpoint.etags.take();
        for name in found.keys() {
            if !wanted.contains_key(name) {
                self.store.delete(name).unwrap();
            }
        }
        for (body, blob) in &checkpoint.blobs {
            if found.get(&blob.name) != wanted.get(&blob.name) {
                self.put(&blob.name, body.clone(), blob.metadata.clone(), blob.tier);
            }
        }
        checkpoint.etags.replace(self.etags());
    }

    fn copy_folder(&self, from: &str, to: &str) {
        let _ = std::fs::remove_dir_all(self.path(to));
        assert!(Command::new("cp").arg("-a").args([self.path(from), self.path(to)]).status().unwrap().success());
    }
}
