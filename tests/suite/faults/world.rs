//! One repository and its source, with what each snapshot must hold.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use arius_run::format::decompression::Decompressor;
use arius_run::format::envelope::Keyring;
use arius_run::format::layout::{self, ChunkKind, ChunkMetadata};
use arius_run::format::{ChunkHash, ContentHash, bundle};
use arius_run::store::folder::FolderStore;
use arius_run::store::{Blob, ETag, ErrorKind, Store, WriteOptions};

use super::disks::{Disk, Tmpfs};
use crate::support::container::{Container, Protocol};
use crate::support::proxy::{Operation, Proxy};
use crate::support::sandbox::{PASSPHRASE, RunOutput, Sandbox, noise};
use crate::support::tree::Tree;
use crate::support::vault::with_metadata;

const KEPT: usize = 2;
const VAULT: &str = "repository-disk/vault";
const IMAGE: &str = "disk.img";
const TARGET: &str = "target-disk/restored";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Folder,
    Azurite,
    Moto,
    SeaweedFs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Create,
    Archive,
    RemoveLocal,
    Restore,
    Repair,
    Cleanup,
    Check,
    /// `forget --undo`.
    Undo,
}

impl Step {
    pub fn writes(self) -> bool {
        !matches!(self, Self::Restore | Self::Check)
    }

    pub fn archives(self) -> bool {
        matches!(self, Self::Create | Self::Archive | Self::RemoveLocal)
    }
}

pub struct World {
    /// This field comes before the sandbox, so that the disks are unmounted before the sandbox is deleted.
    disks: Vec<Tmpfs>,
    pub sandbox: Sandbox,
    pub random: fastrand::Rng,
    pub remote: Option<(Container, Proxy)>,
    store: Arc<dyn Store>,
    /// The passphrase, and later the recovery key, which spares each process its Argon2.
    secret: Option<String>,
    pub removes_local: bool,
    thin_chunks: bool,
    /// The source, with the files that pointers stand for.
    source: Tree,
    /// A split file that gets an insertion at each edit, and so has its pieces in many tars.
    image: Vec<u8>,
    snapshots: BTreeMap<String, Tree>,
    /// The snapshot that `Step::Undo` takes out of the trash.
    forgotten: String,
}

impl World {
    pub fn new(seed: u64, place: Place, own_disks: bool) -> Self {
        let sandbox = Sandbox::new();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut disks = Vec::new();
        for disk in Disk::ALL {
            let folder = sandbox.path(disk.folder());
            fs::create_dir(&folder).unwrap();
            if own_disks {
                disks.push(Tmpfs::mount(&folder));
            }
        }
        let mut store: Arc<dyn Store> = Arc::new(FolderStore::new(sandbox.path(VAULT)));
        let container = match place {
            Place::Folder => None,
            Place::Azurite => Some(Container::on_azurite()),
            Place::Moto => Some(Container::on_moto()),
            Place::SeaweedFs => Some(warm_seaweedfs_bucket()),
        };
        let mut remote = None;
        if let Some(container) = container {
            let proxy = container.proxy();
            store = container.store();
            remote = Some((container, proxy));
        }
        let world = Self {
            disks,
            store,
            secret: random.bool().then(|| PASSPHRASE.into()),
            removes_local: random.u8(..3) == 0,
            thin_chunks: random.u8(..4) == 0 && matches!(place, Place::Folder | Place::Azurite),
            source: Tree::default(),
            image: noise(seed, 600_000),
            snapshots: BTreeMap::new(),
            forgotten: String::new(),
            sandbox,
            random,
            remote,
        };
        world.write_manifests();
        world
    }

    /// `rival.toml` is the same job with a state folder of its own.
    fn write_manifests(&self) {
        let place = match &self.remote {
            Some((_, proxy)) if proxy.protocol == Protocol::S3 => proxy.toml(),
            Some((_, proxy)) => proxy.toml() + "tier = 'hot'",
            None => format!("path = '{VAULT}'"),
        };
        let secret = match &self.secret {
            Some(secret) => format!("passphrase = '{secret}'"),
            None => "encrypt = false".to_owned(),
        };
        let job = if self.removes_local {
            "remove-local = true\nremove-after = '0s'".to_owned()
        } else {
            format!("keep = {{ last = {KEPT} }}")
        };
        for (name, lock_wait) in [("plan", "1m"), ("rival", "0s")] {
            let text = format!(
                "state-dir = 'state-disk/{name}'\n[repository.main]\n{place}\n{secret}\nbundle-below = '8KiB'\n\
                 split-above = '256KiB'\nthin-chunks = {}\ntrash-for = '0s'\nlock-wait = '{lock_wait}'\n\
                 [job.photos]\nsource = 'source'\nrepository = 'main'\n{job}\n",
                self.thin_chunks
            );
            fs::write(self.sandbox.path(format!("{name}.toml")), text).unwrap();
        }
    }

    pub fn disk(&self, disk: Disk) -> &Tmpfs {
        &self.disks[disk as usize]
    }

    pub fn vault(&self) -> PathBuf {
        self.sandbox.path(VAULT)
    }

    pub fn command(&self, step: Step, manifest: &str) -> Command {
        self.sandbox.command(&match step {
            Step::Create | Step::Archive | Step::RemoveLocal => format!("{manifest} --json"),
            Step::Restore => format!("restore {manifest} --overwrite --no-pointers --to {TARGET}"),
            Step::Repair => format!("repair {manifest}"),
            Step::Cleanup => format!("cleanup {manifest}"),
            Step::Check => format!("check {manifest} --read-data"),
            Step::Undo => format!("forget {manifest} {} --undo", self.forgotten),
        })
    }

    /// Picks a step, and gives it work to do.
    pub fn prepare_random_step(&mut self) -> Step {
        let archive = if self.removes_local { Step::RemoveLocal } else { Step::Archive };
        let steps = [archive, archive, archive, Step::Restore, Step::Repair, Step::Cleanup, Step::Check];
        let step = if self.snapshots.is_empty() { Step::Create } else { self.random.choice(steps).unwrap() };
        self.prepare(step);
        step
    }

    pub fn prepare(&mut self, step: Step) {
        match step {
            Step::Create | Step::Archive | Step::RemoveLocal => self.edit_source(),
            Step::Cleanup => {
                while !self.removes_local && self.snapshots.len() <= KEPT {
                    self.edit_source();
                    self.archive();
                }
            }
            Step::Repair => {
                for shard in self.list(layout::SHARDS) {
                    if self.random.bool() {
                        self.store.delete(&shard.name).unwrap();
                    }
                }
            }
            Step::Undo => {
                self.forgotten = self.snapshots.keys().next_back().unwrap().clone();
                self.edit_source();
                self.archive();
                self.sandbox.run(&format!("forget plan.toml {} --yes", self.forgotten)).ok();
                assert!(self.holds_forgotten(layout::TRASH) && !self.holds_forgotten(layout::SNAPSHOTS));
            }
            Step::Restore => self.put_older_copy_in_target(),
            Step::Check => {}
        }
    }

    fn put_older_copy_in_target(&mut self) {
        if !self.removes_local {
            let target = self.sandbox.path(TARGET);
            fs::create_dir(&target).unwrap();
            fs::write(target.join(IMAGE), self.older_image()).unwrap();
        }
    }

    fn older_image(&self) -> &[u8] {
        &self.image[self.image.len() / 2..]
    }

    fn holds_forgotten(&self, prefix: &str) -> bool {
        self.list(prefix).iter().any(|blob| blob.name.ends_with(&self.forgotten))
    }

    fn edit_source(&mut self) {
        for (path, node) in &self.source.0 {
            if node.content.is_some() && !self.removes_local && self.random.bool() {
                fs::remove_file(self.sandbox.source(path)).unwrap();
            }
        }
        for number in 0..self.random.usize(3..7) {
            let size = match self.random.u8(..150) {
                0 => 9 << 20,
                _ if number % 3 == 0 => self.random.usize(10_000..100_000),
                _ => self.random.usize(1..8000),
            };
            let folder = self.random.choice(["a", "a/b", "c"]).unwrap();
            let seed = self.random.u64(..);
            self.sandbox.write(format!("{folder}/{seed:x}"), noise(seed, size));
        }
        let position = self.random.usize(..self.image.len());
        self.image.splice(position..position, noise(self.random.u64(..), 50_000));
        // A file that has been removed stays as it is, so there each version is a file of its own.
        let name = if self.removes_local { format!("{}.img", self.image.len()) } else { IMAGE.to_owned() };
        self.sandbox.write(name, &self.image);
        self.note_source();
    }

    fn on_disk(&self) -> Tree {
        let mut tree = Tree::read(&self.sandbox.source("")).without_folder_times();
        tree.0.retain(|path, _| !is_temporary(path) && path.extension() != Some("arius".as_ref()));
        tree
    }

    fn note_source(&mut self) {
        self.source.0.retain(|path, _| pointer(&self.sandbox.source(path)).exists());
        self.source.0.extend(self.on_disk().0);
    }

    fn list(&self, prefix: &str) -> Vec<Blob> {
        let listed: Result<Vec<Blob>, _> = self.store.list(prefix).collect();
        match listed {
            Err(error) if error.kind == ErrorKind::NoContainer => Vec::new(),
            listed => listed.unwrap(),
        }
    }

    /// Returns the new snapshots, each of which must hold the source as it is.
    fn note_snapshots(&mut self) -> Vec<String> {
        let prefixes = [layout::SNAPSHOTS, layout::TRASH];
        let blobs = prefixes.into_iter().flat_map(|prefix| self.list(prefix));
        let names: BTreeSet<_> = blobs.map(|blob| blob.name.rsplit('/').next().unwrap().to_owned()).collect();
        for name in self.snapshots.keys().rev().take(if self.removes_local { usize::MAX } else { KEPT }) {
            assert!(names.contains(name), "snapshot {name} has vanished");
        }
        self.snapshots.retain(|name, _| names.contains(name));
        let new: Vec<_> = names.into_iter().filter(|name| !self.snapshots.contains_key(name)).collect();
        self.snapshots.extend(new.iter().map(|name| (name.clone(), self.source.clone())));
        new
    }

    fn assert_restores(&self, snapshot: &str) {
        self.snapshots[snapshot].assert_equals(&self.sandbox.restored(snapshot).without_folder_times());
    }

    pub fn assert_snapshots_restore(&self) {
        for name in self.snapshots.keys() {
            self.assert_restores(name);
        }
    }

    /// What must hold straight after a fault.
    pub fn assert_unharmed(&mut self, step: Step) {
        self.note_snapshots();
        // Shards were deleted to give the repair work, so its snapshots are tried once it has finished.
        if step != Step::Repair {
            self.assert_snapshots_restore();
        }
        let on_disk = self.on_disk();
        let latest = self.snapshots.values().next_back();
        for (path, node) in &self.source.0 {
            let is_archived = latest.is_some_and(|tree| tree.0.get(path) == Some(node));
            let is_replaced = self.removes_local && is_archived && pointer(&self.sandbox.source(path)).exists();
            assert!(is_replaced || on_disk.0.get(path) == Some(node), "the source has lost {path:?}");
        }
        if self.sandbox.path(TARGET).exists() {
            for (path, node) in Tree::read(&self.sandbox.path(TARGET)).0 {
                let wanted = latest.unwrap().0.get(&path);
                let is_whole = wanted.is_none_or(|wanted| wanted.content == node.content);
                let is_older_copy = || fs::read(self.sandbox.path(TARGET).join(&path)).unwrap() == self.older_image();
                assert!(is_whole || is_older_copy(), "{path:?} is partial");
            }
            assert!(self.removes_local || self.sandbox.path(TARGET).join(IMAGE).exists(), "the older copy is gone");
        }
    }

    /// Runs the step again, half the time with no state folder. It must succeed, and leave no damage.
    pub fn recover(&mut self, step: Step) {
        let state = self.sandbox.path("state-disk/plan");
        if self.random.bool() && state.exists() {
            fs::remove_dir_all(state).unwrap();
        }
        if step.archives() {
            for name in &self.archive() {
                self.assert_restores(name);
            }
            let on_disk = Tree::read(&self.sandbox.source("")).0;
            assert!(!on_disk.keys().any(|path| is_temporary(path)), "{on_disk:#?}");
            self.source.assert_equals(self.snapshots.values().next_back().unwrap());
        } else {
            RunOutput::of(&mut self.command(step, "plan.toml")).ok();
            assert_eq!(self.note_snapshots(), [""; 0]);
        }
        match step {
            Step::Restore => {
                let restored = Tree::read(&self.sandbox.path(TARGET)).without_folder_times();
                self.snapshots.values().next_back().unwrap().assert_equals(&restored);
                fs::remove_dir_all(self.sandbox.path(TARGET)).unwrap();
            }
            Step::Repair => self.assert_snapshots_restore(),
            Step::Check => {}
            Step::Undo => {
                assert!(self.holds_forgotten(layout::SNAPSHOTS), "the snapshot is not back");
                assert!(!self.holds_forgotten(layout::TRASH), "the snapshot is still in the trash");
                self.sandbox.run("check plan.toml").ok();
            }
            Step::Create | Step::Archive | Step::RemoveLocal | Step::Cleanup => {
                self.sandbox.run("check plan.toml").ok();
            }
        }
    }

    /// An archive run that must store nothing that a committed chunk holds. Returns the new snapshots.
    fn archive(&mut self) -> Vec<String> {
        self.note_source();
        let before = self.chunks();
        if let Some((_, proxy)) = &self.remote {
            proxy.forget_requests();
        }
        let run = RunOutput::of(&mut self.command(Step::Archive, "plan.toml")).ok().first_step();
        for seen in self.remote.iter().flat_map(|(_, proxy)| proxy.requests()) {
            let is_again = layout::hash_in(&seen.blob, layout::CHUNKS).is_some_and(|hash| before.contains_key(&hash));
            let is_upload = matches!(seen.operation, Operation::Put | Operation::PutBlock);
            assert!(!(is_again && is_upload), "{} was sent again", seen.blob);
        }
        if self.secret.as_deref() == Some(PASSPHRASE) {
            self.secret = Some(self.sandbox.run("key export plan.toml").ok().stdout.trim().into());
            self.write_manifests();
        }
        let after = self.chunks();
        assert!(before.iter().all(|(hash, chunk)| after.get(hash) == Some(chunk)), "a chunk was rewritten");
        assert!(run["report"]["chunks"].as_u64().unwrap() <= (after.len() - before.len()) as u64, "{run}");
        let new: Vec<_> = after.iter().filter(|(hash, _)| !before.contains_key(hash)).collect();
        let stored: BTreeSet<_> = before.iter().flat_map(|(hash, (_, is_tar))| self.contents(*hash, *is_tar)).collect();
        for content in new.into_iter().flat_map(|(hash, (_, is_tar))| self.contents(*hash, *is_tar)) {
            assert!(!stored.contains(&content), "{content} was stored again");
        }
        self.note_snapshots()
    }

    /// The chunks that hold data, and whether each is a tar.
    fn chunks(&self) -> BTreeMap<ChunkHash, (ETag, bool)> {
        let with_data = |listed: Blob| {
            let blob = with_metadata(&*self.store, listed);
            let is_tar = match ChunkMetadata::parse(&blob.metadata).expect("a chunk has its metadata").kind {
                ChunkKind::Thin { .. } => return None,
                kind => matches!(kind, ChunkKind::Tar { .. }),
            };
            Some((layout::hash_in(&blob.name, layout::CHUNKS)?, (blob.etag, is_tar)))
        };
        self.list(layout::CHUNKS).into_iter().filter_map(with_data).collect()
    }

    fn contents(&self, chunk: ChunkHash, is_tar: bool) -> Vec<ContentHash> {
        if !is_tar {
            return vec![chunk.own_content()];
        }
        let (body, _) = self.store.get(&layout::bundle(chunk), u64::MAX).unwrap();
        let frame = match &self.secret {
            Some(key) => Keyring::new(key.as_bytes()).open(&body[..]).unwrap(),
            None => Box::new(&body[..]),
        };
        let mut text = Vec::new();
        Decompressor::default().open(frame).unwrap().read_to_end(&mut text).unwrap();
        bundle::parse_manifest(chunk, &text).unwrap().iter().map(|member| member.content).collect()
    }
}

/// A bucket's first write waits seconds for new volumes. It could outlast a run that gives up on it, and land in the
/// next one, since the campaign does not wait for a lease to end.
fn warm_seaweedfs_bucket() -> Container {
    let bucket = Container::on_seaweedfs().created();
    let store = bucket.store();
    store.put("warm", "warm".into(), &WriteOptions::default()).unwrap();
    store.delete("warm").unwrap();
    bucket
}

fn pointer(file: &Path) -> PathBuf {
    file.with_added_extension("pointer.arius")
}

/// A kill may leave such a file in the source, and the next run must clear it away.
fn is_temporary(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "partial" || extension == "removing")
}
