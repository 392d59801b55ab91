//! A machine with four disks, and what must be on them after a power cut.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::support::files::{contents_under, let_files_rest, mtime_of, names_in};
use crate::support::mounts::{Disk, Format, View};
use crate::support::sandbox::{PASSPHRASE, RunOutput, Sandbox, noise};

const SOURCE: &str = "source-disk/photos";
const VAULT: &str = "repository-disk/vault";
const TARGET: &str = "target-disk/restored";
const NEW_PASSPHRASE: &str = "the new passphrase";
/// A split file, which shares most of its pieces with its earlier versions.
const IMAGE: &str = "disk.img";

type Files = BTreeMap<PathBuf, Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Create,
    Archive,
    Restore,
    Forget,
    Undo,
    Cleanup,
    Repair,
    KeyChange,
    RemoveLocal,
    Get,
}

impl Step {
    /// In this order, each step gives the next something to do.
    pub const IN_ORDER: [Self; 10] = [
        Self::Create,
        Self::Archive,
        Self::Restore,
        Self::Forget,
        Self::Undo,
        Self::Cleanup,
        Self::Repair,
        Self::KeyChange,
        Self::RemoveLocal,
        Self::Get,
    ];

    fn archives(self) -> bool {
        matches!(self, Self::Create | Self::Archive | Self::RemoveLocal)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum SetUp {
    /// Every disk has this format.
    Internal(Format),
    /// The repository and the restore target have this format, and the rest is ext4.
    Usb(Format),
    /// Every disk is ext4, and is reached through bindfs.
    Pooled,
}

pub struct Machine {
    set_up: SetUp,
    views: Vec<View>,
    /// This field comes before the sandbox, so that the disks are unmounted before the sandbox is deleted.
    disks: BTreeMap<&'static str, Disk>,
    sandbox: Sandbox,
    pub random: fastrand::Rng,
    /// The passphrase, and later the recovery key, which spares each process its Argon2.
    secret: String,
    /// The source, with the files that pointers stand for.
    files: Files,
    /// What each kept snapshot must hold.
    snapshots: BTreeMap<String, Files>,
    to_forget: String,
    forgotten_files: Files,
}

impl Machine {
    pub fn new(set_up: SetUp, seed: u64) -> Self {
        let sandbox = Sandbox::new();
        let mut disks = BTreeMap::new();
        for name in ["source", "state", "repository", "target"] {
            let format = match set_up {
                SetUp::Internal(format) => format,
                SetUp::Usb(format) if matches!(name, "repository" | "target") => format,
                _ => Format::Ext4,
            };
            let suffix = if matches!(set_up, SetUp::Pooled) { "branch" } else { "disk" };
            disks.insert(name, Disk::new(format, sandbox.path(format!("{name}-{suffix}"))));
        }
        for disk in disks.values() {
            disk.sync();
        }
        fs::write(sandbox.path("new.pass"), NEW_PASSPHRASE).unwrap();
        let mut machine = Self {
            set_up,
            views: Vec::new(),
            disks,
            sandbox,
            random: fastrand::Rng::with_seed(seed),
            secret: PASSPHRASE.to_owned(),
            files: Files::new(),
            snapshots: BTreeMap::new(),
            to_forget: String::new(),
            forgotten_files: Files::new(),
        };
        machine.write_manifest("plan.toml", PASSPHRASE, "");
        machine.mount_views();
        machine
    }

    fn mount_views(&mut self) {
        if matches!(self.set_up, SetUp::Pooled) {
            for (name, disk) in &self.disks {
                self.views.push(View::bindfs(&disk.point, self.sandbox.path(format!("{name}-disk"))));
            }
        }
    }

    fn write_manifest(&self, name: &str, secret: &str, job: &str) {
        let text = format!(
            "state-dir = 'state-disk/state'\n[repository.main]\npath = '{VAULT}'\npassphrase = '{secret}'\n\
             bundle-below = '8KiB'\nsplit-above = '256KiB'\ntrash-for = '0s'\nlock-wait = '0s'\n\
             [job.photos]\nsource = '{SOURCE}'\nrepository = 'main'\n{job}\n"
        );
        fs::write(self.sandbox.path(name), text).unwrap();
    }

    /// Gives a step work to do.
    pub fn prepare(&mut self, step: Step) {
        match step {
            Step::Create | Step::Archive => self.edit_source(),
            Step::RemoveLocal => {
                self.write_manifest("plan.toml", &self.secret, "remove-local = true\nremove-after = '0s'");
                self.edit_source();
            }
            Step::Restore => {
                for (path, bytes) in self.old_versions() {
                    write(self.sandbox.path(TARGET).join(path), &bytes);
                }
                self.disks["target"].sync();
            }
            Step::Forget => {
                let (name, files) = self.snapshots.first_key_value().unwrap();
                self.to_forget = name.clone();
                self.forgotten_files = files.clone();
            }
            Step::Cleanup => self.finish(Step::Forget).unwrap(),
            Step::Repair => {
                let shards = self.sandbox.path(VAULT).join("chunk-index");
                for name in names_in(&shards).iter().step_by(2) {
                    fs::remove_file(shards.join(name)).unwrap();
                }
                self.disks["repository"].sync();
            }
            // A cut may undo the last removals, and those files would then pass for ones that `get` has brought back.
            Step::Get => self.disks["source"].sync(),
            Step::Undo | Step::KeyChange => {}
        }
    }

    /// What the restore target holds before it is restored over.
    fn old_versions(&self) -> Files {
        let mut old: Files =
            self.files.keys().step_by(3).map(|path| (path.clone(), b"an older version".into())).collect();
        old.insert(IMAGE.into(), noise(0, 400_000));
        old
    }

    fn edit_source(&mut self) {
        let source = self.sandbox.path(SOURCE);
        for path in self.files.keys().step_by(2) {
            fs::remove_file(source.join(path)).unwrap();
        }
        // A few blobs are synced one by one, and many together.
        let count = if self.random.bool() { 5 } else { 30 };
        for number in 0..count {
            let size = if number % 3 == 0 { self.random.usize(10_000..100_000) } else { self.random.usize(1..8000) };
            let seed = self.random.u64(..);
            write(source.join(format!("{number}/{seed:x}")), &noise(seed, size));
        }
        write(source.join(IMAGE), &[noise(self.random.u64(..), 100_000), noise(0, 600_000)].concat());
        self.files = contents_under(&source);
        self.disks["source"].sync();
        let_files_rest();
    }

    pub fn command(&self, step: Step) -> Command {
        self.sandbox.command(&match step {
            Step::Create | Step::Archive | Step::RemoveLocal => "plan.toml".to_owned(),
            Step::Restore => format!("restore plan.toml --overwrite --no-pointers --to {TARGET}"),
            Step::Get => format!("get plan.toml {SOURCE}"),
            Step::Forget => format!("forget plan.toml {}", self.to_forget),
            Step::Undo => format!("forget plan.toml {} --undo", self.to_forget),
            Step::Cleanup => "cleanup plan.toml".to_owned(),
            Step::Repair => "repair plan.toml".to_owned(),
            Step::KeyChange => "key change plan.toml --new-passphrase-file new.pass".to_owned(),
        })
    }

    /// Another program's sync commits a disk's log, and so keeps new names whose bytes may be lost.
    pub fn sync_other_files(&mut self) {
        for disk in self.disks.values() {
            if self.random.bool() {
                let other = File::create(disk.point.join(format!("other-{}", self.random.u64(..)))).unwrap();
                other.sync_all().unwrap();
            }
        }
    }

    pub fn cut_power(&mut self) {
        self.views.clear();
        for disk in self.disks.values_mut() {
            disk.cut_power();
        }
        self.mount_views();
    }

    /// `succeeded` says that the step had ended with exit code 0.
    pub fn verify(&mut self, step: Step, succeeded: bool) -> Result<()> {
        let added = self.note_snapshots(step)?;
        // Shards were deleted to give the repair work, so its snapshots are tried once it has finished.
        if step != Step::Repair || succeeded {
            for (name, files) in &self.snapshots {
                ensure!(self.restored(name)? == *files, "rule 1: snapshot {name} restores other files");
            }
        }
        if succeeded && step.archives() {
            let latest = self.snapshots.values().next_back();
            ensure!(latest == Some(&self.files), "rule 1: the snapshot is lost; new are {added:?}");
        }
        self.verify_source()?;
        match step {
            Step::Restore => self.verify_target(succeeded)?,
            Step::Get => self.verify_brought_back(succeeded)?,
            Step::KeyChange => {
                let opens = self.opens_with(NEW_PASSPHRASE) || (!succeeded && self.opens_with(PASSPHRASE));
                ensure!(opens, "the passphrase does not open the repository");
            }
            Step::Forget if succeeded => ensure!(!self.snapshots.contains_key(&self.to_forget), "the snapshot is back"),
            Step::Undo if succeeded => {
                ensure!(self.snapshots.contains_key(&self.to_forget), "the snapshot is not back")
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the new snapshots, each of which must hold the source as it is.
    fn note_snapshots(&mut self, step: Step) -> Result<Vec<String>> {
        let names = names_in(self.sandbox.path(VAULT).join("snapshots"));
        if step == Step::Forget && !names.contains(&self.to_forget) {
            self.snapshots.remove(&self.to_forget);
        }
        if step == Step::Undo && names.contains(&self.to_forget) {
            self.snapshots.insert(self.to_forget.clone(), self.forgotten_files.clone());
        }
        for name in self.snapshots.keys() {
            ensure!(names.contains(name), "rule 1: snapshot {name} has vanished");
        }
        let added: Vec<_> = names.into_iter().filter(|name| !self.snapshots.contains_key(name)).collect();
        ensure!(added.is_empty() || step.archives(), "{added:?} came back");
        for name in &added {
            self.snapshots.insert(name.clone(), self.files.clone());
        }
        Ok(added)
    }

    fn restored(&self, snapshot: &str) -> Result<Files> {
        let target = tempfile::tempdir_in(self.sandbox.path(""))?;
        let mut command = self.sandbox.command(&format!("restore plan.toml --no-pointers --snapshot {snapshot} --to"));
        let ran = RunOutput::of(command.arg(target.path()));
        ensure!(ran.code == Some(0), "rule 1: snapshot {snapshot} does not restore: {ran:#?}");
        Ok(contents_under(target.path()))
    }

    fn verify_source(&self) -> Result<()> {
        let on_disk = contents_under(self.sandbox.path(SOURCE));
        for (path, bytes) in &self.files {
            if on_disk.get(path) == Some(bytes) {
                continue;
            }
            let is_archived = self.snapshots.values().next_back().is_some_and(|files| files.get(path) == Some(bytes));
            let pointer = on_disk.get(&path.with_added_extension("pointer.arius"));
            ensure!(is_archived && pointer.is_some_and(|text| text.len() >= 64), "rule 2: {path:?} is lost");
        }
        Ok(())
    }

    fn verify_target(&self, succeeded: bool) -> Result<()> {
        let found = contents_under(self.sandbox.path(TARGET));
        ensure!(!succeeded || found == self.files, "rule 3: the target is not the snapshot: {:?}", found.keys());
        let old_versions = self.old_versions();
        for (path, bytes) in &self.files {
            let now = found.get(path);
            ensure!(now == old_versions.get(path) || now == Some(bytes), "rule 3: {path:?} is partial or gone");
        }
        Ok(())
    }

    fn verify_brought_back(&self, succeeded: bool) -> Result<()> {
        let found = contents_under(self.sandbox.path(SOURCE));
        for (path, bytes) in &self.files {
            let is_right = found.get(path).map_or(!succeeded, |now| now == bytes);
            ensure!(is_right, "rule 3: {path:?} is partial or gone");
        }
        let next_run = self.must_succeed(self.sandbox.command("plan.toml --dry-run --json"))?.first_step();
        ensure!(next_run["report"]["removed"]["count"] == 0, "the next run removes files that have just come back");
        Ok(())
    }

    fn opens_with(&self, passphrase: &str) -> bool {
        self.write_manifest("other.toml", passphrase, "");
        self.sandbox.run("snapshots other.toml").code == Some(0)
    }

    /// Runs the step again. It must need no manual step and no wait for the lock, and store no chunk again.
    pub fn finish(&mut self, step: Step) -> Result<()> {
        if step == Step::Forget && !self.snapshots.contains_key(&self.to_forget) {
            return Ok(());
        }
        let chunks = self.sandbox.path(VAULT).join("chunks");
        let bodies = names_in(&chunks).into_iter().filter(|name| chunks.join(name).is_file());
        let committed: Vec<_> = bodies.map(|name| (mtime_of(chunks.join(&name)), name)).collect();
        self.must_succeed(self.command(step))?;
        if step.archives() {
            for (time, name) in committed {
                ensure!(mtime_of(chunks.join(&name)) == time, "rule 4: chunk {name} was stored again");
            }
        }
        if step == Step::Create {
            self.secret = self.must_succeed(self.sandbox.command("key export plan.toml"))?.stdout.trim().to_owned();
            self.write_manifest("plan.toml", &self.secret, "");
        }
        self.verify(step, true)?;
        self.must_succeed(self.sandbox.command("check plan.toml --read-data"))?;
        self.must_succeed(self.sandbox.command("history plan.toml"))?;
        Ok(())
    }

    fn must_succeed(&self, mut command: Command) -> Result<RunOutput> {
        let ran = RunOutput::of(&mut command);
        ensure!(ran.code == Some(0), "{:?} failed afterwards: {ran:#?}", command.get_args());
        Ok(ran)
    }
}

fn write(path: PathBuf, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}
